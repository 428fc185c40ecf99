"""Ulysses attention on a pack, plugged into stock transformers models without changing them.

Outside attention a rank has some tokens and all heads. Inside, it has all tokens and some heads.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed import ProcessGroup
from torch.distributed._functional_collectives import all_to_all_single_autograd
from transformers import AttentionInterface

from s1hpc.train.batches import Documents
from s1hpc.train.kernels import Kernel, Scores

IMPLEMENTATION = "s1hpc_packed"


@dataclass(frozen=True, kw_only=True)
class AttentionContext:
    """Handed to the model as a keyword, which it passes down to `attend`."""

    documents: Documents
    kernel: Kernel
    group: ProcessGroup | None
    """The sequence-parallel group that splits the pack; None where this rank has all of it."""


def _all_to_all(parts: Tensor, group: ProcessGroup) -> Tensor:
    """Send `parts[i]` to rank i, and return what each rank sent here."""
    return all_to_all_single_autograd(parts.contiguous(), None, None, group)


def _tokens_first(heads_first: Tensor) -> Tensor:
    """(1, heads, tokens, size) -> (tokens, heads, size)"""
    return heads_first[0].transpose(0, 1)


def _split_heads(states: Tensor, ranks: int) -> Tensor:
    """(tokens, heads, size) -> (ranks, tokens, heads / ranks, size)"""
    return states.unflatten(1, (ranks, -1)).transpose(0, 1)  # type: ignore[no-any-return]


def _gather_tokens(query: Tensor, key: Tensor, value: Tensor, group: ProcessGroup) -> tuple[Tensor, ...]:
    """Each of the three, (tokens, heads, size) -> (ranks * tokens, heads / ranks, size), in one all-to-all."""
    ranks = group.size()
    by_rank = [_split_heads(query, ranks), _split_heads(key, ranks), _split_heads(value, ranks)]
    local_heads = [states.shape[2] for states in by_rank]
    received = _all_to_all(torch.cat(by_rank, dim=2), group)
    return received.flatten(0, 1).split(local_heads, dim=1)  # type: ignore[no-any-return]


def _gather_heads(out: Tensor, group: ProcessGroup) -> Tensor:
    """(ranks * tokens, heads / ranks, size) -> (tokens, heads, size)"""
    by_rank = out.unflatten(0, (group.size(), -1))
    received = _all_to_all(by_rank, group)
    return received.transpose(0, 1).flatten(1, 2)


def attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    attention_context: AttentionContext,
    scaling: float,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **unused: Any,
) -> tuple[Tensor, None]:
    """From (1, heads, tokens, size) to (1, tokens, heads, size), as transformers expects."""
    kernel = attention_context.kernel
    documents = attention_context.documents
    group = attention_context.group
    scores = Scores(scale=scaling, window=sliding_window, softcap=softcap)
    query, key, value = _tokens_first(query), _tokens_first(key), _tokens_first(value)
    if group is None:
        return kernel(query, key, value, documents, scores)[None], None

    # Ranks whose query heads share a KV head each get a copy of it.
    kv_heads = key.shape[1]
    copies = group.size() // math.gcd(group.size(), kv_heads)
    if copies > 1:
        key = key.repeat_interleave(copies, dim=1)
        value = value.repeat_interleave(copies, dim=1)
    query, key, value = _gather_tokens(query, key, value, group)
    out = kernel(query, key, value, documents, scores)
    return _gather_heads(out, group)[None], None


AttentionInterface.register(IMPLEMENTATION, attend)
