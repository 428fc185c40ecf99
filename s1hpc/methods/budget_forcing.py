"""Budget forcing: Muennighoff et al., "s1: Simple test-time scaling", arXiv 2501.19393."""

from collections.abc import Sequence
from itertools import cycle

from s1hpc.methods import Answer, NonNegativeInt, Problem


async def budget_forcing(
    problem: Problem,
    cap: NonNegativeInt | None = None,
    waits: NonNegativeInt = 0,
    minimum: NonNegativeInt = 0,
    wait: str | Sequence[str] = "Wait",
) -> Answer:
    """Cut the thinking at `cap` tokens. Refuse its end `waits` times, and while it is shorter than `minimum`.

    Each refused end is replaced by `wait`, or by the next of several such strings. Without any, it is only suppressed.
    """
    wait_strings = cycle([wait] if isinstance(wait, str) else wait)
    trace = await problem.start().think(cap)
    refused = 0
    while trace.ended_by == "model" and (refused < waits or trace.length < minimum):
        trace += next(wait_strings, "")
        refused += 1
        if cap is None:
            trace = await trace.think()
        else:
            trace = trace.cut(cap)
            trace = await trace.think(cap - trace.length)
    return await trace.answer()
