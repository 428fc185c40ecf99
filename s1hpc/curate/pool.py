"""The account of every pool row, which the steps hand on.

A row's long text is written once, to `texts.jsonl`, and fetched by offset. Step `dedupe` lists all rows; each later
step lists only those that it changed.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, fields
from itertools import count, takewhile
from operator import attrgetter
from pathlib import Path
from typing import BinaryIO

from s1hpc.data.rows import Trace
from s1hpc.store.files import json_line, parse_stored, read_whole_lines, write_lines
from s1hpc.store.task import Task

ROWS, TEXTS = "rows.jsonl", "texts.jsonl"


@dataclass(slots=True)
class Row:
    id: str
    question: str
    source: str
    domain: str
    origin: int
    """Which entry of `curate.pool` it came from."""
    reason: str = ""
    """Why it was dropped; empty while it is kept."""
    detail: str = ""
    question_key: str = ""
    """The digest of the question's normal form."""
    place: tuple[str, int, int] = ("", 0, 0)
    """The step, shard and offset of its thinking, answer and solution."""
    has_trace: bool = False
    has_solution: bool = False
    attempts: list[str] = field(default_factory=list)
    """The verdict on each solver that has tried it."""

    def drop(self, reason: str, detail: str = "") -> None:
        self.reason, self.detail = reason, detail


_values = attrgetter(*(each.name for each in fields(Row)))


def kept(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if not row.reason]


def store_rows(rows: Iterable[Row], task: Task) -> None:
    write_lines(task.part(ROWS), map(_values, rows))


def written_rows(task: Task, step: str) -> Iterator[Row]:
    return (Row(*values) for path in task.inputs[step].parts(ROWS) for values in read_whole_lines(path))


def load_rows(task: Task) -> list[Row]:
    """All rows as the task's parents left them, in an order that depends on their content alone."""
    judges = takewhile(task.inputs.__contains__, (f"judge{number}" for number in count(1)))
    steps = [step for step in ("teach", *judges) if step in task.inputs]
    changed = {row.id: row for step in steps for row in written_rows(task, step)}
    return [row if row.reason else changed.get(row.id, row) for row in written_rows(task, "dedupe")]


def store_text(row: Row, trace: Trace, file: BinaryIO, step: str, shard: int) -> None:
    """Append the trace to the shard's `texts.jsonl`, and note in its row where it is."""
    row.place = (step, shard, file.tell())
    row.has_trace, row.has_solution = bool(trace.thinking.strip()), bool(trace.solution.strip())
    file.write(json_line([trace.thinking, trace.answer, trace.solution]))


def traces_of(rows: Iterable[Row], task: Task) -> Iterator[Trace]:
    """The whole trace of each row, one at a time."""
    with ExitStack() as stack:
        files: dict[tuple[str, int], BinaryIO] = {}
        for row in rows:
            step, shard, offset = row.place
            if (step, shard) not in files:
                files[step, shard] = stack.enter_context(task.inputs[step].parts(TEXTS)[shard].open("rb"))
            file = files[step, shard]
            file.seek(offset)
            thinking, answer, solution = parse_stored(file.readline(), Path(file.name))
            yield Trace(row.id, row.question, thinking, answer, solution, row.source, row.domain)
