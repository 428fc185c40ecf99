from collections import Counter

import pytest
import torch
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from s1hpc.engines.base import Sampling
from s1hpc.engines.embedded.sampler import draw

LOGITS = torch.tensor([0.3, 1.5, -torch.inf, 1.0, -0.4, 0.7, 0.0, -1.0])


@pytest.mark.parametrize(
    "sampling",
    [
        Sampling(1.0),
        Sampling(0.5, top_k=3),
        Sampling(1.0, top_k=99),
        Sampling(2.0, top_p=0.6),
        Sampling(1.0, top_p=0.75, top_k=4),
        Sampling(1.0, top_p=1e-9),
    ],
)
def test_draws_follow_the_distribution_that_transformers_samples_from(sampling):
    scores = LOGITS[None]
    for warp in (
        TemperatureLogitsWarper(sampling.temperature),
        TopKLogitsWarper(sampling.top_k or len(LOGITS)),
        TopPLogitsWarper(sampling.top_p),
    ):
        scores = warp(None, scores)
    expected = scores[0].softmax(0)

    generator = torch.Generator().manual_seed(0)
    counts = Counter(draw(LOGITS, sampling, generator) for _ in range(2000))
    assert set(counts) == set(expected.nonzero().flatten().tolist())
    assert [counts[token] / 2000 for token in range(len(LOGITS))] == pytest.approx(expected.tolist(), abs=0.03)


def test_a_temperature_near_zero_is_greedy():
    assert draw(LOGITS * 100, Sampling(1e-38), torch.Generator().manual_seed(0)) == 1
