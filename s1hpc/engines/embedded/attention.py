"""Attention for sequences that are packed into one row and keep their keys and values in shared slots.

Shapes: B sequences of a group, N new tokens each, L tokens in the longest, K key heads, G query heads to each, D wide.
"""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, scaled_dot_product_attention


@dataclass(frozen=True)
class Span:
    """The tokens that a step computes for one sequence: the last ones of its path."""

    tokens: Sequence[int]
    writes: Sequence[int]
    path: "array[int]"

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.tokens), len(self.path)


class Group:
    """Spans of equal N and similar length, which attend in one call."""

    def __init__(self, spans: Sequence[Span], device: torch.device) -> None:
        self.size = len(spans)
        self.new, self.length = spans[0].shape
        # Padding is masked, but must not point at memory that was never written: it could hold NaN.
        slots = np.full((self.size, self.length), spans[0].path[0])
        for row, span in zip(slots, spans, strict=True):
            row[: len(span.path)] = span.path
        self.slots = torch.from_numpy(slots).flatten().to(device)
        self._lengths = torch.tensor([len(span.path) for span in spans], device=device)
        self._masks: dict[int | None, Tensor] = {}
        self._rows: tuple[Tensor, Tensor] | None = None

    def rows(self, query: Tensor) -> tuple[Tensor, Tensor]:
        """Where a cache seen as [rows, D] holds the keys, [B * K * L], and each query's values, [B * K * G * N, L]."""
        if self._rows is None:
            _, heads, queries, _ = query.shape
            keys = self.slots.view(self.size, 1, 1, -1) * 2 * heads + torch.arange(heads)[:, None, None]
            self._rows = keys.flatten(), (keys + heads).repeat(1, 1, queries, 1).flatten(0, 2)
        return self._rows

    def mask(self, query: Tensor, window: int | None) -> Tensor:
        """[B, 1, G * N, L], to be added to the scores. Layers share it."""
        if window not in self._masks:
            device = self.slots.device
            positions = (self._lengths[:, None] + torch.arange(-self.new, 0, device=device))[:, None, :, None]
            keys = torch.arange(self.length, device=device)
            hidden = (keys > positions) | (keys <= positions - (window or self.length))
            mask = torch.zeros_like(hidden, dtype=query.dtype).masked_fill_(hidden, -torch.inf)
            self._masks[window] = mask.repeat(1, 1, query.shape[2] // self.new, 1)
        return self._masks[window].to(query.device)


@dataclass(frozen=True)
class Packing:
    """What the layers of one forward pass need to know."""

    cache: Sequence[Tensor]
    """For each layer, [slots, 2, K, D]."""
    writes: Tensor
    groups: Sequence[Group]


def grouped(spans: Sequence[Span], most_slots: int, padding: int) -> Iterator[Sequence[Span]]:
    """Split spans, sorted by falling shape, into groups of at most `most_slots` with `padding` in each."""
    start = wasted = 0
    for end, span in enumerate(spans):
        (new, length), (first_new, longest) = span.shape, spans[start].shape
        wasted += (longest - length) * new
        if end > start and (new != first_new or wasted > padding or (end + 1 - start) * longest > most_slots):
            yield spans[start:end]
            start, wasted = end, 0
    yield spans[start:]


def attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    packing: Packing,
    scaling: float,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """An implementation of transformers' `AttentionInterface`: [1, heads, tokens, D] to [1, tokens, heads, D]."""
    cache = packing.cache[module.layer_idx]
    heads, width = cache.shape[2:]
    # All writes come before any read, so a span may use a prefix that another computes in this very pass.
    cache.index_copy_(0, packing.writes.to(cache.device), torch.cat([key, value]).permute(2, 0, 1, 3).to(cache.dtype))

    outputs = []
    rows = query[0].split([group.size * group.new for group in packing.groups], dim=1)
    for group, row in zip(packing.groups, rows, strict=True):
        # The G heads that share a key count as more queries of one head, so that the keys are read once.
        queries = row.view(heads, -1, group.size, group.new, width).movedim(2, 0).flatten(2, 3)
        mask = group.mask(queries, sliding_window)
        if cache.is_cpu and group.new == 1:
            # SDPA is slow for so few queries, and a weighted bag sums the values where they lie, with no copy.
            table, (key_rows, value_rows) = cache.view(-1, width), group.rows(queries)
            keys = table.index_select(0, key_rows).view(group.size, heads, -1, width)
            weights = _weights(queries, keys, mask, scaling, softcap).view_as(value_rows)
            output = embedding_bag(value_rows, table, mode="sum", per_sample_weights=weights).view_as(queries)
        else:
            gathered = cache.index_select(0, group.slots.to(cache.device))
            keys, values = gathered.view(group.size, -1, 2, heads, width).permute(2, 0, 3, 1, 4)
            if softcap is None:
                output = scaled_dot_product_attention(queries, keys, values, mask, scale=scaling)
            else:
                output = _weights(queries, keys, mask, scaling, softcap) @ values
        outputs.append(output.unflatten(2, (-1, group.new)).movedim(3, 1).reshape(1, row.shape[1], -1, width))
    return torch.cat(outputs, dim=1), None


def _weights(queries: Tensor, keys: Tensor, mask: Tensor, scaling: float, softcap: float | None) -> Tensor:
    """Scores are kept in float32, as SDPA keeps them."""
    scores = (queries.float() * scaling) @ keys.float().mT
    if softcap is not None:
        scores = torch.tanh(scores / softcap) * softcap
    return scores.add_(mask).softmax(-1).to(keys.dtype)
