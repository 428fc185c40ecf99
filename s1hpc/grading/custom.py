"""Loads a benchmark's own grading function, named as `file.py:function`."""

import inspect
from collections.abc import Callable
from typing import Any

from s1hpc.data.rows import Problem
from s1hpc.errors import UserError
from s1hpc.store.transcripts import Verdict
from s1hpc.store.user_code import UserCode, one_line

_SIGNATURE = "def grade(gold, response, extracted, question) -> bool | None"
_OFFERED = ("gold", "response", "extracted", "question")
_VERDICTS: dict[bool | None, Verdict] = {True: "correct", False: "wrong", None: "undecided"}

CustomGrader = Callable[[Problem, str, str | None], Verdict]
"""Takes the problem, the answer section, and the answer that the rules found in it."""


def load_grader(name: str) -> CustomGrader:
    """The function is passed, by name, those of the offered arguments that it declares."""
    code = UserCode()
    function = code.function(name, purpose=f"grader {name}", example=_SIGNATURE)
    neighbours = code.neighbours(name)
    wanted = _wanted_arguments(name, function)

    def grade(problem: Problem, response: str, extracted: str | None) -> Verdict:
        offered = {"gold": problem.answer, "response": response, "extracted": extracted, "question": problem.question}
        arguments = {key: offered[key] for key in wanted}
        where = f"on problem {problem.position} of {problem.benchmark}"
        try:
            with neighbours.importable():
                result = function(**arguments)
        except Exception as error:
            raise UserError(f"grader {name} failed {where}: {one_line(error)}; fix it and run again") from error
        if result not in (True, False, None):
            raise UserError(f"grader {name} returned {result!r:.40} {where}; return True, False or None")
        return _VERDICTS[result]

    return grade


def _wanted_arguments(name: str, function: Callable[..., Any]) -> list[str]:
    """The offered arguments that the function takes. It must need no others, and must look at the response."""
    signature = inspect.signature(function)
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values())
    wanted = [key for key in _OFFERED if takes_all or key in signature.parameters]
    try:
        signature.bind(**dict.fromkeys(wanted))
    except TypeError as error:
        raise UserError(f"grader {name}: {error}; take any of the arguments of `{_SIGNATURE}`") from error
    if "response" not in wanted and "extracted" not in wanted:
        raise UserError(f"grader {name} takes neither response nor extracted; define `{_SIGNATURE}`")
    return wanted
