"""Chooses an engine and starts it. Nothing heavy is imported until then."""

import runpy
from collections.abc import Mapping
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from s1hpc.engines.base import Engine
from s1hpc.errors import UserError


def resolve_engine(name: str, device: str) -> str:
    """`vllm` or `transformers`."""
    # By module, since builds of vLLM go under several distribution names.
    installed = find_spec("vllm") is not None
    if name == "auto":
        return "vllm" if installed and device == "cuda" else "transformers"
    if name not in ("vllm", "transformers"):
        raise UserError(f"there is no engine {name!r}; use auto, vllm or transformers")
    if name == "vllm" and not installed:
        raise UserError('vLLM is missing; run `pip install ".[vllm]"` in the checkout, or use engine transformers')
    return name


def engine_version(name: str) -> str:
    """The `__version__` of an installed engine's library, which is not imported."""
    if name != "vllm":
        return metadata.version(name)
    # Not from the metadata: builds go under several distribution names, and add such suffixes as `+cu129` there.
    spec = find_spec("vllm")
    assert spec and spec.origin, "vLLM is not installed"
    version: str = runpy.run_path(str(Path(spec.origin).with_name("_version.py")))["__version__"]
    return version


def open_engine(
    name: str,
    folder: Path,
    *,
    device: str,
    dtype: str,
    context: int,
    vocabulary: int,
    arguments: Mapping[str, Any] = {},
) -> Engine:
    """Load the model in `folder` onto the CPU or all visible GPUs. The caller closes the engine.

    A prompt and its output together hold at most `context` tokens. Ids from `vocabulary` up are never produced.
    `arguments` are vLLM's engine arguments, or the fields of `embedded.Limits`.
    """
    if resolve_engine(name, device) == "vllm":
        from s1hpc.engines.vllm import VllmEngine

        return VllmEngine(folder, device, dtype, context, vocabulary, arguments)

    from s1hpc.engines.embedded.engine import EmbeddedEngine

    return EmbeddedEngine(folder, device, dtype, context, vocabulary, arguments)
