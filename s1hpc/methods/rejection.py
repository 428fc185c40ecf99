"""Rejection sampling: Muennighoff et al., "s1: Simple test-time scaling", arXiv 2501.19393."""

from s1hpc.methods import Answer, PositiveInt, Problem


async def rejection(problem: Problem, limit: PositiveInt = 8000, k: PositiveInt = 1000) -> Answer:
    """The first of `k` traces that the model ends within `limit` tokens. If none does, the first is cut there."""
    for i in range(k):
        trace = await problem.start(i).think(limit)
        if trace.ended_by == "model":
            return await trace.answer()
    trace = await problem.start(0).think(limit)
    return await trace.answer()
