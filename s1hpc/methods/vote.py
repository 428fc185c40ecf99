"""Majority voting: Wang et al., "Self-Consistency Improves Chain of Thought Reasoning", arXiv 2203.11171."""

import asyncio

from s1hpc.methods import Answer, PositiveInt, Problem, majority, solve


async def vote(problem: Problem, k: PositiveInt = 64, plain: bool = False) -> Answer:
    """The commonest answer of `k` whole traces, or with `plain` of `k` ordinary replies, as for a base model."""
    if plain:
        answers = await asyncio.gather(*(problem.reply(i) for i in range(k)))
    else:
        answers = await asyncio.gather(*(solve(problem.start(i)) for i in range(k)))
    return majority(answers)
