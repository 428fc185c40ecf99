"""Parallel-Probe: "Towards Efficient Parallel Thinking via 2D Probing", github.com/zhengkid/Parallel-Probe."""

import asyncio
from dataclasses import dataclass
from itertools import count

from s1hpc.methods import Answer, NonNegativeInt, PositiveInt, Problem, Trace, majority


@dataclass(kw_only=True)
class Voter:
    answer: Answer
    disagreements: int = 0
    """With the leader, in a row."""


async def parallel_probe(
    problem: Problem,
    k: PositiveInt = 64,
    every: PositiveInt = 500,
    warm_up: NonNegativeInt = 15,
    patience: PositiveInt = 7,
    stable: PositiveInt = 40,
    cue: str = "\n\n**Final Answer**\n\n\\[ \\boxed{",
) -> Answer:
    """Run `k` traces in step, with a vote of probes `every` so many tokens, until `stable` votes keep the leader.

    After `warm_up` votes, a trace that is still thinking is dropped when it has disagreed `patience` times in a row.
    """

    async def advance(trace: Trace, tokens: int) -> Answer:
        trace = await trace.think(min(tokens, trace.remaining))
        if trace.ended:
            return await trace.answer()
        return await trace.probe(cue)

    # As in the authors' code, the first vote comes after two intervals.
    answers = await asyncio.gather(*(advance(problem.start(i), 2 * every) for i in range(k)))
    voters = [Voter(answer=answer) for answer in answers]
    leaders = []
    for vote in count():
        leader = majority([voter.answer for voter in voters])
        leaders.append(leader.key)
        if leader.key is not None and leaders[-stable - 1 :] == [leader.key] * (stable + 1):
            break
        if vote >= warm_up:
            for voter in voters:
                if voter.answer.trace.ended or voter.answer.key == leader.key:
                    voter.disagreements = 0
                else:
                    voter.disagreements += 1
            voters = [voter for voter in voters if voter.disagreements < patience]

        thinking = [voter for voter in voters if not voter.answer.trace.ended]
        if not thinking:
            break
        answers = await asyncio.gather(*(advance(voter.answer.trace, every) for voter in thinking))
        for voter, answer in zip(thinking, answers, strict=True):
            voter.answer = answer
    return leader
