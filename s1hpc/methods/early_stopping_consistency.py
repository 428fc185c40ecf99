"""Early-stopping consistency: Li et al., "Escape Sky-high Cost", arXiv 2401.10480."""

import asyncio

from s1hpc.methods import Answer, PositiveInt, Problem, majority, solve


async def early_stopping_consistency(problem: Problem, k: PositiveInt = 64, window: PositiveInt = 8) -> Answer:
    """Draw `window` traces at a time, and take the first unanimous window's answer, or else the vote of all `k`."""
    answers = []
    for first in range(0, k, window):
        numbers = range(first, min(first + window, k))
        latest = await asyncio.gather(*(solve(problem.start(i)) for i in numbers))
        keys = [answer.key for answer in latest]
        if keys[0] is not None and keys == [keys[0]] * window:
            return latest[0]
        answers += latest
    return majority(answers)
