"""Which jobs and processes were given which shards, from one `squeue` and the run directory."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from s1hpc.errors import WorkError
from s1hpc.launch import slurm
from s1hpc.launch.submissions import RunLocation, Submission
from s1hpc.slurm_client import SlurmError
from s1hpc.store.attempts import Attempt
from s1hpc.store.claim import holder
from s1hpc.store.run import Run
from s1hpc.store.steps import Step

ENDING_SECONDS = 120
RELAY_DIED = "RelayDied"
RUN_MOVED = "RunMoved"
NEVER_SATISFIED = "DependencyNeverSatisfied"


@dataclass(frozen=True)
class SlurmJob:
    """A job, or one task of an array."""

    step: str
    key: str
    shards: list[int] | None
    """`None` for all of them."""
    id: str | None
    """`None` if the submitting command died before Slurm named it."""
    submitted: float
    state: str | None = None
    """`None` once Slurm has forgotten it."""
    reason: str = ""

    @property
    def live(self) -> bool:
        return self.state is not None and self.state not in slurm.ENDED

    @property
    def can_still_run(self) -> bool:
        """Whether it may still do its work."""
        return self.live and self.reason not in (NEVER_SATISFIED, RELAY_DIED, RUN_MOVED)


@dataclass
class QueueState:
    jobs: list[SlurmJob] = field(default_factory=list)
    """Oldest first."""
    attempts: dict[str, list[Attempt]] = field(default_factory=dict)
    """By the step's key."""
    error: str | None = None
    """Why Slurm could not be asked. A job's state is then unknown, not finished."""

    def of(self, step: Step) -> list[SlurmJob]:
        return [job for job in self.jobs if job.key == step.key]

    def working(self, step: Step) -> list[Attempt]:
        """The processes at work on a step. Slurm notices a dead one sooner than its heartbeat tells."""
        jobs = {job.id: job for job in self.of(step)}
        return [
            attempt
            for attempt in self.attempts.get(step.key, [])
            if attempt.running and (self.error or attempt.job not in jobs or jobs[attempt.job].state == "RUNNING")
        ]

    def taken(self, step: Step) -> set[int]:
        """The shards that are queued or running."""
        shares = [
            range(step.shards) if job.shards is None else job.shards for job in self.of(step) if job.can_still_run
        ]
        return {attempt.shard for attempt in self.working(step)}.union(*shares)

    def add_history(self, steps: Iterable[Step]) -> None:
        """Ask `sacct`, once, how the steps' forgotten jobs ended."""
        keys = {step.key for step in steps}
        lost = {job.id for job in self.jobs if job.id and job.state is None and job.key in keys}
        if lost and not self.error:
            rows = slurm.history({job.partition("_")[0] for job in lost})
            # It goes on calling a task pending that was cancelled before its start.
            ended = {row.id: row.state for row in rows if row.id in lost and row.state in slurm.ENDED}
            self.jobs = [replace(job, state=ended[job.id]) if job.id in ended else job for job in self.jobs]


def read_queue(run: Run, queues: dict[frozenset[int], list[slurm.QueueEntry]] | None = None) -> QueueState:
    """Call this before looking at results, so that a job which ends in between shows as done and not as lost.

    Surveys of several runs ask Slurm once if they are given the same `queues`.
    """
    if not run.exists:
        return QueueState()
    steps = run.steps()
    submissions = [submission for submission in Submission.of(run) if submission.place is not RunLocation.COPIED]
    found = QueueState(attempts={step.key: run.attempts(step) for step in steps})
    rows: list[slurm.QueueEntry] = []
    by_hand = [(step, attempt) for step in steps for attempt in found.attempts[step.key] if attempt.by_hand]
    if slurm.installed() and (by_hand or any(submission.batches for submission in submissions)):
        queues = {} if queues is None else queues
        users = frozenset(path.stat().st_uid for path in (run.path / "run.json", *(s.manifest for s in submissions)))
        try:
            rows = queues[users] = queues[users] if users in queues else slurm.queue(users)
        except SlurmError as error:
            found.error = str(error)
    found.jobs = sorted([*_submitted(submissions, rows), *_by_hand(by_hand, rows)], key=lambda job: job.submitted)
    return found


def await_endings(run: Run) -> None:
    """A job that is COMPLETING may have been cancelled or requeued, and only its next state tells which."""
    deadline = time.monotonic() + ENDING_SECONDS
    while ending := next((job for job in read_queue(run).jobs if job.state == "COMPLETING"), None):
        if time.monotonic() > deadline:
            raise WorkError(f"job {ending.id} of step {ending.step} is still ending; try again when it has")
        time.sleep(2)


def _submitted(submissions: list[Submission], rows: list[slurm.QueueEntry]) -> Iterable[SlurmJob]:
    known = {(row.name, row.id): row for row in rows}
    named = {row.name: row.id.partition("_")[0] for row in rows}
    doomed = set()
    for submission in submissions:
        steps = {step.name: step for step in submission.run.steps()} if submission.batches else {}
        for batch in submission.batches:
            array = named.get(batch.name) or submission.job_id(batch)
            # Slurm marks only the child of a failed job, and leaves the child's own children waiting.
            hopeless = any(steps[parent].key in doomed for parent in steps[batch.step].needs)
            for index, shards in enumerate(batch.tasks):
                job_id = f"{array}_{index}" if array and batch.array else array
                job = SlurmJob(batch.step, batch.key, shards if batch.array else None, job_id, submission.time)
                if row := known.get((batch.name, job_id or "")):
                    job = replace(job, state=row.state, reason=NEVER_SATISFIED if hopeless else row.reason)
                if batch.relayed and job.reason == "JobHeldUser":
                    job = replace(job, reason="OnLoginNode" if holder(submission.relay_claim(batch)) else RELAY_DIED)
                if job.live and submission.place is RunLocation.MOVED:
                    job = replace(job, reason=RUN_MOVED)
                if job.live and not job.can_still_run:
                    doomed.add(job.key)
                yield job


def _by_hand(attempts: list[tuple[Step, Attempt]], rows: list[slurm.QueueEntry]) -> Iterable[SlurmJob]:
    """Jobs of the user's own scripts are known from their first attempt on, and with them the rest of their array."""
    jobs = {(s.key, a.job, a.shard): SlurmJob(s.name, s.key, [a.shard], a.job, a.started) for s, a in attempts}
    for job in {(job.key, str(job.id).partition("_")[0]): job for job in jobs.values()}.values():
        for row in rows:
            array, _, index = row.id.partition("_")
            if index.isdigit() and row.state == "PENDING" and str(job.id).startswith(f"{array}_"):
                jobs.setdefault((job.key, row.id, int(index)), replace(job, id=row.id, shards=[int(index)]))
    known = {row.id: row for row in rows}
    for job in jobs.values():
        yield replace(job, state=known[job.id].state, reason=known[job.id].reason) if job.id in known else job
