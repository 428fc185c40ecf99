"""Ordinary generation, with nothing forced."""

from s1hpc.methods import Answer, Problem


async def plain(problem: Problem) -> Answer:
    return await problem.reply()
