"""DeepConf: Fu et al., "Deep Think with Confidence", arXiv 2508.15260."""

import asyncio
from itertools import accumulate
from math import ceil, floor
from statistics import fmean
from typing import Literal

from s1hpc.methods import Answer, PositiveInt, Problem, Share, Trace, majority, tally

Measure = Literal["lowest", "bottom", "tail", "mean"]


async def deepconf(
    problem: Problem,
    k: PositiveInt = 512,
    keep: Share = 0.1,
    measure: Measure = "lowest",
    window: PositiveInt = 2048,
    online: bool = False,
    warm_up: PositiveInt = 16,
    consensus: Share | None = 0.95,
    every: PositiveInt = 256,
) -> Answer:
    """Of `k` traces, the most confident share `keep` votes, each weighted by its confidence.

    If `online`, only `warm_up` whole traces set the bar. The others follow one by one until the leader has `consensus`
    of the weight. Each is looked at `every` so many tokens, and given up once a window is under the bar.
    """
    if online and measure != "lowest":
        raise ValueError(f"online, a trace is judged by its lowest window; remove measure: {measure}")

    async def weigh(trace: Trace) -> float:
        return trace_confidence(await trace.confidence(), measure, window)

    whole = min(warm_up, k) if online else k
    traces = await asyncio.gather(*(problem.start(i).think() for i in range(whole)))
    confidences = await asyncio.gather(*map(weigh, traces))
    bar = quantile(confidences, 1 - keep)
    kept = [i for i in range(whole) if confidences[i] >= bar]
    answers = await asyncio.gather(*(traces[i].answer() for i in kept))
    weights = [confidences[i] for i in kept]

    for i in range(whole, k):
        votes = [weight for _, weight in tally(answers, weights)]
        if consensus is not None and votes and votes[0] >= consensus * sum(votes):
            break
        trace = await think_while_confident(problem.start(i), bar, window, every)
        confidence = await weigh(trace)
        if trace.ended and confidence >= bar:
            answers.append(await trace.answer())
            weights.append(confidence)
    return majority(answers, weights)


async def think_while_confident(trace: Trace, bar: float, window: int, every: int) -> Trace:
    while not trace.ended:
        trace = await trace.think(min(every, trace.remaining))
        if trace.length >= window:
            latest = (await trace.confidence())[-(window + every) :]
            if trace_confidence(latest, "lowest", window) < bar:
                break
    return trace


def trace_confidence(by_token: list[float], measure: Measure, window: int) -> float:
    """The mean of all tokens, of the last window, of the lowest window, or of the lowest tenth of the windows."""
    if not by_token:
        return 0
    if measure == "mean" or len(by_token) <= window:
        return fmean(by_token)
    if measure == "tail":
        return fmean(by_token[-window:])
    sums = list(accumulate(by_token, initial=0.0))
    windows = [(sums[end] - sums[end - window]) / window for end in range(window, len(sums))]
    if measure == "lowest":
        return min(windows)
    return fmean(sorted(windows)[: max(len(windows) // 10, 1)])


def quantile(values: list[float], share: float) -> float:
    """Interpolated linearly, as numpy does."""
    ordered = sorted(values)
    position = round(share * (len(ordered) - 1), 9)  # 1 - 0.7 is not quite 0.3.
    below, above = ordered[floor(position)], ordered[ceil(position)]
    return below + (above - below) * (position % 1)
