"""Intervals, and what several conditions on one variable leave of the real line."""

import math
import re
from dataclasses import dataclass
from fractions import Fraction
from itertools import product

from s1hpc.grading.math.nodes import Compound, Parsed, Value, is_interval, members
from s1hpc.grading.math.notation import squeeze
from s1hpc.grading.math.numbers import number

INFINITY = Value(text=r"\infty")
MINUS_INFINITY = Value(text=r"-\infty")
REALS = Compound(kind="()", items=(MINUS_INFINITY, INFINITY), is_interval=True)


@dataclass(frozen=True, kw_only=True)
class _NumericInterval:
    """An interval whose ends are plain numbers or infinite, so that they can be ordered."""

    node: Compound
    start: Fraction | float
    end: Fraction | float
    excludes_start: bool
    includes_end: bool


def interval(opening: str, low: Parsed, high: Parsed, closing: str) -> Compound:
    """An infinite end is open, whatever its bracket."""
    if low == MINUS_INFINITY:
        opening = "("
    if high == INFINITY:
        closing = ")"
    return Compound(kind=opening + closing, items=(low, high), is_interval=True)


def without(whole: Parsed, points: Parsed) -> list[Parsed]:
    """The pieces of an interval less some points. There are none if that takes more than ordering plain numbers."""
    pieces = [whole]
    for point in members(points):
        sides: list[Parsed] = [interval("(", MINUS_INFINITY, point, ")"), interval("(", point, INFINITY, ")")]
        if whole == REALS and len(pieces) == 1:  # The first point needs no ordering, so it may be any expression.
            pieces = sides
            continue
        pieces = _overlaps(pieces, sides)
    return pieces


def intersection(conditions: list[Parsed]) -> list[Parsed]:
    """The pieces that meet all conditions on one variable, as in `x > 1 and x ≠ 2`. Any other list gives none."""
    if len(conditions) < 2 or not all(map(is_interval, conditions)):
        return []
    variables: set[str] = set()
    for condition in conditions:
        variables.update(piece.name for piece in members(condition))
    if len(variables) != 1 or "" in variables:
        return []
    pieces = members(conditions[0])
    for condition in conditions[1:]:
        pieces = _overlaps(pieces, members(condition))
    return pieces


def _overlaps(firsts: list[Parsed], seconds: list[Parsed]) -> list[Parsed]:
    """The intersection of two unions, or nothing if one of them holds anything but numeric intervals."""
    overlaps: list[Parsed] = []
    for first_node, second_node in product(firsts, seconds):
        first = _as_numeric(first_node)
        second = _as_numeric(second_node)
        if first is None or second is None:
            return []
        # Of two ends at one number, the open one is the tighter.
        lower = max(first, second, key=lambda each: (each.start, each.excludes_start))
        upper = min(first, second, key=lambda each: (each.end, each.includes_end))
        if lower.start < upper.end:
            brackets = lower.node.kind[0] + upper.node.kind[1]
            ends = (lower.node.items[0], upper.node.items[-1])
            overlaps.append(Compound(kind=brackets, items=ends, name=lower.node.name, is_interval=True))
    return overlaps


def _as_numeric(node: Parsed) -> _NumericInterval | None:
    if not isinstance(node, Compound) or not re.fullmatch(r"[([][)\]]", node.kind) or not node.items:
        return None
    start = _position(node.items[0])
    end = _position(node.items[-1])
    if start is None or end is None:
        return None
    opening, closing = node.kind[0], node.kind[1]
    return _NumericInterval(node=node, start=start, end=end, excludes_start=opening == "(", includes_end=closing == "]")


def _position(node: Parsed) -> Fraction | float | None:
    """Its place on the real line, if it is a plain number or infinite."""
    if not isinstance(node, Value):
        return None
    if squeeze(node.text) == INFINITY.text:
        return math.inf
    if squeeze(node.text) == MINUS_INFINITY.text:
        return -math.inf
    return number(node.text)
