"""What a GPU step needs of its node: a driver that can run torch's kernels, and a compiler."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context

import torch

from s1hpc.cards import USABLE_SHARE, nominal_memory_gb
from s1hpc.errors import WorkError
from s1hpc.rehearse.checklist import CARD_FILE, COMPILER, DRIVER, Checklist
from s1hpc.settings.job import Job
from s1hpc.store.files import write_json
from s1hpc.store.task import Device, Task
from s1hpc.train.compiler import COMPILER_FIX, compiler_fault
from s1hpc.train.ranks import own_device
from s1hpc.worker.environment import driver_cuda_version


@dataclass(frozen=True, kw_only=True)
class FoundCard:
    name: str
    memory_gb: float


@dataclass(frozen=True, kw_only=True)
class Node:
    card: str
    compiler_failed: bool


def look_at_card(job: Job, task: Task) -> None:
    checks = Checklist(task.folder)
    checks.begin(DRIVER)
    card = _try_card()
    write_json(task.folder / CARD_FILE, {"name": card.name, "memory_gb": nominal_memory_gb(card.name, card.memory_gb)})
    _check_card(checks, card, profile_gb=None)


def check_node(checks: Checklist, device: Device, profile_gb: float | None, needs_compiler: bool) -> Node:
    if device == "cpu":
        checks.begin(DRIVER)
        checks.skipped(f"the step computes on the CPU, with torch {torch.__version__}")
        fault = _check_compiler(checks, needs_compiler, lambda: _compiler_fault(device))
        return Node(card="a CPU", compiler_failed=bool(fault))

    # In a child, so that the trainer or engine starts as in a real step: with CUDA untouched, and all memory free.
    with ProcessPoolExecutor(1, get_context("spawn")) as child:
        checks.begin(DRIVER)
        card = child.submit(_try_card).result()
        _check_card(checks, card, profile_gb)
        fault = _check_compiler(checks, needs_compiler, lambda: child.submit(_compiler_fault, device).result())
    return Node(card=card.name, compiler_failed=bool(fault))


def _check_card(checks: Checklist, card: FoundCard, profile_gb: float | None) -> None:
    found = f"{card.name} with {card.memory_gb:.0f} GB"
    if profile_gb and card.memory_gb < USABLE_SHARE * profile_gb:
        checks.failed(
            f"the GPU is {found}, and the plan counts on {profile_gb:g}; "
            "set gpu.type or gpu.memory_gb in the cluster profile"
        )
    elif torch.version.cuda:
        major, minor = driver_cuda_version()
        checks.passed(f"{found}; a driver for CUDA {major}.{minor}; torch {torch.__version__}")
    else:
        checks.passed(f"{found}; torch {torch.__version__}")


def _check_compiler(checks: Checklist, needed: bool, find_fault: Callable[[], str | None]) -> str | None:
    checks.begin(COMPILER)
    if not needed:
        checks.skipped("the step compiles nothing")
        return None
    fault = find_fault()
    if fault:
        checks.failed(f"the compiler does not work ({fault}); {COMPILER_FIX}")
    else:
        checks.passed("torch.compile built and ran a kernel")
    return fault


def _try_card() -> FoundCard:
    device = own_device("cuda")
    try:
        torch.cuda.set_device(device)
        square = torch.ones(64, 64, device=device)
        (square @ square).sum().item()
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        raise WorkError(
            f"torch {torch.__version__} cannot compute on the GPU ({cause}); "
            "install a torch that is built for this card and driver, or ask for another gpu.type"
        ) from None
    properties = torch.cuda.get_device_properties(device)
    return FoundCard(name=properties.name, memory_gb=properties.total_memory / 2**30)


def _compiler_fault(device: Device) -> str | None:
    return compiler_fault(own_device(device))
