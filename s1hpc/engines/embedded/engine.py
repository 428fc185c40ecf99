"""The embedded engine: continuous batching with prefix reuse, in this process, on a CPU or GPUs.

Memory is bounded by the weights, a KV cache of fixed size, and the activations of one step (see `Limits`).
"""

import gc
from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import torch

from s1hpc.engines.base import Output, Request, room
from s1hpc.engines.embedded.attention import Span
from s1hpc.engines.embedded.model import PackedModel
from s1hpc.engines.embedded.prefixes import PrefixTree
from s1hpc.engines.embedded.sampler import draw
from s1hpc.errors import UserError


@dataclass(frozen=True, kw_only=True)
class Limits:
    cache_gib: float | None = None
    """The KV cache. By default 80% of the GPU memory that the weights leave; on a CPU 2 GiB, or one full context."""
    max_sequences: int = 256
    """Requests that one step advances."""
    max_prefill: int = 512
    """Prompt tokens that one step computes, besides one token for each request."""

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Checked by hand, so that the engine runs where only torch and transformers are installed."""
        names = [limit.name for limit in fields(cls)]
        for name, value in arguments.items():
            if name not in names:
                raise UserError(f"engine argument {name}: unknown; the transformers engine takes {', '.join(names)}")
            if name == "cache_gib":
                if value is not None and not (isinstance(value, int | float) and value > 0):
                    raise UserError(f"engine argument {name}: got {value!r}; give a number greater than 0")
            elif not (isinstance(value, int) and value > 0):
                raise UserError(f"engine argument {name}: got {value!r}; give a whole number greater than 0")
        return cls(**arguments)


@dataclass
class _Open:
    request: Request
    tokens: list[int]
    end: int
    """The length at which it is cut."""
    generator: torch.Generator
    path: "array[int]" = field(default_factory=lambda: array("q"))
    """The slots of its computed tokens. Empty while it waits for memory."""


class EmbeddedEngine:
    def __init__(
        self, folder: Path, device: str, dtype: str, context: int, vocabulary: int, arguments: Mapping[str, Any]
    ) -> None:
        self._limits = limits = Limits.from_arguments(arguments)
        self.decoded = self.prefilled = 0
        self._context, self._vocabulary = context, vocabulary
        self._model = PackedModel(folder, device, dtype, context, limits.cache_gib, limits.max_sequences * context)
        self.dtype = str(self._model.dtype).removeprefix("torch.")
        self.parallelism = f"tensor 1, pipeline {self._model.devices}"
        self._tree = PrefixTree(self._model.capacity)
        self._open: dict[int, _Open] = {}

    def add(self, request: Request) -> None:
        if request.id in self._open:
            raise ValueError(f"request {request.id} is already open")
        end = len(request.prompt) + room(request, self._context)
        generator = torch.Generator(self._model.device).manual_seed(request.seed % 2**63)
        self._open[request.id] = _Open(request, list(request.prompt), end, generator)

    def abort(self, request_id: int) -> None:
        if sequence := self._open.pop(request_id, None):
            self._tree.release(sequence.path)

    @torch.inference_mode()
    def step(self) -> list[Output]:
        batch = sorted(self._schedule(), key=lambda pair: pair[1].shape, reverse=True)
        if not batch:
            return []
        ready = {at: sequence for at, (sequence, _) in enumerate(batch) if len(sequence.path) == len(sequence.tokens)}
        logits = self._model.logits([span for _, span in batch], list(ready))
        sequences = list(ready.values())
        tokens = self._choose(sequences, logits[:, : self._vocabulary].to(self._model.device))
        return [self._append(sequence, token) for sequence, token in zip(sequences, tokens, strict=True)]

    def close(self) -> None:
        self._open.clear()
        vars(self).pop("_model", None)
        gc.collect()
        torch.cuda.empty_cache()

    def _schedule(self) -> list[tuple[_Open, Span]]:
        """Take requests by priority, then age. When memory is short the last give way, to be recomputed later."""
        queue = sorted(self._open.values(), key=lambda sequence: sequence.request.priority)
        holders = [sequence for sequence in queue if sequence.path]
        prefill = self._limits.max_prefill
        batch: list[tuple[_Open, Span]] = []
        for sequence in queue:
            tokens, path = sequence.tokens, sequence.path
            if len(batch) == self._limits.max_sequences:
                break
            if holders and holders[0] is sequence:
                holders.pop(0)
            decoding = len(path) == len(tokens) - 1 >= len(sequence.request.prompt)
            if not decoding:
                # The last token is computed even if it is cached, because logits are not.
                self._tree.follow(path, tokens[len(path) : -1])
            missing = len(tokens) - len(path)
            while missing > self._tree.available and holders:
                self._tree.release(holders.pop().path)
            if missing > self._tree.available:
                self._tree.release(path)
                break
            if missing > 1 and not prefill:
                continue
            new = tokens[len(path) : len(path) + 1 + prefill]
            prefill -= len(new) - 1
            self.prefilled += 0 if decoding else len(new)
            batch.append((sequence, Span(new, [self._tree.grow(path, token) for token in new], path)))
        return batch

    def _choose(self, sequences: list[_Open], logits: torch.Tensor) -> list[int]:
        for row, sequence in enumerate(sequences):
            request = sequence.request
            if len(sequence.tokens) - len(request.prompt) < request.min_tokens:
                logits[row, [token for token in request.stop if token < logits.shape[1]]] = -torch.inf
        tokens: list[int] = logits.max(dim=1).indices.tolist()
        for row, sequence in enumerate(sequences):
            if sequence.request.sampling.temperature > 0:
                tokens[row] = draw(logits[row], sequence.request.sampling, sequence.generator)
        return tokens

    def _append(self, sequence: _Open, token: int) -> Output:
        request = sequence.request
        sequence.tokens.append(token)
        self.decoded += 1
        if token not in request.stop and len(sequence.tokens) < sequence.end:
            return Output(request.id, [token])
        self.abort(request.id)
        return Output(request.id, [token], "stop" if token in request.stop else "length")
