"""The Slurm job that a worker is part of: its id, its log, and putting it back in the queue."""

import os
import re
from pathlib import Path

from s1hpc.slurm_client import CLUSTER_VARIABLES, JobId, SlurmError, run_on
from s1hpc.store.run import Run

REQUEUE_FLAG = "S1HPC_REQUEUE_FLAG"
"""Names a file by which a worker leaves requeueing to the batch script, as from a container or beside other slots."""
PREDECESSORS = "S1HPC_PREDECESSORS"
"""The ids of the jobs from which this one has taken over, on a site that refuses to requeue."""
IN_GRACE_TIME = "JobState=RUNNING .* PreemptTime=[0-9]"
"""What `scontrol -o show job` says of a job that is being preempted, and has been given time to save."""
MARKS_PREEMPTED_JOBS = "SLURM_VERSION *= (2[4-9]|[3-9][0-9])[.]"
"""What `scontrol show config` says from Slurm 24.05 on, which marks a job as its grace time begins.

A marked job is requeued as it ends, or else is PREEMPTED, whatever its exit status. If it requeues itself it keeps the
mark, and meets that fate only after it has done its work.
"""
WARNING_SECONDS = "S1HPC_WARNING_SECONDS"
"""How long before its time limit the job is warned. Slurm does not tell, so the batch script does."""
NAMED_CLUSTER = "S1HPC_NAMED_CLUSTER"
"""The batch script's `--clusters`, of which Slurm leaves no trace in the job. Empty if it has none."""


def own_job_id() -> JobId | None:
    """As the launcher knows it. `None` outside a job."""
    number = os.environ.get("SLURM_JOB_ID")
    if os.environ.get("SLURM_ARRAY_JOB_ID"):
        number = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    if number is None:
        return None
    return JobId.on(_named_cluster(), number)


def _named_cluster() -> str | None:
    """A submitted script says. A user's own may have been sent to its cluster by a variable, which it inherits."""
    if NAMED_CLUSTER in os.environ:
        return os.environ[NAMED_CLUSTER]
    if any(os.environ.get(name) for name in CLUSTER_VARIABLES):
        return os.environ.get("SLURM_CLUSTER_NAME")
    return None


def job_log(run: Run, step: str, job_id: str, srun_task: int = 0) -> Path:
    """Where the output of a submitted job's rank or slot goes. The file's name is submitit's choice."""
    return run.logs / step / f"{JobId(job_id).number}_{srun_task}_log.out"


def output_file(job_id: JobId) -> str | None:
    """Where the output of a user's own script goes, if Slurm tells."""
    try:
        description = run_on(None, "scontrol", "show", "job", job_id.number)
    except SlurmError:
        return None
    match = re.search(r"^\s*StdOut=(.+)$", description, re.MULTILINE)
    return match[1] if match else None


def predecessors() -> list[str]:
    return os.environ.get(PREDECESSORS, "").split()


def is_in_grace_time(job_id: JobId) -> bool:
    """That begins with the same SIGTERM as a cancel."""
    return _scontrol_says(IN_GRACE_TIME, "-o", "show", "job", job_id.number)


def is_marked_as_preempted(job_id: JobId) -> bool:
    return is_in_grace_time(job_id) and _scontrol_says(MARKS_PREEMPTED_JOBS, "show", "config")


def _scontrol_says(pattern: str, *arguments: str) -> bool:
    try:
        return re.search(pattern, run_on(None, "scontrol", *arguments)) is not None
    except SlurmError:  # A submitted job's script asks again.
        return False


def requeue(job_id: JobId) -> bool:
    """Returns whether Slurm has it now. If not, Slurm or the batch script sees to it once the worker has ended."""
    if is_marked_as_preempted(job_id):
        return False
    try:
        run_on(None, "scontrol", "requeue", job_id.number)
    except SlurmError:
        if REQUEUE_FLAG not in os.environ:  # A user's own script.
            raise
        leave_requeue_to_script()
        return False
    return True


def leave_requeue_to_script() -> None:
    """The batch script acts once every process of `srun` has ended."""
    Path(os.environ[REQUEUE_FLAG]).touch()
