"""Grades one response: extraction, then comparison. It imports no sympy, and starts a process only if it must."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from string import ascii_uppercase
from typing import TYPE_CHECKING, NamedTuple, Self

from s1hpc.grading.extract import extract
from s1hpc.grading.math import arithmetic
from s1hpc.grading.math.child import Child, LimitExceeded
from s1hpc.grading.math.compare import Comparison

if TYPE_CHECKING:  # pydantic takes as long to import as a benchmark to grade
    from s1hpc.settings.sources import AnswerType
    from s1hpc.store.transcripts import Verdict

VERDICTS: dict[bool | None, Verdict] = {True: "correct", False: "wrong", None: "undecided"}
_REMEMBERED = 100_000


class Graded(NamedTuple):
    extracted: str | None
    verdict: Verdict


class Grader:
    """A context manager that any thread may use. The limits hold for each symbolic comparison."""

    def __init__(self, cpu_seconds: float = 5, memory_mb: int = 1024) -> None:
        self._child = Child(cpu_seconds, memory_mb)
        self._symbolic = lru_cache(_REMEMBERED)(self._symbolic_afresh)
        self._compare = lru_cache(_REMEMBERED)(self._compare_afresh)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._child.close()

    def grade(
        self,
        gold: str,
        response: str,
        type: AnswerType = "math",
        tolerance: float | None = None,
        choices: Sequence[str] = (),
    ) -> Graded:
        """A response that states no answer is wrong.

        `tolerance` is the relative error that a number may have. With `choices`, an option's text names it too.
        """
        answer = extract(response, type)
        if type == "choice":
            answer, letter = answer or self._option(extract(response), choices), extract(gold, type)
            return Graded(answer, VERDICTS[answer == letter if letter else None])
        if answer is None:
            return Graded(None, "wrong")
        return Graded(answer, VERDICTS[self._compare(gold.strip(), answer, tolerance, type == "integer")])

    def equivalent(self, first: str, second: str) -> bool:
        """Whether two extracted answers are one vote. No rounding is allowed, since it is not transitive."""
        return first == second or bool(self._compare(first, second, None, True))

    def _option(self, answer: str | None, choices: Sequence[str]) -> str | None:
        options = zip(ascii_uppercase, choices, strict=False)
        letters = [letter for letter, choice in options if answer and self.equivalent(choice, answer)]
        return letters[0] if len(letters) == 1 else None

    def _symbolic_afresh(self, gold: str, answer: str, margin: float = 0, proportional: bool = False) -> bool | None:
        if not proportional and (result := arithmetic.equal(gold, answer, margin)) is not None:
            return result
        return self._child.ask(gold=gold, answer=answer, margin=margin, proportional=proportional)

    def _compare_afresh(self, gold: str, answer: str, tolerance: float | None, exact: bool) -> bool | None:
        try:
            return Comparison(self._symbolic, tolerance, exact).answers(gold, answer)
        except (LimitExceeded, RecursionError):
            return None
