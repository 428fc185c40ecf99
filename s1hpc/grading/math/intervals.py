"""Intervals, and what several conditions on one variable leave of the real line."""

import re
from fractions import Fraction
from itertools import product

from s1hpc.grading.math.nodes import Group, Node, Value, members
from s1hpc.grading.math.notation import squeeze
from s1hpc.grading.math.numbers import number

INFINITY, MINUS_INFINITY = Value(r"\infty"), Value(r"-\infty")
REALS = Group("()", (MINUS_INFINITY, INFINITY), interval=True)


def interval(opening: str, low: Node, high: Node, closing: str, known: bool = True) -> Group:
    kind = ("(" if low == MINUS_INFINITY else opening) + (")" if high == INFINITY else closing)
    return Group(kind, (low, high), interval=known)


def _place(node: Node) -> Fraction | float | None:
    if not isinstance(node, Value):
        return None
    return {INFINITY.text: float("inf"), MINUS_INFINITY.text: -float("inf")}.get(squeeze(node.text), number(node.text))


def without(whole: Node, points: Node) -> list[Node] | None:
    """An interval less some points, if all are plain numbers."""
    rest = [whole]
    for point in members(points):
        sides = [interval("(", MINUS_INFINITY, point, ")"), interval("(", point, INFINITY, ")")]
        if whole == REALS and len(rest) == 1:
            rest = [*sides]
        elif (overlap := _overlaps(rest, [*sides])) is None:
            return None
        else:
            rest = overlap
    return rest


def intersection(items: list[Node]) -> list[Node] | None:
    """Conditions on one variable, such as `x > 1 and x ≠ 2`, unless nothing meets them all."""
    if len(items) < 2 or not all(isinstance(item, Group) and item.interval for item in items):
        return None
    unions = [members(item) for item in items]
    names = {piece.name for union in unions for piece in union}
    common: list[Node] | None = unions[0] if len(names) == 1 and "" not in names else None
    for union in unions[1:]:
        common = common and _overlaps(common, union)
    return common


def _overlaps(firsts: list[Node], seconds: list[Node]) -> list[Node] | None:
    found: list[Node] = []
    for pair in product(firsts, seconds):
        lows, highs = [], []
        for node in pair:
            if not isinstance(node, Group) or not re.fullmatch(r"[([][)\]]", node.kind):
                return None
            start, end = _place(node.items[0]), _place(node.items[-1])
            if start is None or end is None:
                return None
            lows.append((start, node.kind[0] == "(", node))
            highs.append((end, node.kind[1] == "]", node))
        (start, _, low), (end, _, high) = max(lows, key=lambda low: low[:2]), min(highs, key=lambda high: high[:2])
        if start < end:
            found.append(Group(low.kind[0] + high.kind[1], (low.items[0], high.items[-1]), low.name, interval=True))
    return found
