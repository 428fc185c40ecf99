"""Finds the last answer that a response states. It never sees the gold answer, and never guesses."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import TYPE_CHECKING

from s1hpc.data.markup import Box, last_box
from s1hpc.grading.math.words import is_measure

if TYPE_CHECKING:
    from s1hpc.settings.sources import AnswerType

LONGEST_ANSWER = 1000
"""Characters beyond which a line is not read as an answer. It also bounds the work on runaway text."""

_MOST_CUES = 50
_CLOSING = re.compile(r"</think(?:ing)?>|<\|im_start\|>answer")
_BEYOND = re.compile(r"<think(?:ing)?>|<\|im_start\|>|<\|(?:im_end|endoftext|eot_id)\|>")
_ALTERNATIVE = re.compile(r"(?:\$|\\\))? or (?:maybe |perhaps )?\$?(-?\d+)\$?\.?(?=\n|\Z|(?<=\.) )")
_CUE = re.compile(
    r"(?P<label>\banswers?[*_} ]{0,4}(?:[:\uff1a=]|(?<= )- )|<answer>|答案(?:[是为][:\uff1a]?|[:\uff1a])"
    r"|^[#* ]{0,8}(?:final )?answer[* ]{0,4}$|^(?-i:A):(?=.*\s*\Z)"
    r"|^####(?= *[-$]*[\d,.]+ *$))"
    r"|\b(?:answers?(?: to (?:the|this) \w+)?|(?:correct|right|best) (?:option|choice))[*_]{0,2}"
    r" (?:is|are|(?:should|must|would|will) be)\b(?:[*_ ]{0,3}:)?",
    re.I | re.M,
)
_DOUBT = re.compile(r"\b(?:if|whether|maybe|perhaps|suppose|assume|assuming|unless|not sure)\b[^.,:;\n]*\Z", re.I)
_RETRACTION = re.compile(r"\W*(?:\w+,? )?(?:(?:that|this|which)(?: is|'s) (?:wrong|incorrect)|no,? wait)\b", re.I)
_CHECK = re.compile(r"\b(?:check|verify|test|confirm)(?:ing)? (?:the|our|my|this) \Z", re.I)
_NEGATION = re.compile(
    r"\b(?:not|cannot|never|if|maybe|perhaps|too (?:small|large|big|low|high))\b|n't|\?"
    r"|\b(?:than|at least|at most|between|negative|minus|(?:root|square|half) of) \W*\d",
    re.I,
)
_DISPLAY = re.compile(r"\$\$(.+?)\$\$|\\\[(.+?)\\\]", re.S)
_SENTENCE_END = re.compile(r"(?<![ap]\.m)\.[*]*(?:\s|\Z)|[\n\u3002]|</answer>")
_REASON = re.compile(r",? \(?(?:because|since|which|as|so|but|where|i\.e)\b|, not\b")
_VALUE = re.compile(
    r"\$(?!\s)(?P<a>[^$]+)(?<![\s\\])\$(?!\d)|\\\((?P<b>.+?)\\\)|\\\[(?P<c>.+?)\\\]"
    r"|(?P<d>(?<![\w.])(?<![Ss]tep |[Cc]ase )-?(?:\\?\$)?\.?\d+(?:[,./:]\d+)*(?:\\?%)?)"
    r"(?!\w| ?\\(?:sqrt|pi|frac))",
    re.S,
)
_WORD = re.compile(r"(?<![\\a-zA-Z])(?!(?:sqrt|sin|cos|tan|log|ln|exp|pi|and|or)\b)[a-zA-Z]{2,}")
_TEXT = re.compile(r"\\(?:text\w*|mbox|mathrm|begin|end|operatorname)\s*\{[^{}]*\}")
_CONCLUSION = re.compile(r"\W*(?:therefore|thus|hence|so(?! far)|in total|in conclusion|altogether)\b", re.I)
_NOTE = re.compile(r"\n\n[*(]*Note\b.*\Z")
_LETTER = r"(?:\(([A-Za-z])\)|([A-Z])(?![\w'-])|([a-z])\)?\.?$)"
_CHOICE = re.compile(rf"(?i:(?:either |both )?(?:the )?(?:(?:option|choice|letter):? )?){_LETTER}")
_LONE_CHOICE = re.compile(r"\(?([A-Za-z])(?:\)?\.?|[).:] (?!is\b|or\b|and\b)((?:(?!\b[A-H]\)).)+))")
_SECOND_CHOICE = re.compile(
    r"\)? ?(?:,|/|&|,? ?(?:or|and)(?: maybe| possibly| perhaps)?) ?(?:option )?\(?[A-H]\b(?!\)? is)"
)
_PICKED = re.compile(
    r"(?:\b(?:[Oo]ption|[Cc]hoice) |^|(?<=[.,] ))[*(]*([A-Z])[)*]* is (?:the )?(?:correct|right|best)\b"
    r"|\b(?:choose|pick|select|go with) (?:option |choice )?[*(]*([A-Z])[)*]*\.?\s*\Z"
    r"|\b(?:Therefore|Thus|Hence|So)\b[^.()\n]{0,200} is \**\(([A-Z])\)\**\.?\s*\Z"
    r"|\n\n\*\*\(?([A-Z])(?:[).][^*\n]*)?\*\*\s*\Z"
)


def extract(response: str, type: AnswerType = "math") -> str | None:
    """The last answer stated after the thinking, or `None`. For `choice` it is a capital letter."""
    section = answer_section(response)
    box = _last_box(section)
    if type == "choice":
        return _choice(section, box)
    for line in _cued(section[box.end :] if box else section, after_box=bool(box)):
        # Only a value displaces a box: "the answer is correct" does not.
        if answer := _value(line) or (None if box else _name(line)):
            return answer
    return box.text if box else _uncued(section.strip())


def reference(solution: str) -> str | None:
    """The gold answer within a bare answer or a worked solution; `None` for a proof."""
    solution = solution.strip()
    if solution in ("proof", "notfound"):  # NuminaMath's words for no answer
        return None
    if box := _last_box(solution):
        return box.text
    if not _CUE.search(solution) and "\n" not in solution and len(_words(solution)) <= 5:
        return solution or None
    return next(filter(None, (_value(line) or _name(line) for line in _cued(solution))), None)


def answer_section(response: str) -> str:
    """What follows the thinking. Thinking that was never closed leaves nothing."""
    if response.startswith("think\n"):  # s1's delimiters, decoded without special tokens
        _, closed, response = response.rpartition("\nanswer\n")
        if not closed:
            return ""
    return _BEYOND.split(_CLOSING.split(response)[-1], maxsplit=1)[0]


def _last_box(text: str) -> Box | None:
    """The last box, with any other number that is offered right after it."""
    box = last_box(text)
    if box and box.text.lstrip("-").isdigit() and (hedge := _ALTERNATIVE.match(text, box.end)):
        return Box(box.start, hedge.end(), f"{box.text} or {hedge[1]}")
    return box


def _cued(text: str, after_box: bool = False) -> Iterator[str]:
    """What follows each "Answer:" or "the answer is", to the end of its sentence, last first."""
    text = text.strip()
    finished = text.endswith((".", "!", "$", "*", "\\]", "\\)"))
    for cue in reversed(list(_CUE.finditer(text))[-_MOST_CUES:]):
        # A phrase far from the end of a text that breaks off is thinking aloud.
        musing = not finished and len(text) - cue.end() > LONGEST_ANSWER
        before = text[max(0, cue.start() - 40) : cue.start()]
        if _CHECK.search(before) if cue["label"] else musing or _DOUBT.search(before):
            continue
        rest = re.sub(r"\A(?:[_:}\s]|\*+(?![\w$\\(]))*", "", text[cue.end() : cue.end() + LONGEST_ANSWER])
        display = _DISPLAY.match(rest)
        line = display[0] if display else _SENTENCE_END.split(rest, maxsplit=1)[0]
        if _RETRACTION.match(rest, len(_REASON.split(line, maxsplit=1)[0])):
            continue
        if "\\[" not in line:  # the cue stood within the display
            line = line.removesuffix("\\]")
        # s1 puts "Answer:" before a whole worked solution, whose first sentence is no answer.
        opens_solution = cue.start() == 0 and not after_box and len(rest) > len(line) + 3 and _is_working(line, rest)
        if "\\boxed" not in line and not opens_solution and (cue["label"] or not after_box or _is_bare(line)):
            yield line


def _words(text: str) -> list[str]:
    return _WORD.findall(_TEXT.sub("", text))


def _is_bare(line: str) -> bool:
    """Whether it is mathematics, with at most a unit after it."""
    line = _REASON.split(line, maxsplit=1)[0]
    return not _words(line) or (len(_words(line)) <= 2 and bool(_VALUE.match(line.lstrip("*"))))


def _is_working(line: str, rest: str) -> bool:
    numbered = re.match(r"\**1\. ", rest) and re.search(r"^\W*2\. ", rest, re.M)
    prose = len(_words(line)) > 2 and not _is_bare(line) and not _CHOICE.match(line.lstrip("*"))
    return bool(numbered or prose or re.search(r"\d ?=|:\W*$", line))


def _value(line: str) -> str | None:
    """The mathematics that a line consists of, or the only value that its words state or set in bold."""
    line = _REASON.split(line, maxsplit=1)[0].strip().removesuffix(".")
    bold = [span for span in re.findall(r"(?<![\w)])\*\*(.+?)\*\*", line) if _VALUE.search(span) and span[-1] != ":"]
    line = re.sub(r"(?<![\w)])\*\*|\*\*(?![\w(])|`", "", line).strip(" *_").removesuffix(".")
    if not re.search(r"[\d\\$=\u03c0\u221e]", line) or line.endswith(("+", "-", "=", ",", "/", "^")):
        return None
    if _NEGATION.search(line):
        return None
    values = list(_VALUE.finditer(line))
    if _is_bare(line) and not (values and values[0][0] == line):
        return line
    if len(values) != 1:
        return _value(bold[0]) if len(bold) == 1 else None
    unit = " ".join(takewhile(is_measure, line[values[0].end() :].split()))
    return f"{values[0][values[0].lastgroup or 0].strip()} {unit}".strip()


def _name(line: str) -> str | None:
    """An answer in a few words or letters."""
    line = line.strip(" \t\r*_.")
    return line if re.search(r"\w", line) and len(line.split()) <= 4 and not _NEGATION.search(line) else None


def _uncued(text: str) -> str | None:
    """A short answer that stands alone at the start, or else the value in the closing sentence."""
    if "\\boxed" in text:
        return None
    display = _DISPLAY.match(text)
    first = display[0] if display else text.partition("\n\n")[0].strip()
    alone = first == text or not _is_working(first, text)
    if alone and len(first) <= LONGEST_ANSWER and (display or "\n" not in first) and not _CUE.search(first):
        if _is_bare(first) and (answer := _value(first)):
            return answer
        if first == text and (not _words(text) or len(text.split()) == 1):
            return _name(text)
    text = _NOTE.sub("", text[-2 * LONGEST_ANSWER :]).rstrip()
    sentence = re.split(r"(?<=[.!?])\s+(?=[A-Z*])|\n\W*?(?=[A-Z*])", text[-LONGEST_ANSWER:])[-1]
    if not sentence.endswith((".", "**", "\\]", "$$")) or _NEGATION.search(sentence):
        return None
    if bold := re.search(r"(?:\bis|\bare|ing|[=:]) \*\*([^*:]+)\*\*\.?$", sentence):
        return _value(bold[1]) or _name(bold[1])
    is_all = sentence == text and re.search(r"\b(?:is|are) (?:\W*\d\S*|\$[^$]+\$|\\\(.+\\\))(?: \w+)?\.$", sentence)
    if not (is_all or _CONCLUSION.match(sentence) or re.search(r"\*\*\W*\d", sentence)):
        return None
    return _value(re.split(r"\b(?:is|are|equals)\b:?", sentence)[-1]) or _value(sentence)


def _choice(section: str, box: Box | None) -> str | None:
    rest = section[box.end :] if box else section
    for line in [*_cued(rest), *([box.text] if box else []), *map("".join, _PICKED.findall(section)[-1:])]:
        line = _plain(line)
        if match := _CHOICE.match(line):
            if _SECOND_CHOICE.match(line, match.end()):
                return None
            # "A photon is absorbed" and "I think" name no option.
            if match[0] not in ("A", "I") or not re.match(r" (?!(?:is|because|since|as)\b)\w", line[match.end() :]):
                return match[match.lastindex or 0].upper()
    first, _, more = section.strip().partition("\n")
    match = _LONE_CHOICE.fullmatch(_plain(first[:LONGEST_ANSWER]))
    # With its text, and with more to follow, a letter may only open a tour of the options.
    return match[1].upper() if match and not (match[2] and more) else None


def _plain(line: str) -> str:
    return " ".join(re.sub(r"\\[a-z]+|\\.|[][${}*_`\"]", " ", line).split()).replace("( ", "(").replace(" )", ")")
