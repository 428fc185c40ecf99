"""Benchmarks as problems. Unlike a pool, a benchmark may have no faulty row: leaving one out would change the score."""

import re

from s1hpc.data.questions import Question, gold_letters, question_of, stem_of
from s1hpc.data.records import read_rows
from s1hpc.data.rows import Problem
from s1hpc.settings.sources import AnswerType, Source
from s1hpc.store.run import Run

GOLD_SHAPES = {"integer": r"[-+]?[0-9]+(,[0-9]{3})*", "choice": r"\(?[A-Za-z]\)?"}
SPOILED = re.compile(r"#[A-Z/0]+[!?]|#N/A|nan|NaN|[0-9]{1,2}-(Jan|Feb|Ma[ry]|Apr|Ju[nl]|Aug|Sep|Oct|Nov|Dec)")
"""What a spreadsheet or pandas leaves of a formula, a gap, or a fraction that it took for a date."""
NO_QUESTION = "the question is empty; fill it in, or remove the row"


def read_problems(source: Source, run: Run | None) -> list[Problem]:
    questions = [question_of(row) for row in read_rows(source, run, "test", traces=False)]
    for question in questions:
        _refuse_faulty(question)
    _refuse_decimal_commas(questions)
    letters = iter(gold_letters([question for question in questions if question.choices]))
    problems = []
    for position, question in enumerate(questions):
        gold = next(letters) if question.choices else question.gold
        problems.append(_problem(source, position, question, gold))
    return problems


def read_questions(source: Source, run: Run | None) -> list[str]:
    """The questions, without their choices, of a set that need have no answers."""
    stems = []
    for row in read_rows(source, run, "test", traces=False):
        stem = stem_of(row)
        if not stem:
            raise row.error(NO_QUESTION)
        stems.append(stem)
    return stems


def _refuse_faulty(question: Question) -> None:
    if not question.stem:
        raise question.row.error(NO_QUESTION)
    if not question.gold:
        raise question.row.error(
            "no gold answer; give it in a column `answer`, in a \\boxed{} in `solution`, "
            "or name its column with `columns: {answer: ...}`"
        )
    if not question.choices and SPOILED.fullmatch(question.gold):
        raise question.row.error(f"the answer {question.gold} was spoiled in saving; type it again, as text")


def _refuse_decimal_commas(questions: list[Question]) -> None:
    """Spreadsheets that separate cells with semicolons write 0.5 as `0,5`, which also reads as two answers."""
    if any(_has_decimal_point(question.gold) for question in questions):
        return
    for question in questions:
        if question.row.record.origin.delimiter == ";" and re.fullmatch(r"-?[0-9.]+,[0-9]+", question.gold):
            raise question.row.error(
                f"the answer {question.gold} may have a decimal comma; write a number as 1234.5, and a list as 1, 2"
            )


def _has_decimal_point(gold: str) -> bool:
    return "," not in gold and re.search(r"[0-9]\.[0-9]+$", gold) is not None


def _problem(source: Source, position: int, question: Question, gold: str) -> Problem:
    kind: AnswerType = "math"
    if source.type:
        kind = source.type
    elif question.choices:
        kind = "choice"
    if kind in GOLD_SHAPES and not source.grader and not re.fullmatch(GOLD_SHAPES[kind], gold):
        raise question.row.error(f"the answer {gold!r:.40} is no {kind}; correct it, or set `type: math`")
    return Problem(
        benchmark=source.name,
        position=position,
        id=question.row.label("id") or str(position),
        question=question.text,
        answer=gold,
        type=kind,
        choices=question.choices,
    )
