"""The step that grades every model's answers: by rules, then by Claude where the job asks and the rules cannot tell."""

from collections.abc import Iterator
from dataclasses import replace

from s1hpc.data.rows import Problem, stored_problems
from s1hpc.errors import WorkError
from s1hpc.grading.checkpoint import Checkpoint
from s1hpc.grading.transcripts import cued_transcripts, grade_transcripts
from s1hpc.settings.eval_models import eval_models
from s1hpc.settings.job import Job
from s1hpc.store.files import write_json, write_lines
from s1hpc.store.steps import seal
from s1hpc.store.task import Task
from s1hpc.store.transcripts import Grade, Transcript, transcript_journal


def grade(job: Job, task: Task) -> None:
    settings = job.eval
    assert settings
    problems = stored_problems(task.inputs["benchmarks"].folder)
    models = list(eval_models(job, settings))
    transcripts_per_model = len(problems) * settings.samples
    grades = []
    with Checkpoint(task, total=len(models) * (transcripts_per_model + len(problems))) as checkpoint:
        for model in models:
            transcripts = _every_transcript(task, model, transcripts_per_model)
            grades += grade_transcripts(model, transcripts, problems, settings.sources(), checkpoint)
    dollars = 0.0
    if settings.judge == "claude":
        from s1hpc.claude.client import spent

        grades, dollars = _judged(grades, problems, job, task), spent(task)
    print(f"graded {len(grades):,} answers, {sum(grade.verdict == 'undecided' for grade in grades):,} undecided")
    write_json(task.folder / "cost.json", {"dollars": dollars})
    write_lines(task.folder / "grades.jsonl", grades)
    seal(task.folder, task.shard, task.shards, [task.folder / "grades.jsonl"])
    checkpoint.discard()


def _every_transcript(task: Task, model: str, expected: int) -> Iterator[Transcript]:
    """Reading them all also finds the damage that a file's size and date do not show."""
    found = 0
    for transcript in _cued(task, model):
        found += 1
        yield transcript
    if found < expected:
        result = task.inputs[f"eval-{model}"]
        result.reopen()
        raise WorkError(
            f"{transcript_journal(result.folder).folder} is damaged: it holds {found:,} of {expected:,} transcripts; "
            "the same command makes the others again"
        )


def _cued(task: Task, model: str) -> Iterator[Transcript]:
    return cued_transcripts(task.inputs[f"eval-{model}"].folder, task.inputs[f"prompts-{model}"].folder)


def _judged(grades: list[Grade], problems: list[Problem], job: Job, task: Task) -> list[Grade]:
    from s1hpc.grading.judge import Case, judge

    by_place = {(problem.benchmark, problem.position): problem for problem in problems}
    undecided = {
        (grade.model, grade.benchmark, grade.problem, grade.sample, grade.setting): grade
        for grade in grades
        if grade.verdict == "undecided"
    }
    cases = {}
    for model in sorted({grade.model for grade in undecided.values()}):
        for transcript in _cued(task, model):
            place = transcript.benchmark, transcript.problem
            for reply in transcript.replies:
                if grade := undecided.get((model, *place, transcript.sample, reply.setting)):
                    cases[grade] = Case(by_place[place].question, by_place[place].answer, reply.answer_text)
    verdicts = dict(zip(cases, judge(list(cases.values()), job.claude, task), strict=True))
    return [replace(grade, verdict=verdicts[grade]) if grade in verdicts else grade for grade in grades]
