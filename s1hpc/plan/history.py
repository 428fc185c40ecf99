"""What planning must know of a run's past, so that finished work keeps its keys."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from s1hpc.models.identity import exported_files
from s1hpc.plan.inputs import InputReader, read_input
from s1hpc.store.run import Run
from s1hpc.store.steps import Role, Step, find_result

GUARDED = {Role.SELECT: "curation", Role.TRAIN: "training"}
"""The results that are too dear to replace unasked."""


@dataclass(frozen=True, kw_only=True)
class History:
    """By default that of a new run."""

    run: Run | None = None
    steps: list[Step] = field(default_factory=list)
    """The plan of the last command."""
    format_1_keys: Mapping[str, str] = field(default_factory=dict)
    """For a step that format 1 planned, the key that its folders are named by, under today's key."""
    established: list[Step] = field(default_factory=list)
    """The run's curation and training, where they are finished or under way."""

    @classmethod
    def of(cls, run: Run, steps: list[Step], format_1_keys: Mapping[str, str], active_keys: Collection[str]) -> Self:
        finished = {name for name, result in run.results(steps).items() if result.finished}
        guarded = [step for step in steps if step.role in GUARDED]
        established = [step for step in guarded if step.name in finished or step.key in active_keys]
        return cls(run=run, steps=steps, format_1_keys=format_1_keys, established=established)

    @cached_property
    def reader(self) -> InputReader:
        return InputReader(files for step in self.steps for files in step.input_files)

    def is_established(self, step: Step) -> bool:
        return any(step.key == earlier.key for earlier in self.established)

    def versions(self, stage: str) -> dict[Role, int]:
        """Those with which the stage was last planned."""
        return {step.role: step.version for step in self.steps if step.stage == stage}

    def replaced_export(self, steps: Iterable[Step], export: str) -> str | None:
        """The folder of a trained model, if it no longer holds what training wrote. It is then an input like any."""
        training = find_result(self.run.results(steps).values(), Role.TRAIN) if self.run else None
        if training is None:
            return None
        folder = training.folder / export
        written = exported_files(folder)
        if written is None:
            return None
        now = read_input(folder, "model", written) or self.reader.recorded.get((str(folder), "model"))
        if now is None or now.identity == written.identity:
            return None
        return str(folder)
