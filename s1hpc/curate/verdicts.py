"""Grading an answer to a pool row: by rules first, and by Claude only where they cannot decide."""

from collections.abc import Iterable, Sequence
from functools import partial

from s1hpc.curate.pool import Row, traces_of
from s1hpc.data.rows import Problem, Trace
from s1hpc.grading.checkpoint import Checkpoint
from s1hpc.grading.custom import load_grader
from s1hpc.grading.extract import answer_section, extract, reference
from s1hpc.grading.grader import Grader
from s1hpc.settings.job import Job
from s1hpc.store.task import Task

LETTERS = frozenset("ABCDEFGHIJ")


def grade(rows: Sequence[Row], responses: Iterable[str], job: Job, task: Task) -> list[str]:
    """`correct`, `wrong` or `undecided` for each row's response."""
    assert job.curate
    pool, asks_claude = job.curate.pool, job.curate.judge == "claude"
    custom = {origin: load_grader(source.grader) for origin, source in enumerate(pool) if source.grader}
    verdicts: list[str] = []
    open_cases: dict[int, tuple[str, str, str]] = {}

    def by_rules(row: Row, trace: Trace, response: str) -> str:
        if not row.has_solution:
            return "undecided"
        source, gold = pool[row.origin], reference(trace.solution)
        kind = source.type or ("choice" if gold in LETTERS else "math")
        if row.origin in custom:
            problem = Problem(source.name, len(verdicts), trace.id, trace.question, gold or trace.solution, kind)
            return custom[row.origin](problem, answer_section(response), extract(response, kind))
        if gold is None:
            return "undecided"
        graded = grader.grade(gold, response, kind, source.tolerance)
        # A bare question asks for no box, so an answer that rules cannot find may still be there.
        return "undecided" if graded.extracted is None and response.strip() else graded.verdict

    with Grader() as grader, Checkpoint(task, total=len(rows)) as checkpoint:
        for row, trace, response in zip(rows, traces_of(rows, task), responses, strict=True):
            verdict = checkpoint.once(row.id, partial(by_rules, row, trace, response))
            if verdict == "undecided" and row.has_solution and asks_claude:
                open_cases[len(verdicts)] = (row.question, trace.solution, response)
            verdicts.append(verdict)
    if open_cases:
        from s1hpc.grading.judge import Case, judge  # The SDK is slow to import.

        judged = judge([Case(*case) for case in open_cases.values()], job.claude, task)
        for index, verdict in zip(open_cases, judged, strict=True):
            verdicts[index] = verdict
    checkpoint.discard()
    return verdicts
