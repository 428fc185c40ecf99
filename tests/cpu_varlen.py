"""CPU bodies for the operators behind torch's `varlen_attn`, so that the GPU's graphs can be compiled and run here."""

import torch
from torch.nn.attention import varlen

from s1hpc.train.batches import Documents
from s1hpc.train.kernels import Scores, sdpa


def _attend(cu_seqlens, scale, window):
    documents = Documents.from_lengths(cu_seqlens.diff().tolist(), cu_seqlens.device)
    earlier_keys, _later_keys = window
    scores = Scores(scale=scale, window=None if earlier_keys == -1 else earlier_keys + 1)
    return lambda *inputs: sdpa()(*inputs, documents, scores)


@varlen._varlen_attn.register_kernel("cpu")
def _forward(query, key, value, cu_seqlens, _cu_seqlens_k, _max_seqlen_q, _max_seqlen_k, _causal, scale, window, *_):
    out = torch.empty_like(query).copy_(_attend(cu_seqlens, scale, window)(query, key, value))
    return out, torch.zeros(query.shape[1], len(query)), torch.zeros(2, dtype=torch.uint64)


@varlen._varlen_attn_backward.register_kernel("cpu")
def _backward(upstream, query, key, value, _out, _sums, cu_seqlens, *rest):
    *_, scale, window = rest
    inputs = (query, key, value)
    _, backward = torch.func.vjp(_attend(cu_seqlens, scale, window), *inputs)
    grads = backward(upstream)
    return tuple(torch.empty_like(x).copy_(grad) for x, grad in zip(inputs, grads, strict=True))
