"""Searches and splits a normalised answer outside its brackets."""

import re
from collections.abc import Iterator


def outermost(text: str, pattern: str) -> Iterator[re.Match[str]]:
    """The matches that no bracket encloses. An interval may close with another bracket than it opened with."""
    depth = 0
    for match in re.finditer(rf"(?P<open>[([{{]|\\begin)|(?P<close>[)\]}}]|\\end)|{pattern}", text):
        if match["open"]:
            depth += 1
        elif match["close"]:
            depth -= 1
        elif depth == 0:
            yield match


def separators(text: str, pattern: str) -> list[str]:
    """The text of each outermost match."""
    return [match[0] for match in outermost(text, pattern)]


def split(text: str, pattern: str) -> list[str]:
    """The parts between the outermost matches.

    >>> split("1, (2, 3), 4", ",")
    ['1', '(2, 3)', '4']
    """
    parts = []
    start = 0
    for match in outermost(text, pattern):
        parts.append(text[start : match.start()].strip())
        start = match.end()
    parts.append(text[start:].strip())
    return parts


def closes_early(inside: str) -> bool:
    """Whether a bracket closes that was not opened, as in what lies between the ends of `(a)(b)`."""
    depth = 0
    for bracket in re.findall(r"[][(){}]", inside):
        if bracket in "([{":
            depth += 1
        else:
            depth -= 1
        if depth < 0:
            return True
    return False
