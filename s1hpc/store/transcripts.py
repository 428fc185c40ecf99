"""What evaluation stores and the report reads: transcripts and their grades."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from s1hpc.store.files import Journal, read_whole_lines

Ending = Literal["model", "cap"]
Verdict = Literal["correct", "wrong", "undecided"]


@dataclass(frozen=True, slots=True)
class Reply:
    """The outcome of one setting."""

    setting: str
    shared: int
    """How many characters of the trunk its thinking starts with."""
    tail: str
    """The rest of its thinking."""
    thinking_tokens: int
    ended_by: Ending
    answer_text: str
    answer_tokens: int
    answer_ended_by: Ending


@dataclass(frozen=True, slots=True)
class Transcript:
    """One sample of one problem at every setting. The thinking that they have in common is held once."""

    benchmark: str
    problem: int
    sample: int
    trunk: str
    waits: list[tuple[int, int]]
    """The characters of the trunk, as start and end, that were inserted in place of an end of thinking."""
    decoded_tokens: int
    """What all replies cost together, shared thinking and shared answers counted once."""
    replies: list[Reply]

    def thinking(self, reply: Reply) -> str:
        return self.trunk[: reply.shared] + reply.tail


@dataclass(frozen=True, slots=True)
class Grade:
    model: str
    benchmark: str
    problem: int
    sample: int
    setting: str
    extracted: str | None
    verdict: Verdict
    vote: int | None
    """Equal for the equivalent answers to one problem at one setting; `None` where there is no answer."""


def transcript_journal(result: Path) -> Journal:
    """Where the tasks of an evaluation step put each transcript as soon as it is whole."""
    return Journal(result / "transcripts")


def read_transcripts(result: Path) -> Iterator[Transcript]:
    """Each transcript of an evaluation step, finished or not, once and in no particular order."""
    seen = set()
    for record in transcript_journal(result):
        if (key := (record["benchmark"], record["problem"], record["sample"])) not in seen:
            seen.add(key)
            yield Transcript(**{**record, "replies": [Reply(**reply) for reply in record["replies"]]})


def stored_grades(result: Path) -> Iterator[Grade]:
    """What step `grade` stored."""
    return (Grade(**record) for record in read_whole_lines(result / "grades.jsonl"))
