"""Accuracy against spent tokens: each setting of a job with methods, beside plain voting.

The fields of the classes here are keys of `scaling.json`.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from s1hpc.report import statistics
from s1hpc.report.analysis import compare
from s1hpc.report.cells import Cell, curves
from s1hpc.report.statistics import Difference, Measurement
from s1hpc.settings.evaluate import Eval

AS_WELL_POINTS = 1
"""A vote does as well as a setting if it is no further behind than this, and not measurably behind either."""
CHEAPER_SHARE = 0.9
"""It is cheaper if it spends no more than this share of the setting's tokens."""
SIZE_MARGIN = 1.1
"""On the size of a vote to add, since its further traces may be shorter than those seen so far."""


@dataclass(frozen=True, kw_only=True)
class PlainVote:
    size: int
    accuracy: Measurement
    spent_tokens: float
    longest_chain: float | None


@dataclass(frozen=True, kw_only=True)
class AgainstVoting:
    sizes: list[int]
    """One vote, or the two neighbours that are mixed."""
    voting_spends: Literal["equal", "less", "more"]
    """Less for a setting beyond the largest vote, and more for one below a single trace."""
    voting_accuracy: float
    change: Difference


@dataclass(frozen=True, kw_only=True)
class CheaperVote:
    vote: PlainVote
    change: Difference
    """The setting's, over that vote."""


@dataclass(frozen=True, kw_only=True)
class SettingSpending:
    cell: Cell
    method: str
    accuracy: Measurement
    spent_tokens: float
    longest_chain: float | None
    against_voting: AgainstVoting | None
    """`None` for a setting that is a plain vote itself."""
    cheaper_vote: CheaperVote | None
    """The smallest that does as well."""


@dataclass(frozen=True, kw_only=True)
class VoteToAdd:
    """What the job lacks for a comparison of its dearest setting at equal tokens."""

    entry: str
    needs_sampling: bool


@dataclass(frozen=True, kw_only=True)
class Spending:
    """One model on one benchmark."""

    settings: list[SettingSpending]
    voting: list[PlainVote]
    vote_to_add: VoteToAdd | None

    @property
    def first_cell(self) -> Cell:
        """It names the run, model and benchmark."""
        return self.settings[0].cell


def spending(cells: Iterable[Cell], baseline: Iterable[Cell], jobs: Mapping[str, Eval]) -> Iterator[Spending]:
    """For each model and benchmark that has methods. `jobs` are by the name of the cells' run."""
    baseline_of = curves(baseline)
    for key, curve in curves(cells).items():
        votes = _plain_votes(curve, baseline_of.get(key, []))
        if votes:
            yield Spending(
                settings=[_setting_spending(cell, votes) for cell in curve],
                voting=list(map(_plain_vote, votes)),
                vote_to_add=_vote_to_add(curve, _plain_vote(votes[-1]), jobs[key.run]),
            )


def _plain_votes(curve: Sequence[Cell], baseline: Iterable[Cell]) -> list[Cell]:
    """The job's own votes, and the stored ones of each size that every problem and sample has. Smallest first."""
    everywhere = [cell for cell in baseline if len(cell.answers) == len(curve[0].answers)]
    by_size = {cell.vote_size: cell for cell in [*everywhere, *curve] if cell.vote_size}
    votes: list[Cell] = []
    for size in sorted(by_size):
        # Greedy traces are all one, so there a larger vote is only another name for the vote of 1.
        if not votes or by_size[size].spent_tokens > votes[-1].spent_tokens:
            votes.append(by_size[size])
    return votes


def _plain_vote(cell: Cell) -> PlainVote:
    assert cell.vote_size
    return PlainVote(
        size=cell.vote_size,
        accuracy=cell.accuracy,
        spent_tokens=cell.spent_tokens,
        longest_chain=cell.longest_chain,
    )


def _setting_spending(cell: Cell, votes: Sequence[Cell]) -> SettingSpending:
    return SettingSpending(
        cell=cell,
        method=cell.budget.curve,
        accuracy=cell.accuracy,
        spent_tokens=cell.spent_tokens,
        longest_chain=cell.longest_chain,
        against_voting=None if cell.vote_size else _against_voting(cell, votes),
        cheaper_vote=_cheaper_vote(cell, votes),
    )


def _against_voting(cell: Cell, votes: Sequence[Cell]) -> AgainstVoting:
    """Voting at the setting's mean tokens is the mixture of two neighbouring sizes that spends as much.

    The mixture is the same for all problems: to know which of them deserve more is the method's own merit.
    """
    tokens = cell.spent_tokens
    for smaller, larger in pairwise(votes):
        if smaller.spent_tokens < tokens < larger.spent_tokens:
            share = (tokens - smaller.spent_tokens) / (larger.spent_tokens - smaller.spent_tokens)
            return _against_mixture(cell, smaller, larger, share, "equal")
    nearest = min(votes, key=lambda vote: abs(vote.spent_tokens - tokens))
    if nearest.spent_tokens < tokens:
        return _against_mixture(cell, nearest, nearest, 0, "less")
    if nearest.spent_tokens > tokens:
        return _against_mixture(cell, nearest, nearest, 0, "more")
    return _against_mixture(cell, nearest, nearest, 0, "equal")


def _against_mixture(
    cell: Cell, smaller: Cell, larger: Cell, share: float, voting_spends: Literal["equal", "less", "more"]
) -> AgainstVoting:
    """`share` is that of the larger vote."""
    changes = []
    for problem, score in cell.scores.items():
        voting_score = smaller.scores[problem] + share * (larger.scores[problem] - smaller.scores[problem])
        changes.append(score - voting_score)
    change = statistics.difference(changes)
    return AgainstVoting(
        sizes=sorted({_plain_vote(smaller).size, _plain_vote(larger).size}),
        voting_spends=voting_spends,
        voting_accuracy=cell.accuracy.value - change.value,
        change=change,
    )


def _cheaper_vote(cell: Cell, votes: Iterable[Cell]) -> CheaperVote | None:
    """To be not measurably behind is not enough: on thirty problems, a vote that is ten points behind may be that."""
    for vote in votes:
        if vote.spent_tokens > CHEAPER_SHARE * cell.spent_tokens:
            break
        test = compare(cell, vote)
        if test and round(test.change.value, 1) <= AS_WELL_POINTS and not test.is_significant_gain:
            return CheaperVote(vote=_plain_vote(vote), change=test.change)
    return None


def _vote_to_add(curve: Iterable[Cell], largest: PlainVote, job: Eval) -> VoteToAdd | None:
    most_tokens = max(cell.spent_tokens for cell in curve)
    if most_tokens <= largest.spent_tokens:
        return None
    size = math.ceil(SIZE_MARGIN * largest.size * most_tokens / max(largest.spent_tokens, 1))
    entry = f"{{use: vote, k: {size}}}"
    if any(method.curve == "vote" for method in job.methods):  # No two entries may have one name.
        entry = f"{{use: vote, name: vote{size}, k: {size}}}"
    return VoteToAdd(entry=entry, needs_sampling=job.temperature == 0)
