"""A job on two nodes of a real Slurm is preempted, warned of its time limit, and loses a rank."""

import os
import re
import signal
from pathlib import Path

import pytest

from commands import attempts, s1hpc, sh, traces, until, write_job
from s1hpc.store.files import read_lines
from support import do_steps, write_rows

RUN = Path("run")
SUBMIT = ["submit", "train", "--run", RUN, "--job", "job.yaml", "--nodes", 2, "--gpus-per-node", 1, "--time", 30]


def second_rank_at_work(start):
    """Frozen, once this start of the job has made three steps, so that the fault finds it at work."""

    def steps():
        metrics = RUN / "train/metrics.jsonl"
        return len(list(read_lines(metrics))) if metrics.exists() else 0

    (attempt,) = until(lambda: [each for each in attempts(RUN, "train") if each["rank"] == 1][start:])
    before = steps()
    until(lambda: steps() >= before + 3 and list(RUN.glob("train/checkpoints/step-*")))
    os.kill(attempt["pid"], signal.SIGSTOP)
    return attempt


@pytest.mark.slow
def test_three_faults_leave_the_loss_curve_as_it_was(slurm, here, tiny_model):
    train = {"data": write_rows(here / "traces.jsonl", traces(40)), "epochs": 3, "batch_size": 3, "dtype": "float32"}
    job = {"model": str(tiny_model), "train": train | {"learning_rate": 0.003}}
    undisturbed = do_steps(here / "undisturbed", job, until="train")["train"].folder
    do_steps(RUN, job, until="tokenize")
    write_job("job.yaml", **job)
    s1hpc(*SUBMIT, "--set", "train.checkpoint_minutes=0.005")

    second_rank_at_work(0)
    sh("sbatch", "-p", "urgent", "-N2", "-w", "gpu[1-2]", "--gpus-per-node=8", "--output=/dev/null", "--wrap", "true")

    # The warning is due five minutes before the limit, and Slurm wakes a frozen task to give it.
    queued = second_rank_at_work(1)["job"]
    sh("scontrol", "update", f"job={queued}", "TimeLimit=5")
    until(lambda: sh("squeue", "-h", "-j", queued, "-o", "%T") == "PENDING")
    sh("scontrol", "update", f"job={queued}", "TimeLimit=30")

    os.kill(second_rank_at_work(2)["pid"], signal.SIGKILL)
    s1hpc("wait", RUN, status=1)
    s1hpc(*SUBMIT, "--set", "train.checkpoint_minutes=30")
    s1hpc("wait", RUN)

    starts = [attempt for attempt in attempts(RUN, "train") if attempt["rank"] == 0]
    logs = "".join((RUN / log).read_text() for log in dict.fromkeys(attempt["log"] for attempt in starts))
    resumed = [int(step) for step in re.findall(r"resuming after step (\d+)", logs)]
    assert len(resumed) == 3
    assert resumed[1] == starts[1]["done"], "a warned job loses no step"
    assert len({attempt["host"] for attempt in attempts(RUN, "train")}) == 2
    found, expected = (
        [line["loss"] for line in read_lines(folder / "metrics.jsonl")] for folder in (RUN / "train", undisturbed)
    )
    print(f"resumed after {resumed}; losses within {max(abs(a - b) for a, b in zip(found, expected, strict=True)):.1e}")
    assert found == pytest.approx(expected, abs=1e-4)
    assert expected[-1] < expected[0] - 1
