"""Whether `torch.compile` works on this node, which takes a C compiler and Python's headers."""

import torch
from torch import Tensor

from s1hpc.errors import WorkError
from s1hpc.train.ranks import Ranks

COMPILER_FIX = "install gcc, g++ and Python's headers on the nodes, or load them in the profile's setup"
MOST_FAULT_CHARACTERS = 300


def _probe(values: Tensor) -> Tensor:
    return (2 * values).sin()


def compiler_fault(device: torch.device) -> str | None:
    """Compile and run a tiny function, and return why that failed, if it did."""
    try:
        # A cached kernel would load without a compiler, and hide that the next one cannot be built.
        with torch.compiler.config.patch(force_disable_caches=True):  # type: ignore[attr-defined]
            torch.compile(_probe, fullgraph=True)(torch.ones(8, device=device))
    except Exception as error:  # Each tool of the chain fails in its own way.
        first_paragraph = str(error).partition("\n\n")[0]
        return " ".join(first_paragraph.split())[:MOST_FAULT_CHARACTERS]
    return None


def choose_compiled(wanted: bool | str, ranks: Ranks) -> bool:
    """Whether the layers are compiled. The same on every rank."""
    if wanted is False:
        return False
    if wanted == "auto" and ranks.device.type != "cuda":
        return False
    fault = compiler_fault(ranks.device)
    if not ranks.all_reduce_any(fault is not None):
        return True
    if not fault:
        fault = "it failed on another rank"
    verdict = f"the compiler does not work ({fault})"
    if wanted is True:
        raise WorkError(f"{verdict}; {COMPILER_FIX}, or set train.compile=auto")
    ranks.print0(f"{verdict}, so the layers run uncompiled, which is slower; {COMPILER_FIX}")
    return False
