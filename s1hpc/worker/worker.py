"""Does shards of a step in this process, and leaves an account of each attempt."""

import errno
import os
import re
import sys
import time
import traceback
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from s1hpc.errors import Interrupted, UserError, WorkError
from s1hpc.plan.inputs import require_unchanged
from s1hpc.settings.cluster import Cluster
from s1hpc.settings.job import Job
from s1hpc.store.attempts import Attempt
from s1hpc.store.claim import heartbeat
from s1hpc.store.run import Run
from s1hpc.store.steps import Step
from s1hpc.worker import environment
from s1hpc.worker.calling import call, task_of
from s1hpc.worker.preflight import prepare_for_gpus
from s1hpc.worker.signals import Signals
from s1hpc.worker.slurm_job import job_log, output_file, own_job_id, requeue

BEAT_SECONDS = 5
LOCAL_BEAT_SECONDS = 0.5
FRUITLESS_ATTEMPTS = 3
SAVING_SHARE_OF_WARNING = 0.9
"""After this much of the warning time, a step is requeued whether or not it has saved."""
FULL_DISK = re.compile(r"No space left on device|Disk quota exceeded|unexpected pos \d+ vs")
"""In the errors of libraries that raise no OSError. The last is all that `torch.save` says of a short write."""


class Worker:
    def __init__(self, run: Run, signals: Signals, by_hand: bool = False) -> None:
        record = run.record()
        self.run, self.signals, self.by_hand = run, signals, by_hand
        self.job, self.cluster = Job.model_validate(record["job"]), Cluster.model_validate(record["cluster"])
        self.steps = run.steps()
        self.slurm_job = own_job_id()
        environment.join_ranks()
        self.rank = int(os.environ.get("RANK", 0))

    def do(self, step: Step, shards: Iterable[int]) -> None:
        for shard in shards:
            result = self.run.results().get(step.name)
            if result is None or shard in result.missing:
                self._attempt(step, shard)

    def _attempt(self, step: Step, shard: int) -> None:
        attempt = self._new_attempt(step, shard)
        folder = self.run.attempts_folder(step)
        attempt.save(folder)
        try:
            with heartbeat(lambda: self._beat(step, attempt), BEAT_SECONDS if self.slurm_job else LOCAL_BEAT_SECONDS):
                self._call(step, attempt)
            attempt.state = "done"
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # torch's CheckpointException is no Exception.
            # Termination also ends a step's own children, and whatever it then raises is no fault.
            if not (isinstance(error, Interrupted) or self.signals.terminated):
                attempt.state, attempt.error = "failed", _describe(error, step)
                if isinstance(error, UserError | WorkError):
                    raise
                traceback.print_exc()
                raise WorkError(attempt.error) from error
            attempt.state = "stopped"
        finally:
            with suppress(OSError):
                attempt.save(folder)
        if attempt.state == "stopped":
            if self.rank:  # With another status, srun would kill the first rank before it has requeued the job.
                sys.exit(0)
            self._requeue(step, attempt)
            raise Interrupted

    def _new_attempt(self, step: Step, shard: int) -> Attempt:
        restarts = os.environ.get("SLURM_RESTART_COUNT", 0)
        start = os.environ.get(environment.START) or f"{self.slurm_job or os.getpid()}.{restarts}"
        attempt = Attempt(shard, step.shards, start, self.rank, job=self.slurm_job, log=os.environ.get(environment.LOG))
        attempt.run_path = str(self.run.path)
        attempt.by_hand = self.by_hand and self.slurm_job is not None
        if self.by_hand:
            attempt.log = output_file(self.slurm_job) if self.slurm_job and not self.rank else None
        elif self.slurm_job:
            attempt.log = str(job_log(self.run, step.name, self.slurm_job, self.rank).relative_to(self.run.path))
        if step.allocation.gpus:
            attempt.gpus = environment.gpus_held(step)
        return attempt

    def _call(self, step: Step, attempt: Attempt) -> None:
        task = task_of(self.run, self.job, self.steps, step, attempt.shard)
        require_unchanged(step)
        if step.allocation.gpus:
            environment.use_local_caches(self.cluster)
        if self.rank == 0 and step.publishes and step.key in {now.key for now in Run(self.run.path).steps()}:
            self.run.publish(step.publishes, task.folder)
        device = environment.device(step, self.cluster)
        task = replace(task, device=device, progress=_Progress(attempt), stop=self.signals.stop)
        call(step, self.job, task)
        if self.rank == 0:
            if attempt.shard == 0:
                prepare_for_gpus(step, self.job, self.run)
            self.run.results()[step.name].finish(attempt.shard, step.shards)

    def _beat(self, step: Step, attempt: Attempt) -> None:
        if os.environ.get(environment.RUNNER) not in (None, str(os.getppid())):  # The local runner has died.
            self.signals.terminate()
        attempt.save(self.run.attempts_folder(step))
        warned_at = self.signals.warned_at
        saving_seconds = SAVING_SHARE_OF_WARNING * self.cluster.warning(step.allocation.minutes)
        if warned_at and time.monotonic() - warned_at > saving_seconds:
            with suppress(WorkError):  # The step is slow to stop, and past the limit nothing would restart it.
                self._requeue(step, attempt)

    def _requeue(self, step: Step, attempt: Attempt) -> None:
        """After a warning of the time limit, and never after a cancel."""
        if self.rank or not self.slurm_job or self.signals.terminated:
            return
        if self._stalled(step, attempt):
            attempt.state = "failed"
            attempt.error = f"time limit reached again with no progress; raise {step.stage}.resources.time"
            attempt.save(self.run.attempts_folder(step))
            raise WorkError(attempt.error)
        self.signals.terminated = True
        requeue(self.slurm_job)

    def _stalled(self, step: Step, attempt: Attempt) -> bool:
        """Whether the job's last attempts got no further and stored nothing. Waiting for Claude ends by itself."""
        tries = [a for a in self.run.attempts(step) if (a.job, a.shard, a.rank) == (attempt.job, attempt.shard, 0)]
        if step.online or len(tries) < FRUITLESS_ATTEMPTS:
            return False
        first = tries[-FRUITLESS_ATTEMPTS]
        # Files are dated by the file server's clock. An attempt's own file shows how far that is from ours.
        server_ahead = first.file_in(self.run.attempts_folder(step)).stat().st_mtime - first.updated
        journals = self.run.cache(self.job.share).rglob("*.jsonl")
        stored_since = any(journal.stat().st_mtime > first.started + server_ahead for journal in journals)
        return attempt.done <= first.done and not stored_since


class _Progress:
    """Notes a step's progress in its attempt, and foresees the end from the rate since the first report."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._first: tuple[float, int, int | None] | None = None

    def __call__(self, done: int, total: int | None = None, note: str = "") -> None:
        now = time.monotonic()
        if self._first is None or done < self._first[1] or total != self._first[2]:
            self._first = (now, done, total)
        since, first, _ = self._first
        self._attempt.done, self._attempt.total, self._attempt.note = done, total, note
        self._attempt.seconds_left = (total - done) * (now - since) / (done - first) if total and done > first else None


def _describe(error: BaseException, step: Step) -> str:
    text = str(error).strip().partition("\n")[0][:500]
    if isinstance(error, UserError | WorkError):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"the disk is full ({error.strerror}); free some space"
    if FULL_DISK.search(str(error)):
        return f"the disk is full, or its quota is ({type(error).__name__}); free some space"
    if isinstance(error, MemoryError) or "OutOfMemory" in type(error).__name__:
        return f"out of memory ({text}); raise {step.stage}.resources"
    return f"{type(error).__name__}: {text}"
