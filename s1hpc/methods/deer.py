"""DEER: Yang et al., "Dynamic Early Exit in Reasoning Models", arXiv 2504.15895."""

from collections.abc import Sequence
from math import exp
from statistics import fmean
from typing import Literal

from s1hpc.methods import Answer, PositiveInt, Problem, Share, solve


async def deer(
    problem: Problem,
    threshold: Share = 0.95,
    probes: PositiveInt = 10,
    before: str | Sequence[str] = "Wait",
    cue: str = "\n**Final Answer**\n\\boxed",
    mean: Literal["arithmetic", "geometric"] = "arithmetic",
    must_end: bool = False,
) -> Answer:
    """Probe `before` each of the first Waits, and answer once a probe's mean token probability exceeds `threshold`.

    For Qwen3 the authors take the geometric mean, and the probe `must_end` the thinking.
    """
    trace = problem.start()
    for _ in range(probes):
        trace = await trace.think(until=before)
        if trace.ended:
            break
        probe = await trace.probe(cue, past_box=must_end)
        logprobs = (await probe.logprobs())[1:]  # The first token only opens the box.
        if not logprobs or (must_end and probe.ended_by != "model"):
            continue
        confidence = exp(fmean(logprobs)) if mean == "geometric" else fmean(map(exp, logprobs))
        if confidence > threshold:
            return await trace.answer()
    return await solve(trace)
