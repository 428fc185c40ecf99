"""The processes of a training job: their process group, and the collectives by which they agree."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist

from s1hpc.errors import WorkError

COLLECTIVE_TIMEOUT = timedelta(minutes=30)
"""How long a rank waits for the others. Saving 400 GB to a busy file system has to fit in it."""
BACKENDS = {"cuda": "nccl", "cpu": "gloo"}
LINK_TEST_VALUES = {"cuda": 2**26, "cpu": 2**18}
"""In float32: 256 MiB and 1 MiB."""
LINK_TEST_REPEATS = 3
"""The fastest counts, since the first also opens the connections."""
MOST_CAUSE_CHARACTERS = 400


@dataclass(frozen=True, kw_only=True)
class Ranks:
    """This process among the others. Every rank must call the same collectives in the same order."""

    rank: int
    world_size: int
    per_node: int
    device: torch.device

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def all_reduce_max(self, value: float) -> float:
        tensor = torch.tensor([value], dtype=torch.float64, device=self.device)
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return tensor.item()

    def all_reduce_min(self, value: float) -> float:
        return -self.all_reduce_max(-value)

    def all_reduce_any(self, flag: bool) -> bool:
        return self.all_reduce_max(float(flag)) > 0

    def barrier(self) -> None:
        self.all_reduce_max(0)

    def print0(self, line: str) -> None:
        if self.is_first:
            print(line, flush=True)

    def link_bytes_per_second(self) -> float:
        """The bus bandwidth of an all-reduce, as nccl-tests defines it. The same figure on every rank."""
        message = torch.zeros(LINK_TEST_VALUES[self.device.type], device=self.device)
        timings = []
        for _ in range(LINK_TEST_REPEATS):
            self.barrier()
            start = time.perf_counter()
            dist.all_reduce(message)
            message[0].item()  # Waits for the GPU.
            timings.append(time.perf_counter() - start)
        seconds = self.all_reduce_max(min(timings))
        # In a ring of n ranks, each sends 2 (n - 1) / n times the message.
        bytes_sent = 2 * message.nbytes * (self.world_size - 1) / self.world_size
        return bytes_sent / seconds


def own_device(device_type: str) -> torch.device:
    """This rank's GPU, or the CPU."""
    if device_type != "cuda":
        return torch.device("cpu")
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    # Where Slurm binds GPUs to tasks, each sees only its own.
    return torch.device("cuda", local_rank % torch.cuda.device_count())


@contextmanager
def process_group(device_type: str, timeout: timedelta = COLLECTIVE_TIMEOUT) -> Iterator[Ranks]:
    """Join the ranks that the environment names, as torchrun would set it. With none named, work alone."""
    if device_type == "cuda":
        if "PYTORCH_ALLOC_CONF" not in os.environ:  # Each pass has new sizes, which would fragment fixed segments.
            os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
        torch.cuda.set_device(own_device(device_type))
    device = own_device(device_type)
    backend = BACKENDS[device.type]
    owns_group = not dist.is_initialized()
    if owns_group:
        _init_process_group(backend, device, timeout)
    try:
        world_size = dist.get_world_size()
        per_node = int(os.environ.get("LOCAL_WORLD_SIZE", world_size))
        yield Ranks(rank=dist.get_rank(), world_size=world_size, per_node=per_node, device=device)
    finally:
        # After an error the other ranks may be inside a collective, and NCCL would wait for them before we report it.
        would_hang = backend == "nccl" and sys.exception() is not None
        if owns_group and not would_hang:
            dist.destroy_process_group()


def _init_process_group(backend: str, device: torch.device, timeout: timedelta) -> None:
    if int(os.environ.get("WORLD_SIZE", 1)) <= 1:
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)  # type: ignore[attr-defined]
        return
    try:
        dist.init_process_group(backend, timeout=timeout)
        # NCCL opens no connection before the first collective.
        dist.all_reduce(torch.zeros(1, device=device))
    except RuntimeError as error:
        variable = f"{backend.upper()}_SOCKET_IFNAME"
        interface = os.environ.get(variable, "(the default)")
        without_stack = str(error).partition("Exception raised from")[0]
        cause = " ".join(without_stack.split())[:MOST_CAUSE_CHARACTERS]
        raise WorkError(
            f"the ranks cannot connect over network interface {interface}: {cause}; "
            f"set {variable} in the profile's env to an interface that joins the nodes"
        ) from error
