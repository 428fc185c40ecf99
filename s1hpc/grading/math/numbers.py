"""Plain numbers, exactly, and when a decimal may be taken for a rounding."""

import re
from fractions import Fraction

from s1hpc.grading.math.notation import squeeze

ROUNDED_DIGITS = 3
"""The significant digits from which a decimal gold answer, or a measurement, may be a rounding."""
CUT_OFF_DIGITS = 5
"""The significant digits from which a decimal gold answer may also have been cut off."""
EXACT_DIGITS = 6
"""The significant digits from which a decimal answer may stand for an exact gold answer."""
_EXACT_DENOMINATORS = (2, 4, 8, 16)
"""Decimals such as 12.5 and 0.125 are all but surely exact."""

_DECIMAL = r"([-+]?(?:\d+\.?\d*|\.\d+))"
_SCIENTIFIC = re.compile(rf"{_DECIMAL}(?:\\cdot10\^\{{([-+]?\d{{1,3}})\}})?")
_FRACTION = re.compile(rf"(-?)(?:\\frac\{{{_DECIMAL}\}}\{{{_DECIMAL}\}}|{_DECIMAL}[/:]{_DECIMAL})")


def number(text: str) -> Fraction | None:
    """The value of a normalised integer, decimal, fraction, ratio or number in scientific notation."""
    text = squeeze(text)
    scientific = _SCIENTIFIC.fullmatch(text)
    if scientific:
        mantissa, exponent = scientific.groups(default="0")
        return Fraction(mantissa) * Fraction(10) ** int(exponent)
    fraction = _FRACTION.fullmatch(text)
    if not fraction:
        return None
    minus, *terms = fraction.groups()
    numerator, denominator = (Fraction(term) for term in terms if term)
    if denominator == 0:
        return None
    if minus:
        return -numerator / denominator
    return numerator / denominator


def rounding_error(gold: str, answer: str, *, has_unit: bool) -> Fraction:
    """The relative error that rounding explains."""
    gold_decimal = _mantissa(gold)
    answer_decimal = _mantissa(answer)
    if gold_decimal and answer_decimal:
        if has_unit and _has_fraction(gold_decimal):
            return _error_between_measurements(gold_decimal, answer_decimal)
    elif gold_decimal and _has_fraction(gold_decimal):
        return _error_of_decimal_gold(gold_decimal)
    elif answer_decimal and _has_fraction(answer_decimal):
        return _half_of_last_digit(answer_decimal, EXACT_DIGITS)
    return Fraction(0)


def _error_between_measurements(gold: str, answer: str) -> Fraction:
    gold_error = _half_of_last_digit(gold, ROUNDED_DIGITS)
    answer_error = _half_of_last_digit(answer, ROUNDED_DIGITS)
    if gold_error == 0 or answer_error == 0:
        return Fraction(0)
    # Just under half a digit, since 100.5 is no nearer to 100 than to 101.
    return max(gold_error, answer_error) * Fraction(99, 100)


def _error_of_decimal_gold(gold: str) -> Fraction:
    if Fraction(gold).denominator in _EXACT_DENOMINATORS:
        return Fraction(0)
    # Rounding explains half of the last digit, and cutting off the other half.
    return _half_of_last_digit(gold, ROUNDED_DIGITS) + _half_of_last_digit(gold, CUT_OFF_DIGITS)


def _mantissa(text: str) -> str | None:
    """The decimal that the text is, apart from a power of ten."""
    match = _SCIENTIFIC.fullmatch(squeeze(text))
    return match[1] if match else None


def _has_fraction(decimal: str) -> bool:
    return Fraction(decimal).denominator > 1


def _half_of_last_digit(decimal: str, fewest_digits: int) -> Fraction:
    """As a relative error: 0.005 / 6.67 = 1 / (2 * 667). It is 0 for a decimal with too few significant digits."""
    digits = re.sub(r"\D", "", decimal).lstrip("0")
    if len(digits) < fewest_digits:
        return Fraction(0)
    return Fraction(1, 2 * int(digits))
