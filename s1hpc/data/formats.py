"""One file as a stream of records, or one shard's share of them. Nothing here knows what a column means."""

import csv
import gzip
import math
import zlib
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, islice
from pathlib import Path, PurePath
from typing import IO, Any, cast

from pydantic_core import from_json

from s1hpc.data.columnar import RowGroup, arrow_groups, parquet_groups
from s1hpc.errors import UserError

SUFFIXES = {
    ".jsonl": "JSONL",
    ".ndjson": "JSONL",
    ".json": "JSON",
    ".parquet": "Parquet",
    ".arrow": "Arrow",
    ".csv": "CSV",
    ".tsv": "TSV",
}
MAX_ROW_BYTES = 32 << 20
MAX_JSON_BYTES = 1 << 30
"""A JSON array is the one format that is read whole."""
MAX_TITLE_LINES = 30
ROW_LISTS = ("data", "rows", "records", "items", "examples", "problems", "questions")
NOT_DATA = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json", "config.json")

ChooseColumns = Callable[[Mapping[str, bool]], Collection[str]]
"""From a file's columns, each with whether it may hold text, to the names of those to decode."""


@dataclass
class Origin:
    """A file from some byte on. The lines before that byte are counted only if a message needs them."""

    path: Path
    unit: str = "line"
    start: int = 0
    delimiter: str = ""

    @cached_property
    def _skipped(self) -> int:
        blocks = (min(1 << 20, self.start - done) for done in range(0, self.start, 1 << 20))
        with self.path.open("rb") as file:
            return sum(file.read(size).count(b"\n") for size in blocks)

    def at(self, number: int) -> str:
        return f"{self.path}, {self.unit} {number + (self._skipped if self.start else 0)}"


@dataclass(slots=True)
class Record:
    """A row as its file has it."""

    fields: dict[str, Any]
    origin: Origin
    number: int

    @property
    def where(self) -> str:
        return self.origin.at(self.number)


@lru_cache(maxsize=4096)
def plain(column: str) -> str:
    """A column's name without its letter case, spaces and punctuation."""
    return "".join(filter(str.isalnum, column.casefold()))


def is_blank(value: object) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or value == [] or (isinstance(value, float) and math.isnan(value))


def is_empty(row: Mapping[str, object]) -> bool:
    return all(map(is_blank, row.values()))


def format_of(path: PurePath) -> str | None:
    return SUFFIXES.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def data_file_names(names: Iterable[str]) -> list[str]:
    """Of the paths within a folder, those of its data files, in the order in which they are read."""
    kept = []
    for path in sorted(map(PurePath, names)):
        is_hidden = any(part.startswith(".") for part in path.parts)
        is_in_tool_folder = any(part.startswith("__") for part in path.parent.parts)  # __MACOSX, __pycache__
        if format_of(path) and path.name not in NOT_DATA and not is_hidden and not is_in_tool_folder:
            kept.append(path.as_posix())
    return kept


def read_file(
    path: Path, headings: Collection[str], shard: int = 0, shards: int = 1, choose: ChooseColumns | None = None
) -> Iterator[Record]:
    """The shard's records. A table's header is known by its `headings`, which are `plain` names.

    With `choose`, a Parquet or Arrow file has only the chosen columns decoded.
    """
    try:
        match format_of(path):
            case "JSONL" | "JSON":
                yield from (_json_lines if _is_json_lines(path) else _json_document)(path, shard, shards)
            case "CSV" | "TSV":
                yield from islice(_table(path, headings), shard, None, shards)
            case "Parquet" | "Arrow":
                yield from _columnar(path, shard, shards, choose)
            case _:
                raise UserError(f"{path}: unknown format; save it as one of {', '.join(SUFFIXES)}, gzipped or not")
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}; check the file") from error


def _gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _open(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if _gzipped(path) else path.open("rb", buffering=1 << 20)


def _lines(file: IO[bytes], origin: Origin, stop: float = math.inf) -> Iterator[tuple[int, bytes]]:
    """The numbered lines that start before byte `stop`."""
    number, position = 0, origin.start
    while position < stop and (line := file.readline(MAX_ROW_BYTES + 1)):
        number, position = number + 1, position + len(line)
        if len(line) > MAX_ROW_BYTES:
            raise UserError(f"{origin.at(number)}: a row may hold {MAX_ROW_BYTES >> 20} MB; write one row a line")
        yield number, line


def _decoded(line: bytes, origin: Origin, number: int) -> str:
    try:
        return line.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{origin.at(number)}: this is not UTF-8 text; save the file as UTF-8") from error


def _parse(text: bytes, origin: Origin, number: int) -> Any:
    """The JSON that starts at line `number`. Unlike orjson, this parser keeps long integers exact and takes NaN."""
    try:
        return from_json(text.removeprefix(BOM_UTF8), cache_strings="keys")
    except ValueError as error:
        for offset, line in enumerate(text.split(b"\n")):
            _decoded(line, origin, number + offset)
        cause, _, place = str(error).rpartition(" at line ")
        row, _, column = place.partition(" column ")
        number += min(int(row) - 1, text.rstrip().count(b"\n"))
        cause = cause.replace("recursion limit exceeded", "nested more than 200 deep")
        raise UserError(f"{origin.at(number)}: not valid JSON: {cause} at column {column}") from error


def _record(value: object, origin: Origin, number: int) -> Record:
    if not isinstance(value, dict):
        raise UserError(f'{origin.at(number)}: a row must be an object such as {{"question": ...}}, not {value!r:.40}')
    return Record(value, origin, number)


def _is_json_lines(path: Path) -> bool:
    """The content decides, because `datasets` and pandas write lines to files named `.json`."""
    with _open(path) as file:
        lines = (line.removeprefix(BOM_UTF8).strip() for line in iter(lambda: file.readline(MAX_ROW_BYTES), b""))
        first, second, *_ = *islice(filter(None, lines), 2), b"", b""
    if first.startswith(b"[") or first == b"{":
        return False
    return not first or format_of(path) == "JSONL" or (first.endswith(b"}") and second.startswith(b"{"))


def _json_lines(path: Path, shard: int, shards: int) -> Iterator[Record]:
    """A shard has the lines that start in its range of bytes; in a gzipped file, every n-th line."""
    with _open(path) as file:
        if _gzipped(path):
            origin = Origin(path)
            lines: Iterator[tuple[int, bytes]] = islice(_lines(file, origin), shard, None, shards)
        else:
            start, stop = (path.stat().st_size * edge // shards for edge in (shard, shard + 1))
            if start:
                file.seek(start - 1)
                file.readline(MAX_ROW_BYTES + 1)
            origin = Origin(path, start=file.tell())
            lines = _lines(file, origin, stop)
        for number, line in lines:
            if line.removeprefix(BOM_UTF8).lstrip():
                yield _record(_parse(line, origin, number), origin, number)


def _json_document(path: Path, shard: int, shards: int) -> Iterator[Record]:
    with _open(path) as file:
        text = file.read(MAX_JSON_BYTES + 1) if _gzipped(path) or path.stat().st_size <= MAX_JSON_BYTES else None
    if text is None or len(text) > MAX_JSON_BYTES:
        raise UserError(f"{path}: a JSON array may hold {MAX_JSON_BYTES >> 20} MB; save it as JSONL or Parquet")
    origin = Origin(path, "row")
    for number, row in islice(enumerate(_rows_in(_parse(text, Origin(path), 1)), 1), shard, None, shards):
        yield _record(row, origin, number)


def _rows_in(document: Any) -> list[Any]:
    """An array's rows, also where it is wrapped as `{"data": [...]}` or laid out by column, as pandas does."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    lists = [value for key, value in document.items() if plain(key) in ROW_LISTS and isinstance(value, list)]
    if len(lists) == 1:
        return lists[0]
    if all(isinstance(column, dict) and all(map(str.isdigit, column)) for column in document.values()):
        keys = dict.fromkeys(key for column in document.values() for key in column)
        return [{name: column.get(key) for name, column in document.items()} for key in keys]
    return [document]


def _table(path: Path, headings: Collection[str]) -> Iterator[Record]:
    csv.field_size_limit(MAX_ROW_BYTES)
    origin = Origin(path)
    with _open(path) as file:
        pieces = (piece for _, line in _lines(file, origin) for piece in line.splitlines())
        lines = (_decoded(piece, origin, number) + "\n" for number, piece in enumerate(pieces, 1))
        top = list(islice(lines, MAX_TITLE_LINES))
        if not top:
            return
        titles, delimiter = _find_header(top, headings, "\t,;|" if format_of(path) == "TSV" else ",;\t|")
        origin.delimiter = delimiter
        padded = f"{delimiter} " in top[titles]
        reader = csv.reader(chain(top[titles:], lines), delimiter=delimiter, skipinitialspace=padded, strict=True)
        number = titles + 1
        try:
            header = [name.strip() for name in next(reader)]
            if twice := [name for name, count in Counter(header).items() if name and count > 1]:
                raise csv.Error(f"two columns are named {twice[0]!r}; rename one")
            width = max((index + 1 for index, name in enumerate(header) if name), default=0)
            number = titles + reader.line_num + 1
            for cells in reader:
                stripped = [cell.strip() for cell in cells]
                if any(stripped) and stripped != header:
                    if len(cells) < width or any(stripped[width:]):
                        raise csv.Error(f"{len(cells)} cells under {width} headings; quote any that hold {delimiter!r}")
                    named = zip(header, stripped if padded else cells, strict=False)
                    yield Record({name: cell for name, cell in named if name}, origin, number)
                number = titles + reader.line_num + 1
        except csv.Error as error:
            cause = str(error).replace("unexpected end of data", "a quote opens and never closes")
            raise UserError(f"{origin.at(number)}: not a valid table: {cause}") from error


def _find_header(lines: list[str], headings: Collection[str], delimiters: str) -> tuple[int, str]:
    """The first line and delimiter that give two known headings, or else one, or else several cells."""

    def merit(candidate: tuple[int, str]) -> tuple[int, bool]:
        cells = [plain(cell) for cell in lines[candidate[0]].split(candidate[1])]
        known = len({cell for cell in cells if cell in headings})
        return min(known, 2), sum(map(bool, cells)) > 1

    return max(((index, delimiter) for index in range(len(lines)) for delimiter in delimiters), key=merit)


def _columnar(path: Path, shard: int, shards: int, choose: ChooseColumns | None) -> Iterator[Record]:
    """A shard has every n-th row group of a Parquet file, or every n-th batch of an Arrow file."""
    import pyarrow

    origin = Origin(path, "row")
    try:
        with _open(path) if _gzipped(path) else pyarrow.OSFile(str(path)) as file:
            if format_of(path) == "Parquet":
                groups: Iterator[RowGroup] = parquet_groups(file)
            else:
                groups = arrow_groups(file if _gzipped(path) else pyarrow.memory_map(str(path)))
            first_number = 1
            for index, group in enumerate(groups):
                if index % shards == shard:
                    for number, row in enumerate(_rows_of_group(group, choose), first_number):
                        yield Record(row, origin, number)
                first_number += group.size
    except (pyarrow.ArrowException, UnicodeDecodeError) as error:
        raise UserError(f"{path}: not valid {format_of(path)}: {' '.join(str(error).split())}") from error


def _rows_of_group(group: RowGroup, choose: ChooseColumns | None) -> Iterator[dict[str, Any]]:
    """Each row has every column's name, with None in those that were not chosen."""
    columns = group.columns()
    chosen = list(columns)
    if choose:
        chosen = sorted(choose(columns))
    unread = dict.fromkeys(columns)
    whole_rows = enumerate(group.rows(list(columns)))
    for position, row in enumerate(group.rows(chosen)):
        if all(map(is_blank, row.values())):
            # Only the other columns can tell an empty row, which is skipped, from a faulty one, which is not.
            yield next(whole for at, whole in whole_rows if at == position)
        else:
            yield unread | row
