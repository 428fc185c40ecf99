"""Adaptive consistency: Aggarwal et al., "Let's Sample Step by Step", arXiv 2305.11860."""

from math import comb

from s1hpc.methods import Answer, PositiveInt, Problem, Share, majority, solve, tally


async def adaptive_consistency(problem: Problem, k: PositiveInt = 40, threshold: Share = 0.95) -> Answer:
    """Vote among up to `k` traces, one after another. Stop once the lead is real with a chance above `threshold`."""
    answers = []
    for i in range(k):
        answers.append(await solve(problem.start(i)))
        counts = [int(votes) for _, votes in tally(answers)]
        leader, runner_up, *_ = [*counts, 0, 0]
        if leader and chance_of_lead(leader, runner_up) > threshold:
            break
    return majority(answers)


def chance_of_lead(leader: int, runner_up: int) -> float:
    """P(Beta(leader + 1, runner_up + 1) > 1/2), which equals the chance of at most `leader` heads with a fair coin."""
    tosses = leader + runner_up + 1
    return sum(comb(tosses, heads) for heads in range(leader + 1)) / (1 << tosses)
