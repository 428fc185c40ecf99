"""The shapes that an answer can have."""

from dataclasses import dataclass

from s1hpc.grading.math.words import Words


@dataclass(frozen=True)
class Value:
    text: str
    """Mathematics; empty for an answer in words alone."""
    words: Words = ()
    name: str = ""
    """The left side of an equation."""
    rounded: str = ""
    """What follows an "approximately equal" sign."""


@dataclass(frozen=True)
class Group:
    kind: str
    """`list` (in no order), `phrase`, `matrix`, a pair of brackets, or the signs of a chain of relations."""
    items: tuple["Value | Group", ...]
    name: str = ""
    interval: bool = False
    """Known to be an interval, where brackets alone leave it open."""
    braced: bool = False
    """A list that is known to be a set, and so is no tuple."""


Node = Value | Group


def members(node: Node) -> list[Node]:
    """What a list holds. Anything else is a list of one."""
    return list(node.items) if isinstance(node, Group) and node.kind == "list" else [node]
