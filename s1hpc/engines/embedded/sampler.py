"""Draws a token from a row of logits, with noise that belongs to the request and owes nothing to its batch."""

import torch
from torch import Tensor

from s1hpc.engines.base import Sampling


def draw(logits: Tensor, sampling: Sampling, generator: torch.Generator) -> int:
    """Temperature, then top-k, then top-p, as in transformers and vLLM.

    The token is the best after Gumbel noise. Unlike a search of the cumulative distribution, that almost never
    changes with the rounding of the logits, which does depend on the batch.
    """
    logits = logits.float()
    logits = (logits - logits.max()) / sampling.temperature
    if sampling.top_k and sampling.top_k < len(logits):
        logits.masked_fill_(logits < logits.topk(sampling.top_k).values[-1], -torch.inf)
    noise = torch.rand(len(logits), generator=generator, device=logits.device)
    scores = logits - noise.clamp_(min=1e-10).log_().neg_().log_()
    token = scores.argmax()
    if sampling.top_p < 1:
        # The winner is usually within the nucleus, and checking that is much quicker than sorting the vocabulary.
        probabilities = logits.softmax(0)
        while (probabilities * (likelier := logits > logits[token])).sum() >= sampling.top_p and likelier.any():
            token = scores.masked_fill_(~likelier, -torch.inf).argmax()
    return int(token)
