"""Refuses a model that the packed path would train wrongly, by comparing the two on a miniature of it."""

import copy
import math
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from s1hpc.errors import UserError
from s1hpc.train.batches import local_batch, random_sample, target_weights
from s1hpc.train.kernels import sdpa
from s1hpc.train.model import Decoder

VOCABULARY = 64
MLP_SIZE = 32
SAMPLE_LENGTHS = (19, 11)
LOSS_TOLERANCE = 1e-5
TIGHT_LIMITS = {
    "sliding_window": 5,
    "attention_chunk_size": 5,
    "attn_logit_softcapping": 1.0,
    "final_logit_softcapping": 2.0,
}
"""Limits that a small batch would never reach, and so would not test."""


def _miniature(config: Any) -> Any:
    """Every layer and every option, at a width at which float32 on a CPU takes a moment."""
    head_size = getattr(config, "head_dim", None)
    if not head_size:
        head_size = config.hidden_size // config.num_attention_heads
    hidden_size = 2 * head_size
    changes = {
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "hidden_size": hidden_size,
        "initializer_range": hidden_size**-0.5,
        "pad_token_id": None,
        "bos_token_id": None,
        "eos_token_id": None,
    }
    for name, limit in TIGHT_LIMITS.items():
        if getattr(config, name, None):
            changes[name] = limit
    # By pattern, since experts and per-layer embeddings have sizes of their own, and would take gigabytes.
    for name in vars(config):
        if name.endswith("intermediate_size"):
            changes[name] = MLP_SIZE
        elif name.startswith("vocab_size"):
            changes[name] = VOCABULARY
    small = copy.deepcopy(config)
    small.update(changes)
    return small


@torch.no_grad()
def _compare_losses(config: Any) -> None:
    """Raise unless the packed path gives the loss that stock transformers gives one sample at a time."""
    batch = [random_sample(length, VOCABULARY) for length in SAMPLE_LENGTHS]
    stock = AutoModelForCausalLM.from_config(copy.deepcopy(config), attn_implementation="eager", dtype=torch.float32)
    for parameter in stock.parameters():
        if parameter.ndim == 1:  # Biases start at zero, where ignoring one would go unnoticed.
            parameter += 0.1 * torch.randn_like(parameter)
    stock_losses = [float(stock(sample.ids[None], labels=sample.ids[None]).loss) for sample in batch]
    expected = sum(stock_losses) / len(batch)

    cpu = torch.device("cpu")
    ours = Decoder(config, sdpa())
    ours.allocate(cpu)
    ours.load_state_dict(stock.state_dict())
    weights = target_weights(batch, "sample")
    found = float(ours(local_batch(batch, weights, rank_in_group=0, sequence_parallel_size=1, device=cpu)))
    if not math.isclose(found, expected, rel_tol=LOSS_TOLERANCE):
        raise NotImplementedError(f"its loss on a test batch is {expected:.5f}, and ours is {found:.5f}")


def checked_config(folder: Path) -> Any:
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if getattr(config, "quantization_config", None):
            raise NotImplementedError("its weights are quantised")
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            _compare_losses(_miniature(config))
    except Exception as error:  # Foreign model code may fail in any way.
        reason = str(error).partition("\n")[0]
        raise UserError(
            f"cannot train {folder}: {reason}; use a dense decoder without dropout, such as Qwen, Llama or Gemma2"
        ) from error
    return config
