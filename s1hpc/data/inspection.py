"""How a source is read, for `s1hpc inspect`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from s1hpc.data.columns import SPELLINGS, MappedRecord, bare
from s1hpc.data.formats import format_of, plain
from s1hpc.data.markup import split_thinking
from s1hpc.data.problems import read_problems
from s1hpc.data.questions import question_of
from s1hpc.data.records import columns_in_use, read_records, read_rows, source_files
from s1hpc.data.responses import read_responses
from s1hpc.data.rows import Problem, Trace
from s1hpc.data.traces import read_traces, reply_of, trace_of
from s1hpc.settings.sources import FIELDS, Source


@dataclass(frozen=True)
class Inspection:
    kind: Literal["pool", "benchmark", "file to grade"]
    format: str
    columns: dict[str, str]
    """How each field of the first row was found."""
    rows: Iterator[dict[str, Any]]


def inspect(source: Source) -> Inspection:
    """Read it as a pool if it has traces, no answers or a solution without a final answer; else as a benchmark."""
    if source.path and format_of(Path(source.path)) and not source.columns and _is_to_grade(source):
        path, how = Path(source.path), {"answer": "column 'gold'", "response": "column 'response'"}
        cases = ({"question": "", "answer": r.gold, "response": r.text, "type": r.type} for r in read_responses(path))
        return Inspection("file to grade", str(format_of(path)), how, cases)
    read = partial(read_rows, source, None, "test", traces=True)
    answered = any(row.found.keys() & {"answer", "solution"} for row in read())
    if pooled := not answered or any(_only_fits_a_pool(row, source) for row in read()):
        rows = map(_fields, read_traces(source, None))
    else:
        rows = map(_fields, read_problems(source, None))
    split = "train" if pooled else "test"
    files = [] if source.generated else source_files(source, None, split)
    formats = sorted({f"{format_of(path)}{', gzip' * (path.suffix.lower() == '.gz')}" for path in files})
    return Inspection(
        kind="pool" if pooled else "benchmark",
        format=(" and ".join(formats) or "generated") + (f" ({len(files)} files)" if len(files) > 1 else ""),
        columns=_explain(next(read_rows(source, None, split, traces=pooled)), source, pooled),
        rows=rows,
    )


def _fields(row: Trace | Problem) -> dict[str, Any]:
    return {name: getattr(row, name) for name in row.__match_args__}  # `asdict` copies deeply, which is slow


def _is_to_grade(source: Source) -> bool:
    """Whether it has what `s1hpc grade` needs, and no question."""
    first = next(read_records(source, None, choose=partial(columns_in_use, source, traces=False)))
    names = set(map(plain, first.fields))
    return {"gold", "response"} <= names and names.isdisjoint(map(plain, SPELLINGS["question"].split()))


def _only_fits_a_pool(row: MappedRecord, source: Source) -> bool:
    if row.found.keys() & {"thinking", "response"}:
        return True
    answer = row.text("answer")
    proof = not answer and row.text("solution") and not question_of(row).gold
    return bool(proof or split_thinking(answer) or reply_of(row))


def _explain(row: MappedRecord, source: Source, pooled: bool) -> dict[str, str]:
    how = {
        field: f"column {column!r}{', by the column map' * (field in source.columns)}"
        for field, column in row.found.items()
    }
    question = question_of(row)
    how.setdefault("question", "the user's message")
    gold = how.get("answer") or how.get("solution") or "none"
    if question.choices:
        how.setdefault("choices", "one column each")
        gold = f"the letter of the choice in {gold}"
    elif question.gold != bare(row.text("answer")):
        gold = f"the final answer in {gold}"
    if not pooled:
        how["answer"] = gold
        return {field: how[field] for field in ("question", "context", "choices", "answer", "id") if field in how}
    trace = trace_of(row, source)
    reply = how.get("response") or how.get("messages") or how.get("answer", "none")
    if not how.keys() & {"response", "messages"} and reply_of(row):
        reply = "the column with </think>"
    how.setdefault("thinking", f"marked in {reply}" if trace.thinking else "none")
    solution = how.get("solution", gold) if trace.solution == row.text("solution").strip() else gold
    how["solution"] = solution if trace.solution else "none"
    how["answer"] = gold if trace.answer == question.gold and not reply_of(row) else reply
    return {field: how[field] for field in FIELDS if field in how and field not in ("response", "messages", "id")}
