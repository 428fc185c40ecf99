"""Test-time methods. A method is an async function from a `Problem` to an `Answer`; each file here holds one."""

from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from s1hpc.generate.traces import Answer, Problem, Trace
from s1hpc.methods.voting import majority, solve, tally

Share = Annotated[float, Field(gt=0, le=1)]
"""For a method's arguments, like `PositiveInt`: a job's values are checked against their annotations."""

__all__ = [
    "Answer",
    "NonNegativeInt",
    "PositiveFloat",
    "PositiveInt",
    "Problem",
    "Share",
    "Trace",
    "majority",
    "solve",
    "tally",
]
