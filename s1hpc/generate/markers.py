"""Finds text in a run of tokens, however the model has spelt it."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence

Detokenize = Callable[[Sequence[int]], str]
FIRST_WINDOW = 32
_ESCAPE_OR_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)


def most_tokens(markers: Sequence[str]) -> int:
    """The most tokens that one of these texts can take: one for each byte."""
    return max((len(marker.encode()) for marker in markers), default=0)


def find_marker(
    markers: Sequence[str], tokens: Sequence[int], detokenize: Detokenize, start: int = 0, end: int | None = None
) -> range | None:
    """The first run of `tokens[start:end]` whose text holds a marker. The marker may begin or end inside a token.

    The search widens step by step, so that it takes time in proportion to the distance to the marker.
    """
    end = len(tokens) if end is None else min(end, len(tokens))
    overlap = most_tokens(markers)
    width = FIRST_WINDOW + overlap
    while markers and start < end:
        window_end = min(start + width, end)
        found = _find_in(markers, tokens[start:window_end], detokenize)
        if found is not None:
            return range(start + found.start, start + found.stop)
        if window_end == end:
            break
        start = window_end - overlap
        width *= 2
    return None


def _find_in(markers: Sequence[str], tokens: Sequence[int], detokenize: Detokenize) -> range | None:
    def holds_marker(run: Sequence[int]) -> bool:
        text = detokenize(run)
        return any(marker in text for marker in markers)

    if not holds_marker(tokens):
        return None
    end = shortest_prefix(tokens, holds_marker)
    start = end - 1
    while not holds_marker(tokens[start:end]):
        start -= 1
    return range(start, end)


def shortest_prefix(tokens: Sequence[int], is_enough: Callable[[Sequence[int]], bool]) -> int:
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


def end_of_box(cue: str, tokens: Sequence[int], detokenize: Detokenize) -> int | None:
    """How many of the tokens close the box that `cue` begins. `None` if it begins none, or they never do."""
    _, box, begun = cue.rpartition("\\boxed")

    def is_closed(written: Sequence[int]) -> bool:
        text = (begun + detokenize(written)).lstrip()
        return text.startswith("{") and closes_box(text[1:])

    if not box or is_closed([]) or not is_closed(tokens):
        return None
    return shortest_prefix(tokens, is_closed)


class MarkerWatch:
    """Looks for markers at the end of a growing stream. Few tokens can complete one, and only those cost a search."""

    def __init__(self, markers: Sequence[str], detokenize: Detokenize) -> None:
        self._markers = markers
        self._detokenize = detokenize
        self._overlap = most_tokens(markers)
        # A token that holds only some bytes of a character reads as the replacement character.
        self._last_characters = {marker[-1] for marker in markers} | {"\N{REPLACEMENT CHARACTER}"}
        self._can_complete: dict[int, bool] = {}

    def find(self, tokens: Sequence[int], new: Sequence[int], first: int = 0) -> range | None:
        """A marker that the `new` tokens, the last of `tokens`, have completed. It starts at `first` or later."""
        for token in new:
            if token not in self._can_complete:
                self._can_complete[token] = not self._last_characters.isdisjoint(self._detokenize([token]))
            if self._can_complete[token]:
                start = max(len(tokens) - len(new) - self._overlap, first)
                return find_marker(self._markers, tokens, self._detokenize, start)
        return None
