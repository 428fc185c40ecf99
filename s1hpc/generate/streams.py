"""A stretch of text that the model writes, and how its end is recognised. It knows no engine and no budget."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

Decode = Callable[[Sequence[int]], str]
_ESCAPE_OR_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)


def find(markers: Sequence[str], tokens: Sequence[int], decode: Decode) -> tuple[int, int] | None:
    """The first run of tokens, as start and end, whose text holds a marker. It may begin or end inside a token."""

    def holds(start: int, end: int) -> bool:
        text = decode(tokens[start:end])
        return any(marker in text for marker in markers)

    if not markers or not holds(0, len(tokens)):
        return None
    end = bisect_left(range(len(tokens)), True, key=lambda end: holds(0, end))
    return next(start for start in reversed(range(end)) if holds(start, end)), end


def closes_box(text: str) -> bool:
    """Whether text that starts inside a LaTeX box leaves it. An escaped brace is only a character."""
    depth = 1
    for mark in _ESCAPE_OR_BRACE.findall(text):
        if mark == "{":
            depth += 1
        elif mark == "}":
            depth -= 1
        if depth == 0:
            return True
    return False


@dataclass(frozen=True)
class StopCondition:
    """What ends a stream."""

    stop: frozenset[int]
    markers: tuple[str, ...] = ()
    """Looked for in the decoded text, however the model spells them."""
    openings: frozenset[int] = frozenset()
    """The tokens with which a marker usually starts."""
    in_box: bool = False
    """Whether the stream starts inside a box. The token that closes the box is then its last, and is kept."""

    @cached_property
    def reach(self) -> int:
        """The most tokens that a marker can take: one for each byte."""
        return max((len(marker.encode()) for marker in self.markers), default=0)


@dataclass(eq=False)
class Stream:
    """It follows the first `fork` ids of its parent and then `inserted`, so that a tree holds each token once."""

    parent: "Stream | None"
    fork: int
    inserted: list[int]
    end: StopCondition
    answer: bool = False
    insist: bool = False
    """Whether the model must write a token before it may end."""
    tokens: list[int] = field(default_factory=list)
    """What the model wrote, its end included."""
    kept: int | None = None
    """Once the model has ended the stream, how many of the tokens come before that end."""

    @property
    def start(self) -> int:
        """How many ids come before the model's own."""
        return self.fork + len(self.inserted)

    def ids(self) -> list[int]:
        """All that the model has seen and written."""
        lineage = [self]
        while parent := lineage[-1].parent:
            lineage.append(parent)
        ids: list[int] = []
        for stream in reversed(lineage):
            ids[stream.fork :] = stream.inserted + stream.tokens
        return ids

    def extend(self, tokens: Sequence[int], decode: Decode) -> None:
        """Take the model's next tokens, up to its end if they hold one."""
        known = max(len(self.tokens) - self.end.reach, 0)
        stop = next((index for index, token in enumerate(tokens) if token in self.end.stop), len(tokens))
        self.tokens += tokens[:stop]
        # Most tokens hold no brace, and for those the whole stream need not be decoded again.
        if self.end.in_box and "}" in decode(tokens[:stop]) and closes_box(decode(self.tokens)):
            self.kept = bisect_left(range(len(self.tokens)), True, key=lambda n: closes_box(decode(self.tokens[:n])))
            del self.tokens[self.kept :]
        elif found := find(self.end.markers, self.tokens[known:], decode):
            del self.tokens[known + found[1] :]
            self.kept = max(known + found[0], self.insist)
        elif stop < len(tokens):
            self.kept = len(self.tokens)
            self.tokens.append(tokens[stop])

    def within(self, limit: int) -> tuple[int, bool] | None:
        """Had the model been allowed `limit` tokens: how many count, and did it end by itself? `None` if unknown."""
        if self.kept is not None and len(self.tokens) <= limit:
            return self.kept, True
        return (limit, False) if len(self.tokens) >= limit else None
