"""A stretch of text that the model writes, and how its end is recognised. It knows no engine and no budget."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from s1hpc.store.transcripts import Ending

Detokenize = Callable[[Sequence[int]], str]
_ESCAPE_OR_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)


def find_marker(markers: Sequence[str], tokens: Sequence[int], detokenize: Detokenize) -> range | None:
    """The first run of tokens whose text holds a marker. The marker may begin or end inside a token."""

    def holds_marker(run: Sequence[int]) -> bool:
        text = detokenize(run)
        return any(marker in text for marker in markers)

    if not markers or not holds_marker(tokens):
        return None
    end = _shortest_prefix(tokens, holds_marker)
    start = end - 1
    while not holds_marker(tokens[start:end]):
        start -= 1
    return range(start, end)


def _shortest_prefix(tokens: Sequence[int], is_enough: Callable[[Sequence[int]], bool]) -> int:
    """How many of the tokens are enough, by binary search. All of them must be."""
    return bisect_left(range(len(tokens)), True, key=lambda length: is_enough(tokens[:length]))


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


@dataclass(frozen=True, kw_only=True)
class StopCondition:
    """What ends a stream."""

    stop_tokens: frozenset[int]
    markers: tuple[str, ...] = ()
    """Stop strings. They are looked for in the text, however the model spells them."""
    marker_first_tokens: frozenset[int] = frozenset()
    """The tokens with which a marker usually starts."""
    in_box: bool = False
    """Whether the stream starts inside a box. The token that closes the box is then its last, and is kept."""

    @cached_property
    def max_marker_tokens(self) -> int:
        """The most tokens that a marker can take: one for each byte."""
        return max((len(marker.encode()) for marker in self.markers), default=0)


@dataclass(eq=False, kw_only=True)
class TokenStream:
    """What the model writes after a start of its parent's ids and some inserted ones. A tree holds each token once."""

    parent: "TokenStream | None" = None
    inherited: int = 0
    """How many of the parent's `ids` come first."""
    inserted: list[int]
    """What follows them: the prompt, a Wait, or the delimiter before an answer."""
    stop: StopCondition
    is_answer: bool = False
    must_continue: bool = False
    """Whether the model must write a token before it may end."""
    tokens: list[int] = field(default_factory=list)
    """What the model wrote, its stop token or marker included."""
    ended_at: int | None = None
    """Once the model has ended the stream, how many of the tokens come before that end."""

    @property
    def start(self) -> int:
        """How many ids come before the model's own."""
        return self.inherited + len(self.inserted)

    @property
    def has_ended(self) -> bool:
        return self.ended_at is not None

    def ids(self) -> list[int]:
        """All that the model has seen and written."""
        lineage = []
        stream: TokenStream | None = self
        while stream:
            lineage.append(stream)
            stream = stream.parent
        ids: list[int] = []
        for stream in reversed(lineage):
            ids[stream.inherited :] = stream.inserted + stream.tokens
        return ids

    def extend(self, new: Sequence[int], detokenize: Detokenize) -> None:
        """Take the model's next tokens, up to its end if they hold one."""
        stop_token = None
        for index, token in enumerate(new):
            if token in self.stop.stop_tokens:
                stop_token = token
                new = new[:index]
                break
        self.tokens += new

        # Most tokens hold no brace, and for those the whole stream need not be detokenized again.
        if self.stop.in_box and "}" in detokenize(new):
            self._end_at_closing_brace(detokenize)
        if self.stop.markers and not self.has_ended:
            self._end_at_marker(len(new), detokenize)
        if stop_token is not None and not self.has_ended:
            self.ended_at = len(self.tokens)
            self.tokens.append(stop_token)

    def _end_at_closing_brace(self, detokenize: Detokenize) -> None:
        if closes_box(detokenize(self.tokens)):
            self.ended_at = _shortest_prefix(self.tokens, lambda prefix: closes_box(detokenize(prefix)))
            del self.tokens[self.ended_at :]

    def _end_at_marker(self, new_tokens: int, detokenize: Detokenize) -> None:
        # A marker that the new tokens complete may have begun before them.
        offset = max(len(self.tokens) - new_tokens - self.stop.max_marker_tokens, 0)
        marker = find_marker(self.stop.markers, self.tokens[offset:], detokenize)
        if marker is None:
            return
        del self.tokens[offset + marker.stop :]
        self.ended_at = offset + marker.start
        if self.must_continue:
            self.ended_at = max(self.ended_at, 1)

    # A stream is shared by budgets. These say what it would be, had the model been allowed only `limit` tokens.

    def is_complete(self, limit: int) -> bool:
        """Whether enough is written to tell."""
        return self.ended_at is not None or len(self.tokens) >= limit

    def ended_by(self, limit: int) -> Ending:
        if self.ended_at is not None and len(self.tokens) <= limit:
            return "model"
        return "cap"

    def length(self, limit: int) -> int:
        """How many tokens count. A stop token or marker does not."""
        if self.ended_at is not None and len(self.tokens) <= limit:
            return self.ended_at
        return limit
