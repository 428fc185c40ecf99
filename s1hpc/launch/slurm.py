"""What the launcher asks of Slurm: which jobs there are, how they ended, and to cancel them."""

import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass

from s1hpc.slurm_client import SlurmError, run_client

ENDED = {
    "BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT",
}  # fmt: skip
DEFAULT_MAX_ARRAY_SIZE = 1001


class JobId(str):
    """As Slurm writes it: `123` for a job or a whole array, and `123_4` for task 4 of that array."""

    @property
    def whole(self) -> "JobId":
        """The id that `sbatch` gave: the array's for one of its tasks, and otherwise the job's own."""
        return JobId(self.partition("_")[0])

    @property
    def task_index(self) -> int | None:
        index = self.partition("_")[2]
        return int(index) if index.isdigit() else None

    def task(self, index: int) -> "JobId":
        return JobId(f"{self}_{index}")


@dataclass(frozen=True, kw_only=True)
class QueueEntry:
    """What `squeue` or `sacct` says of a job, or of one task of an array."""

    id: JobId
    state: str
    reason: str
    name: str


def installed() -> bool:
    return shutil.which("squeue") is not None


def queue(user_ids: Iterable[int]) -> list[QueueEntry]:
    """The users' jobs that the controller still knows, recently ended ones too."""
    users = ",".join(map(str, user_ids))
    listing = run_client("squeue", "-h", "--all", "--array", "--states=all", f"--user={users}", "-o", "%i|%T|%r|%j")
    return _parse_entries(listing)


def history(job_ids: Iterable[str]) -> list[QueueEntry]:
    """How jobs ended, on sites that keep accounts."""
    try:
        listing = run_client("sacct", "-nPX", "-j", ",".join(job_ids), "-o", "JobID,State,ExitCode,JobName")
    except SlurmError:
        return []
    return _parse_entries(listing)


def _parse_entries(listing: str) -> list[QueueEntry]:
    entries = []
    for line in listing.splitlines():
        if line.count("|") < 3:
            continue
        job_id, state, reason, name = line.split("|", 3)
        state = state.partition(" ")[0]  # It may go on, as in "CANCELLED by 1000".
        entries.append(QueueEntry(id=JobId(job_id), state=state, reason=reason, name=name))
    return entries


def cancel(job_ids: Iterable[str]) -> None:
    """Cancel jobs, each array as a whole."""
    whole_jobs = {JobId(job_id).whole for job_id in job_ids}
    if whole_jobs:
        run_client("scancel", "--quiet", *sorted(whole_jobs))


def release(job_id: str) -> None:
    run_client("scontrol", "release", job_id)


def max_array_size() -> int:
    match = re.search(r"^MaxArraySize\s*= (\d+)", run_client("scontrol", "show", "config"), re.MULTILINE)
    return int(match[1]) if match else DEFAULT_MAX_ARRAY_SIZE
