"""The GPU-hours that attempts have held."""

from collections import defaultdict
from collections.abc import Iterable

from s1hpc.store.attempts import Attempt


def gpu_hours(attempts: Iterable[Attempt]) -> float:
    """A submitted job's shards may work side by side, and it holds all of its GPUs until the last has ended."""
    hours = 0.0
    by_start = defaultdict(list)
    for attempt in attempts:
        if attempt.job and not attempt.by_hand and attempt.rank == 0:
            by_start[attempt.job, attempt.start].append(attempt)
        else:
            hours += attempt.gpu_hours
    for together in by_start.values():
        seconds = max(attempt.updated for attempt in together) - min(attempt.started for attempt in together)
        hours += together[0].gpus * seconds / 3600
    return hours
