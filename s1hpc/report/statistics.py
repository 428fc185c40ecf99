"""Intervals, paired tests and the paper's metrics, on plain numbers.

The unit of evidence is the problem. Its score is the share of its samples that are right; results are in percent.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import NormalDist, fmean

import numpy as np
from scipy.special import betainc, betaincinv

ALPHA = 0.05


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """A value with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class Difference(Measurement):
    """A mean change over `n` paired problems, of which `gained` got better and `lost` worse."""

    n: int
    gained: int
    lost: int
    p: float


def accuracy(scores: Sequence[float], answers: int | None = None) -> Measurement:
    """The mean score with Clopper and Pearson's interval, at the effective sample size (Korn and Graubard).

    The design effect is estimated with one always-wrong and one always-right problem added: a small benchmark can
    easily lack either kind, and would then seem far more certain than it is. With one sample the effect is exactly 1.
    """
    problems = len(scores)
    if answers is None:
        answers = problems
    padded = np.array([*scores, 0, 1])
    # n_eff = n p (1 - p) / Var(score), and never more than there are answers.
    effective_size = min(problems * padded.mean() * (1 - padded.mean()) / padded.var(), answers)

    mean = fmean(scores)
    right = effective_size * mean
    wrong = effective_size * (1 - mean)
    # The ends are quantiles of Beta(right, wrong + 1) and Beta(right + 1, wrong).
    low = betaincinv(right, wrong + 1, ALPHA / 2) if right else 0
    high = betaincinv(right + 1, wrong, 1 - ALPHA / 2) if wrong else 1
    return Measurement(value=100 * mean, low=100 * float(low), high=100 * float(high))


def difference(changes: Sequence[float]) -> Difference:
    """The mean change of score over paired problems, with Bonett and Price's interval and a two-sided p."""
    # mean ± z sd / sqrt(n), with one loss and one gain added.
    padded = np.array([*changes, -1, 1])
    z = NormalDist().inv_cdf(1 - ALPHA / 2)
    margin = z * padded.std() / math.sqrt(len(padded))
    low = 100 * max(float(padded.mean() - margin), -1.0)
    high = 100 * min(float(padded.mean() + margin), 1.0)

    mean = 100 * fmean(changes)
    values = np.array(changes)
    return Difference(
        value=mean,
        low=min(low, mean),
        high=max(high, mean),
        n=len(changes),
        gained=int(np.count_nonzero(values > 0)),
        lost=int(np.count_nonzero(values < 0)),
        p=_two_sided_p(changes),
    )


def _two_sided_p(changes: Sequence[float]) -> float:
    """With one sample a problem, McNemar's exact test.

    Otherwise p comes from the binomial that has the mean and variance of the changes under random signs.
    """
    values = np.array(changes)
    if not values.any():
        return 1.0
    # The size of one trial of that binomial: sum(d²) / sum(|d|), which is 1 with one sample.
    trial = (values**2).sum() / abs(values).sum()
    gains = values[values > 0].sum() / trial
    losses = abs(values[values < 0]).sum() / trial
    fewer, more = sorted([gains, losses])
    # P(X <= fewer), for X ~ Binomial(fewer + more, 1/2).
    tail = float(betainc(more, fewer + 1, 0.5))
    return min(1.0, 2 * tail)


def pass_at(k: int, samples: int, right: int) -> float:
    """The chance that k of the samples, drawn without replacement, include a right one."""
    return 1 - math.comb(samples - right, k) / math.comb(samples, k)


def majority(votes: Sequence[int | None]) -> int | None:
    """The index of the first sample with the commonest answer. A tie goes to the answer seen first."""
    counts = Counter(vote for vote in votes if vote is not None)
    if not counts:
        return None
    [(winner, _)] = counts.most_common(1)
    return votes.index(winner)


@dataclass(frozen=True, kw_only=True)
class CurvePoint:
    """One setting: mean thinking tokens, accuracy, and the limits that it was asked to keep."""

    tokens: float
    accuracy: float
    minimum: float = 0
    cap: float | None = None

    @property
    def keeps_limits(self) -> bool:
        if self.cap is not None and self.tokens > self.cap:
            return False
        return self.tokens >= self.minimum


def control(points: Sequence[CurvePoint]) -> float:
    """The share of settings whose mean thinking lies within their limits."""
    within_limits = [point for point in points if point.keeps_limits]
    return 100 * (len(within_limits) / len(points))


def scaling(points: Sequence[CurvePoint]) -> float | None:
    """Points of accuracy per doubling of thinking, averaged over all pairs of settings.

    Settings of equal length count as one, and those without thinking have no logarithm and are left out.
    """
    accuracies = defaultdict(list)  # By log2 of the tokens.
    for point in points:
        if point.tokens > 0:
            accuracies[math.log2(point.tokens)].append(point.accuracy)
    if len(accuracies) < 2:
        return None
    slopes = []
    for first, second in combinations(accuracies, 2):
        gain = fmean(accuracies[second]) - fmean(accuracies[first])
        slopes.append(gain / (second - first))
    return fmean(slopes)


def performance(points: Sequence[CurvePoint]) -> float:
    return max(point.accuracy for point in points)
