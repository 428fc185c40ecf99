"""A stock transformers model, run on packed spans over one KV cache."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface, AutoConfig, AutoModelForCausalLM
from transformers.utils.logging import disable_progress_bar

from s1hpc.engines.architectures import check_transformers
from s1hpc.engines.embedded.attention import Group, Packing, Span, attend, grouped
from s1hpc.engines.embedded.linear import speed_up
from s1hpc.errors import UserError, WorkError

# Not cuDNN's, which builds a plan for each new shape: the lengths change with every step.
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
GIB = 2**30

IMPLEMENTATION = "s1hpc_slots"
AttentionInterface.register(IMPLEMENTATION, attend)


class PackedModel:
    def __init__(
        self, folder: Path, device: str, dtype: str, context: int, cache_gib: float | None, most_slots: int
    ) -> None:
        config = AutoConfig.from_pretrained(folder)
        check_transformers(str(folder), config.to_dict(), context)
        disable_progress_bar()
        self._model: Any = AutoModelForCausalLM.from_pretrained(
            folder,
            dtype=dtype,
            attn_implementation=IMPLEMENTATION,
            device_map="balanced" if device == "cuda" else "cpu",
        )
        self.device: torch.device = self._model.device
        self.dtype: torch.dtype = self._model.dtype
        homes = [next(layer.parameters()).device for layer in self._model.model.layers]
        self.devices = len(set(homes))
        if any(parameter.device.type != device for parameter in self._model.parameters()):
            raise WorkError(f"{folder} does not fit in the memory of the GPUs; ask for more of them")

        slot = (2, config.num_key_value_heads, self._model.model.layers[0].self_attn.head_dim)
        slot_bytes = torch.Size(slot).numel() * self.dtype.itemsize
        if cache_gib is not None:
            slots = cache_gib * GIB / (slot_bytes * len(homes))
        elif device == "cuda":
            slots = min(0.8 * torch.cuda.mem_get_info(gpu)[0] / (slot_bytes * n) for gpu, n in Counter(homes).items())
        else:
            slots = max(context, 2 * GIB / (slot_bytes * len(homes)))
        if slots < context:
            raise UserError(
                f"the KV cache holds {int(slots)} tokens, less than one sequence of {context}; "
                "lower the budgets, or raise the engine argument cache_gib or the number of GPUs"
            )
        self.capacity = min(int(slots), most_slots)
        self._cache = [torch.empty(self.capacity + 1, *slot, dtype=self.dtype, device=home) for home in homes]

        # A CPU wants a group's keys to stay in its own cache. A GPU wants few calls, even at the price of padding.
        self._group_slots = (GIB // 2 if device == "cuda" else 2**22) // slot_bytes
        self._padding = 2**15 if device == "cuda" else 2**9
        if device == "cpu":
            speed_up(self._model)

    @torch.inference_mode()
    @sdpa_kernel(KERNELS)
    def logits(self, spans: Sequence[Span], wanted: Sequence[int]) -> Tensor:
        """Compute spans, sorted by falling shape, and return the logits that follow those at the indices `wanted`."""
        groups = [Group(group, self.device) for group in grouped(spans, self._group_slots, self._padding)]
        ends = list(accumulate(len(span.tokens) for span in spans))
        tokens, positions, writes = torch.tensor(
            [
                [token for span in spans for token in span.tokens],
                [at for span in spans for at in range(len(span.path) - len(span.tokens), len(span.path))],
                [slot for span in spans for slot in span.writes],
            ],
            device=self.device,
        )
        logits: Tensor = self._model(
            input_ids=tokens[None],
            position_ids=positions[None],
            # A list, because a tensor would be moved to the first GPU, and the states are on the last.
            logits_to_keep=[ends[index] - 1 for index in wanted],
            use_cache=False,
            packing=Packing(self._cache, writes, groups),
        ).logits
        return logits[0]
