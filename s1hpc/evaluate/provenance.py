"""What decoded a result's transcripts: the `engine.json` of each shard.

Each attempt at a shard writes a file of transcripts, and notes its origin first. A shard that resumes after an upgrade
holds files of two origins, and its record names both.
"""

from collections.abc import Collection
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from s1hpc.engines.base import Engine
from s1hpc.store.files import parse_stored, write_json
from s1hpc.store.task import Task

RECORD = "engine.json"


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What decoded one file of transcripts. `None` is unknown."""

    engine: str | None
    version: str | None
    dtype: str | None
    parallelism: str | None
    model: str | None
    """The model's identity."""


ORIGIN_FIELDS = [field.name for field in fields(Origin)]


def note_origin(task: Task, transcripts: Path, origin: Origin) -> None:
    write_json(_origin_path(task, transcripts), asdict(origin))


def note_missing_origins(task: Task, files: Collection[Path]) -> None:
    """Format 1 noted no origins. What it knew is in the shard's record, which this attempt will replace."""
    for transcripts in files:
        if not _origin_path(task, transcripts).exists():
            record = _read(task.part(RECORD))
            note_origin(task, transcripts, Origin(**{name: record.get(name) for name in ORIGIN_FIELDS}))


def write_record(task: Task, files: Collection[Path], engine: Engine | None) -> None:
    """Name the origins of the shard's files, and add the tokens of this attempt's engine, if it started one."""
    origins = [_read(_origin_path(task, transcripts)) for transcripts in files]
    record: dict[str, Any] = {}
    for name in ORIGIN_FIELDS:
        record[name] = _in_words({origin.get(name) for origin in origins})

    earlier = _read(task.part(RECORD))
    record["decoded"] = earlier.get("decoded", 0)
    record["prefilled"] = earlier.get("prefilled", 0)
    if engine:
        record["decoded"] += engine.decoded
        record["prefilled"] += engine.prefilled
    write_json(task.part(RECORD), record)


def _in_words(values: set[str | None]) -> str | None:
    """One value as it is, and several as in `0.31.0 and 0.32.0`."""
    if not any(values):
        return None
    return " and ".join(sorted(value or "unknown" for value in values))


def _origin_path(task: Task, transcripts: Path) -> Path:
    return task.folder / "origins" / f"{transcripts.stem}.json"


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    record: dict[str, Any] = parse_stored(path.read_bytes(), path)
    return record
