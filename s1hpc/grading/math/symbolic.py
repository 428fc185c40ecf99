"""The child process: compares two expressions, under limits that the kernel enforces.

math-verify's parser reads them. Their values at fixed points then decide, which is much faster than simplifying and
tells tiny numbers apart. math-verify itself decides what has no value, such as a sum or an unknown function.
It runs as a script and imports nothing of this package.
"""

import fcntl
import json
import logging
import os
import random
import re
import resource
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy
from math_verify import verify

DIGITS = 120
NOISE = sympy.Rational(1, 10**100)
MOST_BITS = 10**6
COUNTS = [*range(1, 24), 2311]
"""Consecutive, so that floors and signs meet every remainder, and one beyond the constants of a problem."""
POINTS = len(COUNTS)

_KEEP_CASE = ConversionConfig(lowercase_symbols=False)
_EVALUATED = (sympy.AtomicExpr, sympy.Add, sympy.Mul, sympy.Pow, sympy.Function, sympy.Min, sympy.Max)
_CANCELLING = (sympy.Add, sympy.sin, sympy.cos, sympy.tan, sympy.cot, sympy.log)
_CONSTANTS = {"i": sympy.I, "e": sympy.E}
_PRODUCT = re.compile(
    r"((?:\\[a-zA-Z]+|[fgFG])(?: ?[_^]\{[^{}]*\})*)|([\w)}])(?= ?(?:\(|\\frac))|([)}])(?= ?\d)|(?<=\d) (\d)"
)
"""Where the parser needs a multiplication sign: it reads `2(3)` as 5, and `a(b)` as a function."""
_APPLICATION = re.compile(
    r"(\\(?:(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|ln|log)(?: ?[_^]\{[^{}]*\})*) ?"
    r"(\((?:[^()]|\([^()]*\))*\)|[\d.]* ?(?:[a-z]|\\(?:alpha|beta|theta|pi))?(?<=\w)(?:\^\{[^{}]*\})?)"
    r"(?= ?(?:\\cdot|/ ?\\|\\(?:arc|sin|cos|tan|cot|sec|csc|ln|log)))"
)
"""A function whose argument ends where the parser would read on, as in `\\sin x \\cdot y`."""

Expression = Any
Point = dict[str, Expression]


def equal(gold: str, answer: str, margin: float = 0, proportional: bool = False) -> bool | None:
    """`margin` is a relative error. `proportional` allows a constant factor, as between two forms of an equation."""
    first, second = _parse(gold), _parse(answer)
    if first == second:
        return True
    ratio, agreed = None if proportional else 1, 0
    bars = first.has(sympy.Abs) or second.has(sympy.Abs)
    for point, signed in _points(first.free_symbols | second.free_symbols, bars):
        try:
            expected, given = _value(first, point), _value(second, point)
        except OverflowError:
            if point:
                continue
            return None
        except TypeError:
            if proportional:
                first, second = sympy.Eq(first, 0), sympy.Eq(second, 0)
            return verify(first, second, float_rounding=DIGITS, timeout_seconds=None) or None
        if not (expected.is_finite and given.is_finite):
            if point:
                continue
            return bool(expected == given and expected.is_extended_real)
        if signed and not (expected.is_real and given.is_real):
            continue
        if expected == given == 0 and proportional:
            continue
        ratio = ratio or (given != 0 and _rounded(expected / given))
        if not ratio or not _close(expected, given * ratio, margin):
            # A length is positive, and then `a` is the root of its square; we do not know that it is a length.
            return None if signed and not bars else False
        agreed += 1
    return agreed > 0 or None


@lru_cache(10_000)
def _parse(text: str) -> Expression:
    text = _PRODUCT.sub(_multiplied, _APPLICATION.sub(r"(\1(\2))", text))
    if "\\int" not in text:  # the parser takes any d for a differential
        text = re.sub(r"(\\[a-zA-Z]+|_\{\w+\})|d(?!_)", lambda match: match[1] or "D_{0}", text)
    return latex2sympy(text, normalization_config=None, conversion_config=_KEEP_CASE)


def _multiplied(match: re.Match[str]) -> str:
    if match[4]:
        raise ValueError("two numbers in a row")
    return match[1] or rf"{match[0]}\cdot "


def _points(symbols: set[Expression], bars: bool) -> Iterator[tuple[Point, bool]]:
    """Values for the variables, first positive and then signed. k, m and n are integers, signed only with `bars`."""
    names = sorted({_name(symbol) for symbol in symbols} - set(_CONSTANTS))
    draw = random.Random(0)
    counts = {name: draw.sample(COUNTS, POINTS) for name in names if name in ("k", "m", "n")}
    for index in range(POINTS if names else 1):
        signed = index >= POINTS // 2
        point = {}
        for name in names:
            sign = draw.choice((-1, 1)) if signed and (bars or name not in counts) else 1
            size = sympy.Rational(draw.randrange(1, 9973), (9973, 997, 97)[index % 3])
            point[name] = sign * (sympy.Integer(counts[name][index]) if name in counts else size)
        yield point, signed


def _name(symbol: Expression) -> str:
    return "c" if symbol.name == "C" else str(symbol.name)  # a constant of integration


def _value(expression: Expression, point: Point) -> Expression:
    """Exact while it is rational. It is worked out from the leaves, so that a tower of powers is seen coming."""
    if isinstance(expression, sympy.Symbol):
        return (point | _CONSTANTS)[_name(expression)]
    if isinstance(expression, sympy.Float):
        return sympy.Rational(str(expression))
    if not isinstance(expression, _EVALUATED):
        raise TypeError("no value")
    arguments = [_value(argument, point) for argument in expression.args]
    if isinstance(expression, sympy.Pow):
        base, exponent = arguments
        if base not in (0, 1, -1) and exponent.is_finite and abs(exponent) > MOST_BITS / _bits(base):
            raise OverflowError
        if base.is_negative and exponent.is_Rational and exponent.q % 2:  # the real root
            return _rounded((-base) ** exponent * (-1) ** exponent.p)
    elif isinstance(expression, sympy.exp | sympy.factorial | sympy.gamma) and abs(arguments[0]) > MOST_BITS / 20:
        raise OverflowError
    elif isinstance(expression, sympy.Add) and not all(term.is_Rational for term in arguments):
        sizes = [abs(term) for term in arguments if term.is_finite and term != 0]
        if sizes and min(sizes) < NOISE * max(sizes):  # a term would go unseen
            raise OverflowError
    value = _rounded(expression.func(*arguments) if arguments else expression)
    # What is left of a cancellation is noise. A product or a power may truly be tiny.
    inexact = value.is_finite and not value.is_Rational and isinstance(expression, _CANCELLING)
    return sympy.S.Zero if inexact and abs(value) < NOISE * abs(arguments[0]) else value


def _bits(number: Expression) -> int:
    return int(max(abs(number.p), number.q).bit_length()) if number.is_Rational else 1


def _rounded(number: Expression) -> Expression:
    if not number.is_number:
        raise TypeError("no value")
    return number if number.is_Rational else number.evalf(DIGITS)


def _close(expected: Expression, given: Expression, margin: float) -> bool:
    if expected.is_Rational and given.is_Rational:
        return bool(abs(expected - given) <= sympy.Rational(margin) * abs(expected))
    return bool(abs((expected - given).evalf(DIGITS)) <= (sympy.Rational(margin) + NOISE) * abs(expected))


def serve(lifeline: int, cpu_seconds: float, memory_mb: int) -> None:
    """Answer a JSON line with a JSON line until the parent goes."""
    # SIGIO and SIGPROF are left to kill us: a handler would not run during a long integer operation.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    with suppress(ValueError):  # a lower limit is in force
        resource.setrlimit(resource.RLIMIT_DATA, (memory_mb << 20, memory_mb << 20))
    logging.disable()
    replies, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        try:
            result = equal(**json.loads(line))
        except Exception:  # sympy raises all kinds on odd input
            result = None
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(result), file=replies, flush=True)


if __name__ == "__main__":
    serve(int(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]))
