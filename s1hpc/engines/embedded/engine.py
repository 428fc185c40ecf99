"""The embedded engine: continuous batching with prefix reuse, in this process, on a CPU or GPUs.

Memory is bounded by the weights, a KV cache of fixed size, and the activations of one step (see `Limits`).
"""

import gc
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import torch
from transformers import AutoConfig

from s1hpc.engines.architectures import check_transformers
from s1hpc.engines.base import Output, Request, check_scoring, token_limit
from s1hpc.engines.embedded.model import PackedModel
from s1hpc.engines.embedded.prefixes import PrefixTree
from s1hpc.engines.embedded.sampler import draw
from s1hpc.engines.embedded.scheduler import OpenRequest, schedule
from s1hpc.engines.embedded.scores import score_tokens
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
        tokens = list(request.prompt)
        if request.score_from is None:
            max_length = len(tokens) + token_limit(request, self._context)
            next_logits_at = len(tokens) - 1
        else:
            check_scoring(tokens, request.score_from, self._context)
            tokens.pop()
            max_length = len(tokens)
            next_logits_at = request.score_from - 1
        self._open[request.id] = OpenRequest(
            request=request, tokens=tokens, max_length=max_length, next_logits_at=next_logits_at
        )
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
        owners = [scheduled.owner for scheduled in batch]
        ready = [index for index, owner in enumerate(owners) if owner.logits_due]
        writing = [index for index in ready if owners[index].request.score_from is None]
        scoring = [index for index in ready if owners[index].request.score_from is not None]
        logits = self._model.logits(batch, writing + scoring)[:, : self._vocabulary].to(self._model.device)

        rows = [len(writing)] + [owners[index].logits_due for index in scoring]
        next_token_logits, *prompt_logits = torch.split(logits, rows)
        outputs = self._write([owners[index] for index in writing], next_token_logits)
        for index, logits_of_prompt in zip(scoring, prompt_logits, strict=True):
            outputs.append(self._score_prompt(owners[index], logits_of_prompt))
        return outputs

    def close(self) -> None:
        self._open.clear()
        self._generators.clear()
        if hasattr(self, "_model"):
            del self._model
        gc.collect()
        torch.cuda.empty_cache()

    def _write(self, ready: list[OpenRequest], logits: torch.Tensor) -> list[Output]:
        """One token for each request."""
        scored_rows = [row for row, open_request in enumerate(ready) if open_request.request.with_scores]
        unmasked_logits = logits[scored_rows]  # A copy, so the masks of `_choose_tokens` leave it alone.
        tokens = self._choose_tokens(ready, logits)
        outputs = []
        for open_request, token in zip(ready, tokens, strict=True):
            outputs.append(self._append(open_request, token))
        if scored_rows:
            scores = score_tokens(unmasked_logits, [tokens[row] for row in scored_rows])
            for row, logprob, confidence in zip(scored_rows, scores.logprobs, scores.confidence, strict=True):
                outputs[row] = replace(outputs[row], logprobs=[logprob], confidence=[confidence])
        return outputs

    def _score_prompt(self, open_request: OpenRequest, logits: torch.Tensor) -> Output:
        """The part of it that this step computed. The logits at one position score the token at the next."""
        request = open_request.request
        first = open_request.next_logits_at + 1
        scores = score_tokens(logits, request.prompt[first : first + len(logits)])
        open_request.next_logits_at += len(logits)
        output = Output(request.id, [], logprobs=scores.logprobs, confidence=scores.confidence)
        if open_request.uncomputed:
            return output
        self.abort(request.id)
        return replace(output, finish="length")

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
        open_request.next_logits_at += 1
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
