"""What a model's config means to each engine. It imports neither torch nor pydantic."""

from collections.abc import Mapping
from importlib.util import find_spec
from math import gcd
from typing import Any

from s1hpc.errors import UserError

ARCHITECTURES = (
    "gemma2",
    "gemma3_text",
    "granite",
    "llama",
    "mistral",
    "olmo2",
    "olmo3",
    "phi3",
    "qwen2",
    "qwen3",
    "qwen3_moe",
    "smollm3",
)
"""Each is tested against `model.generate`. Another could mix tokens outside attention, and be wrong unnoticed."""
INSTALL_VLLM = 'run `pip install ".[vllm]"` in the checkout'


def check_transformers(model: str, config: Mapping[str, Any], context: int) -> None:
    reason = _transformers_refusal(config, context)
    if reason:
        fix = "set the engine to vllm" if find_spec("vllm") else f"{INSTALL_VLLM}, and set the engine to vllm"
        raise UserError(f"the transformers engine cannot run {model}: {reason}; {fix}")


def _transformers_refusal(config: Mapping[str, Any], context: int) -> str | None:
    if config.get("model_type") not in ARCHITECTURES:
        return f"its architecture is {config.get('model_type')}, and not one of {', '.join(ARCHITECTURES)}"
    if config.get("use_bidirectional_attention"):
        return "its attention is not causal"
    ropes = config.get("rope_parameters") or config.get("rope_scaling") or {}
    by_layer = [rope for rope in ropes.values() if isinstance(rope, dict)]
    for rope in by_layer or [ropes]:
        kind = rope.get("rope_type") or rope.get("type")
        # Beyond this length, these two change the encoding of all positions with the longest sequence in the batch.
        fixed_until = context
        if kind == "dynamic":
            fixed_until = config.get("max_position_embeddings", context)
        elif kind == "longrope":
            fixed_until = {**config, **rope}.get("original_max_position_embeddings", 0)
        if context > fixed_until:
            return f"its {kind} position encoding changes beyond {fixed_until} tokens"
    return None


def tensor_parallelism(config: Mapping[str, Any], gpus: int) -> int:
    """All the GPUs, or else the largest power of two of them over which the model's heads can be split."""
    config = config.get("text_config", config)
    size = gcd(2 ** (gpus.bit_length() - 1), config.get("num_attention_heads", 0))
    key_heads = config.get("num_key_value_heads") or size
    return size if size % key_heads == 0 else gcd(size, key_heads)
