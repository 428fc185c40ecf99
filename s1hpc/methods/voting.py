"""What the methods that vote have in common."""

from collections.abc import Sequence

from s1hpc.generate.traces import Answer, Trace


async def solve(trace: Trace) -> Answer:
    """Think to the end, and answer."""
    trace = await trace.think()
    return await trace.answer()


def tally(answers: Sequence[Answer], weights: Sequence[float] | None = None) -> list[tuple[Answer, float]]:
    """The first answer with each key, and the votes for that key, most first. A tie goes to the one seen first."""
    if weights is None:
        weights = [1] * len(answers)
    first: dict[str, Answer] = {}
    votes: dict[str, float] = {}
    for answer, weight in zip(answers, weights, strict=True):
        if answer.key is not None:
            first.setdefault(answer.key, answer)
            votes[answer.key] = votes.get(answer.key, 0) + weight
    ranking = sorted(votes, key=lambda key: -votes[key])
    return [(first[key], votes[key]) for key in ranking]


def majority(answers: Sequence[Answer], weights: Sequence[float] | None = None) -> Answer:
    """The winner of the vote, or the first answer if none has a key."""
    if not answers:
        raise ValueError("a majority needs at least one answer")
    ranking = tally(answers, weights)
    if not ranking:
        return answers[0]
    winner, _ = ranking[0]
    return winner
