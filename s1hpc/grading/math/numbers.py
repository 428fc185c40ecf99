"""Plain numbers, exactly, and when a decimal may be taken for a rounding."""

import re
from fractions import Fraction

from s1hpc.grading.math.notation import squeeze

ROUNDED_DIGITS = 3
"""The significant digits from which a decimal gold answer, or a measurement, may be a rounding."""
EXACT_DIGITS = 6
"""The significant digits from which a decimal answer may stand for an exact gold answer."""

_DECIMAL = r"([-+]?(?:\d+\.?\d*|\.\d+))"
_SCIENTIFIC = re.compile(rf"{_DECIMAL}(?:\\cdot10\^\{{([-+]?\d{{1,3}})\}})?")
_FRACTION = re.compile(rf"(-?)(?:\\frac\{{{_DECIMAL}\}}\{{{_DECIMAL}\}}|{_DECIMAL}[/:]{_DECIMAL})")


def number(text: str) -> Fraction | None:
    """The value of a normalised integer, decimal, fraction, ratio or number in scientific notation."""
    if match := _SCIENTIFIC.fullmatch(squeeze(text)):
        return Fraction(match[1]) * Fraction(10) ** int(match[2] or 0)
    if match := _FRACTION.fullmatch(squeeze(text)):
        above, below = (Fraction(group) for group in match.groups()[1:] if group)
        return above / below * (-1 if match[1] else 1) if below else None
    return None


def rounding_error(gold: str, answer: str, measured: bool) -> Fraction:
    """The relative error that rounding explains. `measured` says that the numbers have a unit."""
    expected, given = (_SCIENTIFIC.fullmatch(squeeze(text)) for text in (gold, answer))
    if expected and _has_fraction(expected[1]):
        if not given:
            if Fraction(expected[1]).denominator in (2, 4, 8, 16):  # 12.5 and 0.125 are all but surely exact
                return Fraction(0)
            # A long decimal is as often cut off as rounded.
            return _half_unit(expected[1], ROUNDED_DIGITS) + _half_unit(expected[1], ROUNDED_DIGITS + 2)
        errors = [_half_unit(match[1], ROUNDED_DIGITS) for match in (expected, given)]
        if measured and all(errors):
            return max(errors) * Fraction(99, 100)  # 100.5 is no nearer to 100 than to 101
    elif given and not expected and _has_fraction(given[1]):
        return _half_unit(given[1], EXACT_DIGITS)
    return Fraction(0)


def _has_fraction(decimal: str) -> bool:
    return Fraction(decimal).denominator > 1


def _half_unit(decimal: str, fewest_digits: int) -> Fraction:
    digits = re.sub(r"\D", "", decimal).lstrip("0")
    return Fraction(1, 2 * int(digits)) if len(digits) >= fewest_digits else Fraction(0)
