"""A profile in the making: what is known, what the user has answered, and what is still open."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from s1hpc.errors import UserError

NULL = "null"
"""The candidate that leaves a choice to Slurm."""


@dataclass(frozen=True, kw_only=True)
class Question:
    key: str
    reason: str
    """Why Slurm cannot answer it."""
    candidates: dict[str, str]
    """Each value, and what is known of it."""
    numeric: bool = False
    """Whether any positive whole number will do, and not only a candidate."""

    def accepts(self, answer: str) -> bool:
        if self.numeric:
            return answer.isdecimal() and int(answer) > 0
        return answer in self.candidates

    def candidate_lines(self) -> list[str]:
        width = max(map(len, self.candidates), default=0)
        return [f"{value:{width}}  {facts}".rstrip() for value, facts in self.candidates.items()]


Ask = Callable[[Question], str | None]
"""Returns an answer that the question accepts, or `None` to leave it open."""


@dataclass(kw_only=True)
class Draft:
    """Its keys are dotted."""

    ask: Ask | None = None
    values: dict[str, Any] = field(default_factory=dict)
    remarks: dict[str, list[str]] = field(default_factory=dict)
    """Lines for the comment above a key."""
    undecided: list[str] = field(default_factory=list)

    def put(self, key: str, value: object, *remarks: str) -> None:
        self.values[key] = value
        self.remarks[key] = list(remarks)

    def settle(self, question: Question) -> str | None:
        """Ask, or else leave the key undecided. Returns the answer."""
        answer = self.ask(question) if self.ask else None
        if answer is None:
            self.leave_open(question)
        elif not question.accepts(answer):
            raise UserError(f"{answer} will not do for {question.key}; give one of {', '.join(question.candidates)}")
        elif question.numeric:
            self.put(question.key, int(answer))
        else:
            self.put(question.key, None if answer == NULL else answer)
        return answer

    def leave_open(self, question: Question) -> None:
        self.values.pop(question.key, None)
        self.undecided.append(question.key)
        candidates = [f"  {line}" for line in question.candidate_lines()]
        self.remarks[question.key] = [question.reason, *candidates]


def clock(minutes: int) -> str:
    return f"{minutes // 60}:{minutes % 60:02}:00"


def distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
