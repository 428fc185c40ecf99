"""Whether a model's engine will start, as far as can be told with neither GPUs nor weights."""

import os
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from s1hpc.engines.architectures import INSTALL_VLLM, check_transformers
from s1hpc.engines.registry import resolve_engine
from s1hpc.errors import UserError
from s1hpc.models.files import Config, find_model
from s1hpc.models.shapes import shape_of

LARGE_PARAMETERS = 5e9
"""Above this, `auto` does not spend GPU-hours on the slower engine."""
UNMASKING_ARGUMENTS = ("worker_extension_cls", "enable_batch_sharded_sampling")
"""The first would replace `VocabularyLimit`. With the second, its hook sees only one GPU's slice of the vocabulary."""


def check_decoder(model: str, config: Config) -> None:
    if config.get("is_encoder_decoder"):
        raise UserError(f"{model} is an encoder-decoder ({config.get('model_type')}); use a decoder-only chat model")


def check_vllm_arguments(arguments: Mapping[str, Any]) -> None:
    for name in UNMASKING_ARGUMENTS:
        if arguments.get(name):
            raise UserError(f"with {name}, vLLM could write ids that the tokenizer lacks; remove that engine argument")


def require_vllm_if_large(model: str, config: Config, setting: str, device: str | None) -> None:
    shape = shape_of(config)
    if setting != "auto" or device != "cuda" or find_spec("vllm"):
        return
    if shape and shape.parameters > LARGE_PARAMETERS:
        raise UserError(
            f"vLLM is not installed, and {model} is too large to decode quickly without it; "
            f"{INSTALL_VLLM}, or set the engine to transformers"
        )


def check_engine(
    model: str, folder: Path, device: str | None, setting: str, context: int, arguments: Mapping[str, Any]
) -> None:
    """This imports the engine's libraries, and so takes seconds. `device` is None where it is not known yet."""
    files = find_model(str(folder))
    if files is None:
        raise UserError(f"{model} has no readable config.json; name a folder from `save_pretrained`")
    check_decoder(model, files.config)
    require_vllm_if_large(model, files.config, setting, device)
    # Where the device is not known, vLLM's check stands for both: it refuses less.
    if resolve_engine(setting, device or "cuda") == "vllm":
        _check_vllm(model, files.config, arguments)
        return
    from transformers import AutoConfig

    from s1hpc.engines.embedded.engine import Limits

    Limits.from_arguments(arguments)
    check_transformers(model, files.config, context)
    check_transformers(model, AutoConfig.from_pretrained(folder).to_dict(), context)  # Now with the class's defaults.


def _check_vllm(model: str, config: Config, arguments: Mapping[str, Any]) -> None:
    """vLLM runs the architectures of its registry, and others through transformers or the model's own code."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    if config.get("model_type") in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        return
    if arguments.keys() & {"trust_remote_code", "hf_overrides", "model_impl"}:
        return
    from s1hpc.engines.vllm import ENVIRONMENT

    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    from vllm import ModelRegistry

    architectures = config.get("architectures") or []
    if not set(architectures) & set(ModelRegistry.get_supported_archs()):
        named = ", ".join(architectures) or config.get("model_type")
        raise UserError(f"vLLM does not know the architecture of {model}, {named}; use another model, or a newer vLLM")
