"""What all settings have in common."""

import math
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, PositiveInt


class Operational:
    """Marks a setting that cannot change a result, and so is part of no key: `Annotated[int, Operational]`."""


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    def key_fields(self, *names: str) -> dict[str, Any]:
        """The named settings, or else all that are not operational, for a step's key.

        Defaults are left out, so that a new setting does not change the keys of finished runs. A changed
        default therefore needs a new version of each step that it shapes.
        """
        chosen = set(names)
        if not chosen:
            fields = type(self).model_fields
            chosen = {name for name, field in fields.items() if Operational not in field.metadata}
        return self.model_dump(mode="json", include=chosen, exclude_defaults=True)


def _minutes(value: object) -> object:
    """Slurm's ways to write a time limit, rounded up to minutes."""
    if not isinstance(value, str):
        return value
    if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", value):
        raise ValueError("write a time limit as minutes, HH:MM:SS or D-HH:MM:SS")
    days, _, clock = value.rpartition("-")
    parts = [int(part) for part in clock.split(":")]
    if days or len(parts) == 3:  # D-H, D-H:M, D-H:M:S or H:M:S
        hours, minutes, seconds = [*parts, 0, 0][:3]
    else:  # M or M:S
        hours, minutes, seconds = [0, *parts, 0][:3]
    hours += 24 * int(days or 0)
    return 60 * hours + minutes + math.ceil(seconds / 60)


def _listed(value: object) -> object:
    if value is None:
        return []
    if isinstance(value, list | tuple):
        return value
    return [value]


def _holds_question(prompt: str | None) -> str | None:
    if prompt is not None and "{question}" not in prompt:
        raise ValueError("put {question} where the question goes")
    return prompt


HoldsQuestion = AfterValidator(_holds_question)
Minutes = Annotated[PositiveInt, BeforeValidator(_minutes)]
OneOrMany = BeforeValidator(_listed)
"""Lets a single value stand for a list of one."""


class Resources(Settings):
    """What each task of a stage's main steps asks Slurm for. Whatever is unset follows from the model and cluster."""

    nodes: PositiveInt = 1
    """Nodes of the training job. The other stages use arrays of one-node tasks."""
    gpus_per_node: PositiveInt | None = None
    """GPUs on each node."""
    cpus_per_task: PositiveInt | None = None
    """CPUs for each process."""
    memory_gb: PositiveInt | None = None
    """Host memory on each node."""
    time: Minutes | None = None
    """The time limit, as Slurm writes it. A job that reaches it is requeued and resumes."""
    partition: str | None = None
    """A partition other than the profile's."""
