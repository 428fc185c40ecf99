import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import get_cosine_schedule_with_warmup

from s1hpc.train.batches import balance, local_batch, order, target_weights
from s1hpc.train.trainer import learning_rate_factor
from training import random_batch

lengths = st.lists(st.integers(2, 150), min_size=1, max_size=9)


def test_the_papers_run_has_315_steps_and_each_epoch_has_each_sample():
    batches = order(1000, 16, 5, seed=0)
    assert [len(batch) for batch in batches] == 5 * (62 * [16] + [8])
    epochs = [[index for batch in batches[start : start + 63] for index in batch] for start in range(0, 315, 63)]
    assert all(sorted(epoch) == list(range(1000)) for epoch in epochs)
    assert len({tuple(epoch) for epoch in epochs}) == 5
    assert batches != order(1000, 16, 5, seed=1)


@pytest.mark.parametrize(("steps", "warmup", "rising"), [(315, 0.05, 16), (7, 0, 0), (1, 0.05, 1)])
def test_the_schedule_is_that_of_transformers(steps, warmup, rising):
    (expected,) = get_cosine_schedule_with_warmup(torch.optim.SGD([torch.zeros(1)]), rising, steps).lr_lambdas
    found = [learning_rate_factor(done, steps, warmup) for done in range(steps)]
    assert found == pytest.approx(list(map(expected, range(steps))))


@given(lengths, st.integers(1, 4), st.integers(1, 400))
def test_balance_keeps_each_sample_and_the_budget(lengths, groups, budget):
    batch = random_batch(lengths)
    passes = balance(batch, groups, budget, cost=lambda length: length**2)
    packs = [pack for each in passes for pack in each]
    assert all(len(each) == groups and any(each) for each in passes)
    assert sorted(id(sample) for pack in packs for sample in pack) == sorted(map(id, batch))
    assert all(len(pack) == 1 or sum(map(len, pack)) <= budget for pack in packs)


def test_balance_evens_out_the_groups():
    (packs,) = balance(random_batch([10, 90, 20, 30, 10, 20]), 2, 1000, cost=float)
    assert [sum(map(len, pack)) for pack in packs] == [90, 90]


@settings(max_examples=30)
@given(lengths, st.integers(1, 8))
def test_the_local_batches_of_a_group_hold_each_target_once(lengths, ranks):
    batch = random_batch(lengths)
    weights = target_weights(batch, "sample")
    expected = []
    for sample in batch:
        for place in range(sample.first_target, len(sample)):
            expected.append((place - 1, int(sample.ids[place - 1]), int(sample.ids[place])))

    found = []
    total_weight = 0
    for rank in range(ranks):
        local = local_batch(batch, weights, rank_in_group=rank, sequence_parallel_size=ranks, device="cpu")
        assert len(local.ids) * ranks == sum(local.documents.lengths)
        total_weight += float(local.loss_weights.sum())
        for index, target, weight in zip(local.loss_indices, local.targets, local.loss_weights, strict=True):
            if weight:
                found.append((int(local.positions[index]), int(local.ids[index]), int(target)))
    assert found == expected
    assert total_weight == pytest.approx(1)
