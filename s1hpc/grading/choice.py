"""Finds the letter that a response to a multiple-choice question picks."""

import re

from s1hpc.data.markup import Box
from s1hpc.grading.cued_lines import cued_lines
from s1hpc.grading.lines import LONGEST_ANSWER, OPTION, captured

_SECOND_OPTION = re.compile(
    r"\)? ?(?:,|/|&|,? ?(?:or|and)(?: maybe| possibly| perhaps)?) ?(?:option )?\(?[A-H]\b(?!\)? is)"
)
_PICKED_IN_PROSE = re.compile(
    r"(?:\b(?:[Oo]ption|[Cc]hoice) |^|(?<=[.,] ))[*(]*([A-Z])[)*]* is (?:the )?(?:correct|right|best)\b"
    r"|\b(?:choose|pick|select|go with) (?:option |choice )?[*(]*([A-Z])[)*]*\.?\s*\Z"
    r"|\b(?:Therefore|Thus|Hence|So)\b[^.()\n]{0,200} is \**\(([A-Z])\)\**\.?\s*\Z"
    r"|\n\n\*\*\(?([A-Z])(?:[).][^*\n]*)?\*\*\s*\Z"  # a last paragraph in bold
)
_LONE_OPTION = re.compile(
    r"\(?(?P<letter>[A-Za-z])(?:\)?\.?|[).:] (?!is\b|or\b|and\b)(?P<text>(?:(?!\b[A-H]\)).)+))",
)


def chosen_letter(section: str, box: Box | None) -> str | None:
    """The letter as a capital. A response that offers two has picked none.

    >>> chosen_letter("Option A fails. Option C is correct.", box=None)
    'C'
    >>> chosen_letter("Answer: (A) or (C)", box=None) is None
    True
    """
    for line in _candidate_lines(section, box):
        line = _without_markup(line)
        option = OPTION.match(line)
        if not option:
            continue
        if _SECOND_OPTION.match(line, option.end()):
            return None
        if not _is_english_word(option):
            return captured(option).upper()
    return _opening_letter(section)


def _candidate_lines(section: str, box: Box | None) -> list[str]:
    """The strongest first: cues after the box, the box, and the last pick in prose."""
    start = box.end if box else 0
    lines = list(cued_lines(section[start:]))
    if box:
        lines.append(box.text)
    picks = list(_PICKED_IN_PROSE.finditer(section))
    if picks:
        lines.append(captured(picks[-1]))
    return lines


def _is_english_word(option: re.Match[str]) -> bool:
    """The first words of "A photon is absorbed" and "I think" name no option."""
    after = option.string[option.end() :]
    return option[0] in ("A", "I") and bool(re.match(r" (?!(?:is|because|since|as)\b)\w", after))


def _opening_letter(section: str) -> str | None:
    """A first line that is only a letter, or a whole response that is one option.

    >>> _opening_letter(" (c) 42 J")
    'C'
    """
    first_line, _, more = section.strip().partition("\n")
    option = _LONE_OPTION.fullmatch(_without_markup(first_line[:LONGEST_ANSWER]))
    if not option:
        return None
    if option["text"] and more:  # It may only open a tour of the options.
        return None
    return option["letter"].upper()


def _without_markup(line: str) -> str:
    words = re.sub(r"\\[a-z]+|\\.|[][${}*_`\"]", " ", line).split()
    return " ".join(words).replace("( ", "(").replace(" )", ")")
