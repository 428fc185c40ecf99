"""The trainer's gradient against that of stock transformers, on the hardware and with the layout at hand."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import distribute_tensor
from transformers import AutoModelForCausalLM

from s1hpc.train.batches import TrainingSample, random_sample
from s1hpc.train.ranks import Ranks
from s1hpc.train.trainer import Layout, Objective, Trainer

LAYERS = 2
VOCABULARY = 1024
MLP_SIZE = 512
SAMPLE_LENGTHS = {"cuda": (2100, 700, 1333), "cpu": (70, 23, 44)}
"""On a GPU, long enough for several blocks of attention and several chunks of the loss."""
FLOAT32_TOLERANCE = 1e-4


def narrow_config(config: Any) -> Any:
    """Two layers with the model's own attention, but a small MLP and vocabulary."""
    narrow = copy.deepcopy(config)
    layers = min(LAYERS, config.num_hidden_layers)
    if getattr(config, "layer_types", None):
        narrow.layer_types = config.layer_types[:layers]
    narrow.update({"num_hidden_layers": layers, "intermediate_size": MLP_SIZE, "vocab_size": VOCABULARY})
    narrow.update({"pad_token_id": None, "bos_token_id": None, "eos_token_id": None, "use_cache": False})
    return narrow


def fill_weights(trainer: Trainer, whole: dict[str, Tensor]) -> None:
    """Give each rank its shard of weights that every rank holds whole."""
    weights: dict[str, Any] = trainer.model.weights()
    for name, weight in weights.items():
        sharded = distribute_tensor(whole[name], weight.device_mesh, weight.placements, src_data_rank=None)
        weight.to_local().copy_(sharded.to_local())


def gradient_error(config: Any, ranks: Ranks, layout: Layout) -> float:
    """The error of the worst tensor, as a multiple of what is allowed: under 1 passes. Every rank must call it.

    The truth is stock transformers in float32, on one sample at a time. The trainer may be twice as far from that as
    stock transformers is in the layout's own type.
    """
    config = narrow_config(config)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        stock = AutoModelForCausalLM.from_config(
            copy.deepcopy(config), attn_implementation="eager", dtype=torch.float32
        )
        batch = [random_sample(length, VOCABULARY) for length in SAMPLE_LENGTHS[ranks.device.type]]
    stock.to(ranks.device)

    trainer = Trainer(config, ranks, layout, Objective())
    fill_weights(trainer, stock.state_dict())
    trainer.backward(batch)

    exact = _stock_gradients(stock, batch, torch.float32)
    rounded = _stock_gradients(stock, batch, layout.dtype)
    errors = []
    for name, weight in trainer.model.named_parameters():
        found = weight.grad.to(ranks.device).full_tensor()  # type: ignore[union-attr]
        allowed = 2 * (rounded[name] - exact[name]).norm() + FLOAT32_TOLERANCE * exact[name].norm()
        errors.append((found - exact[name]).norm() / allowed)
    worst = torch.stack(errors).nan_to_num(nan=torch.inf).max()
    return ranks.all_reduce_max(float(worst))


def _stock_gradients(stock: Any, batch: Sequence[TrainingSample], dtype: torch.dtype) -> dict[str, Tensor]:
    model = copy.deepcopy(stock).train()
    for weight in model.parameters():  # Not the buffers: RoPE's frequencies must stay in float32.
        weight.data = weight.data.to(dtype)
    for sample in batch:
        ids = sample.ids[None].to(model.device)
        loss = model(ids, labels=ids).loss / len(batch)
        loss.backward()
    return {name: weight.grad.float() for name, weight in model.named_parameters()}
