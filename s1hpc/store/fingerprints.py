"""Files known by their content, and never by their path or date."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import orjson

from s1hpc.store.files import digest

LARGE_BYTES = 64 << 20
SAMPLE_BYTES = 4096
HEADER_LENGTH_BYTES = 8

InputKind = Literal["file", "data", "tokenizer", "model"]
"""What a step loads from a path. That decides which of a folder's files count."""


def fingerprint(path: Path) -> str:
    """A hash of the file's content. Large weights are sampled, so that a model of any size takes moments."""
    if path.suffix == ".safetensors" and path.stat().st_size > LARGE_BYTES:
        try:
            return _sample_tensors(path)
        except (KeyError, TypeError, ValueError):  # Whoever loads the file says what is wrong with it.
            pass
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _sample_tensors(path: Path) -> str:
    """Hash the file's size, its header, and the start, middle and end of every tensor."""
    size = path.stat().st_size
    with path.open("rb", buffering=0) as file:
        header_bytes = int.from_bytes(file.read(HEADER_LENGTH_BYTES), "little")
        header = file.read(min(header_bytes, LARGE_BYTES))
        tensors = dict(orjson.loads(header))
        tensors.pop("__metadata__", None)
        data_start = HEADER_LENGTH_BYTES + header_bytes
        hashed = hashlib.sha256(b"%d%s" % (size, header))
        for tensor in tensors.values():
            start, end = tensor["data_offsets"]
            length = min(SAMPLE_BYTES, end - start)
            last = end - length
            for offset in sorted({start, (start + last) // 2, last}):
                hashed.update(os.pread(file.fileno(), length, data_start + offset))
    return hashed.hexdigest()[:16]


@dataclass(frozen=True, kw_only=True)
class InputFiles:
    """The files that a step reads at one of the user's paths."""

    path: str
    kind: InputKind
    fingerprints: dict[str, str]
    """By each file's name within the folder. The file at `path` itself is named `.`."""
    stamps: dict[str, list[int]]
    """The size and times of each large file. While these stay, the file need not be read again."""
    known_as: str | None = None
    """The identity that the run gave these files while it could not read them."""
    copy: str | None = None
    """Where the file lies, with its modules, if it was copied for the step. The step then reads only that."""

    @classmethod
    def read(cls, path: Path, kind: InputKind, files: dict[str, Path], earlier: "InputFiles | None" = None) -> Self:
        fingerprints, stamps = {}, {}
        for name, file in files.items():
            stat = file.stat()
            if stat.st_size > LARGE_BYTES:
                stamps[name] = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
            if earlier and name in stamps and earlier.stamps.get(name) == stamps[name]:
                fingerprints[name] = earlier.fingerprints[name]
            else:
                fingerprints[name] = fingerprint(file)
        return cls(path=str(path), kind=kind, fingerprints=fingerprints, stamps=stamps)

    @property
    def identity(self) -> str:
        return self.known_as or digest(self.fingerprints)

    def changed_files(self, other: "InputFiles") -> list[str]:
        """The paths of the files that differ between two readings, or that only one of them has."""
        if self.identity == other.identity:
            return []
        if ("." in self.fingerprints) != ("." in other.fingerprints):  # One is a folder's, and the other is not.
            return [self.path]
        folder = Path(self.path)
        if "." in self.fingerprints:
            folder = folder.parent
        names = sorted(self.fingerprints.keys() | other.fingerprints.keys())
        changed = [name for name in names if self.fingerprints.get(name) != other.fingerprints.get(name)]
        return [self.path if name == "." else str(folder / name) for name in changed]
