"""Reads one line of a response: the value or the name that it states, if any."""

import re
from itertools import takewhile

from s1hpc.grading.math.words import is_measure

LONGEST_ANSWER = 1000
"""Characters beyond which a line is not read as an answer. It also bounds the work on runaway text."""
_MOST_WORDS_OF_A_UNIT = 2
_MOST_WORDS_OF_A_NAME = 4

DISPLAY = re.compile(r"\$\$(.+?)\$\$|\\\[(.+?)\\\]", re.S)
NEGATION = re.compile(
    r"\b(?:not|cannot|never|if|maybe|perhaps|too (?:small|large|big|low|high))\b|n't|\?"
    r"|\b(?:than|at least|at most|between|negative|minus|(?:root|square|half) of) \W*\d",
    re.I,
)
"""Words after which the number in a line is not the answer."""
OPTION = re.compile(
    r"(?i:(?:either |both )?(?:the )?(?:(?:option|choice|letter):? )?)"
    r"(?:\(([A-Za-z])\)|([A-Z])(?![\w'-])|([a-z])\)?\.?$)"  # (c), or C, or c with nothing after it
)

_REASON = re.compile(r",? \(?(?:because|since|which|as|so|but|where|i\.e)\b|, not\b")
_VALUE = re.compile(
    r"\$(?!\s)([^$]+)(?<![\s\\])\$(?!\d)"  # $x$, but not the text between two prices
    r"|\\\((.+?)\\\)"
    r"|\\\[(.+?)\\\]"
    r"|((?<![\w.])(?<![Ss]tep |[Cc]ase )-?(?:\\?\$)?\.?\d+(?:[,./:]\d+)*(?:\\?%)?)"  # a number in prose
    r"(?!\w| ?\\(?:sqrt|pi|frac))",  # that is no coefficient
    re.S,
)
_WORD = re.compile(r"(?<![\\a-zA-Z])(?!(?:sqrt|sin|cos|tan|log|ln|exp|pi|and|or)\b)[a-zA-Z]{2,}")
_TEXT_COMMAND = re.compile(r"\\(?:text\w*|mbox|mathrm|begin|end|operatorname)\s*\{[^{}]*\}")
# Between two operands, ** is a power.
_BOLD = re.compile(r"(?<![\w)])\*\*(.+?)\*\*")
_MARKDOWN = re.compile(r"(?<![\w)])\*\*|\*\*(?![\w(])|`")
_MATHEMATICS = re.compile(r"[\d\\$=\u03c0\u221e]")


def stated_value(line: str) -> str | None:
    """The mathematics that a line consists of, or the only value that its words state or set in bold.

    >>> stated_value("x = 7, because 3 + 4 = 7")
    'x = 7'
    >>> stated_value("It takes about 5 km by road.")
    '5 km'
    >>> stated_value("Of the 50 books she read **20**.")
    '20'
    >>> stated_value("3 is too small") is None
    True
    """
    marked_up = without_reason(line).strip().removesuffix(".")
    line = _MARKDOWN.sub("", marked_up).strip(" *_").removesuffix(".")
    breaks_off = line.endswith(("+", "-", "=", ",", "/", "^"))
    if not _MATHEMATICS.search(line) or breaks_off or NEGATION.search(line):
        return None
    values = list(_VALUE.finditer(line))
    is_one_value = bool(values) and values[0][0] == line
    if is_bare(line) and not is_one_value:
        return line
    if len(values) == 1:
        return _with_unit(values[0])
    return _bold_value(marked_up)


def _with_unit(value: re.Match[str]) -> str:
    """The value without its delimiters, and the units that follow it."""
    words_after = value.string[value.end() :].split()
    unit = " ".join(takewhile(is_measure, words_after))
    return f"{captured(value).strip()} {unit}".strip()


def _bold_value(line: str) -> str | None:
    candidates = []
    for span in _BOLD.findall(line):
        is_heading = span.endswith(":")
        if _VALUE.search(span) and not is_heading:
            candidates.append(span)
    if len(candidates) != 1:
        return None
    return stated_value(candidates[0])


def stated_name(line: str) -> str | None:
    """An answer in a few words or letters.

    >>> stated_name("**Evelyn**.")
    'Evelyn'
    """
    line = line.strip(" \t\r*_.")
    if not re.search(r"\w", line) or len(line.split()) > _MOST_WORDS_OF_A_NAME or NEGATION.search(line):
        return None
    return line


def stated_value_or_name(line: str) -> str | None:
    value = stated_value(line)
    if value:
        return value
    return stated_name(line)


def is_bare(line: str) -> bool:
    """Whether the line is mathematics, with at most a unit after it."""
    line = without_reason(line)
    words = prose_words(line)
    if not words:
        return True
    return len(words) <= _MOST_WORDS_OF_A_UNIT and bool(_VALUE.match(line.lstrip("*")))


def opens_working(line: str, text: str) -> bool:
    """Whether the first line of a text is the start of a worked solution, and so no answer."""
    is_numbered_step = re.match(r"\**1\. ", text) and re.search(r"^\W*2\. ", text, re.M)
    is_calculation_or_heading = re.search(r"\d ?=|:\W*$", line)
    if is_numbered_step or is_calculation_or_heading:
        return True
    is_prose = len(prose_words(line)) > _MOST_WORDS_OF_A_UNIT and not is_bare(line)
    return is_prose and not OPTION.match(line.lstrip("*"))


def without_reason(line: str) -> str:
    """What stands before "because" and the like."""
    return _REASON.split(line, maxsplit=1)[0]


def prose_words(text: str) -> list[str]:
    """The words that are no part of the mathematics."""
    return _WORD.findall(_TEXT_COMMAND.sub("", text))


def captured(match: re.Match[str]) -> str:
    """The text of the group that matched, in a pattern that has one group for each alternative."""
    return "".join(match.groups(default=""))
