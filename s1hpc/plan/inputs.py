"""The user's files that steps read. Only the files that are loaded count, and only by their content."""

import os
from collections.abc import Iterable
from pathlib import Path

from s1hpc.data.records import data_folder_files
from s1hpc.errors import WorkError
from s1hpc.models.identity import model_files, tokenizer_files, weight_files
from s1hpc.store.fingerprints import InputFiles, InputKind
from s1hpc.store.imports import local_modules
from s1hpc.store.steps import Step


def read_input(path: Path, kind: InputKind, earlier: InputFiles | None = None) -> InputFiles | None:
    """`None` if it is gone or cannot be read."""
    try:
        files = _loaded_files(path, kind)
        if not files:
            return None
        return InputFiles.read(path, kind, files, earlier)
    except OSError:
        return None


def _loaded_files(path: Path, kind: InputKind) -> dict[str, Path]:
    if not path.is_dir():
        modules = local_modules(path) if path.suffix == ".py" else set()
        return {".": path} | {os.path.relpath(module, path.parent): module for module in modules}
    if kind == "tokenizer":
        return tokenizer_files(path)
    if kind == "model":
        return model_files(path) if weight_files(path) else {}
    return {file.relative_to(path).as_posix(): file for file in data_folder_files(path)}


class InputReader:
    """Reads each input once. One that is gone stays as it was recorded, since finished steps no longer need it."""

    def __init__(self, recorded: Iterable[InputFiles] = ()) -> None:
        self.recorded = {(files.path, files.kind): files for files in recorded}
        self._read: dict[tuple[str, InputKind], InputFiles] = {}

    def read(self, path: str, kind: InputKind) -> InputFiles:
        if (path, kind) not in self._read:
            earlier = self.recorded.get((path, kind))
            missing = InputFiles(path=path, kind=kind, fingerprints={}, stamps={})
            self._read[path, kind] = read_input(Path(path), kind, earlier) or earlier or missing
        return self._read[path, kind]


def changed_files(earlier: Iterable[Step], steps: Iterable[Step]) -> list[str]:
    """The files whose content is not what the `earlier` steps read."""
    recorded = {(files.path, files.kind): files for step in earlier for files in step.input_files}
    changed = []
    for step in steps:
        for files in step.input_files:
            changed += files.changed_files(recorded.get((files.path, files.kind), files))
    return list(dict.fromkeys(changed))


def require_unchanged(step: Step) -> None:
    """A result must be made from the files that its key names."""
    for planned in step.input_files:
        now = read_input(Path(planned.path), planned.kind, planned)
        changed = now.changed_files(planned) if now else [planned.path]
        # An input that was missing all along is left to the step, which says what it lacks.
        if changed and (now or planned.fingerprints):
            raise WorkError(f"{changed[0]} has changed or gone since the step was planned; submit it again")
