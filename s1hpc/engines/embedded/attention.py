"""Attention for sequences that are packed into one row and keep their keys and values in shared slots.

Shapes: B sequences of a batch, N new tokens each, L tokens in the longest, K key heads, G query heads to each, D wide.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, scaled_dot_product_attention

from s1hpc.engines.embedded.scheduler import ScheduledTokens


class AttentionBatch:
    """Sequences of equal N and similar length, which attend in one call. The longest comes first."""

    def __init__(self, sequences: Sequence[ScheduledTokens], device: torch.device) -> None:
        longest = sequences[0]
        self.size = len(sequences)
        self.new_tokens = len(longest.tokens)
        self.length = len(longest.path)
        # Padding is masked, but must not point at memory that was never written: it could hold NaN.
        slots = np.full((self.size, self.length), longest.path[0])
        for row, sequence in zip(slots, sequences, strict=True):
            row[: len(sequence.path)] = sequence.path
        self.slots = torch.from_numpy(slots).flatten().to(device)  # [B * L]
        self._lengths = torch.tensor([len(sequence.path) for sequence in sequences], device=device)
        self._masks: dict[int | None, Tensor] = {}
        self._cache_rows: tuple[Tensor, Tensor] | None = None

    def cache_rows(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Where a cache seen as [rows, D] holds the keys, [B * K * L], and each query's values, [B * K * G * N, L]."""
        if self._cache_rows is None:
            _, key_heads, queries_per_head, _ = queries.shape
            # A slot is K rows of keys and then K rows of values.
            slot_starts = self.slots.view(self.size, 1, 1, self.length) * 2 * key_heads
            key_rows = slot_starts + torch.arange(key_heads)[:, None, None]  # [B, K, 1, L]
            value_rows = (key_rows + key_heads).repeat(1, 1, queries_per_head, 1)  # [B, K, G * N, L]
            self._cache_rows = key_rows.flatten(), value_rows.flatten(0, 2)
        return self._cache_rows

    def mask(self, queries: Tensor, window: int | None) -> Tensor:
        """[B, 1, G * N, L], to be added to the scores. Layers share it."""
        if window not in self._masks:
            device = self.slots.device
            query_positions = self._lengths[:, None] + torch.arange(-self.new_tokens, 0, device=device)  # [B, N]
            query_positions = query_positions[:, None, :, None]
            key_positions = torch.arange(self.length, device=device)
            hidden = key_positions > query_positions  # [B, 1, N, L]
            if window:
                hidden |= key_positions <= query_positions - window
            mask = torch.zeros_like(hidden, dtype=queries.dtype).masked_fill_(hidden, -torch.inf)
            query_heads = queries.shape[2] // self.new_tokens
            self._masks[window] = mask.repeat(1, 1, query_heads, 1)
        return self._masks[window].to(queries.device)


@dataclass(frozen=True, kw_only=True)
class ForwardContext:
    """What the attention layers of one forward pass need to know."""

    kv_cache: Sequence[Tensor]
    """For each layer, [slots, 2, K, D]."""
    write_slots: Tensor
    """For each token of the packed row."""
    batches: Sequence[AttentionBatch]


def split_into_batches(
    sequences: Sequence[ScheduledTokens], *, max_slots: int, max_padding: int
) -> Iterator[list[ScheduledTokens]]:
    """The sequences are sorted by falling N, and then by falling length. Padding is counted in masked scores."""
    batch = [sequences[0]]
    padding = 0
    for sequence in sequences[1:]:
        new_tokens = len(batch[0].tokens)
        length = len(batch[0].path)
        padding += (length - len(sequence.path)) * new_tokens
        slots = (len(batch) + 1) * length
        if len(sequence.tokens) == new_tokens and padding <= max_padding and slots <= max_slots:
            batch.append(sequence)
        else:
            yield batch
            batch = [sequence]
            padding = 0
    yield batch


def attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    forward_context: ForwardContext,
    scaling: float,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """An implementation of transformers' `AttentionInterface`: [1, heads, tokens, D] to [1, tokens, heads, D]."""
    cache = forward_context.kv_cache[module.layer_idx]
    key_heads, width = cache.shape[2:]
    # All writes come before any read, so a sequence may use a prefix that another computes in this very pass.
    new_entries = torch.cat([key, value]).permute(2, 0, 1, 3)  # [tokens, 2, K, D]
    cache.index_copy_(0, forward_context.write_slots.to(cache.device), new_entries.to(cache.dtype))

    batches = forward_context.batches
    tokens_per_batch = [batch.size * batch.new_tokens for batch in batches]
    outputs = []
    for batch, packed in zip(batches, query[0].split(tokens_per_batch, dim=1), strict=True):
        # The G heads that share a key count as more queries of one head, so that the keys are read once.
        queries = packed.view(key_heads, -1, batch.size, batch.new_tokens, width)  # [K, G, B, N, D]
        queries = queries.movedim(2, 0).flatten(2, 3)  # [B, K, G * N, D]
        mask = batch.mask(queries, sliding_window)
        if cache.is_cpu and batch.new_tokens == 1:
            output = _attend_in_cache(queries, cache, batch, mask, scaling, softcap)
        else:
            output = _attend_to_gathered(queries, cache, batch, mask, scaling, softcap)
        output = output.unflatten(2, (-1, batch.new_tokens)).movedim(3, 1)  # [B, N, K, G, D]
        outputs.append(output.reshape(1, batch.size * batch.new_tokens, -1, width))
    return torch.cat(outputs, dim=1), None


def _attend_in_cache(
    queries: Tensor, cache: Tensor, batch: AttentionBatch, mask: Tensor, scaling: float, softcap: float | None
) -> Tensor:
    """On a CPU, SDPA is slow for so few queries. A weighted bag sums the values where they lie, with no copy."""
    key_heads, width = cache.shape[2:]
    rows = cache.view(-1, width)
    key_rows, value_rows = batch.cache_rows(queries)
    keys = rows.index_select(0, key_rows).view(batch.size, key_heads, batch.length, width)
    weights = _attention_weights(queries, keys, mask, scaling, softcap).view_as(value_rows)
    return embedding_bag(value_rows, rows, mode="sum", per_sample_weights=weights).view_as(queries)


def _attend_to_gathered(
    queries: Tensor, cache: Tensor, batch: AttentionBatch, mask: Tensor, scaling: float, softcap: float | None
) -> Tensor:
    key_heads, width = cache.shape[2:]
    gathered = cache.index_select(0, batch.slots.to(cache.device)).view(batch.size, batch.length, 2, key_heads, width)
    keys, values = gathered.permute(2, 0, 3, 1, 4).unbind()  # Each [B, K, L, D].
    if softcap is None:
        return scaled_dot_product_attention(queries, keys, values, mask, scale=scaling)
    return _attention_weights(queries, keys, mask, scaling, softcap) @ values


def _attention_weights(queries: Tensor, keys: Tensor, mask: Tensor, scaling: float, softcap: float | None) -> Tensor:
    """Scores are kept in float32, as SDPA keeps them."""
    scores = (queries.float() * scaling) @ keys.float().mT
    if softcap is not None:
        scores = torch.tanh(scores / softcap) * softcap
    return scores.add_(mask).softmax(-1).to(keys.dtype)
