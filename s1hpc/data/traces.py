"""Pools and training sets as traces."""

import hashlib
from collections.abc import Iterator

from s1hpc.data.columns import MappedRecord, bare
from s1hpc.data.markup import split_thinking, split_worked
from s1hpc.data.questions import gold_letters, question_of, said
from s1hpc.data.records import read_records as read_records
from s1hpc.data.records import read_rows
from s1hpc.data.rows import Trace
from s1hpc.settings.sources import Source
from s1hpc.store.run import Run


def question_id(question: str) -> str:
    return hashlib.sha256(question.encode()).hexdigest()[:16]


def read_traces(source: Source, run: Run | None, shard: int = 0, shards: int = 1) -> Iterator[Trace]:
    """The shards together give each row once. Whatever a row lacks is empty, for curation to count."""
    return (trace_of(row, source) for row in read_rows(source, run, "train", shard, shards, traces=True))


def trace_of(row: MappedRecord, source: Source) -> Trace:
    question = question_of(row)
    thinking, answer, solution = row.text("thinking"), row.text("answer"), row.text("solution")
    column, gold = row.found.get("thinking"), question.gold
    in_words = column and " " in gold and gold not in question.choices
    if question.choices and gold and not in_words:
        gold = gold_letters([question])[0]
    reference = gold if answer or question.choices else solution
    if marked := split_thinking(thinking):
        thinking = marked[0]
    if column and column in (row.found.get("solution"), row.found.get("answer")):
        # The column map makes the worked solution the thinking.
        thinking, answer = split_worked(thinking)[0], marked[1] if marked else gold
    elif marked and marked[1]:
        answer = marked[1]
    elif (reply := reply_of(row)) is not None:
        thought, answer = split_thinking(reply) or ("", reply)
        thinking = thinking or thought
    elif marked := split_thinking(answer):
        thinking, answer, reference = thinking or marked[0], marked[1], solution
    elif column:
        # The answer is the trace's own, and so no reference.
        answer, reference = gold if question.choices else answer, solution
    else:
        answer = gold
    return Trace(
        id=question_id(question.text),
        question=question.text,
        thinking=thinking.strip(),
        answer=bare(answer),
        solution=bare(solution if "solution" in source.columns else reference),
        source=row.label("source") or source.name,
        domain=row.label("domain"),
    )


def reply_of(row: MappedRecord) -> str | None:
    """What a model wrote, if the row keeps that apart from the gold answer."""
    if "response" in row.found:
        return said(row, "response", "assistant")
    if "messages" in row.found and (reply := said(row, "messages", "assistant")):
        return reply
    if "thinking" in row.found:
        return None
    others = (value for name, value in row.record.fields.items() if name not in row.found.values())
    tagged = [value for value in others if isinstance(value, str) and "</think>" in value]
    return tagged[0] if len(tagged) == 1 else None
