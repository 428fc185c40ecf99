"""Transcripts as the page holds them: compressed, with their loops found and their formulas typeset."""

import re
import zlib
from collections.abc import Iterable
from contextlib import suppress

import orjson
from math_core import LatexError, LatexToMathML

from s1hpc.data.rows import Problem
from s1hpc.store.transcripts import Grade, Transcript

LOOP_PROBE = 48
LOOP_REPEATS = 3
FORMULA = re.compile(
    r"\$\$[\s\S]{1,2000}?\$\$"
    r"|\\\[[\s\S]{1,2000}?\\\]"
    r"|\\\([\s\S]{1,2000}?\\\)"
    # The spacing and the digit tell "$x$" from "$5 and $6".
    r"|\$(?<!\\\$)(?:[^\s$](?:[^$\n]{0,2000}[^\s$\\])?| [^$\n]{1,2000} )\$(?!\d)"
    r"|\\boxed\{(?:[^{}]|\{(?:[^{}]|\{[^{}]{0,200}\}){0,200}\}){0,200}\}"
)
"""The page's script uses it too, so it keeps to the syntax that Python and JavaScript share."""
_CONVERTER = LatexToMathML(fancy_error=False, allow_unreliable_rendering=True)


def pack(transcript: Transcript, problem: Problem, grades: dict[str, Grade]) -> bytes:
    replies = {
        reply.setting: {"reply": reply, "grade": grades[reply.setting], "loop": loop_start(transcript.thinking(reply))}
        for reply in transcript.replies
    }
    own_texts = dict.fromkeys(text for reply in transcript.replies for text in (reply.tail, reply.answer_text))
    record = {"problem": problem, "trunk": transcript.trunk, "waits": transcript.waits, "replies": replies}
    formulas = typeset([problem.question, transcript.trunk, *own_texts])
    return zlib.compress(orjson.dumps(record | {"formulas": formulas}), level=2)


def typeset(texts: Iterable[str]) -> dict[str, str]:
    """MathML for each formula, under its source. What is not valid TeX is left out, and so stays as it was written."""
    formulas = {}
    for source in dict.fromkeys(source for text in texts for source in FORMULA.findall(text)):
        display = source.startswith(("$$", r"\["))
        delimiter = 2 if display or source.startswith(r"\(") else int(source.startswith("$"))
        with suppress(LatexError):
            tex = source[delimiter : len(source) - delimiter]
            formulas[source] = _CONVERTER.convert_with_local_state(tex, displaystyle=display)
    return formulas


def loop_start(text: str) -> int | None:
    """Where a text that ends in one passage over and over starts to repeat it."""
    previous = text.rfind(text[-LOOP_PROBE:], 0, -1)
    if previous < 0 or len(text) < LOOP_REPEATS * LOOP_PROBE:
        return None
    period = len(text) - LOOP_PROBE - previous
    passage, start = text[-period:], len(text) - period
    while text.endswith(passage, 0, start):
        start -= period
    return start + period if len(text) - start >= LOOP_REPEATS * max(period, LOOP_PROBE) else None
