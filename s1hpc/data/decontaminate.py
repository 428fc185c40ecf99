"""Whether a question leaks a test question, and when two questions are the same.

A question leaks if it shares a run of eight words with a test question (the paper's rule), or if it holds a whole test
question, however that is spaced and spelled in LaTeX.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

RUN_WORDS = 8
# A test question is indexed by STRIDE neighbouring windows, so a row need only look up every STRIDE-th of its own.
WINDOW = 12
STRIDE = 6
LOOK_BACK = 32
"""Characters before a match that tell whether it continues an expression."""

_LAYOUT = re.compile(
    r"\\(?:(?:left|right)(?!arrow)|(?:display|text)style|q?quad|bigg?[lr](?![a-z])|\s*[\\,;:!()[\]])",
    re.IGNORECASE,
)
_SPELLINGS = {
    **dict.fromkeys([r"\dfrac", r"\tfrac", r"\cfrac"], r"\frac"),
    **dict.fromkeys([r"\dbinom", r"\tbinom"], r"\binom"),
    **dict.fromkeys([r"\ldots", r"\cdots", r"\dotsb", r"\dotsc", r"\dots", "\u2026"], "..."),
    **dict.fromkeys([r"\cdot", r"\times", "\u00d7", "\u00b7"], "*"),
    **dict.fromkeys([r"\textrm", r"\mathrm", r"\mbox"], r"\text"),
    **dict.fromkeys([r"\leq", "\u2264"], r"\le"),
    **dict.fromkeys([r"\geq", "\u2265"], r"\ge"),
    **dict.fromkeys([r"\neq", "\u2260"], r"\ne"),
    **{"\u2212": "-", "\u2019": "'", "\u00f7": r"\div", "\u03c0": r"\pi", "\u200b": ""},
}
_SPELLING = re.compile("|".join(map(re.escape, _SPELLINGS)), re.IGNORECASE | re.ASCII)
_NEEDLESS_BRACES = re.compile(r"\{\s*(\w|\\(?:circ|pi|theta|infty))\s*\}")
_DIGIT_GAP = re.compile(r"(\d)\s+(?=\d)")
_WORD = re.compile(r"(?<![\\\w])[^\W\d]{2,}")

_OPERATOR = r"[ \t]*(?:[-+*/^=]|\\(?:div|pm|b?mod)|plus|minus|times|divided by|mod)[ \t]*"
_MATH_BEFORE = re.compile(rf"(?:\w|\d[.,]|(?:[\d)}}]|\b\w){_OPERATOR}\(*|(?<!\S)-)\Z")
_MATH_AFTER = re.compile(rf"[.,]?\d|[a-z(_!]|\)*{_OPERATOR}[-\w(\\{{]")
_PROSE_AFTER = re.compile(r"[ \t]*[a-z\d\\]")


def normal_form(question: str) -> str:
    """Equal for questions that differ only in case, spacing, LaTeX spelling or closing punctuation."""
    # The gap in `1 2` is kept as a mark, or it would equal `12` once the spaces are gone.
    marked = _DIGIT_GAP.sub(lambda match: match[1] + "\0", _respelled(question))
    return _squeezed(marked).rstrip(".?")


@lru_cache(maxsize=1)  # Curation asks for a question's matches, and then for its normal form.
def _respelled(text: str) -> str:
    """With one spelling for each symbol, and without the LaTeX that only lays it out."""
    text = _SPELLING.sub(lambda match: _SPELLINGS[match[0].lower()], text)
    text = _LAYOUT.sub(" ", text)
    text = text.replace("$", " ").replace("~", " ")
    return _NEEDLESS_BRACES.sub(lambda match: match[1], text)


def _squeezed(text: str) -> str:
    """In lower case, without spaces and backslashes."""
    return "".join(text.lower().replace("\\", "").split())


def _word_runs(question: str) -> Iterator[tuple[str, ...]]:
    """Every RUN_WORDS words in a row."""
    words = question.lower().split()
    shifted = [words[start:] for start in range(RUN_WORDS)]
    return zip(*shifted, strict=False)


def _stands_alone(inner: str, outer: str) -> bool:
    """Whether `inner` occurs in `outer` other than as part of a longer expression or phrase."""
    if len(_WORD.findall(inner)) >= RUN_WORDS:
        return True
    opens_with_word = _WORD.match(inner)
    ends_with_word = re.search(r"(?<!\S)[a-zA-Z]{2,}\Z", inner)
    continuation = _PROSE_AFTER if ends_with_word else _MATH_AFTER
    however_spaced = r"[\s\\]*".join(map(re.escape, _squeezed(inner)))
    for match in re.finditer(however_spaced, outer, re.IGNORECASE):
        before = outer[max(0, match.start() - LOOK_BACK) : match.start()]
        after = outer[match.end() :]
        joined_before = before[-1:].isalpha() if opens_with_word else _MATH_BEFORE.search(before)
        if not joined_before and not continuation.match(after):
            return True
    return False


class Index:
    """Test questions, indexed so that a check takes time by the row's length and not by their number."""

    def __init__(self, questions: Sequence[str]) -> None:
        self._texts = [_respelled(question).strip().rstrip(".?:= \t\r\n") for question in questions]
        self._squeezed = [_squeezed(text) for text in self._texts]
        self._runs: dict[tuple[str, ...], set[int]] = defaultdict(set)
        self._windows: dict[str, set[int]] = defaultdict(set)
        self._too_short_to_index: set[int] = set()
        for index, (question, squeezed) in enumerate(zip(questions, self._squeezed, strict=True)):
            for run in _word_runs(question):
                self._runs[run].add(index)
            windows_span = WINDOW + STRIDE - 1
            if len(squeezed) >= windows_span:
                first = (len(squeezed) - windows_span) // 2  # The middle, as openings and endings are stock phrases.
                for start in range(first, first + STRIDE):
                    self._windows[squeezed[start : start + WINDOW]].add(index)
            elif squeezed:
                self._too_short_to_index.add(index)

    def matches(self, question: str) -> set[int]:
        """The indices of the test questions that `question` leaks."""
        leaked: set[int] = set()
        for run in self._runs.keys() & _word_runs(question):
            leaked |= self._runs[run]

        text = _respelled(question)
        squeezed = _squeezed(text)
        windows = [squeezed[start : start + WINDOW] for start in range(0, len(squeezed), STRIDE)]
        suspects = set(self._too_short_to_index)
        for window in self._windows.keys() & windows:
            suspects |= self._windows[window]
        for index in suspects - leaked:
            if self._squeezed[index] in squeezed and _stands_alone(self._texts[index], text):
                leaked.add(index)
        return leaked
