"""Text in aligned columns. Nothing is ever cut to fit, and no cell is read as markup."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from rich.cells import cell_len

from s1hpc.cli.text import plain

GAP = 2


@dataclass(frozen=True)
class Column:
    cells: Sequence[str]
    """From top to bottom, the header included."""
    align_right: bool = False

    @cached_property
    def width(self) -> int:
        return max(map(cell_len, self.cells))

    def padded(self, row: int) -> str:
        cell = self.cells[row]
        padding = " " * (self.width - cell_len(cell))
        if self.align_right:
            return padding + cell
        return cell + padding


def total_width(columns: Sequence[Column], gap: int) -> int:
    return sum(column.width for column in columns) + gap * (len(columns) - 1)


def render(columns: Sequence[Column], gap: int = GAP) -> list[str]:
    """A line for each row."""
    if not columns:
        return []
    separator = " " * gap
    lines = []
    for row in range(len(columns[0].cells)):
        lines.append(separator.join(column.padded(row) for column in columns).rstrip())
    return lines


def table_lines(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """The header and the rows, aligned left, without the columns that are empty."""
    columns = []
    for name, *values in zip(header, *rows, strict=True):
        if any(values):
            columns.append(Column([name, *map(plain, values)]))
    return render(columns)
