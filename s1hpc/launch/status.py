"""The state of each step of a run, with the cause of a failure and what to do next. It only reads."""

import os
import shlex
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from s1hpc.launch import slurm
from s1hpc.launch.logs import tail
from s1hpc.launch.queue_state import RELAY_DIED, RUN_MOVED, QueueState, SlurmJob, read_queue
from s1hpc.launch.submissions import PACKAGE
from s1hpc.store.attempts import Attempt
from s1hpc.store.run import Run
from s1hpc.store.steps import STAGES, Result, Step
from s1hpc.worker.slurm_job import job_log

State = Literal["done", "running", "queued", "failed", "blocked", "cancelled", "stopped", "unknown", "not started"]
UNFINISHED = ("failed", "blocked", "cancelled", "stopped")
SLURM_CAUSES = {
    "OUT_OF_MEMORY": "out of memory on the host; raise {stage}.resources.memory_gb",
    "TIMEOUT": "time limit reached; raise {stage}.resources.time",
    "DEADLINE": "the job's deadline passed",
    "NODE_FAIL": "node failure, and the site did not requeue the job",
    "BOOT_FAIL": "node failure: it did not boot",
    "PREEMPTED": "preempted, and the site did not requeue the job",
}


@dataclass
class StepStatus:
    name: str
    stage: str
    state: State
    shards: int
    shards_done: int
    jobs: list[str] = field(default_factory=list)
    reason: str | None = None
    """Slurm's, for a job that waits."""
    progress: str | None = None
    fraction: float = 0.0
    seconds_left: float | None = None
    gpu_hours: float = 0.0
    dollars: float | None = None
    cause: str | None = None
    log: str | None = None
    log_tail: list[str] = field(default_factory=list)


@dataclass
class RunStatus:
    run: str
    state: State
    active: bool
    """Whether anything is queued or running, or might be."""
    steps: list[StepStatus]
    slurm_error: str | None
    next_command: str | None

    @property
    def succeeded(self) -> bool:
        return not self.active and self.state not in UNFINISHED


def statuses(runs: Iterable[Run]) -> list[RunStatus]:
    queues: dict[frozenset[int], list[slurm.QueueEntry]] = {}
    return [_run_status(run, run.claimant() is not None, read_queue(run, queues)) for run in runs]


def status(run: Run) -> RunStatus:
    return statuses([run])[0]


def local_status(run: Run) -> RunStatus:
    """For the command that is doing the work here, and need not ask Slurm."""
    return _run_status(run, True, QueueState(attempts={step.key: run.attempts(step) for step in run.steps()}))


def wait(run: Run, show: Callable[[RunStatus], None] = lambda _: None) -> RunStatus:
    """Block until nothing is queued or running, asking Slurm ever more seldom."""
    started = time.monotonic()
    while True:
        show(now := status(run))
        if not now.active:
            return now
        time.sleep(min(1 + (time.monotonic() - started) / 60, 30))


def _run_status(run: Run, claimed: bool, found: QueueState) -> RunStatus:
    plan, results = run.steps(), run.results()
    found.add_history(step for step in plan if step.name not in results or not results[step.name].done)
    price = run.record().get("cluster", {}).get("gpu", {}).get("dollars_per_hour")
    steps: dict[str, StepStatus] = {}
    for step in plan:
        parents = [steps[name] for name in step.needs]
        steps[step.name] = now = _step_status(run, step, results.get(step.name), found, parents)
        now.dollars = None if price is None else price * now.gpu_hours
    states = {step.state for step in steps.values()}
    order: tuple[State, ...] = ("running", "queued", "unknown", "failed", "cancelled", "stopped", "blocked", "done")
    state: State = next((state for state in order if state in states), "not started")
    active = claimed or state in ("running", "queued", "unknown") or any(job.can_still_run for job in found.jobs)
    troubled = {step.stage for step in steps.values() if step.state in UNFINISHED or step.cause}
    command = _resuming(run, "submit" if found.jobs else "run", troubled) if troubled else None
    return RunStatus(str(run.path), state, active, list(steps.values()), found.error, command)


def _resuming(run: Run, verb: str, troubled: set[str]) -> str:
    """It names the user's job file, so that a fix made there is picked up."""
    record = run.record()
    stages = [stage for stage in STAGES if stage in troubled or stage in record.get("stages", ())]
    job = record.get("files", {}).get("job", {}).get("path")
    own = job and not Path(job).is_relative_to(PACKAGE) and os.access(job, os.R_OK)
    return shlex.join(["s1hpc", verb, *stages, *(["--job", job] if own else []), "--run", str(run.path)])


def _step_status(
    run: Run, step: Step, result: Result | None, found: QueueState, parents: list[StepStatus]
) -> StepStatus:
    missing = result.missing if result else list(range(step.shards))
    jobs, attempts = found.of(step), found.attempts[step.key]
    now = StepStatus(step.name, step.stage, "not started", step.shards, step.shards - len(missing))
    now.gpu_hours = sum(attempt.gpu_hours for attempt in attempts)
    now.jobs = list(dict.fromkeys(job.id.partition("_")[0] for job in jobs if job.id))
    now.fraction = now.shards_done / step.shards
    if not missing:
        now.state = "done"
        return now

    working = [attempt for attempt in found.working(step) if attempt.rank == 0]
    live = [job for job in jobs if job.can_still_run]
    if working or any(job.state != "PENDING" for job in live):
        now.state = "running"
        _add_progress(now, working)
    elif found.error and jobs:
        now.state = "unknown"
        return now
    elif live:
        now.state = "queued"
    now.reason = next((job.reason for job in live if job.state == "PENDING" and job.reason != "None"), None)

    blocker = next((parent for parent in parents if parent.state in UNFINISHED), None)
    if blocker and jobs:
        now.state = "blocked"
        now.cause = blocker.cause if blocker.state == "blocked" else f"step {blocker.name} is {blocker.state}"
    elif not found.error:
        taken = found.taken(step)
        _add_failure(now, run, [shard for shard in missing if shard not in taken], jobs, attempts)
    return now


def _add_progress(now: StepStatus, working: list[Attempt]) -> None:
    counted = [attempt for attempt in working if attempt.total]
    now.fraction += sum(attempt.done / (attempt.total or 1) for attempt in counted) / now.shards
    now.seconds_left = max((attempt.seconds_left for attempt in counted if attempt.seconds_left), default=None)
    count = f"{sum(a.done for a in counted)}/{sum(a.total or 0 for a in counted)}" if counted else ""
    now.progress = f"{count} {working[0].note if len(working) == 1 else ''}".strip() or None


def _add_failure(now: StepStatus, run: Run, shards: list[int], jobs: list[SlurmJob], attempts: list[Attempt]) -> None:
    """Explain the worst of the shards that were started and that nobody works on any more."""
    last_job = {shard: job for job in jobs for shard in (range(now.shards) if job.shards is None else job.shards)}
    tries = defaultdict(list)
    for attempt in attempts:
        tries[attempt.shard].append(attempt)
    endings = [ending for shard in shards if (ending := _ending(run, now, last_job.get(shard), tries[shard]))]
    if endings:
        state, now.cause, log = min(endings, key=lambda ending: (ending[0] != "failed", ending[2] is None))
        if now.state == "not started":
            now.state = state
        if log and state == "failed":
            now.log, now.log_tail = str(log), tail(log)


def _ending(
    run: Run, step: StepStatus, job: SlurmJob | None, tries: list[Attempt]
) -> tuple[State, str, Path | None] | None:
    if job and tries and tries[-1].job != job.id:  # Only the later of the two counts.
        job, tries = (None, tries) if tries[-1].started > job.submitted else (job, [])
    if tries and tries[-1].state == "done" and tries[-1].rank == 0:
        return None  # Done once, for inputs that have been replaced since.
    # The ranks of the last start. The first to fail has the cause; the others only lost their peer.
    ranks = {attempt.rank: attempt for attempt in tries if attempt.start == tries[-1].start}
    failed = min((attempt for attempt in ranks.values() if attempt.error), key=lambda a: a.updated, default=None)
    last = failed or (tries[-1] if tries else None)
    log = run.path / last.log if last and last.log else job_log(run, step.name, job.id) if job and job.id else None
    if job and job.reason == RUN_MOVED:
        return "failed", "the run was moved while this was queued, and its job will not find it; submit it again", None
    if job and job.state in SLURM_CAUSES:
        return "failed", SLURM_CAUSES[job.state].format(stage=step.stage), log
    if failed:
        return "failed", f"{f'rank {failed.rank}: ' if len(ranks) > 1 else ''}{failed.error}", log
    if job and job.state == "CANCELLED":
        return "cancelled", "cancelled", log
    if last and last.state == "stopped":
        return "stopped", "interrupted; its progress is stored", log
    if last:
        return "failed", "killed without warning, as when a host is out of memory or down", log
    if job and job.reason == RELAY_DIED:
        return "failed", "the process that was to do this on the login node has ended", None
    if job and job.id is None:
        return "failed", "`s1hpc submit` was interrupted before it queued this step", None
    if job and job.state != "COMPLETED":
        if log and log.exists():
            return "failed", "the job ended before s1hpc started; check the profile's setup lines", log
        return "failed", "the job left the queue with no log: it was cancelled, or cannot write to the run", None
    return None
