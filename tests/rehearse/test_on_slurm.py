"""Rehearsals on two nodes of a real Slurm: one that passes, and real faults that each must be named."""

import re
import signal
import subprocess
from pathlib import Path

import pytest

from commands import HELD, S1HPC, s1hpc, sh, until, write_job
from s1hpc import api

pytestmark = pytest.mark.slow


@pytest.fixture
def job(slurm, tiny_model):
    """Its data and benchmark are on the hub, which the tests cannot reach."""
    train = {"data": {"hub": "nobody/traces", "rows": 1000}, "resources": {"nodes": 2, "gpus_per_node": 1}}
    evaluation = {"benchmarks": "aime24", "caps": [100], "baseline": True, "resources": {"gpus_per_node": 2}}
    return write_job("job.yaml", model=tiny_model, train=train, eval=evaluation)


def rehearse(job, *arguments, status, **settings):
    """The table, as each check's result and detail by step and check."""
    assignments = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    printed = s1hpc("rehearse", "--job", job, *arguments, *assignments, status=status).stdout
    print(printed)
    header, *lines = printed.partition("\n\n")[0].splitlines()
    starts = [match.start() for match in re.finditer(r"\S+", header)]
    rows = [[line[start:end].strip() for start, end in zip(starts, [*starts[1:], None], strict=True)] for line in lines]
    return {(step, check): (result, detail) for step, check, result, detail in rows}


def failures(table):
    return {place: detail for place, (result, detail) in table.items() if result == "FAIL"}


def estimates(job):
    pending, _ = api.dry_run(job=job)
    return {step.name: step.estimate["gpu_hours"] for step in pending.plan.steps if step.allocation.gpus}


def test_a_rehearsal_passes_on_the_jobs_own_nodes_and_leaves_only_its_rates(slurm, job):
    assumed = estimates(job)

    table = rehearse(job, status=0)

    assert {result for result, _ in table.values()} == {"ok", "not needed"}
    assert table["train", "compiler"][0] == "ok"
    assert "2 ranks on 2 node(s)" in table["train", "link speed"][1]
    assert "within the warning of 300 s" in table["train", "storage speed"][1]
    assert "loaded the export" in table["eval-trained", "engine start"][1]
    granted = sh("sacct", "-nPX", "-o", "JobName,Partition,Timelimit,AllocTRES").splitlines()[-2:]
    assert re.match(r"train\.rehearsal.*\|gpu\|00:10:00\|.*gres/gpu=2,.*node=2", granted[0])
    assert re.match(r"eval-trained\.rehearsal.*\|gpu\|00:10:00\|.*gres/gpu=2,.*node=1", granted[1])
    assert [path.name for path in Path("runs").iterdir()] == [".rates"]
    measured = estimates(job)
    assert measured["train"] > 10 * assumed["train"], "a CPU is slower than an H100"
    assert measured["eval-trained"] != assumed["eval-trained"]


def test_a_wrong_interface_a_missing_compiler_and_a_dead_engine_are_each_named(slurm, job):
    faults = {
        "cluster.env.GLOO_SOCKET_IFNAME": "ib7",
        "cluster.env.CXX": "/nowhere/g++",
        "eval.engine_arguments.cache_gib": "1e-6",
    }

    found = failures(rehearse(job, status=1, **faults))

    assert found.keys() == {("train", "compiler"), ("train", "link speed"), ("eval-trained", "engine start")}
    assert re.search("compiler does not work.*/nowhere/g.*install gcc", found["train", "compiler"])
    assert re.search("interface ib7.*set GLOO_SOCKET_IFNAME", found["train", "link speed"])
    assert re.search("KV cache holds.*cache_gib", found["eval-trained", "engine start"])
    assert slurm.queue() == []
    assert api.runs() == []
    scratch = Path("runs/.rehearsals/job/rehearsal")
    assert [path.name for path in scratch.iterdir()] == ["logs"]
    assert any("ib7" in log.read_text() for log in scratch.glob("logs/train/*log.out"))
    assert not Path("runs/.rates").exists()


def test_a_full_disk_is_named_and_hides_no_other_check(slurm, job, monkeypatch):
    # Compiled, the jobs' copy of the code would take the little room that is left for their logs.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    run = slurm.small_disk / "full/run"

    table = rehearse(job, "--run", run, "--nodes", 1, status=1, **{"train.compile": "false"})

    found = failures(table)
    assert found.keys() == {("all", "disk"), ("train", "storage speed")}
    assert re.search("the disk is too full.*choose another --run", found["train", "storage speed"])
    assert table["train", "tokens a second"][0] == "ok"
    assert "loaded the random weights" in table["eval-trained", "engine start"][1]
    assert sum(path.stat().st_size for path in run.parent.rglob("*")) < 200_000


def test_a_disk_with_no_room_at_all_is_named(slurm, job):
    filler = slurm.small_disk / "filler"
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(2**25))
    try:
        found = failures(rehearse(job, "--run", slurm.small_disk / "run", status=1))
    finally:
        filler.unlink()

    assert "the disk is full" in found["all", "disk"]
    assert not (slurm.small_disk / ".rehearsals").exists()


def test_ctrl_c_cancels_the_jobs_and_leaves_nothing(slurm, job):
    as_at_a_terminal = ["env", "--default-signal=INT"]  # A shell's background jobs ignore it.
    arguments = [*as_at_a_terminal, *S1HPC, "rehearse", "--job", job, *HELD]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as command:
        until(slurm.queue)
        command.send_signal(signal.SIGINT)
        assert command.communicate()[1].endswith("the rehearsal was cancelled\n")
    assert slurm.queue() == []
    assert list(Path("runs").iterdir()) == []


def test_the_next_rehearsal_clears_up_after_one_that_was_killed(slurm, job):
    with subprocess.Popen([*S1HPC, "rehearse", "--job", job, *HELD]) as command:
        until(slurm.queue)
        command.kill()

    found = failures(rehearse(job, "train", status=1, **{"cluster.setup": "module load cuda"}))

    assert "setup lines" in found["train", "job start"]
    assert slurm.queue() == []
