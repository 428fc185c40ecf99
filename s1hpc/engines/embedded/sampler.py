"""Draws a token from a row of logits, with noise that belongs to the request and owes nothing to its batch."""

import torch
from torch import Tensor

from s1hpc.engines.base import Sampling

SMALLEST_UNIFORM = 1e-10
"""Keeps the noise finite."""


def draw(logits: Tensor, sampling: Sampling, generator: torch.Generator) -> int:
    """Temperature, then top-k, then top-p, as in transformers and vLLM.

    The token is the best after Gumbel noise. Unlike a search of the cumulative distribution, that almost never
    changes with the rounding of the logits, which does depend on the batch.
    """
    logits = logits.float()
    logits = (logits - logits.max()) / sampling.temperature
    if sampling.top_k and sampling.top_k < len(logits):
        kth_logit = logits.topk(sampling.top_k).values[-1]
        logits.masked_fill_(logits < kth_logit, -torch.inf)
    uniform = torch.rand(len(logits), generator=generator, device=logits.device).clamp_(min=SMALLEST_UNIFORM)
    # score = logit + Gumbel noise = logit - log(-log(uniform))
    scores = logits - uniform.log_().neg_().log_()
    if sampling.top_p < 1:
        return _best_in_nucleus(scores, logits, sampling.top_p)
    return int(scores.argmax())


def _best_in_nucleus(scores: Tensor, logits: Tensor, top_p: float) -> int:
    """The best of all is usually within the nucleus, and checking that is much quicker than sorting the vocabulary."""
    probabilities = logits.softmax(0)
    while True:
        token = scores.argmax()
        likelier = logits > logits[token]
        mass_of_likelier = (probabilities * likelier).sum()
        if mass_of_likelier < top_p or not likelier.any():
            return int(token)
        scores.masked_fill_(~likelier, -torch.inf)
