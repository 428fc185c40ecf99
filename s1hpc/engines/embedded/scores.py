"""The log-probability of tokens, and the model's confidence at their places."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from s1hpc.engines.base import TOP_TOKENS


@dataclass(frozen=True, kw_only=True)
class Scores:
    logprobs: list[float]
    confidence: list[float]


def score_tokens(logits: Tensor, tokens: Sequence[int]) -> Scores:
    """`logits` has a row for each token: the one from which it was predicted."""
    logprobs = logits.log_softmax(dim=1, dtype=torch.float32)
    ids = torch.tensor(list(tokens), device=logits.device)
    of_tokens = logprobs.gather(1, ids[:, None]).squeeze(1)
    of_likeliest = logprobs.topk(TOP_TOKENS, dim=1).values
    return Scores(logprobs=of_tokens.tolist(), confidence=(-of_likeliest.mean(dim=1)).tolist())
