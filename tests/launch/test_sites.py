"""Sites that depart from Slurm's defaults, on a real Slurm with jobs that need no torch."""

import json
import os
import re
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from commands import (
    HELD,
    NO_REQUEUE,
    ROOT,
    as_nobody,
    attempts,
    curation,
    patched_python,
    preempt,
    refusal,
    s1hpc,
    sh,
    steps,
    until,
    updated,
    wrapped,
    write_job,
)
from s1hpc import api

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("slurm")]
RUN = Path("runs/job")
TIMED_OUT = "echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation' >&2; exit 1"


@pytest.fixture
def submit(here, smollm):
    """The command that submits a curation, of which `filter` is an array of two."""
    return ["submit", "curate", "--job", curation(smollm, shards=2)]


def profile(**settings):
    return ["--cluster", write_job("site.yaml", extends="test", **settings)]


def seen_by_step(submit, code, **settings):
    """What shell code prints in the place of a worker."""
    prefix = ["bash", "-c", f"({code}) > seen.$$ && mv seen.$$ seen; exit 1"]
    s1hpc(*submit, *profile(prefix=prefix, **settings))
    until(Path("seen").exists)
    return Path("seen").read_text().strip()


def test_jobs_get_the_users_variables_under_sbatch_export_none(submit, monkeypatch):
    monkeypatch.setenv("SBATCH_EXPORT", "NONE")
    assert seen_by_step(submit, "echo $ANTHROPIC_API_KEY") == "dummy"


def test_a_step_gets_all_of_its_jobs_memory_under_max_mem_per_cpu(submit):
    own_step = "scontrol -o show step ${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID.0 | grep -v batch"
    with updated("PartitionName=cpu", "MaxMemPerCPU=1024", back="MaxMemPerCPU=0"):
        step = seen_by_step(submit, own_step, memory="mem-per-cpu")
    script = next(RUN.glob("logs/filter/*_submission.sh")).read_text()
    assert "--cpus-per-task=2\n" in script and "--mem-per-cpu=2048M\n" in script
    assert "TRES=cpu=4,mem=4G," in step


@pytest.mark.parametrize("max_mem_per_cpu", [0, 4096, 7000], ids=["no limit", "whole CPUs", "odd CPUs"])
def test_the_shipped_scripts_start_their_tasks_under_max_mem_per_cpu_and_export_none(slurm, max_mem_per_cpu):
    site = wrapped("s1hpc", 'echo "$2 $ANTHROPIC_API_KEY" >> tasks; [[ $2 != train ]] || hostname >> hosts')
    site |= {"SBATCH_EXPORT": "NONE", "CPU_OPTIONS": "--partition=gpu --mem=16G", "GPU_OPTIONS": "--partition=gpu"}
    with updated("PartitionName=gpu", f"MaxMemPerCPU={max_mem_per_cpu}", back="MaxMemPerCPU=0"):
        sh(ROOT / "slurm/all.sh", env=site)
        until(lambda: not slurm.queue())
    stages = 4 * ["curate"] + 16 * ["train"] + 4 * ["eval"] + ["report"]
    assert Path("tasks").read_text().splitlines() == [f"{stage} dummy" for stage in stages]
    assert sorted(Path("hosts").read_text().split()) == 8 * ["gpu1"] + 8 * ["gpu2"]


def test_a_drained_node_is_waited_for_and_one_that_the_site_lacks_is_not(slurm, submit):
    with updated("NodeName=cpu[1-2]", "State=DRAIN", "Reason=test", back="State=RESUME"):
        assert "configuration is not available" in refusal(*submit, *profile(sbatch={"mem": "9000G"}))
        assert not (RUN / "run.json").exists()
        s1hpc(*submit)
        assert sorted(name.partition(".")[0] for name in slurm.queue()) == ["dedupe", "filter", "filter", "select"]
        slurm.clear()


def test_a_job_that_was_accepted_before_sbatch_timed_out_is_part_of_the_chain(slurm, submit):
    s1hpc(*submit, *HELD, env=wrapped("sbatch", f'$REAL "$@"; [[ $1 == --test-only ]] && exit; {TIMED_OUT}'))
    now = steps(RUN)
    assert len(slurm.queue()) == 4
    assert sh("squeue", "-h", "-j", *now["dedupe"]["jobs"], "-o", "%E").startswith(
        f"afterok:{now['filter']['jobs'][0]}_"
    )


def test_a_submission_that_fails_halfway_says_what_is_left(slurm, submit):
    failing = wrapped("sbatch", f'[[ $1 == --dependency* ]] || exec $REAL "$@"; touch outage; {TIMED_OUT}')
    assert "nothing was left in the queue" in refusal(*submit, *HELD, env=failing)
    assert not slurm.queue()

    Path("outage").unlink()
    wrapped("scancel", '[[ ! -e outage ]] && exec $REAL "$@"')
    assert "jobs may be left in the queue" in s1hpc(*submit, *HELD, env=failing, status=1).stderr
    assert len(slurm.queue()) == 2


def test_jobs_that_a_colleague_cannot_see_are_unknown_until_their_ending_is_recorded(slurm, submit, here):
    def as_colleague(*arguments):
        return subprocess.run([*as_nobody(home=here), *arguments], capture_output=True, text=True)

    def status():
        return json.loads(as_colleague("status", RUN, "--json").stdout)

    slurm.folder.parent.chmod(0o755)
    with slurm.configured("PrivateData=jobs"):
        s1hpc(*submit, *HELD)
        hidden = status()
        assert {step["state"] for step in hidden["steps"] if step["stage"] == "curate"} == {"unknown"}
        assert "PrivateData" in hidden["slurm_error"]
        assert "have root use `s1hpc cancel`" in as_colleague("cancel", RUN).stderr
        s1hpc("cancel", RUN)
        assert as_colleague("cancel", RUN).returncode == 0

        broken = patched_python(SLOW_STEP.replace("worker.call = slow", "worker.call = None"))
        s1hpc(*submit, *profile(python=broken), "--set", "cluster.sbatch={}")
        until(lambda: not slurm.queue())
        assert (status()["state"], status()["slurm_error"]) == ("failed", None)


@pytest.fixture
def other_login_node(slurm):
    """The variables on a cluster that shares the accounts. It has no controller, so a call that stays on it fails."""
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        conf = slurm.conf.read_text().replace("ClusterName=test", "ClusterName=other")
        conf = re.sub(r"SlurmctldPort=\d+", f"SlurmctldPort={unanswered.getsockname()[1]}", conf)
        Path("other.conf").write_text(conf)
        yield os.environ | {"SLURM_CONF": str(Path("other.conf").resolve())}


def test_every_call_names_the_jobs_cluster(slurm, submit, other_login_node):
    s1hpc(*submit, *HELD, env=other_login_node | {"SLURM_CLUSTERS": "test"})
    assert "Nothing to queue" in s1hpc(*submit, env=other_login_node).stdout
    assert "another cluster" in refusal("submit", "report", "--run", RUN)
    s1hpc("cancel", RUN, env=other_login_node | {"SLURM_CLUSTERS": "other"})
    assert not slurm.queue()

    s1hpc(*submit, "--set", "cluster.sbatch={clusters: test, hold: null}", env=other_login_node)
    s1hpc("wait", RUN, env=other_login_node)
    (attempt,) = attempts(RUN, "select")
    assert attempt["job"] == steps(RUN)["select"]["jobs"][-1]
    assert (RUN / attempt["log"]).is_file()


def test_the_papers_16_gpus_are_laid_out_on_nodes_of_4():
    small_nodes = {"cluster.gpu.per_node": 4}
    script = api.dry_run("train", settings=small_nodes)[1]["train"]
    assert all(f"#SBATCH --{line}\n" in script for line in ("nodes=4", "ntasks-per-node=4", "gpus-per-node=h100:4"))
    given = refusal("submit", "train", "--dry-run", "--nodes", 2, "--set", "cluster.gpu.per_node=4")
    assert "use --gpus-per-node 4 --nodes 4" in given


def test_a_choice_of_clusters_is_refused(submit):
    assert "must be on one cluster" in refusal(*submit, "--dry-run", *profile(sbatch={"clusters": "test,other"}))


SLOW_STEP = """
import pathlib, time
from s1hpc.cli.main import main
from s1hpc.worker import worker

def slow(step, job, task, real=worker.call):
    if step.name == "filter" and pathlib.Path("busy").exists():
        pathlib.Path(f"at-work-{task.shard}").touch()
        while pathlib.Path("busy").exists():
            time.sleep(0.1)
            if not pathlib.Path("deaf").exists():
                task.check_stop()
    real(step, job, task)

worker.call = slow
main()
"""


def slow_filter(*, deaf=False):
    """Settings under which `filter` takes as long as the file `busy` is there. A `deaf` one ignores the warning."""
    Path("busy").touch()
    if deaf:
        Path("deaf").touch()
    return {"python": patched_python(SLOW_STEP)}


def at_work(shard):
    """The job that is doing this shard of `filter`, once one is."""
    until(Path(f"at-work-{shard}").exists)
    Path(f"at-work-{shard}").unlink()
    return [attempt["job"] for attempt in attempts(RUN, "filter") if attempt["shard"] == shard][-1]


def states(shard):
    return [attempt["state"] for attempt in attempts(RUN, "filter") if attempt["shard"] == shard]


@pytest.fixture
def grace_time(slurm):
    """On partition `cpu`. For an ordinary user, who cannot set one, tests/current-slurm has."""
    if "S1HPC_TEST_CLUSTER" in os.environ:
        yield
        return
    with updated("PartitionName=cpu", "GraceTime=600", back="GraceTime=0"):
        yield


@pytest.mark.current_slurm
def test_a_job_that_ends_in_its_grace_time_resumes(submit, grace_time):
    # The second task's worker has no scontrol, as in a container.
    prefix = ["bash", "-c", '[[ $SLURM_ARRAY_TASK_ID == 1 ]] && PATH=/nowhere; exec "$@"', "prefix"]
    s1hpc(*submit, *profile(prefix=prefix, **slow_filter()))
    jobs = [at_work(0), at_work(1)]
    preempt("cpu[1-2]")
    until(lambda: states(0)[0] == states(1)[0] == "stopped")
    Path("busy").unlink()
    s1hpc("wait", RUN)
    assert states(0) == states(1) == ["stopped", "done"]
    assert all("Restarts=1 " in sh("scontrol", "show", "job", job) for job in jobs)


@pytest.mark.current_slurm
def test_shards_that_share_a_job_hand_over_in_its_grace_time(submit, grace_time):
    s1hpc(*submit, *profile(sbatch=NO_REQUEUE, cpu={"gpus_held": 1}, **slow_filter()))
    assert at_work(0) == at_work(1)
    preempt("cpu[1-2]")
    until(lambda: states(0)[0] == states(1)[0] == "stopped")
    Path("busy").unlink()
    s1hpc("wait", RUN)
    assert states(0) == states(1) == ["stopped", "done"]
    assert len({attempt["job"] for attempt in attempts(RUN, "filter")}) == 2


@contextmanager
def submit_limit(jobs):
    def is_in_force():
        one_too_many = ["sbatch", "--test-only", f"--array=0-{jobs}", "--wrap=true"]
        return "MaxSubmitJob" in subprocess.run(one_too_many, capture_output=True, text=True).stderr

    sh("sacctmgr", "-i", "modify", "qos", "normal", "set", f"MaxSubmitJobsPerUser={jobs}")
    try:
        until(is_in_force, seconds=30)
        yield
    finally:
        sh("sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxSubmitJobsPerUser=-1")
        until(lambda: not is_in_force())


def test_successors_carry_on_where_requeueing_is_forbidden(slurm, submit):
    """The queue has one place to spare, for which both tasks ask at once."""
    with submit_limit(5):
        s1hpc(*submit, "--shards", 3, *profile(sbatch=NO_REQUEUE, max_queued=5, **slow_filter()))
        sh("scancel", "--signal=USR2", at_work(0), at_work(1))
        successors = [at_work(0), at_work(1)]
    sh("scancel", "--signal=USR2", successors[1])
    successors[1] = at_work(1)

    now = steps(RUN)
    assert (now["filter"]["state"], now["filter"]["cause"], now["dedupe"]["state"]) == ("running", None, "queued")
    awaited = sh("squeue", "-h", "-j", *now["dedupe"]["jobs"], "-o", "%E")
    assert all(f"afterok:{job.partition('_')[0]}_*" in awaited for job in successors)
    assert "Nothing to queue" in s1hpc(*submit).stdout
    Path("busy").unlink()
    s1hpc("wait", RUN)
    assert (states(0), states(1)) == (["stopped", "done"], ["stopped", "stopped", "done"])


def test_successors_keep_to_max_running_and_a_refused_one_leaves_its_cause(slurm, submit):
    site = wrapped("sbatch", '[[ -e refusing ]] || exec $REAL "$@"; echo "sbatch: error: closed for today" >&2; exit 1')
    s1hpc(*submit, *profile(sbatch=NO_REQUEUE, max_running=1, **slow_filter()), env=site)
    sh("scancel", "--signal=USR2", at_work(0))
    second_task = at_work(1)
    assert states(0) == ["stopped"]
    sh("scancel", "--signal=USR2", second_task)
    first_successor = at_work(0)
    assert sh("squeue", "-h", "--states=RUNNING", "-o", "%i") == first_successor

    Path("refusing").touch()
    sh("scancel", "--signal=USR2", first_successor)
    at_work(1)
    assert "closed for today" in steps(RUN)["filter"]["cause"]
    assert len(list(RUN.glob("submissions/*"))) == 3


def test_successors_that_make_no_progress_come_to_an_end(slurm, smollm):
    site = profile(sbatch=NO_REQUEUE | {"signal": "USR2@1"}, **slow_filter(deaf=True))
    s1hpc("submit", "curate", "--job", curation(smollm, shards=1), *site)
    sh("scancel", "--signal=USR2", at_work(0))  # It does not stop, and is ended by the fallback.
    second = at_work(0)
    Path("deaf").unlink()
    sh("scancel", "--signal=USR2", second)
    sh("scancel", "--signal=USR2", at_work(0))
    assert "time limit reached again with no progress" in s1hpc("wait", RUN, status=1).stdout
    assert states(0) == ["stopped", "stopped", "failed"]
