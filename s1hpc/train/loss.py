"""Weighted cross-entropy from hidden states, without ever holding all the logits.

Suffixes give shapes: T targets, C targets of one chunk, D the hidden size, V the vocabulary.
"""

from typing import Any

import torch
from torch import Tensor

from s1hpc.train.memory import LOSS_CHUNK_TOKENS


class ChunkedLoss(torch.autograd.Function):
    """Takes each chunk's gradient while its logits exist, so nothing is kept and nothing is computed twice."""

    @staticmethod
    def forward(
        context: Any, hidden_td: Tensor, head_vd: Tensor, targets_t: Tensor, weights_t: Tensor, softcap: float | None
    ) -> Tensor:
        loss = weights_t.new_zeros(())
        hidden_grads = []
        head_grad_vd = None
        chunks = zip(
            hidden_td.split(LOSS_CHUNK_TOKENS),
            targets_t[:, None].split(LOSS_CHUNK_TOKENS),
            weights_t[:, None].split(LOSS_CHUNK_TOKENS),
            strict=True,
        )
        for hidden_cd, targets_c1, weights_c1 in chunks:
            chunk_loss, logits_grad_cv = _loss_and_logits_grad(hidden_cd, head_vd, targets_c1, weights_c1, softcap)
            loss += chunk_loss
            logits_grad_cv = logits_grad_cv.to(hidden_td.dtype)

            # logits = hidden @ head.T, so d hidden = d logits @ head, and d head = d logits.T @ hidden.
            hidden_grads.append(logits_grad_cv @ head_vd)
            if head_grad_vd is None:
                head_grad_vd = logits_grad_cv.T @ hidden_cd
            else:  # Several chunks add up in float32.
                head_grad_vd = head_grad_vd.float().add_(logits_grad_cv.T @ hidden_cd)
        assert head_grad_vd is not None  # Even an empty tensor splits into one chunk.
        context.grads = (torch.cat(hidden_grads), head_grad_vd.to(head_vd.dtype))
        return loss

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        hidden_grad_td, head_grad_vd = context.grads
        context.grads = None  # So that they are freed once autograd has used them.
        return hidden_grad_td.mul_(upstream), head_grad_vd.mul_(upstream), None, None, None


def _loss_and_logits_grad(
    hidden_cd: Tensor, head_vd: Tensor, targets_c1: Tensor, weights_c1: Tensor, softcap: float | None
) -> tuple[Tensor, Tensor]:
    """In float32. It works in place, because each (C, V) tensor takes about a gigabyte."""
    logits_cv = (hidden_cd @ head_vd.T).float()
    if softcap:
        # capped = softcap * tanh(logits / softcap)
        logits_cv.div_(softcap).tanh_().mul_(softcap)

    # loss = -sum(weight * log p[target])
    log_probs_cv = logits_cv.log_softmax(-1)
    loss = -(log_probs_cv.gather(1, targets_c1) * weights_c1).sum()

    # d loss / d logits = weight * (p - one_hot(target))
    grad_cv = log_probs_cv.exp_().mul_(weights_c1)
    grad_cv.scatter_add_(1, targets_c1, -weights_c1)
    if softcap:
        # d capped / d logits = 1 - (capped / softcap)^2
        grad_cv *= logits_cv.div_(softcap).square_().neg_().add_(1)
    return loss, grad_cv
