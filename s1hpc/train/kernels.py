"""Causal attention over packed documents, on (tokens, heads, size): the kernels, and the test that picks one."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from s1hpc.errors import UserError
from s1hpc.train.batches import Documents
from s1hpc.train.ranks import Ranks

SOFTCAP_QUERIES = 1024


@dataclass(frozen=True)
class Scores:
    """How a layer turns queries and keys into scores."""

    scale: float
    window: int | None = None
    """Tokens that a query sees, itself included."""
    softcap: float | None = None


Kernel = Callable[[Tensor, Tensor, Tensor, Documents, Scores], Tensor]


def _ungrouped(query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
    """Keys and values with a head for each query head."""
    return [x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value)]


def _visible(query: Tensor, key: Tensor, window: int | None) -> Tensor:
    """The queries are those of the last keys."""
    rows, columns = query.shape[-2], key.shape[-2]
    everything = torch.ones(rows, columns, dtype=torch.bool, device=query.device)
    return everything.tril(columns - rows).triu(columns - rows + 1 - (window or columns))


def _by_definition(query: Tensor, key: Tensor, value: Tensor, scores: Scores) -> Tensor:
    logits = (query @ key.mT).float() * scores.scale
    if scores.softcap:
        logits = scores.softcap * torch.tanh(logits / scores.softcap)
    logits = logits.masked_fill(~_visible(query, key, scores.window), -torch.inf)
    return logits.softmax(-1).to(value.dtype) @ value


def _by_sdpa(query: Tensor, key: Tensor, value: Tensor, scores: Scores) -> Tensor:
    length = query.shape[-2]
    if scores.softcap:  # SDPA has none. Blocks of queries, each computed again, keep the memory linear in the length.
        ends = range(SOFTCAP_QUERIES, length + SOFTCAP_QUERIES, SOFTCAP_QUERIES)
        blocks = ((query[:, :, end - SOFTCAP_QUERIES : end], key[:, :, :end], value[:, :, :end]) for end in ends)
        return torch.cat([checkpoint(_by_definition, *block, scores, use_reentrant=False) for block in blocks], 2)
    mask = _visible(query, key, scores.window) if scores.window and scores.window < length else None
    return F.scaled_dot_product_attention(query, key, value, mask, is_causal=mask is None, scale=scores.scale)


def _each_document(
    attend: Callable[..., Tensor], query: Tensor, key: Tensor, value: Tensor, documents: Documents, scores: Scores
) -> Tensor:
    # A CPU builds its bfloat16 kernels anew for each length, which takes longer than they save.
    inputs = (x.float() if x.is_cpu else x for x in (query, *_ungrouped(query, key, value)))
    parts = ([part.transpose(0, 1)[None] for part in x.split(documents.lengths)] for x in inputs)
    out = torch.cat([attend(*document, scores)[0].transpose(0, 1) for document in zip(*parts, strict=True)])
    return out.to(query.dtype)


def sdpa() -> Kernel:
    # Compiled, the list of lengths would make a new graph of every batch.
    return torch.compiler.disable(partial(_each_document, _by_sdpa))  # type: ignore[no-any-return]


def varlen() -> Kernel:
    """torch's own FlashAttention-2."""
    from torch.nn.attention.varlen import varlen_attn

    # torch 2.11 has no such argument, and later versions insist on it.
    grouped: dict[str, Any] = {"enable_gqa": True} if "enable_gqa" in inspect.signature(varlen_attn).parameters else {}

    def kernel(query: Tensor, key: Tensor, value: Tensor, documents: Documents, scores: Scores) -> Tensor:
        if scores.softcap:
            raise NotImplementedError("it has no soft-capping")
        if not grouped:
            key, value = _ungrouped(query, key, value)
        edges, longest, window = documents.edges, documents.longest, ((scores.window or 0) - 1, 0)
        return varlen_attn(  # type: ignore[return-value]
            query, key, value, edges, edges, longest, longest, scale=scores.scale, window_size=window, **grouped
        )

    return kernel


def flash(module: str, traceable: bool = True) -> Kernel:
    """Versions 2, 3 and 4 of flash-attn take the same keywords, in different orders."""
    function = import_module(module).flash_attn_varlen_func

    def kernel(query: Tensor, key: Tensor, value: Tensor, documents: Documents, scores: Scores) -> Tensor:
        out = function(
            query,
            key,
            value,
            cu_seqlens_q=documents.edges,
            cu_seqlens_k=documents.edges,
            max_seqlen_q=documents.longest,
            max_seqlen_k=documents.longest,
            softmax_scale=scores.scale,
            causal=True,
            softcap=scores.softcap or 0.0,
            **({"window_size": (scores.window - 1, 0)} if scores.window else {}),
        )
        return out[0] if isinstance(out, tuple) else out  # type: ignore[no-any-return]

    return kernel if traceable else torch.compiler.disable(kernel)


KERNELS: dict[str, Callable[[], Kernel]] = {
    "flash4": partial(flash, "flash_attn.cute", traceable=False),
    "flash3": partial(flash, "flash_attn_interface"),
    "flash2": partial(flash, "flash_attn"),
    "varlen": varlen,
    "sdpa": sdpa,
}


def self_test(kernel: Kernel, config: Any, head_size: int, dtype: torch.dtype, device: torch.device) -> None:
    """Raise unless output and gradients agree with the definition, for all that the model will ask of the kernel."""
    documents = Documents.of([131, 1, 60], device)
    random = torch.Generator().manual_seed(0)
    heads = config.num_attention_heads // getattr(config, "num_key_value_heads", config.num_attention_heads)
    *inputs, upstream = (
        torch.randn(192, count, head_size, generator=random).to(device, dtype) for count in (2 * heads, 2, 2, 2 * heads)
    )

    def results(kernel: Kernel, dtype: torch.dtype, scores: Scores) -> list[Tensor]:
        query, key, value = (x.detach().to(dtype).requires_grad_() for x in inputs)
        out = kernel(query, key, value, documents, scores)
        return [out.detach(), *torch.autograd.grad(out, (query, key, value), upstream.to(dtype))]

    softcap = 2.0 if getattr(config, "attn_logit_softcapping", None) else None
    for window in [None, 5] if getattr(config, "sliding_window", None) else [None]:
        scores = Scores(1.3 * head_size**-0.5, window, softcap)
        expected = results(partial(_each_document, _by_definition), torch.float32, scores)
        for found, wanted in zip(results(kernel, dtype, scores), expected, strict=True):
            error = float((found - wanted).norm() / wanted.norm())
            if not error < (1e-4 if dtype == torch.float32 else 3e-2):
                raise ArithmeticError(f"its relative error is {error:.2g}")


def choose_kernel(wanted: str, config: Any, head_size: int, dtype: torch.dtype, ranks: Ranks) -> str:
    """The first kernel that passes on every rank."""
    for name in _candidates(wanted, dtype, ranks):
        fault = ""
        try:
            self_test(KERNELS[name](), config, head_size, dtype, ranks.device)
        except Exception as error:  # A kernel that does not suit the hardware may raise anything.
            fault = str(error).partition("\n")[0][:200] or type(error).__name__
        if not ranks.most(bool(fault))[0]:
            return name
        verdict = f"attention kernel {name} cannot be used: {fault or 'it failed on another rank'}"
        ranks.say(verdict)
    raise UserError(f"{verdict}; choose another with train.attention")


def _candidates(wanted: str, dtype: torch.dtype, ranks: Ranks) -> list[str]:
    """The kernels to try, the fastest first. One that is not installed is no fault, unless it was asked for."""
    if wanted != "auto":
        return [wanted]
    if ranks.device.type != "cuda" or dtype == torch.float32:
        return ["sdpa"]
    missing_anywhere = ranks.most(*(not is_installed(name) for name in KERNELS))
    return [name for name, missing in zip(KERNELS, missing_anywhere, strict=True) if not missing]


def is_installed(name: str) -> bool:
    try:
        KERNELS[name]()
    except (ModuleNotFoundError, AttributeError):  # flash-attn 4 leaves an empty package under the name of version 2.
        return False
    except Exception:  # It is there, but broken, and its self-test will say how.
        return True
    return True
