"""The Slurm job that a worker is part of: its id, its log, and putting it back in the queue."""

import os
import re
from pathlib import Path

from s1hpc.slurm_client import SlurmError, run_client
from s1hpc.store.run import Run

REQUEUE_FLAG = "S1HPC_REQUEUE_FLAG"
"""Names a file by which a worker without scontrol, as in a container, asks its batch script to requeue the job."""


def own_job_id() -> str | None:
    """As `squeue` writes it. `None` outside a job."""
    array = os.environ.get("SLURM_ARRAY_JOB_ID")
    if array:
        return f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ.get("SLURM_JOB_ID")


def job_log(run: Run, step: str, job_id: str, rank: int = 0) -> Path:
    """Where a submitted job's output goes. The file's name is submitit's choice."""
    return run.logs / step / f"{job_id}_{rank}_log.out"


def output_file(job_id: str) -> str | None:
    """Where the output of a user's own script goes, if Slurm tells."""
    try:
        description = run_client("scontrol", "show", "job", job_id)
    except SlurmError:
        return None
    match = re.search(r"^\s*StdOut=(.+)$", description, re.MULTILINE)
    return match[1] if match else None


def requeue(job_id: str) -> None:
    flag = os.environ.get(REQUEUE_FLAG)
    if flag:
        Path(flag).touch()
    else:
        run_client("scontrol", "requeue", job_id)
