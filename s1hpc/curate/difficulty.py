"""Steps `solveN` and `judgeN`: a solver tries the rows that it can still change, and its attempts are graded."""

from s1hpc.curate.generating import replies
from s1hpc.curate.pool import Row, kept, load_rows, store_rows, traces_of
from s1hpc.curate.verdicts import grade
from s1hpc.grading.extract import reference
from s1hpc.settings.curate import Curate
from s1hpc.settings.job import Job
from s1hpc.store.files import read_whole_lines, write_lines
from s1hpc.store.task import Task

ATTEMPTS = "attempts.jsonl"


def open_rows(task: Task, settings: Curate) -> list[Row]:
    """Under `any` one success settles a row, and under `all` anything else does."""
    if settings.too_easy_if == "any":
        return [row for row in kept(load_rows(task)) if "correct" not in row.attempts]
    return [row for row in kept(load_rows(task)) if set(row.attempts) <= {"correct"}]


def solve(job: Job, task: Task, number: int) -> None:
    settings = job.curate
    assert settings
    rows = [row for row in open_rows(task, settings) if row.has_solution][task.shard :: task.shards]
    if settings.judge == "rules":  # Nothing could grade an attempt at a proof.
        pairs = zip(rows, traces_of(rows, task), strict=True)
        rows = [row for row, trace in pairs if settings.pool[row.origin].grader or reference(trace.solution)]
    model = settings.solvers[number - 1]
    attempts = replies(model, rows, settings, task, settings.solver_max_tokens, settings.solver_temperature)
    write_lines(
        task.part(ATTEMPTS),
        (
            {"id": row.id, "answer": reply.answer, "ended_by": reply.ended_by}
            for row, reply in zip(rows, attempts, strict=True)
            if reply
        ),
    )


def judge_attempts(job: Job, task: Task, number: int) -> None:
    assert job.curate
    rows = open_rows(task, job.curate)
    files = task.inputs[f"solve{number}"].parts(ATTEMPTS)
    attempts = {one["id"]: one for path in files for one in read_whole_lines(path)}
    verdicts = {id: "wrong" for id, attempt in attempts.items() if attempt["ended_by"] == "cap"}
    finished = [row for row in rows if row.id in attempts and row.id not in verdicts]
    graded = grade(finished, (attempts[row.id]["answer"] for row in finished), job, task)
    verdicts.update(zip((row.id for row in finished), graded, strict=True))
    for row in rows:
        row.attempts.append(verdicts.get(row.id, "undecided"))
    store_rows(rows, task)
