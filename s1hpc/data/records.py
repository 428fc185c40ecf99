"""A source (a file, a folder, a hub set or a generator) as one stream of records."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from s1hpc.data.columns import CHOICE_KEYS, HEADINGS, Row, layout, rows_of
from s1hpc.data.demo import GENERATORS
from s1hpc.data.formats import ChooseColumns, Origin, Record, files_in, is_blank, plain, read_file
from s1hpc.data.hub import choose_splits, data_files, splits_by_name
from s1hpc.data.questions import choice_columns
from s1hpc.errors import UserError
from s1hpc.settings.sources import Source
from s1hpc.store.files import read_json
from s1hpc.store.run import Run

TRACE_FIELDS = {"thinking", "response"}


def read_records(
    source: Source,
    run: Run | None,
    shard: int = 0,
    shards: int = 1,
    *,
    usual_split: str = "train",
    choose: ChooseColumns | None = None,
) -> Iterator[Record]:
    """The shards together give each row once, except rows in which every value is empty."""
    count = 0
    for record in _every_record(source, run, shard, shards, usual_split, choose):
        if not all(map(is_blank, record.fields.values())):
            count += 1
            yield record
    if shards == 1 and count != (source.rows or max(count, 1)):
        expected = f", not {source.rows}; check its split and revision, or set `rows`" if source.rows else ""
        raise UserError(f"{source.place} has {count or 'no'} rows{expected}")


def source_files(source: Source, run: Run | None, usual_split: str) -> list[Path]:
    if source.hub:
        return data_files(source, run, usual_split)
    path = Path(str(source.path))
    if not path.exists():
        raise UserError(f"{path} does not exist; check the path")
    if not path.is_dir():
        return [path]
    try:
        if (path / "dataset_dict.json").exists():
            path /= choose_splits(source, read_json(path / "dataset_dict.json")["splits"], (usual_split,))[0]
        if (path / "dataset_info.json").exists() and (path / "state.json").exists():
            return [path / entry["filename"] for entry in read_json(path / "state.json")["_data_files"]]
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged ({error}); save it again with `save_to_disk`") from error
    splits = splits_by_name(path, files_in(path))
    if not splits:
        raise UserError(f"{path} holds no data files; name a file, or a folder saved by `datasets`")
    return [path / name for name in splits[choose_splits(source, list(splits), ())[0]]]


def data_folder_files(folder: Path) -> list[Path]:
    """Every file that reading this folder may load, under any split. Their content is the source's identity."""
    try:
        if (folder / "dataset_dict.json").exists():
            files = [folder / "dataset_dict.json"]
            for split in read_json(folder / "dataset_dict.json")["splits"]:
                files += data_folder_files(folder / split)
            return files
        if (folder / "dataset_info.json").exists() and (folder / "state.json").exists():
            entries = read_json(folder / "state.json")["_data_files"]
            return [folder / entry["filename"] for entry in entries]
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(f"{folder} is damaged ({error}); save it again with `save_to_disk`") from error
    return files_in(folder)


def _every_record(
    source: Source, run: Run | None, shard: int, shards: int, usual_split: str, choose: ChooseColumns | None
) -> Iterator[Record]:
    if source.generated:
        origin = Origin(Path(source.generated), "row")
        rows = GENERATORS[source.generated]()
        yield from (Record(dict(rows[index]), origin, index + 1) for index in range(shard, len(rows), shards))
        return
    headings = HEADINGS | {plain(column) for column in source.columns.values()}
    for index, path in enumerate(source_files(source, run, usual_split)):
        # Each file starts at another shard, or files of one row group would all fall to the first.
        yield from read_file(path, headings, (shard - index) % shards, shards, choose)


def read_rows(
    source: Source, run: Run | None, usual_split: str, shard: int = 0, shards: int = 1, *, traces: bool
) -> Iterator[Row]:
    """The records, each with the columns that hold its fields. Without `traces`, what a model wrote may be left out."""
    choose = partial(columns_in_use, source, traces=traces)
    read = partial(read_records, source, run, usual_split=usual_split, choose=choose)
    return rows_of(source, read(shard, shards), again=read)


def columns_in_use(source: Source, columns: Mapping[str, bool], *, traces: bool) -> set[str]:
    """Every column whose value can matter to a problem or, with `traces`, to a trace."""
    names = tuple(columns)
    try:
        found = layout(names, tuple(source.columns.items()))
    except ValueError:
        return set(names)  # The first row is refused, with its place.
    used = {name for field, name in found.items() if traces or field not in TRACE_FIELDS}
    used.update(choice_columns(names))
    if "choices" in found:
        used.update(name for name in names if plain(name) in CHOICE_KEYS)
    if traces and TRACE_FIELDS.isdisjoint(found):
        # The trace is then looked for in every text.
        used.update(name for name, may_hold_text in columns.items() if may_hold_text)
    return used
