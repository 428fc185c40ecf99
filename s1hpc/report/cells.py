"""A cell of the scaling table: the answers of one model to one benchmark at one setting."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any

from s1hpc.data.rows import Problem
from s1hpc.report import statistics
from s1hpc.report.reading import Snapshot
from s1hpc.store.transcripts import Grade

COLUMNS = (
    *("run", "model", "benchmark", "setting", "n", "accuracy", "ci_low", "ci_high", "mean_thinking_tokens"),
    *("budget", "mean_answer_tokens", "thinking_cut", "answer_cut", "unanswered", "undecided"),
    *("problems", "samples", "answers", "complete"),
)


@dataclass(frozen=True, slots=True)
class Answer:
    """A graded reply without its text."""

    problem: Problem
    grade: Grade
    thinking_tokens: int
    answer_tokens: int
    thinking_cut: bool
    answer_cut: bool

    @property
    def correct(self) -> bool:
        return self.grade.verdict == "correct"

    @property
    def tokens(self) -> int:
        return self.thinking_tokens + self.answer_tokens


@dataclass(frozen=True, eq=False)
class Cell:
    run: str
    model: str
    benchmark: str
    setting: str
    problems: int
    """How many it has when it is complete, each with `samples` answers."""
    samples: int
    floor: int
    cap: int | None
    answers: list[Answer] = field(default_factory=list, repr=False)

    @property
    def kind(self) -> str:
        """`plain`, `cap`, `wait` or `min`."""
        return re.split(r"\d", self.setting)[0]

    @property
    def complete(self) -> bool:
        return len(self.answers) == self.problems * self.samples

    @cached_property
    def by_problem(self) -> dict[Problem, list[Answer]]:
        grouped = defaultdict(list)
        for answer in sorted(self.answers, key=lambda answer: (answer.grade.problem, answer.grade.sample)):
            grouped[answer.problem].append(answer)
        return dict(grouped)

    @cached_property
    def scores(self) -> dict[Problem, float]:
        return {problem: sum(a.correct for a in found) / len(found) for problem, found in self.by_problem.items()}

    @cached_property
    def accuracy(self) -> statistics.Estimate:
        return statistics.accuracy(list(self.scores.values()), len(self.answers))

    @cached_property
    def thinking_tokens(self) -> float:
        return self.mean(lambda answer: answer.thinking_tokens)

    def mean(self, measure: Callable[[Answer], float]) -> float:
        return fmean([measure(answer) for answer in self.answers])

    @cached_property
    def row(self) -> dict[str, Any]:
        """Its line of `scaling.csv`. Shares are in percent, and what has not been measured is `None`."""
        row = {name: getattr(self, name) for name in ("run", "model", "benchmark", "setting", "problems", "samples")}
        row |= {"n": len(self.scores), "budget": self.cap, "answers": len(self.answers), "complete": self.complete}
        if self.answers:
            row |= {
                "accuracy": self.accuracy.value,
                "ci_low": self.accuracy.low,
                "ci_high": self.accuracy.high,
                "mean_thinking_tokens": self.thinking_tokens,
                "mean_answer_tokens": self.mean(lambda answer: answer.answer_tokens),
                "thinking_cut": 100 * self.mean(lambda answer: answer.thinking_cut),
                "answer_cut": 100 * self.mean(lambda answer: answer.answer_cut),
                "unanswered": 100 * self.mean(lambda answer: answer.grade.extracted is None),
                "undecided": 100 * self.mean(lambda answer: answer.grade.verdict == "undecided"),
            }
        return {name: row.get(name) for name in COLUMNS}


@dataclass
class Tokens:
    decoded: int = 0
    separate: int = 0
    """What decoding each setting from scratch would have taken."""


def read_cells(snapshot: Snapshot) -> tuple[list[Cell], Tokens]:
    """Every cell that the run's settings call for, with the answers that exist."""
    cells, tokens = {}, Tokens()
    for model in snapshot.models:
        for benchmark, problems in snapshot.benchmarks.items():
            for name in model.settings:
                budget, size = snapshot.evaluation.budget(name), (len(problems), snapshot.evaluation.samples)
                key = model.label, benchmark, name
                cells[key] = Cell(snapshot.name, *key, *size, budget.minimum, budget.cap)
        for transcript, grades in snapshot.graded(model):
            problem = snapshot.benchmarks[transcript.benchmark][transcript.problem]
            tokens.decoded += transcript.decoded_tokens
            for reply in transcript.replies:
                cuts = reply.ended_by == "cap", reply.answer_ended_by == "cap"
                answer = Answer(problem, grades[reply.setting], reply.thinking_tokens, reply.answer_tokens, *cuts)
                cells[model.label, transcript.benchmark, reply.setting].answers.append(answer)
                tokens.separate += answer.tokens
    return list(cells.values()), tokens


def curves(cells: Iterable[Cell]) -> dict[tuple[str, str, str], list[Cell]]:
    """The cells that have answers, by run, model and benchmark."""
    grouped = defaultdict(list)
    for cell in cells:
        if cell.answers:
            grouped[cell.run, cell.model, cell.benchmark].append(cell)
    return dict(grouped)


def forced(curve: Iterable[Cell]) -> list[Cell]:
    """The settings of budget forcing proper, caps and Waits, from least thinking to most."""
    return sorted((cell for cell in curve if cell.kind in ("cap", "wait")), key=lambda cell: cell.thinking_tokens)
