"""Exact token counts of long texts, faster than tokenizing them whole.

Before it merges anything, a byte-level tokenizer splits its text at the space after each word, and where punctuation
follows a letter or digit. So a text's count is the sum of those pieces' counts, and each distinct piece is tokenized
only once. A probe finds the tokenizers that split otherwise, which get whole texts.
"""

import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from tokenizers import Tokenizer

from s1hpc.errors import UserError

MOST_CACHED_COUNTS = 1_000_000
_SPACE_AFTER_WORD = re.compile(r" (?<=\S )")
_BEFORE_PUNCTUATION = re.compile(r"(?<=[A-Za-z0-9])(?=[\n!-&(-/:-@[-`{-~])")
"""After a letter or digit, and before a newline or ASCII punctuation other than the apostrophe of "don't"."""
_NO_MATCH = re.compile("(?!)")
_NEWLINE_AND_PRINTABLE_ASCII = ["\n", *map(chr, range(ord(" "), ord("~") + 1))]
_PROBE = (
    "So, by the way: it is  1 2 in the end.\n\n  - We have $x^2 = \\frac{1}{2}$ , don't we?   \n \u2264 \u4e09 "
    + "".join(f"a{mark}7{mark}" for mark in _NEWLINE_AND_PRINTABLE_ASCII)
)


class _CountCache(dict[str, int]):
    """Unlike with `functools.cache`, a hit is a bare dictionary look-up."""

    def __init__(self, count: Callable[[str], int]) -> None:
        self._count = count

    def __missing__(self, text: str) -> int:
        if len(self) >= MOST_CACHED_COUNTS:
            self.clear()
        tokens = self._count(text)
        self[text] = tokens
        return tokens


class TokenCounter:
    """The spelling of a special token counts as ordinary text, as it does in training."""

    def __init__(self, model: Path) -> None:
        self.file = model / "tokenizer.json"
        if not self.file.is_file():
            raise UserError(f"{model} has no tokenizer.json; save the model's tokenizer there with `save_pretrained`")
        self._piece_counts = _CountCache(self._whole)
        self._word_counts = _CountCache(lambda word: self._by_pieces(f" {word}"))

    def __call__(self, text: str) -> int:
        if self._additive:
            return self._by_words(text)
        return self._whole(text)

    def _whole(self, text: str) -> int:
        return len(self._tokenizer.encode(text, add_special_tokens=False))

    def _by_words(self, text: str) -> int:
        words = iter(_SPACE_AFTER_WORD.split(text))
        first_word = next(words)  # The only one with no space before it.
        return self._by_pieces(first_word) + sum(map(self._word_counts.__getitem__, words))

    def _by_pieces(self, word: str) -> int:
        if self._added_tokens.search(word):
            return self._whole(word)
        pieces = _BEFORE_PUNCTUATION.split(word)
        return sum(map(self._piece_counts.__getitem__, pieces))

    @cached_property
    def _added_tokens(self) -> re.Pattern[str]:
        """Tokens such as `<tool_call>`, which are found before the text is split."""
        added = self._tokenizer.get_added_tokens_decoder().values()
        spellings = [re.escape(token.content) for token in added if not token.special]
        if not spellings:
            return _NO_MATCH
        return re.compile("|".join(spellings))

    @cached_property
    def _additive(self) -> bool:
        """Whether the tokenizer cuts the probe wherever we do, and the pieces' counts add up to its own."""
        pre_tokenizer = self._tokenizer.pre_tokenizer
        if pre_tokenizer is None:
            return False
        its_cuts = {end for _piece, (_start, end) in pre_tokenizer.pre_tokenize_str(_PROBE)}
        for pattern in (_SPACE_AFTER_WORD, _BEFORE_PUNCTUATION):
            our_cuts = {match.start() for match in pattern.finditer(_PROBE)}
            if not our_cuts <= its_cuts:
                return False
        return self._by_words(_PROBE) == self._whole(_PROBE)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer.from_file(str(self.file))
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True
        return tokenizer
