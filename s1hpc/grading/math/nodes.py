"""The shapes that an answer can have: a single value, or a compound of values and other compounds."""

from dataclasses import dataclass

from s1hpc.grading.math.words import Words


@dataclass(frozen=True, kw_only=True)
class Value:
    text: str = ""
    """Mathematics; empty for an answer in words alone."""
    words: Words = ()
    name: str = ""
    """The left side of an equation."""
    rounded: str = ""
    """What follows an "approximately equal" sign."""


@dataclass(frozen=True, kw_only=True)
class Compound:
    kind: str
    """`list` (in no order), `phrase`, `matrix`, a pair of brackets, or the signs of a chain of relations."""
    items: tuple["Parsed", ...]
    name: str = ""
    """The left side of an equation, or the variable that an interval bounds."""
    is_interval: bool = False
    """Known to be an interval or a union of them. Round brackets alone leave that open."""
    is_set: bool = False
    """A list that stood in braces, and so is no tuple."""


Parsed = Value | Compound


def members(node: Parsed) -> list[Parsed]:
    """What a list holds. Anything else is a list of one."""
    if isinstance(node, Compound) and node.kind == "list":
        return list(node.items)
    return [node]


def is_interval(node: Parsed) -> bool:
    return isinstance(node, Compound) and node.is_interval
