from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import chdtrc

from s1hpc.curate.selection import Candidate, draw, preselectable

DOMAINS = {"a": 5, "b": 3, "c": 1}
CANDIDATES = [
    Candidate(id=f"{name}{rank}", domain=name, tokens=100 - rank)
    for name, size in DOMAINS.items()
    for rank in range(size)
]


def exact_odds(left, picks, weight):
    """The probability of each set of picks, by walking the tree of the paper's algorithm."""
    if not picks:
        return {frozenset(): 1.0}
    odds = Counter()
    domains = {id[0] for id in left}
    for domain in domains:
        ranked = sorted(id for id in left if id[0] == domain)
        for rank, id in enumerate(ranked):
            chance = weight(rank) / sum(map(weight, range(len(ranked)))) / len(domains)
            for rest, more in exact_odds(left - {id}, picks - 1, weight).items():
                odds[rest | {id}] += chance * more
    return odds


def p_value(selection, odds, draws=8000):
    seen = Counter(frozenset(draw(CANDIDATES, selection, 2, seed)) for seed in range(draws))
    assert seen.keys() <= odds.keys()
    return chdtrc(len(odds) - 1, sum((seen[pair] - draws * p) ** 2 / (draws * p) for pair, p in odds.items()))


def test_the_draws_follow_their_distributions_and_no_other():
    ids = {candidate.id for candidate in CANDIDATES}
    halving, flat = exact_odds(ids, 2, lambda rank: 2.0**-rank), exact_odds(ids, 2, lambda rank: 1)
    assert p_value("s1", halving) > 0.01
    assert p_value("diverse", flat) > 0.01
    assert p_value("random", dict.fromkeys(flat, 1 / len(flat))) > 0.01
    assert p_value("s1", exact_odds(ids, 2, lambda rank: 1.8**-rank)) < 1e-4


@given(st.permutations(CANDIDATES), st.sampled_from(["s1", "random", "diverse", "longest"]), st.integers(1, 9))
def test_order_is_irrelevant_and_a_larger_set_holds_the_smaller(shuffled, selection, size):
    chosen = draw(shuffled, selection, size, seed=7)
    assert len(chosen) == size
    assert chosen == draw(CANDIDATES, selection, size, seed=7) <= draw(CANDIDATES, selection, size + 1, seed=7)


def test_longest_and_full():
    assert draw(CANDIDATES, "longest", 5, 0) == {"a0", "b0", "c0", "a1", "b1"}
    assert len(draw(CANDIDATES, "full", 2, 0)) == 9


@given(st.integers(0, 99))
def test_the_first_stage_comes_first_and_never_exceeds_the_size(seed):
    first = {"a3", "a4", "b2"}
    assert draw(CANDIDATES, "s1", 3, seed, first) == first < draw(CANDIDATES, "s1", 4, seed, first)
    assert draw(CANDIDATES, "s1", 2, seed, first) < first


@pytest.mark.parametrize(
    ("sources", "short", "long"),
    [
        (["AIME", "aime_1983_2023", "qq8933/AIME_1983_2024", "Idavidrein/gpqa", "GPQA"], True, True),
        (["MATH", "math_train", "qfq/openaimath/Algebra", "simplescaling/openaimath/Geometry"], False, True),
        (
            ["KbsdJames/Omni-MATH", "AI-MO/NuminaMath-CoT/amc_aime", "GAIR/OlympicArena/Math", "mathqa", ""],
            False,
            False,
        ),
    ],
)
def test_sources_of_the_first_stage(sources, short, long):
    assert {(preselectable(source, 5600), preselectable(source, 5601)) for source in sources} == {(short, long)}
