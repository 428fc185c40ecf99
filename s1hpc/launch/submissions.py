"""What one command handed over to its workers: an immutable manifest, and a copy of the code."""

import os
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import Any

from s1hpc.store.claim import is_elsewhere
from s1hpc.store.files import read_json, unique_id, write_json, write_text
from s1hpc.store.run import Run

PACKAGE = Path(__file__).parent.parent


@dataclass(frozen=True)
class SbatchCall:
    """One `sbatch` call. It is recorded beforehand, and its name is unique, so `squeue` finds it without its id."""

    name: str
    step: str
    key: str
    array: bool
    tasks: list[list[int]]
    """The shards of each task."""
    relayed: bool
    """Whether the job is only a held placeholder, while a process on the login node does the work."""


class RunLocation(Enum):
    """Where a submission lies now. Its jobs know only the path at which it was made."""

    AS_SUBMITTED = auto()
    COPIED = auto()
    """The jobs work on the original, and are not this run's."""
    MOVED = auto()
    """The jobs are this run's, but will not find it."""


class Submission:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = folder / "manifest.json"

    @classmethod
    def new(cls, run: Run) -> "Submission":
        """A name for the next submission. Nothing is written yet."""
        return cls(run.submissions / f"{len(cls.of(run)) + 1:04}-{unique_id()[:6]}")

    @classmethod
    def of(cls, run: Run) -> list["Submission"]:
        """All of a run's, oldest first."""
        return [cls(manifest.parent) for manifest in sorted(run.submissions.glob("*/manifest.json"))]

    @cached_property
    def content(self) -> dict[str, Any]:
        content: dict[str, Any] = read_json(self.manifest)
        return content

    @property
    def run(self) -> Run:
        """The run, with its settings as they were at this submission."""
        return Run(self.folder.parent.parent, frozen=self.content["record"])

    @property
    def time(self) -> float:
        return float(self.content["time"])

    @cached_property
    def place(self) -> RunLocation:
        original = self.content.get("folder")
        if not is_elsewhere(original, self.folder):
            return RunLocation.AS_SUBMITTED
        try:
            Path(original or "", self.manifest.name).stat()
        except (FileNotFoundError, NotADirectoryError):
            return RunLocation.MOVED
        except OSError:  # It may be there, in a folder of another user's.
            pass
        return RunLocation.COPIED

    @property
    def batches(self) -> list[SbatchCall]:
        return [SbatchCall(**batch) for batch in self.content["batches"]]

    @property
    def code(self) -> Path:
        """The folder to put on `PYTHONPATH`."""
        return self.folder / "code"

    def write(self, run: Run, batches: list[SbatchCall]) -> None:
        self.folder.mkdir(parents=True)
        _copy_package(self.code / "s1hpc")
        content = {"time": time.time(), "folder": str(self.folder), "record": run.record(), "batches": batches}
        write_json(self.manifest, content)

    def relay_claim(self, batch: SbatchCall) -> Path:
        return self.folder / f".relay-{batch.step}"

    def job_id(self, batch: SbatchCall) -> str | None:
        with suppress(FileNotFoundError):
            return (self.folder / f"{batch.step}.id").read_text()
        return None

    def note_job_id(self, batch: SbatchCall, job_id: str) -> None:
        write_text(self.folder / f"{batch.step}.id", job_id)


def _copy_package(copy: Path) -> None:
    """Afresh for each submission: the code that a run already holds may be someone else's."""
    for folder, _, names in os.walk(PACKAGE, followlinks=True):
        if "__pycache__" in folder:
            continue
        target = copy / Path(folder).relative_to(PACKAGE)
        target.mkdir(parents=True)
        for name in names:
            shutil.copyfile(Path(folder, name), target / name)
