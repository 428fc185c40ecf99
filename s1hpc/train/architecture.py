"""Refuses a model that the packed path would train wrongly, by comparing the two on a miniature of it."""

import copy
import math
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from s1hpc.errors import UserError
from s1hpc.train.batches import Sample, share, target_weights
from s1hpc.train.kernels import sdpa
from s1hpc.train.model import Decoder

VOCABULARY = 64
SHRUNK = {"sliding_window": 5, "attention_chunk_size": 5, "attn_logit_softcapping": 1.0, "final_logit_softcapping": 2.0}
"""Limits that a small batch would never reach, and so would not test."""


def _miniature(config: Any) -> Any:
    """Every layer and every option, at a width at which float32 on a CPU takes a moment."""
    head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    small = copy.deepcopy(config)
    small.update({name: value for name, value in SHRUNK.items() if getattr(config, name, None)})
    small.update({"num_attention_heads": 2, "num_key_value_heads": 1, "hidden_size": 2 * head_size})
    small.update({"initializer_range": (2 * head_size) ** -0.5})
    # By pattern, since experts and per-layer embeddings have sizes of their own, and would take gigabytes.
    small.update({name: 32 for name in vars(config) if name.endswith("intermediate_size")})
    small.update({name: VOCABULARY for name in vars(config) if name.startswith("vocab_size")})
    small.update(dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"]))
    return small


@torch.no_grad()
def _losses(config: Any) -> tuple[float, float]:
    cpu = torch.device("cpu")
    batch = [Sample(torch.randint(VOCABULARY, (length,)), 1) for length in (19, 11)]
    stock = AutoModelForCausalLM.from_config(copy.deepcopy(config), attn_implementation="eager", dtype=torch.float32)
    for parameter in stock.parameters():
        if parameter.ndim == 1:  # Biases start at zero, where ignoring one would go unnoticed.
            parameter += 0.1 * torch.randn_like(parameter)
    expected = sum(float(stock(sample.ids[None], labels=sample.ids[None]).loss) for sample in batch) / len(batch)
    ours = Decoder(config, sdpa())
    ours.allocate(cpu)
    ours.load_state_dict(stock.state_dict())
    return float(ours(share(batch, target_weights(batch, "sample"), 0, 1, cpu))), expected


def checked_config(folder: Path) -> Any:
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if getattr(config, "quantization_config", None):
            raise NotImplementedError("its weights are quantised")
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            found, expected = _losses(_miniature(config))
        if not math.isclose(found, expected, rel_tol=1e-5):
            raise NotImplementedError(f"its loss on a test batch is {expected:.5f}, and ours is {found:.5f}")
    except Exception as error:  # Foreign model code may fail in any way.
        reason = str(error).partition("\n")[0]
        raise UserError(
            f"cannot train {folder}: {reason}; use a dense decoder without dropout, such as Qwen, Llama or Gemma2"
        ) from error
    return config
