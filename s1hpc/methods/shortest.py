"""short-m@k: Hassid et al., "Don't Overthink it", arXiv 2505.17813."""

import asyncio

from s1hpc.methods import Answer, PositiveInt, Problem, majority


async def shortest(problem: Problem, k: PositiveInt = 64, m: PositiveInt = 3, every: PositiveInt = 100) -> Answer:
    """Run `k` traces in step, `every` tokens at a time. The first `m` to end vote, and a tie goes to the shortest."""
    thinking = [problem.start(i) for i in range(k)]
    ended = []
    while thinking:
        traces = await asyncio.gather(*(trace.think(min(every, trace.remaining)) for trace in thinking))
        ended += [trace for trace in traces if trace.ended]
        thinking = [trace for trace in traces if not trace.ended]
        if len(ended) >= m:
            break
    ended.sort(key=lambda trace: trace.length)
    return majority(await asyncio.gather(*(trace.answer() for trace in ended[:m])))
