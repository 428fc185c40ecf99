"""How far a shard is, and how long the rest will take."""

import time
from dataclasses import dataclass

from s1hpc.store.attempts import Attempt


@dataclass(frozen=True, kw_only=True)
class _Baseline:
    """The report from which the rate is measured."""

    time: float
    done: int
    total: int | None


class ProgressRecorder:
    """A task's `progress`. It writes into the attempt, which the worker's heartbeat saves."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._baseline: _Baseline | None = None

    def __call__(self, done: int, total: int | None = None, note: str = "") -> None:
        now = time.monotonic()
        baseline = self._baseline
        # A count that falls, or a new total, means that the step has begun to count something else.
        if baseline is None or done < baseline.done or total != baseline.total:
            baseline = _Baseline(time=now, done=done, total=total)
            self._baseline = baseline

        seconds_left = None
        if total and done > baseline.done:
            seconds_each = (now - baseline.time) / (done - baseline.done)
            seconds_left = (total - done) * seconds_each

        self._attempt.done = done
        self._attempt.total = total
        self._attempt.note = note
        self._attempt.seconds_left = seconds_left
