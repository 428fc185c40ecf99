"""A model's size, counted from its `config.json`."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import PositiveInt

from s1hpc.models.files import Config, find_model, text_config
from s1hpc.settings.base import Settings

OTHER_NAMES = {
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers"),
    "hidden_size": ("n_embd", "n_embed", "d_model"),
    "intermediate_size": ("n_inner", "ffn_dim", "ffn_hidden_size"),
    "num_attention_heads": ("n_head", "n_heads", "num_heads"),
    "num_key_value_heads": ("num_kv_heads", "multi_query_group_num"),
    "max_position_embeddings": ("n_positions", "max_seq_len", "seq_length"),
    "num_experts": ("num_local_experts", "n_routed_experts", "moe_num_experts"),
    "n_shared_experts": ("num_shared_experts", "moe_num_shared_experts"),
}
UNSTATED: dict[str, dict[str, Any]] = {
    **{name: {"tie_word_embeddings": True} for name in ("bloom", "gemma", "gemma2", "gpt2", "opt")},
    "llama4_text": {"n_shared_experts": 1},
    "gemma3_text": {
        "tie_word_embeddings": True,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "vocab_size": 262208,
        "max_position_embeddings": 131072,
        "sliding_window_pattern": 6,
    },
}
"""By model type, the defaults that its files on the hub leave out."""
UNGATED = {
    *("apertus", "arcee", "bloom", "codegen", "falcon", "gpt2", "gpt_bigcode", "gpt_neo", "gpt_neox", "gptj", "mpt"),
    *("jais2", "nemotron", "opt", "persimmon", "phi", "starcoder2"),
}
"""Model types whose MLP has two matrices, and not three."""
UNCOUNTABLE = (
    *("is_encoder_decoder", "hybrid_override_pattern", "layers_block_type", "block_configs", "block_types"),
    *("attn_layer_period", "mamba_d_state", "hidden_size_per_layer_input", "zero_expert_num", "keep_window_size"),
)
"""Keys of models that are no stack of like layers, each with attention and an MLP."""
USUAL_POSITIONS = 2048


class Shape(Settings):
    """The sizes of a decoder. Those that its `config.json` states have their names from there."""

    num_hidden_layers: PositiveInt
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt
    head_dim: PositiveInt
    vocab_size: PositiveInt
    max_position_embeddings: PositiveInt
    tie_word_embeddings: bool
    layer_parameters: PositiveInt
    """The mean over the layers, with every expert, and without norms and biases."""
    kv_values_per_token: int
    """In the layers that attend to the whole context."""
    quantised_bits: PositiveInt | None
    """Of a weight in the layers."""

    @classmethod
    def from_config(cls, config: Config) -> Self:
        sizes = _with_usual_names(text_config(config))
        if any(sizes.get(key) for key in UNCOUNTABLE):
            raise ValueError("its layers are of several kinds")
        stated = {name: sizes[name] for name in cls.model_fields if name in sizes}
        counted = {
            "layer_parameters": _attention_parameters(sizes) + _mlp_parameters(sizes),
            "kv_values_per_token": _kv_values_per_token(sizes),
            "quantised_bits": _quantised_bits(sizes.get("quantization_config")),
        }
        return cls(**stated | counted)

    @property
    def embedding_parameters(self) -> int:
        """With the output layer, unless it shares their matrix."""
        matrices = 1 if self.tie_word_embeddings else 2
        return matrices * self.vocab_size * self.hidden_size

    @property
    def parameters(self) -> int:
        return self.num_hidden_layers * self.layer_parameters + self.embedding_parameters

    def weight_bytes(self, value_bytes: int) -> float:
        layer_value_bytes = self.quantised_bits / 8 if self.quantised_bits else value_bytes
        layers = self.num_hidden_layers * self.layer_parameters * layer_value_bytes
        return layers + self.embedding_parameters * value_bytes


def shape_of(config: Config) -> Shape | None:
    """`None` where the config does not tell."""
    try:
        return Shape.from_config(config)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):  # A foreign file may hold anything.
        return None


def known_shape(model: str, profile_env: Mapping[str, str | int] = {}) -> Shape | None:
    files = find_model(model, profile_env)
    if files is None:
        return None
    return shape_of(files.config)


def _with_usual_names(config: Config) -> dict[str, Any]:
    """Every size under Llama's name for it, with those that are only implied filled in."""
    sizes = {name: value for name, value in config.items() if value is not None}
    for name, others in OTHER_NAMES.items():
        for other in others:
            if other in sizes:
                sizes.setdefault(name, sizes[other])
    sizes = UNSTATED.get(sizes.get("model_type", ""), {}) | sizes
    if sizes.get("model_type") in UNGATED:
        sizes.setdefault("intermediate_size", 4 * sizes["hidden_size"])
    if sizes.get("multi_query") and not sizes.get("new_decoder_architecture"):
        sizes["num_key_value_heads"] = 1
    if "intermediate_size" not in sizes:
        sizes["intermediate_size"] = sizes["moe_intermediate_size"]
    sizes.setdefault("num_key_value_heads", sizes["num_attention_heads"])
    sizes.setdefault("head_dim", sizes["hidden_size"] // sizes["num_attention_heads"])
    sizes.setdefault("max_position_embeddings", USUAL_POSITIONS)
    sizes.setdefault("tie_word_embeddings", False)
    return sizes


def _attention_parameters(sizes: Config) -> int:
    hidden = int(sizes["hidden_size"])
    heads = int(sizes["num_attention_heads"])
    if "kv_lora_rank" not in sizes:
        queries_and_output = 2 * hidden * heads * sizes["head_dim"]
        keys_and_values = 2 * hidden * sizes["num_key_value_heads"] * sizes["head_dim"]
        return int(queries_and_output + keys_and_values)

    # Latent attention, as DeepSeek's: keys and values, and perhaps queries, pass through a low rank.
    rank = sizes["kv_lora_rank"]
    rotated = sizes["qk_rope_head_dim"]
    unrotated = sizes["qk_nope_head_dim"]
    query_width = heads * (rotated + unrotated)
    queries = hidden * query_width
    if "q_lora_rank" in sizes:
        queries = sizes["q_lora_rank"] * (hidden + query_width)
    keys_and_values = hidden * (rank + rotated) + rank * heads * (unrotated + sizes["v_head_dim"])
    output = heads * sizes["v_head_dim"] * hidden
    return int(queries + keys_and_values + output)


def _mlp_parameters(sizes: Config) -> int:
    """The mean over the layers, some of which may be dense in a mixture of experts."""
    matrices = 2 if sizes.get("model_type") in UNGATED else 3
    layers = sizes["num_hidden_layers"]
    dense_width = sizes.get("intermediate_size_mlp", sizes["intermediate_size"])
    total_width = layers * dense_width
    if sizes.get("num_experts"):
        expert_width = sizes.get("moe_intermediate_size", sizes["intermediate_size"])
        experts = sizes["num_experts"] + sizes.get("n_shared_experts", 0)
        sparse_width = experts * expert_width + sizes.get("shared_expert_intermediate_size", 0)
        period = sizes.get("interleave_moe_layer_step") or sizes.get("decoder_sparse_step") or 1
        sparse_layers = (layers - sizes.get("first_k_dense_replace", 0)) // period
        total_width += sparse_layers * (sparse_width - dense_width)
    # parameters = matrices * hidden size * mean width
    return int(matrices * sizes["hidden_size"] * total_width // layers)


def _kv_values_per_token(sizes: Config) -> int:
    """Each layer of full attention caches a key and a value for each KV head, or else one latent vector."""
    layers = sizes["num_hidden_layers"]
    if "layer_types" in sizes:
        layers = sum(1 for kind in sizes["layer_types"] if kind in ("full_attention", "attention"))
    elif isinstance(sizes.get("sliding_window_pattern"), int):
        layers //= sizes["sliding_window_pattern"]
    if "kv_lora_rank" in sizes:
        return int(layers * (sizes["kv_lora_rank"] + sizes["qk_rope_head_dim"]))
    return int(layers * 2 * sizes["num_key_value_heads"] * sizes["head_dim"])


def _quantised_bits(quantisation: Config | None) -> int | None:
    if not quantisation:
        return None
    groups = quantisation.get("config_groups")
    if groups:
        first_group = next(iter(groups.values()))
        return int(first_group["weights"]["num_bits"])
    if "bits" in quantisation:
        return int(quantisation["bits"])
    method = f"{quantisation.get('quant_method')} {quantisation.get('quant_algo')}".lower()
    if quantisation.get("load_in_4bit") or "fp4" in method:
        return 4
    return 8
