"""A model's size, as far as it can be known without the network."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from s1hpc.settings.base import Settings
from s1hpc.settings.files import PACKAGE, read_yaml
from s1hpc.store.files import read_json


class Shape(Settings):
    """The sizes of a dense decoder, under the names of its `config.json`."""

    num_hidden_layers: int
    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    vocab_size: int
    max_position_embeddings: int
    tie_word_embeddings: bool = False

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        heads = config["num_attention_heads"]
        implied = {"num_key_value_heads": heads, "head_dim": config["hidden_size"] // heads}
        return cls(**implied | {name: config[name] for name in cls.model_fields if config.get(name) is not None})

    @property
    def layer_parameters(self) -> int:
        attention = 2 * (self.num_attention_heads + self.num_key_value_heads) * self.head_dim
        return self.hidden_size * (attention + 3 * self.intermediate_size)

    @property
    def parameters(self) -> int:
        embeddings = self.vocab_size * self.hidden_size * (1 if self.tie_word_embeddings else 2)
        return self.num_hidden_layers * self.layer_parameters + embeddings

    @property
    def kv_values_per_token(self) -> int:
        return 2 * self.num_hidden_layers * self.num_key_value_heads * self.head_dim


def known_shape(model: str, profile_env: Mapping[str, str | int] = {}) -> Shape | None:
    """From the model's folder, the shapes that ship in `configs/models.yaml`, or the hub's cache."""
    if Path(model).is_absolute():
        configs = [Path(model) / "config.json"]
    else:
        repository = model.partition("@")[0]
        if declared := read_yaml(PACKAGE / "configs/models.yaml").get(repository):
            return Shape.from_config(declared)
        # As huggingface_hub does; importing it here would fix its settings before a profile's are applied.
        variables = os.environ | {name: str(value) for name, value in profile_env.items()}
        home = variables.get("HF_HOME") or Path(variables.get("XDG_CACHE_HOME", "~/.cache"), "huggingface")
        cache = Path(variables.get("HF_HUB_CACHE") or Path(home, "hub")).expanduser()
        snapshots = Path(cache, f"models--{repository.replace('/', '--')}", "snapshots")
        configs = sorted(snapshots.glob("*/config.json"), key=os.path.getmtime)
    try:
        return Shape.from_config(read_json(configs[-1]))
    except (LookupError, OSError, ValueError):
        return None
