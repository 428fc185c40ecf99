"""Turns each `auto` of the settings into a choice, from the hardware and the samples at hand."""

import ctypes
import math
import platform
from dataclasses import replace
from typing import Any

import torch

from s1hpc.errors import UserError
from s1hpc.models.shapes import Shape
from s1hpc.settings.train import Train
from s1hpc.train.compiler import choose_compiled
from s1hpc.train.kernels import choose_kernel
from s1hpc.train.memory import GIB, Memory, widest_group
from s1hpc.train.ranks import Ranks
from s1hpc.train.trainer import Layout

SLOW_LINK_BYTES_PER_SECOND = 100e9
"""Below this, gathering the weights from other nodes takes longer than the arithmetic that should hide it."""
SLOW_LINK_ADVICE = "that is slow, and NCCL_DEBUG=INFO shows whether NCCL has fallen back to TCP"
CPU_MICRO_BATCH_TOKENS = 2048
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """Stop glibc from handing large blocks back to the kernel, only to fault them in again on the next step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)


def choose_dtype(wanted: str, device: torch.device) -> torch.dtype:
    """Where bfloat16 is only emulated, it is slower than float32."""
    if wanted == "auto" and device.type == "cuda":
        wanted = "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
    elif wanted == "auto":
        wanted = "bfloat16" if torch.cpu._is_avx512_bf16_supported() else "float32"
    return torch.bfloat16 if wanted == "bfloat16" else torch.float32


def choose_layout(settings: Train, config: Any, longest: int, ranks: Ranks) -> Layout:
    """The same on every rank. `longest` is the length of the longest sample."""
    shape, on_gpu = Shape.from_config(config.to_dict()), ranks.device.type == "cuda"
    dtype = choose_dtype(settings.dtype, ranks.device)
    group_size = widest_group(ranks.per_node, shape)
    if settings.group_size != "auto":  # A local run may have fewer ranks than the job names.
        group_size = math.gcd(settings.group_size, group_size)
    capacity = -ranks.most(-torch.cuda.get_device_properties(ranks.device).total_memory)[0] if on_gpu else math.inf
    memory = Memory(
        shape,
        capacity,
        shards=ranks.per_node if settings.sharding == "node" else ranks.size,
        value_bytes=dtype.itemsize,
        compiled=choose_compiled(settings.compile, ranks),
    )
    slow_link = ranks.size > ranks.per_node and _link_is_slow(ranks)
    memory = fit_memory(settings, memory, math.ceil(longest / group_size), ranks.per_node if slow_link else None)
    tokens = settings.micro_batch_tokens
    if tokens == "auto":
        tokens = memory.pass_tokens() if on_gpu else CPU_MICRO_BATCH_TOKENS
    kernel = choose_kernel(settings.attention, config, shape.head_dim, dtype, ranks)
    ranks.say(
        f"{ranks.size} rank(s) on {ranks.device.type}, sharded over {memory.shards}, in groups of {group_size}; "
        f"{str(dtype).removeprefix('torch.')}, attention by {kernel}, up to {tokens} tokens a rank and pass"
        f"{', compiled' * memory.compiled}{', offloaded to host memory' * memory.offload}"
    )
    return Layout(memory, dtype, kernel, group_size, tokens, settings.recompute)


def fit_memory(settings: Train, memory: Memory, tokens: int, fast_shards: int | None) -> Memory:
    """The fastest way to hold the model that leaves room for `tokens`. `fast_shards` ranks avoid a slow link."""
    choices = [replace(memory, shards=fast_shards)] if fast_shards and settings.sharding == "auto" else []
    choices = [replace(choice, offload=settings.offload is True) for choice in [*choices, memory]]
    if settings.offload == "auto":
        choices.append(replace(memory, offload=True))
    for choice in choices:
        if choice.fits(tokens):
            return choice
    raise UserError(
        f"the model and {tokens} tokens of its longest sample do not fit a GPU of {memory.capacity_bytes / GIB:.0f} GB;"
        " use more GPUs, or set train.max_length and train.too_long=drop"
    )


def _link_is_slow(ranks: Ranks) -> bool:
    speed = ranks.link_bytes_per_second()
    slow = ranks.device.type == "cuda" and speed < SLOW_LINK_BYTES_PER_SECOND
    advice = f"; {SLOW_LINK_ADVICE}" if slow else ""
    ranks.say(f"the link between the nodes carries {speed / 1e9:.3g} GB/s{advice}")
    return slow
