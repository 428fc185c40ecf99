"""Reward-balanced search: Wu et al., "Inference Scaling Laws", arXiv 2408.00724, with the s1 paper's settings."""

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable

from s1hpc.methods import Answer, PositiveFloat, PositiveInt, Problem, Trace, majority


async def rebase(
    problem: Problem,
    scorer: Callable[[str, str], float | Awaitable[float]],
    k: PositiveInt = 16,
    softmax_temperature: PositiveFloat = 0.2,
    step_tokens: PositiveInt = 256,
    depth: PositiveInt = 25,
    separator: str = "\n\n",
) -> Answer:
    """Grow a tree of width `k` step by step, and vote among its leaves. A better step gets more children.

    `scorer(question, thinking)` gives the reward. Whatever is still thinking after `depth` steps is made to answer.
    """

    async def step(trace: Trace) -> Trace:
        return await trace.think(min(step_tokens, trace.remaining), until=separator)

    async def reward(trace: Trace) -> float:
        score = scorer(problem.question, trace.text)
        if inspect.isawaitable(score):
            return float(await score)
        return float(score)

    finished: list[Trace] = []
    children = [problem.start().branch(i) for i in range(k)]
    for level in range(1, depth + 1):
        traces = await asyncio.gather(*map(step, children))
        finished += [trace for trace in traces if trace.ended]
        thinking = [trace for trace in traces if not trace.ended]
        if not thinking or level == depth:
            break
        rewards = await asyncio.gather(*map(reward, thinking))
        children = share_out(k - len(finished), thinking, rewards, softmax_temperature)
    return majority(await asyncio.gather(*(trace.answer() for trace in finished + thinking)))


def share_out(width: int, traces: list[Trace], rewards: list[float], temperature: float) -> list[Trace]:
    """Best first, each trace gets its share of the width that is left, rounded up."""
    ranking = sorted(range(len(traces)), key=lambda i: -rewards[i])
    children: list[Trace] = []
    for place, i in enumerate(ranking):
        # The softmax of this reward among those that are left. It is the highest, so nothing overflows.
        total = sum(math.exp((rewards[other] - rewards[i]) / temperature) for other in ranking[place:])
        count = math.ceil((width - len(children)) / total)
        children += [traces[i].branch(branch) for branch in range(count)]
    return children
