"""The user's files that a step reads."""

from pathlib import Path

from s1hpc.errors import WorkError
from s1hpc.store.files import fingerprint
from s1hpc.store.steps import Step


def require_unchanged(step: Step) -> None:
    """A result must be made from the files that its key names."""
    for place, mark in step.sources.items():
        if not Path(place).exists() or fingerprint(Path(place)) != mark:
            raise WorkError(f"{place} has changed or gone since the step was planned; submit it again")
