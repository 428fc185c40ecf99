"""Steps `filter` and `dedupe`: everything that rules can settle, before any model is loaded."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter, itemgetter
from typing import BinaryIO

from s1hpc.curate.account import require_enough
from s1hpc.curate.pool import TEXTS, Row, kept, store_rows, store_text, traces_of, written_rows
from s1hpc.curate.quality import Quality
from s1hpc.data.decontaminate import Index, normal_form
from s1hpc.data.problems import read_questions
from s1hpc.data.traces import question_id, read_traces
from s1hpc.errors import UserError
from s1hpc.grading.custom import load_grader
from s1hpc.models.download import model_folder
from s1hpc.settings.job import Job
from s1hpc.store.files import digest, writing
from s1hpc.store.task import Task


def filter_pool(job: Job, task: Task) -> None:
    with writing(task.part(TEXTS)) as texts:
        store_rows(_filtered(job, task, texts), task)


def _filtered(job: Job, task: Task, texts: BinaryIO) -> Iterator[Row]:
    """Stream the shard's rows through the leak check and the quality rules."""
    assert job.curate
    questions = {
        question: f"{source.name}, problem {position}"
        for source in job.curate.protected(job.eval)
        for position, question in enumerate(read_questions(source, task.run))
    }
    protected, names = Index(list(questions)), list(questions.values())
    quality = Quality(job, model_folder(job.model, task.run, weights=False))
    traces = (
        (origin, trace)
        for origin, source in enumerate(job.curate.sources)
        for trace in read_traces(source, task.run, task.shard, task.shards)
    )
    for done, (origin, trace) in enumerate(traces, 1):
        task.check_stop()
        awaits_teacher = bool(job.curate.teacher) and not trace.thinking.strip()
        if awaits_teacher:  # The answer beside a bare question is its reference.
            trace = replace(trace, answer="", solution=trace.solution or trace.answer)
        row = Row(trace.id, trace.question, trace.source, trace.domain, origin)
        if leaked := protected.matches(trace.question):
            row.drop("contaminated", names[min(leaked)])
        elif fault := quality.fault(trace, awaits_teacher):
            row.drop(*fault)
        else:
            row.question_key = question_id(normal_form(trace.question))
            store_text(row, trace, texts, "filter", task.shard)
        task.progress(done, note="rows")
        yield row


def dedupe(job: Job, task: Task) -> None:
    assert job.curate
    rows = list(written_rows(task, "filter"))
    found = Counter(row.origin for row in rows)
    for origin, source in enumerate(job.curate.pool):
        if found[origin] != (source.rows or max(found[origin], 1)):
            expected = f", not {source.rows}" if source.rows else ""
            raise UserError(f"{source.name} has {found[origin]} rows{expected}; check its split and revision")
    _drop_duplicates(kept(rows), task)
    if job.curate.generates:
        _check_before_gpus(rows, job, task)
    store_rows(sorted(rows, key=attrgetter("id", "reason", "detail", "source")), task)


def _drop_duplicates(rows: Sequence[Row], task: Task) -> None:
    """Of the rows with one question keep the most complete, and among equals let the content decide."""
    repeats = Counter(row.question_key for row in rows)
    copies = [row for row in rows if repeats[row.question_key] > 1]
    ranked = (
        ((not row.has_trace, not row.has_solution, digest(trace)), row)
        for row, trace in zip(copies, traces_of(copies, task), strict=True)
    )
    survivors: dict[str, Row] = {}
    for _, row in sorted(ranked, key=itemgetter(0)):
        survivor = survivors.setdefault(row.question_key, row)
        if survivor is not row:
            row.drop("duplicate", f"of {survivor.id}")


def _check_before_gpus(rows: Sequence[Row], job: Job, task: Task) -> None:
    assert job.curate
    require_enough(rows, job.curate)
    for grader in filter(None, (source.grader for source in job.curate.pool)):
        load_grader(grader)
    if job.curate.uses_claude:
        from s1hpc.claude.connection import check_key  # The SDK is slow to import.

        check_key(job.claude, task)
