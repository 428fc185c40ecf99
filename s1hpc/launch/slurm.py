"""What the launcher asks of Slurm: which jobs there are, how they ended, and to cancel them."""

import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from s1hpc.slurm_client import JobId, SlurmError, run_on

ENDED = {
    "BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT",
}  # fmt: skip
DEFAULT_MAX_ARRAY_SIZE = 1001


@dataclass(frozen=True, kw_only=True)
class QueueEntry:
    """What `squeue` or `sacct` says of a job, or of one task of an array."""

    id: JobId
    state: str
    reason: str
    name: str


@dataclass(frozen=True, kw_only=True)
class WaitingJob:
    id: JobId
    name: str
    conditions: dict[JobId, str]
    """The jobs that it still waits for, each with a condition like `afterok`."""


def installed() -> bool:
    return shutil.which("squeue") is not None


def queue(user_ids: Iterable[int], cluster: str | None) -> list[QueueEntry]:
    """The users' jobs that the controller still knows, recently ended ones too."""
    users = ",".join(map(str, user_ids))
    listing = run_on(cluster, "squeue", "-h", "--all", "--array", "--states=all", f"--user={users}", "-o%i|%T|%r|%j")
    return _parse_entries(listing, cluster)


def own_live_jobs(cluster: str | None) -> list[QueueEntry]:
    return [entry for entry in queue([os.getuid()], cluster) if entry.state not in ENDED]


def history(job_ids: Iterable[str]) -> list[QueueEntry]:
    """How jobs ended, on sites that keep accounts. An array's tasks are all listed."""
    entries = []
    for cluster, numbers in _whole_jobs_by_cluster(job_ids).items():
        with suppress(SlurmError):
            listing = run_on(cluster, "sacct", "-nPX", "-j", ",".join(numbers), "-o", "JobID,State,ExitCode,JobName")
            entries += _parse_entries(listing, cluster)
    return entries


def _parse_entries(listing: str, cluster: str | None) -> list[QueueEntry]:
    entries = []
    for line in listing.splitlines():
        if line.count("|") < 3:
            continue
        number, state, reason, name = line.split("|", 3)
        state = state.partition(" ")[0]  # It may go on, as in "CANCELLED by 1000".
        entries.append(QueueEntry(id=JobId.on(cluster, number), state=state, reason=reason, name=name))
    return entries


def cancel(job_ids: Iterable[str]) -> None:
    """Cancel jobs, each array as a whole."""
    for cluster, numbers in _whole_jobs_by_cluster(job_ids).items():
        run_on(cluster, "scancel", "--quiet", *numbers)


def _whole_jobs_by_cluster(job_ids: Iterable[str]) -> dict[str | None, list[str]]:
    numbers: dict[str | None, list[str]] = {}
    for job_id in sorted({JobId(job_id).whole for job_id in job_ids}):
        numbers.setdefault(job_id.cluster, []).append(job_id.number)
    return numbers


def release(job_id: JobId) -> None:
    run_on(job_id.cluster, "scontrol", "release", job_id.number)


def waiting_jobs(cluster: str | None) -> list[WaitingJob]:
    """The user's own, each array as a whole."""
    listing = run_on(cluster, "squeue", "-h", "--all", "--states=PENDING", f"--user={os.getuid()}", "-o%F|%E|%j")
    waiting = {}
    for line in listing.splitlines():
        if line.count("|") < 2:
            continue
        number, terms, name = line.split("|", 2)  # The terms are like "afterok:7_*(unfulfilled),afterany:8_2(...)".
        conditions = {}
        for condition, parent in re.findall(r"(after\w*):(\d+(?:_\d+)?)", terms):
            conditions[JobId.on(cluster, parent)] = condition
        waiting[number] = WaitingJob(id=JobId.on(cluster, number), name=name, conditions=conditions)
    return list(waiting.values())


def set_dependencies(job_id: JobId, conditions: dict[JobId, str]) -> None:
    terms = ",".join(dependency_terms(conditions))
    run_on(job_id.cluster, "scontrol", "update", f"JobId={job_id.number}", f"Dependency={terms}")


def dependency_terms(conditions: dict[JobId, str]) -> list[str]:
    return [f"{condition}:{parent.number}" for parent, condition in conditions.items()]


def max_array_size(cluster: str | None) -> int:
    size = _site_setting("MaxArraySize", cluster)
    return int(size) if size else DEFAULT_MAX_ARRAY_SIZE


def hides_others_jobs(cluster: str | None) -> bool:
    """Whether `squeue` leaves out other users' jobs, which it does without a word."""
    if os.getuid() == 0:
        return False
    return "jobs" in _site_setting("PrivateData", cluster).split(",")


def _site_setting(name: str, cluster: str | None) -> str:
    """Empty if the controller has none of that name."""
    match = re.search(rf"^{name}\s*= (\S+)", run_on(cluster, "scontrol", "show", "config"), re.MULTILINE)
    return match[1] if match else ""
