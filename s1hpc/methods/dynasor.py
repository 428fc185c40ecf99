"""Dynasor: Fu et al., "Efficiently Scaling LLM Reasoning with Certaindex", arXiv 2412.20993."""

import asyncio

from s1hpc.methods import Answer, PositiveInt, Problem, Trace, majority

HESITATIONS = ("wait", "hold", "but", "okay", "no", "hmm")


async def dynasor(
    problem: Problem,
    k: PositiveInt = 1,
    every: PositiveInt = 64,
    agree: PositiveInt = 3,
    cue: str = "\n\n**Final Answer**\n\n\\[ \\boxed{",
) -> Answer:
    """Probe `every` so many tokens, and stop once `agree` probes in a row give one answer without hesitating.

    With `k` above 1, that many traces each do so, and vote.
    """

    async def settle(trace: Trace) -> Answer:
        keys = []
        while True:
            trace = await trace.think(min(every, trace.remaining))
            if trace.ended:
                return await trace.answer()
            going_on = await trace.probe(cue, past_box=True)
            probe = await trace.probe(cue)
            hesitates = any(word in going_on.text.lower() for word in HESITATIONS)
            keys.append(None if hesitates else probe.key)
            if probe.key is not None and keys[-agree:] == [probe.key] * agree:
                return probe

    return majority(await asyncio.gather(*(settle(problem.start(i)) for i in range(k))))
