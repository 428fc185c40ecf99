"""Test-time methods. A method is an async function from a `Problem` to an `Answer`; each file here holds one."""

from s1hpc.generate.traces import Answer, Problem, Trace
from s1hpc.methods.voting import majority, solve, tally

__all__ = ["Answer", "Problem", "Trace", "majority", "solve", "tally"]
