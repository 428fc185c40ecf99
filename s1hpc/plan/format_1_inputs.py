"""Format 1 knew a large file by its date, and a model by its whole folder. This ties that to their content."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from s1hpc.plan.inputs import InputReader
from s1hpc.store.files import digest
from s1hpc.store.fingerprints import LARGE_BYTES, InputFiles, InputKind, fingerprint


def stand_in(path: str, kind: InputKind, old_mark: str) -> InputFiles:
    """For an input that has changed, moved or gone since format 1 read it."""
    return InputFiles(path=path, kind=kind, fingerprints={".": old_mark}, stamps={})


class RecognisingReader(InputReader):
    """Knows an input again for which the run has a stand-in, at whatever path it turns up."""

    def recognise(self, files: InputFiles) -> InputFiles:
        recorded = [earlier for earlier in self.recorded.values() if earlier.kind == files.kind]
        for earlier in recorded:
            if earlier.fingerprints == files.fingerprints:
                return replace(files, known_as=earlier.known_as)
        with suppress(OSError):
            candidate = stand_in(files.path, files.kind, old_fingerprint(Path(files.path)))
            if any(earlier.fingerprints == candidate.fingerprints for earlier in recorded):
                return replace(files, known_as=candidate.identity)
        return files


class OldInputReader(InputReader):
    """Takes an input's present content for that of the time, where the old fingerprint proves it."""

    def __init__(self, record: dict[str, Any]) -> None:
        super().__init__()
        self._old: dict[str, str] = {path: mark for step in record["steps"] for path, mark in step["sources"].items()}

    def read(self, path: str, kind: InputKind) -> InputFiles:
        if self.is_unchanged(path):
            return super().read(path, kind)
        return stand_in(path, kind, self._old[path])

    def is_unchanged(self, path: str) -> bool:
        try:
            return old_fingerprint(Path(path)) == self._old[path]
        except OSError:
            return False


def old_fingerprint(path: Path) -> str:
    if path.is_dir():
        entries = [entry for entry in path.iterdir() if not entry.name.startswith(".")]
        return digest({entry.name: old_fingerprint(entry) for entry in entries})
    stat = path.stat()
    if stat.st_size > LARGE_BYTES:
        return digest([stat.st_size, stat.st_mtime_ns])
    return _small_fingerprint(path, stat.st_ctime_ns)


@cache
def _small_fingerprint(path: Path, changed_ns: int) -> str:
    """A run may have dozens of plans that name the same file."""
    return fingerprint(path)
