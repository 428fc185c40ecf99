"""The embedded engine: continuous batching with prefix reuse, in this process, on a CPU or GPUs.

Memory is bounded by the weights, a KV cache of fixed size, and the activations of one step (see `Limits`).
"""

import gc
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import torch
from transformers import AutoConfig

from s1hpc.engines.architectures import check_transformers
from s1hpc.engines.base import Output, Request, token_limit
from s1hpc.engines.embedded.model import PackedModel
from s1hpc.engines.embedded.prefixes import PrefixTree
from s1hpc.engines.embedded.sampler import draw
from s1hpc.engines.embedded.scheduler import OpenRequest, schedule
from s1hpc.errors import UserError


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The `engine_arguments` of this engine."""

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
                is_valid = value is None or (isinstance(value, int | float) and value > 0)
                wanted = "a number"
            else:
                is_valid = isinstance(value, int) and value > 0
                wanted = "a whole number"
            if not is_valid:
                raise UserError(f"engine argument {name}: got {value!r}; give {wanted} greater than 0")
        return cls(**arguments)


def check_model(model: str, folder: Path, context: int, arguments: Mapping[str, Any]) -> None:
    """Unlike `config.json` alone, the config here has its class's defaults."""
    Limits.from_arguments(arguments)
    check_transformers(model, AutoConfig.from_pretrained(folder).to_dict(), context)


class EmbeddedEngine:
    def __init__(
        self, folder: Path, device: str, dtype: str, context: int, vocabulary: int, arguments: Mapping[str, Any]
    ) -> None:
        self._limits = Limits.from_arguments(arguments)
        self._context = context
        self._vocabulary = vocabulary
        self._model = PackedModel(
            folder,
            device=device,
            dtype=dtype,
            context=context,
            cache_gib=self._limits.cache_gib,
            max_slots=self._limits.max_sequences * context,
        )
        self._tree = PrefixTree(self._model.capacity)
        self._open: dict[int, OpenRequest] = {}
        self._generators: dict[int, torch.Generator] = {}
        self.dtype = str(self._model.dtype).removeprefix("torch.")
        self.parallelism = f"tensor 1, pipeline {self._model.device_count}"
        self.decoded = 0
        self.prefilled = 0

    def add(self, request: Request) -> None:
        if request.id in self._open:
            raise ValueError(f"request {request.id} is already open")
        max_length = len(request.prompt) + token_limit(request, self._context)
        self._open[request.id] = OpenRequest(request=request, tokens=list(request.prompt), max_length=max_length)
        self._generators[request.id] = torch.Generator(self._model.device).manual_seed(request.seed % 2**63)

    def abort(self, request_id: int) -> None:
        if request_id in self._open:
            self._tree.release(self._open.pop(request_id).path)
            del self._generators[request_id]

    @torch.inference_mode()
    def step(self) -> list[Output]:
        limits = self._limits
        batch = schedule(
            self._open.values(), self._tree, max_sequences=limits.max_sequences, max_prefill=limits.max_prefill
        )
        if not batch:
            return []
        batch.sort(key=lambda scheduled: (len(scheduled.tokens), len(scheduled.path)), reverse=True)
        self.prefilled += sum(len(scheduled.tokens) for scheduled in batch if scheduled.is_prefill)

        # The others are in the middle of a long prompt.
        ready_indices = [index for index, scheduled in enumerate(batch) if scheduled.owner.uncomputed == 0]
        ready = [batch[index].owner for index in ready_indices]
        logits = self._model.logits(batch, ready_indices)
        tokens = self._choose_tokens(ready, logits[:, : self._vocabulary].to(self._model.device))
        outputs = []
        for open_request, token in zip(ready, tokens, strict=True):
            outputs.append(self._append(open_request, token))
        return outputs

    def close(self) -> None:
        self._open.clear()
        self._generators.clear()
        if hasattr(self, "_model"):
            del self._model
        gc.collect()
        torch.cuda.empty_cache()

    def _choose_tokens(self, ready: list[OpenRequest], logits: torch.Tensor) -> list[int]:
        for row, open_request in enumerate(ready):
            request = open_request.request
            if open_request.written < request.min_tokens:
                masked = [token for token in request.stop if token < logits.shape[1]]
                logits[row, masked] = -torch.inf
        tokens: list[int] = logits.max(dim=1).indices.tolist()
        for row, open_request in enumerate(ready):
            request = open_request.request
            if request.sampling.temperature > 0:
                tokens[row] = draw(logits[row], request.sampling, self._generators[request.id])
        return tokens

    def _append(self, open_request: OpenRequest, token: int) -> Output:
        request = open_request.request
        open_request.tokens.append(token)
        self.decoded += 1
        if token in request.stop:
            output = Output(request.id, [token], finish="stop")
        elif len(open_request.tokens) >= open_request.max_length:
            output = Output(request.id, [token], finish="length")
        else:
            output = Output(request.id, [token])
        if output.finish:
            self.abort(request.id)
        return output
