"""The main tables of a report in the terminal. A table too wide for it is split, never cut."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from s1hpc.report.escaping import visible
from s1hpc.report.findings import overlap_notes, plateau_notes
from s1hpc.report.summary import Report
from s1hpc.report.tables import SHARES, Table, tables


def show(report: Report, console: Console) -> None:
    def say(text: str, style: str = "") -> None:
        for line in Text(visible(text), style).wrap(console, console.width) if text else []:
            line.rstrip()
            console.print(line)

    whole_votes = [vote for vote in report.votes if vote.k == vote.cell.samples]
    for table in tables(replace(report, votes=whole_votes)):
        if not table.brief:
            continue
        if table.title != "Scaling":
            console.print(Text(f"\n{table.title}", "bold"))
        for line in _lines(_without_zeros(table), console.width):
            console.print(line, soft_wrap=True)
        say(table.note, "dim")
    if notes := [*plateau_notes(report), *overlap_notes(report, only_found=True)]:
        console.line()
    for note in notes:
        say(note)
    for warning in report.warnings:
        say(warning, "yellow")


def _without_zeros(table: Table) -> Table:
    zeros = {name for name in SHARES if all(row.get(name, "0%") == "0%" for row in table.rows)}
    return replace(table, rows=[{name: row[name] for name in row if name not in zeros} for row in table.rows])


def _lines(table: Table, width: int) -> Iterator[Text]:
    """Names can be long, so they head groups of rows and leave the width to the numbers."""
    headings = table.headings
    lines = [[visible(value) for value in line] for line in table.lines]
    # A name of several words takes two lines.
    columns = [
        [*visible(name).rpartition(" ")[::2], *(line[index] for line in lines)]
        for index, name in enumerate(table.columns)
    ]
    for index, column in enumerate(columns):
        size = max(map(cell_len, column))
        pads = [" " * (size - cell_len(value)) for value in column]
        column[:] = [a + b if index < table.labels else b + a for a, b in zip(column, pads, strict=True)]
    labels, parts = columns[headings : table.labels], [list[list[str]]()]
    for column in columns[table.labels :]:
        if parts[-1] and _width([*labels, *parts[-1], column], gap=1) > width:
            parts.append([])
        parts[-1].append(column)
    for part in parts:
        gap = " " * (2 if _width([*labels, *part], gap=2) <= width else 1)
        top, bottom, *body = (gap.join(values).rstrip() for values in zip(*labels, *part, strict=True))
        yield from (Text(line, "bold") for line in (top, bottom) if line)
        yield Text("-" * max(map(cell_len, [bottom, *body])), "dim")
        for names, group in groupby(zip(lines, body, strict=True), key=lambda pair: pair[0][:headings]):
            if names:
                yield Text(" / ".join(names), "bold cyan")
            yield from (Text(line) for _, line in group)


def _width(columns: list[list[str]], gap: int) -> int:
    return sum(cell_len(column[0]) + gap for column in columns) - gap
