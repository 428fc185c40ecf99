"""How a plan folds onto one machine."""

from dataclasses import dataclass

from s1hpc.store.steps import Allocation


@dataclass(frozen=True)
class Machine:
    cores: int = 1
    gpus: tuple[str, ...] = ()

    def slots(self, need: Allocation) -> list[tuple[str, ...]]:
        """The GPUs of each shard that can run at once."""
        if not need.gpus:
            return [()] * self.cores
        size = min(need.gpus, len(self.gpus))
        if size == 0:  # A machine without GPUs does the step on its CPUs, one shard at a time.
            return [()]
        return [self.gpus[start : start + size] for start in range(0, len(self.gpus) - size + 1, size)]


ONE_PROCESS = Machine()
"""A task of a user's own job, whose devices the plan does not know."""
