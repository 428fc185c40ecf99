"""How sites interrupt jobs, on a real Slurm: each way strikes a training on two nodes and an evaluation beside it."""

import re
import shutil
from pathlib import Path

import pytest

from commands import NO_REQUEUE, attempts, losses, patched_python, preempt, s1hpc, sh, traces, until, updated, write_job
from support import do_steps, write_rows

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("slurm")]
RUN = Path("run")
STRUCK = ("train", "eval-base")
HELD_AT = 2
"""So many optimizer steps, or answers, are done when the fault strikes."""

HOLDING_WORKER = f"""
import dataclasses, pathlib, threading
from s1hpc.cli.main import main
from s1hpc.worker import worker

def holding(step, job, task, real=worker.call):
    held = pathlib.Path("held-" + step.name)
    release = threading.Event() if pathlib.Path("deaf").exists() else task.stop

    def progress(done, *more):
        task.progress(done, *more)
        if step.name in {STRUCK} and done >= {HELD_AT} and not held.exists():
            held.touch()
            release.wait()

    real(step, job, dataclasses.replace(task, progress=progress))

worker.call = holding
main()
"""
"""Each step stands still once, midway, until it is asked to stop. With a file `deaf`, it stands for good."""


@pytest.fixture(scope="module")
def prepared(tmp_path_factory, tiny_model):
    """A folder with the job, a run that is ready for both steps, and an undisturbed run."""
    folder = tmp_path_factory.mktemp("site-faults")
    data = write_rows(folder / "traces.jsonl", traces(12))
    quiz = write_rows(folder / "quiz.jsonl", traces(2))
    sweep = {"caps": [8], "waits": [1], "max_thinking": 300, "max_answer": 4, "dtype": "float32", "shards": 1}
    job = {
        "model": str(tiny_model),
        "train": {"data": data, "epochs": 2, "batch_size": 3, "learning_rate": 0.003, "dtype": "float32"},
        "eval": {"models": "base", "benchmarks": quiz, **sweep},
    }
    write_job(folder / "job.yaml", **job)
    do_steps(folder / "undisturbed", job, until="tokenize")
    shutil.copytree(folder / "undisturbed", folder / "ready")
    results = do_steps(folder / "undisturbed", job, until="grade")
    (folder / "undisturbed/train").symlink_to(results["train"].folder)
    return folder


@pytest.fixture
def start(here, prepared):
    def start(*options, **site):
        """Submit at a site with these settings, and return once both steps stand midway."""
        shutil.copytree(prepared / "ready", RUN)
        profile = write_job("site.yaml", extends="test", python=patched_python(HOLDING_WORKER), **site)
        job = ["--run", RUN, "--job", prepared / "job.yaml", "--cluster", profile]
        s1hpc("submit", "train", "eval", *job, "--nodes", 2, "--gpus-per-node", 1, *options)
        until(lambda: all(Path(f"held-{step}").exists() for step in STRUCK))

    return start


@pytest.fixture
def ends_well(prepared):
    def check():
        s1hpc("wait", RUN)
        undisturbed = prepared / "undisturbed"
        assert len(losses(undisturbed)) == 8
        assert losses(RUN) == pytest.approx(losses(undisturbed), abs=1e-4)
        assert s1hpc("export", RUN).stdout == s1hpc("export", undisturbed).stdout

    return check


def starts(step):
    return [attempt for attempt in attempts(RUN, step) if attempt["rank"] == 0]


def states(step):
    return [attempt["state"] for attempt in starts(step)]


def resumed_after():
    """The optimizer steps from whose checkpoints training went on."""
    logs = "".join(log.read_text() for log in RUN.glob("logs/train/*_0_log.out"))
    return [int(step) for step in re.findall(r"resuming after step (\d+)", logs)]


def test_preemption_with_a_grace_time(start, ends_well):
    with updated("PartitionName=gpu", "GraceTime=600", back="GraceTime=0"):
        start()
        preempt("gpu[1-2]")
        ends_well()
    assert states("train") == states("eval-base") == ["stopped", "done"]
    assert resumed_after() == [HELD_AT]


@pytest.mark.current_slurm
def test_the_time_limit_where_requeueing_is_forbidden(start, ends_well):
    start(sbatch=NO_REQUEUE)
    sh("scancel", "--signal=USR2", *(starts(step)[0]["job"] for step in STRUCK))
    ends_well()
    for step in STRUCK:
        first, successor = starts(step)
        assert (first["state"], successor["state"]) == ("stopped", "done")
        assert first["job"] != successor["job"]
    assert resumed_after() == [HELD_AT]


@pytest.mark.current_slurm
def test_steps_that_cannot_save_are_requeued_within_a_short_max_time(start, ends_well):
    """Slurm warns 30 seconds ahead. A worker that allowed for the usual 300 would be ended by the limit."""
    Path("deaf").touch()
    start("--set", "train.checkpoint_minutes=1e-6", gpu={"max_time": 2})
    ends_well()
    for step in STRUCK:
        (script,) = RUN.glob(f"logs/{step}/*_submission.sh")
        assert "--signal=USR2@30\n" in script.read_text()
        first, *_, last = starts(step)
        assert first["job"] == last["job"]
    assert resumed_after()[0] == HELD_AT - 1
