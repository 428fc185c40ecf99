"""Notices that a finished shard's files have since been cut short, overwritten or deleted."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from s1hpc.store.files import read_json, write_json


@dataclass(frozen=True, kw_only=True)
class Checksum:
    name: str
    """The file's path within the step's folder."""
    size: int
    modified_seconds: int
    sha256: str


def write_checksums(listing: Path, folder: Path, files: Iterable[Path]) -> None:
    """Force the files onto the disk, and list them as they are now."""
    checksums = []
    for path in sorted(files):
        with path.open("rb") as file:
            os.fsync(file.fileno())
        stat = path.stat()
        checksum = Checksum(
            name=str(path.relative_to(folder)),
            size=stat.st_size,
            modified_seconds=int(stat.st_mtime),
            sha256=_sha256(path, stat.st_ctime_ns),
        )
        checksums.append(checksum)
    write_json(listing, checksums)


def intact(listing: Path, folder: Path) -> bool:
    """Whether every listed file is as it was."""
    try:
        return all(_matches(Checksum(**entry), folder) for entry in read_json(listing))
    except (FileNotFoundError, ValueError):
        return False


def _matches(checksum: Checksum, folder: Path) -> bool:
    """Only a file whose date has changed is read, which keeps `s1hpc status` quick."""
    path = folder / checksum.name
    stat = path.stat()
    if stat.st_size != checksum.size:
        return False
    if int(stat.st_mtime) == checksum.modified_seconds:
        return True
    return _sha256(path, stat.st_ctime_ns) == checksum.sha256


@cache
def _sha256(path: Path, changed_ns: int) -> str:
    """A process reads the file once for each time of change."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
