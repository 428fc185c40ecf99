"""Decides whether two answers are the same: `True`, `False`, or `None` where rules cannot tell.

Shapes, names, units and plain numbers are settled here. Only a pair of single expressions goes to `symbolic`.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from s1hpc.grading.extract import LONGEST_ANSWER
from s1hpc.grading.math.aligning import align, renamed
from s1hpc.grading.math.nodes import Group, Node, Value, members
from s1hpc.grading.math.notation import normalise, split, squeeze
from s1hpc.grading.math.numbers import number, rounding_error
from s1hpc.grading.math.structure import has_quantity, is_name, join_thousands, read
from s1hpc.grading.math.words import content, same_labels, same_words, spelled_number, units

_CLOCK = re.compile(r"0?(\d\d?:[0-5]\d)")
_RADIANS = re.compile(r"\\pi|\\arc")
_FUNCTION = re.compile(r"[a-zA-Z](?:\(([a-z])\)|_\{([a-z])\})")


@dataclass(frozen=True)
class Comparison:
    symbolic: Callable[..., bool | None]
    """`symbolic.equal`, wherever it runs."""
    tolerance: float | None = None
    exact: bool = False
    """No decimal is taken for a rounding."""

    def answers(self, gold: str, answer: str) -> bool | None:
        if gold.isascii() and gold.isdigit() and answer.isascii() and answer.isdigit() and not self.tolerance:
            return gold.lstrip("0") == answer.lstrip("0")
        if gold == answer:
            return True
        if max(len(gold), len(answer)) > LONGEST_ANSWER:
            return None
        gold, answer = align(normalise(gold), normalise(answer))
        if squeeze(gold) == squeeze(answer):
            return bool(gold)
        golds, answers = read(join_thousands(gold)), read(join_thousands(answer))
        result = self._nodes(golds, answers)
        # "100,200" may be a list after all, if the other side is one.
        lengths = {len(members(node)) for node in (golds, answers)}
        if not result and len(lengths) > 1 and len(members(read(gold))) == len(members(read(answer))) == max(lengths):
            return self._nodes(read(gold), read(answer))
        return result

    def _nodes(self, gold: Node, answer: Node) -> bool | None:
        if gold == answer:
            return True
        if isinstance(gold, Value) and isinstance(answer, Value):
            return self._equations(gold, answer)
        result = self._groups(gold, answer)
        return None if result is False and (_wordy(gold) or _wordy(answer)) else result

    def _groups(self, gold: Node, answer: Node) -> bool | None:
        if isinstance(gold, Value):
            # "1/2 or 0.5" is one answer; "15 or 16" is a hedge.
            repeated = members(answer) not in ([answer], [])
            return repeated and _all(self._nodes(gold, item) for item in members(answer))
        if isinstance(answer, Value):
            spellings = {item.text for item in members(gold) if isinstance(item, Value)}
            return len(spellings) == len(gold.items) > 1 and _all(self._nodes(item, answer) for item in gold.items)
        kinds = {gold.kind, answer.kind}
        if kinds == {"list"}:
            return self._lists(gold.items, answer.items)
        definite = gold.interval or answer.interval or gold.braced or answer.braced
        if len(kinds) > 1 and (definite or not kinds <= {"list", "()", "phrase"}):
            return False
        if (
            gold.interval
            and answer.interval
            and gold.name
            and answer.name
            and gold.name != answer.name
            and len(gold.name + answer.name) == 2
        ):
            return self._in_order(gold.items, answer.items) and None
        return self._in_order(gold.items, _arranged(answer, gold))

    def _in_order(self, gold: Sequence[Node], answer: Sequence[Node]) -> bool | None:
        return len(gold) == len(answer) and _all(map(self._nodes, gold, answer))

    def _lists(self, gold: Sequence[Node], answer: Sequence[Node]) -> bool | None:
        unknowns = {item.name.partition("_")[0] for item in gold}
        if len(unknowns - {""}) > 1 and not any(item.name for item in answer):
            return self._in_order(gold, answer)  # "a = 2, b = 3" is not "3, 2"
        if len(gold) != len(answer):
            return False
        if len(unknowns) == 1:  # roots, whether they are called x or x_1 and x_2
            gold, answer = (
                [replace(item, name=re.sub(r"_\{\d\}$", "", item.name)) for item in items] for items in (gold, answer)
            )
        left, sure = list(answer), True
        for item in gold:
            results = []
            for candidate in sorted(left, key=lambda candidate: candidate != item):
                results.append(self._nodes(item, candidate))
                if results[-1]:
                    left.remove(candidate)
                    break
            else:
                if None not in results:
                    return False
                sure = False
        return sure or None

    def _equations(self, gold: Value, answer: Value) -> bool | None:
        if not gold.name:
            # "m + n = 73" states 73, but "2x = 10" and "x + y = 0" do not state their right sides.
            has_unknown = re.search("[a-zA-Z]", re.sub(r"\\(?:cdot|frac|sqrt)", "", answer.name))
            solved = is_name(answer.name) or not has_unknown
            stated = solved or (bool(number(answer.text)) and not re.search(r"\d", answer.name))
            result = self._values(gold, answer)
            return result if stated else result and None
        if not answer.name:
            result = self._values(gold, answer)
            return result if is_name(gold.name) else result and None
        first, second = (_FUNCTION.fullmatch(squeeze(value.name)) for value in (gold, answer))
        if first and second and first[0][0] == second[0][0]:
            text = renamed(answer.text, second[1] or second[2], first[1] or first[2])
            return self._values(gold, replace(answer, text=text))
        names = {squeeze(gold.name), squeeze(answer.name)}
        if len(names) == 1 or ((first or second) and names & {"y", "f"}):
            return self._values(gold, answer)
        if all(map(is_name, names)) and number(gold.text) is not None and number(answer.text) is not None:
            return self._values(gold, answer) and (None if max(map(len, names)) > 1 else False)
        gold_zero, answer_zero = (f"{value.name}-({value.text})" for value in (gold, answer))
        return self.symbolic(gold=gold_zero, answer=answer_zero, proportional=True)

    def _values(self, gold: Value, answer: Value) -> bool | None:
        if not answer.text and not has_quantity(gold.text) and gold.words:
            return same_words(gold.words, answer.words)
        gold, answer = (value if value.text else Value(*spelled_number(value.words)) for value in (gold, answer))
        if not gold.text or not answer.text:
            return False if number(gold.text) is not None and not gold.words and len(answer.words) < 2 else None
        measured = bool(units(gold.words + answer.words) - {"dollar"})
        result = _any(self._expressions(*reading, measured) for reading in _readings(gold, answer))
        if result is False:
            return None if _wordy(gold) else False
        return _all([result, same_labels(gold.words, answer.words)])

    def _expressions(self, gold: str, answer: str, power: int, measured: bool) -> bool | None:
        """Whether the gold is the answer times `10 ** power`."""
        if not power and squeeze(gold) == squeeze(answer):
            return True
        if (first := _CLOCK.fullmatch(gold)) and (second := _CLOCK.fullmatch(answer)):
            return first[1] == second[1]
        strict = self.exact or self.tolerance is not None
        margin = Fraction(str(self.tolerance or 0)) if strict else rounding_error(gold, answer, measured)
        expected, given = number(gold), number(answer)
        if expected is not None and given is not None:
            return abs(given * Fraction(10) ** power - expected) <= margin * abs(expected)
        if re.fullmatch("[A-E]{2}", gold + answer):
            return False
        if re.fullmatch("[A-Z]{3,}", gold) and sorted(gold) == sorted(answer):
            return None  # a triangle's corners may come in any order, but the places in a race may not
        scaled = rf"({_quotient(answer)})\cdot 10^{{{power}}}" if power else _quotient(answer)
        return self.symbolic(gold=_quotient(gold), answer=scaled, margin=float(margin))


def _readings(gold: Value, answer: Value) -> Iterable[tuple[str, str, int]]:
    """The pairs of which one must be equal: a percent sign may be dropped or applied, and degrees converted."""
    power = 2 * (("percent" in gold.words) - ("percent" in answer.words))
    share = number(gold.text)
    if not (power < 0 and share and abs(share) < 1):
        yield gold.text, answer.text, 0
    if gold.rounded:
        yield gold.rounded, answer.text, 0
    if power:
        yield gold.text, answer.text, power
    if "degree" in gold.words and not answer.words and _RADIANS.search(answer.text):
        yield rf"({gold.text})\cdot\pi/180", answer.text, 0
    if "degree" in answer.words and not gold.words and _RADIANS.search(gold.text):
        yield gold.text, rf"({answer.text})\cdot\pi/180", 0


def _quotient(text: str) -> str:
    sides, _ = split(text, ":")
    return rf"\frac{{{sides[0]}}}{{{sides[1]}}}" if len(sides) == 2 else text


def _arranged(answer: Group, gold: Group) -> Sequence[Node]:
    """The items of `(y, x) = (2, 1)` or `y = 2, x = 1`, in the order in which the gold names them."""
    given, expected = _names(answer), _names(gold)
    if len(set(given)) == len(given) and sorted(given) == sorted(expected):
        return [answer.items[given.index(name)] for name in expected]
    return answer.items


def _names(group: Group) -> list[str]:
    declared = squeeze(group.name).strip("()").split(",")
    return declared if len(declared) == len(group.items) else [item.name for item in group.items]


def _wordy(node: Node) -> bool:
    """Whether a mismatch of shapes may only be a matter of phrasing."""
    if isinstance(node, Value):
        return not node.text or len(content(node.words)) > 3
    return node.kind == "phrase" or any(map(_wordy, node.items))


def _all(results: Iterable[bool | None]) -> bool | None:
    sure = True
    for result in results:
        if result is False:
            return False
        sure = sure and result is not None
    return sure or None


def _any(results: Iterable[bool | None]) -> bool | None:
    refuted = _all(None if result is None else not result for result in results)
    return None if refuted is None else not refuted
