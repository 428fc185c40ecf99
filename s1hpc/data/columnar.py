"""Parquet and Arrow files as groups of rows, in which any of the columns can be decoded without the others."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

BATCH_ROWS = 64
BATCH_BYTES = 16 << 20
READ_BUFFER_BYTES = 1 << 20


class RowGroup(ABC):
    """A row group of a Parquet file, or a record batch of an Arrow file."""

    def __init__(self, schema: Any, size: int) -> None:
        self.schema = schema
        self.size = size

    def columns(self) -> dict[str, bool]:
        """Each column's name, and whether it may hold text."""
        return {field.name: _may_hold_text(field.type) for field in self.schema}

    def rows(self, names: list[str]) -> Iterator[dict[str, Any]]:
        """The values of these columns. A dotted name is a field of a nested column."""
        for batch in self._batches(names):
            yield from batch.to_pylist()

    @abstractmethod
    def _batches(self, names: list[str]) -> Iterator[Any]: ...

    def _batch_rows(self, group_bytes: int) -> int:
        """Wide rows are decoded a few at a time."""
        # fitting = BATCH_BYTES / bytes per row
        fitting = BATCH_BYTES * self.size // max(group_bytes, 1)
        return max(1, min(fitting, BATCH_ROWS))


class ParquetGroup(RowGroup):
    def __init__(self, file: Any, schema: Any, index: int) -> None:
        self._file = file
        self._index = index
        self._metadata = file.metadata.row_group(index)
        super().__init__(schema, self._metadata.num_rows)

    def _batches(self, names: list[str]) -> Iterator[Any]:
        used_bytes = 0
        for index in range(self._metadata.num_columns):
            chunk = self._metadata.column(index)
            if any(_is_within(chunk.path_in_schema, name) for name in names):
                used_bytes += chunk.total_uncompressed_size
        yield from self._file.iter_batches(
            batch_size=self._batch_rows(used_bytes), row_groups=[self._index], columns=names, use_threads=False
        )


class ArrowGroup(RowGroup):
    def __init__(self, batch: Any) -> None:
        self._batch = batch
        super().__init__(batch.schema, batch.num_rows)

    def _batches(self, names: list[str]) -> Iterator[Any]:
        used = []
        for index, column in enumerate(self.schema.names):
            if any(_is_within(name, column) for name in names):
                used.append(index)
        batch = self._batch.select(used)
        batch_rows = self._batch_rows(batch.nbytes)
        for start in range(0, self.size, batch_rows):
            yield batch.slice(start, batch_rows)


def _may_hold_text(column_type: Any) -> bool:
    from pyarrow import types

    return not (types.is_nested(column_type) or types.is_binary(column_type) or types.is_large_binary(column_type))


def _is_within(path: str, column: str) -> bool:
    return path == column or path.startswith(f"{column}.")


def parquet_groups(source: Any) -> Iterator[RowGroup]:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(source, buffer_size=READ_BUFFER_BYTES, pre_buffer=False)
    schema = file.schema_arrow
    for index in range(file.num_row_groups):
        yield ParquetGroup(file, schema, index)


def arrow_groups(source: Any) -> Iterator[RowGroup]:
    import pyarrow

    return map(ArrowGroup, pyarrow.ipc.open_stream(source))
