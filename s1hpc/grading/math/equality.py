"""The three outcomes of a comparison, and how they combine."""

from collections.abc import Iterable
from enum import Enum


class Equality(Enum):
    EQUAL = "equal"
    DIFFERENT = "different"
    UNKNOWN = "unknown"
    """The rules cannot tell."""


def equal_or_different(same: bool) -> Equality:
    """The outcome of a test that settles the matter either way."""
    return Equality.EQUAL if same else Equality.DIFFERENT


def equal_or_unknown(same: bool) -> Equality:
    """The outcome of a test that can show two answers to be equal, but not to differ."""
    return Equality.EQUAL if same else Equality.UNKNOWN


def doubt_if_equal(result: Equality) -> Equality:
    """For a match that is necessary, but not sufficient."""
    if result is Equality.EQUAL:
        return Equality.UNKNOWN
    return result


def all_equal(results: Iterable[Equality]) -> Equality:
    """Equal if all are, and different if one is. It stops at the first difference."""
    overall = Equality.EQUAL
    for result in results:
        if result is Equality.DIFFERENT:
            return result
        if result is Equality.UNKNOWN:
            overall = result
    return overall


def any_equal(results: Iterable[Equality]) -> Equality:
    """Equal if one is, and different if all are. It stops at the first match."""
    overall = Equality.DIFFERENT
    for result in results:
        if result is Equality.EQUAL:
            return result
        if result is Equality.UNKNOWN:
            overall = result
    return overall
