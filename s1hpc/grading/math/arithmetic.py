"""Compares everyday expressions in this process, since sympy takes longer to import than most benchmarks to grade.

It knows the four operations, powers, square roots and pi, and declines whatever its digits might get wrong.
"""

import ast
import operator
import re
from decimal import Context, Decimal, DivisionByZero, InvalidOperation, Overflow, localcontext

_CONTEXT = Context(prec=90, Emax=999, traps=[DivisionByZero, InvalidOperation, Overflow])
_PI = Decimal("3.14159265358979323846264338327950288419716939937510582097494459230781640628620899862803482534")
_SPAN = Decimal("1e12")
"""How far a number may be from 1, and a sum below its terms. So there are digits to spare, and no term goes unseen."""
_NOISE = Decimal("1e-70")
_LONGEST = 80

_OPERATIONS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}
_PYTHON = [
    (r"\\frac ?\{([^{}]+)\}\{([^{}]+)\}", r"((\1)/(\2))"),
    (r"\\sqrt ?\{([^{}]+)\}", r"((\1)**0.5)"),
    (r"\^\{([^{}]+)\}", r"**(\1)"),
    (r"\\cdot(?![a-z])", "*"),
    (r"\\pi(?![a-z])", "P"),
]
# Capitals, e and i may be constants, f and g functions, and authors differ on what `1/2x` means.
_DECLINED = re.compile(r"[A-Zefgi/]|\d +\d")
_COMMAND = re.compile(r"\\(?:frac|sqrt|cdot|pi)")


def equal(gold: str, answer: str, margin: float) -> bool | None:
    """Within a relative `margin`. With variables one point is tried, which can only refute. `None` declines."""
    try:
        with localcontext(_CONTEXT):
            first, second = _python(gold), _python(answer)
            expected, given = (_value(ast.parse(text, mode="eval").body, text) for text in (first, second))
            if abs(expected - given) > (Decimal(margin) + _NOISE) * abs(expected):
                return False
    except (ArithmeticError, SyntaxError, ValueError):
        return None
    return None if re.search("[a-z]", first + second) else True


def _python(text: str) -> str:
    if len(text) > _LONGEST or _DECLINED.search(bare := _COMMAND.sub("*", text)) or re.search(r"[^-+*.^\w(){} ]", bare):
        raise ValueError
    for _ in range(text.count("{") + 1):  # from the innermost braces outwards
        for pattern, replacement in _PYTHON:
            text = re.sub(pattern, replacement, text)
    return re.sub(r"(?<=[\w)])(?=[a-zP(])|(?<=[a-zP)])(?=\d)", "*", text.replace(" ", ""))


def _value(node: ast.expr, text: str) -> Decimal:
    match node:
        case ast.Constant():
            value = Decimal(text[node.col_offset : node.end_col_offset])
        case ast.Name(name) if len(name) == 1:
            value = _PI if name == "P" else Decimal(ord(name) - ord("a") + 2)
        case ast.UnaryOp(ast.USub(), operand):
            value = -_value(operand, text)
        case ast.BinOp(left, operation, right) if type(operation) in _OPERATIONS:
            first = _value(left, text)
            value = _OPERATIONS[type(operation)](first, _value(right, text))
            if isinstance(operation, ast.Add | ast.Sub) and abs(value) * _SPAN < abs(first):
                raise ArithmeticError
        case _:
            raise ValueError
    if not 1 / _SPAN < abs(value) < _SPAN and (value or not isinstance(node, ast.Constant)):
        raise ArithmeticError
    return value
