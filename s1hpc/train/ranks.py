"""The processes of a training job: joining them, and the few things that they must agree on."""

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

PATIENCE = timedelta(minutes=30)
"""How long a rank waits for the others. Saving 400 GB to a busy file system has to fit in it."""


@dataclass(frozen=True)
class Ranks:
    rank: int
    size: int
    per_node: int
    device: torch.device

    @property
    def first(self) -> bool:
        return self.rank == 0

    def most(self, *values: float) -> list[float]:
        """The largest of each value over the ranks. For a flag: whether any rank has it."""
        gathered = torch.tensor(values, dtype=torch.float64, device=self.device)
        dist.all_reduce(gathered, dist.ReduceOp.MAX)
        return gathered.tolist()

    def wait(self) -> None:
        self.most(0)

    def say(self, line: str) -> None:
        if self.first:
            print(line, flush=True)

    def link_bytes_per_second(self) -> float:
        """The bus bandwidth of an all-reduce, as nccl-tests defines it. The same figure on every rank."""
        message = torch.zeros(2**26 if self.device.type == "cuda" else 2**18, device=self.device)
        seconds = []
        for _ in range(3):  # The first also opens the connections.
            self.wait()
            start = time.perf_counter()
            dist.all_reduce(message)
            message[0].item()
            seconds.append(time.perf_counter() - start)
        return 2 * message.nbytes * (self.size - 1) / self.size / self.most(min(seconds))[0]


def own_device(device_type: str) -> torch.device:
    """This rank's GPU, or the CPU."""
    if device_type != "cuda":
        return torch.device("cpu")
    # Where Slurm binds GPUs to tasks, each sees only its own.
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())


@contextmanager
def joined(device_type: str, patience: timedelta = PATIENCE) -> Iterator[Ranks]:
    """Join the ranks that the environment names, as torchrun would set it. With none named, work alone."""
    if device_type == "cuda":
        if "PYTORCH_ALLOC_CONF" not in os.environ:  # Each pass has new sizes, which would fragment fixed segments.
            os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
        torch.cuda.set_device(own_device(device_type))
    device = own_device(device_type)
    backend = "nccl" if device_type == "cuda" else "gloo"
    ours = not dist.is_initialized()
    if ours and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        _connect(backend, device, patience)
    elif ours:
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)  # type: ignore[attr-defined]
    try:
        size = dist.get_world_size()
        yield Ranks(dist.get_rank(), size, int(os.environ.get("LOCAL_WORLD_SIZE", size)), device)
    finally:
        # After an error the other ranks may be inside a collective, and NCCL would wait for them before we report it.
        if ours and (backend == "gloo" or not sys.exception()):
            dist.destroy_process_group()


def _connect(backend: str, device: torch.device, patience: timedelta) -> None:
    try:
        dist.init_process_group(backend, timeout=patience)
        # NCCL opens no connection before the first collective.
        dist.all_reduce(torch.zeros(1, device=device))
    except RuntimeError as error:
        variable = f"{backend.upper()}_SOCKET_IFNAME"
        cause = " ".join(str(error).partition("Exception raised from")[0].split())[:400]
        raise WorkError(
            f"the ranks cannot connect over network interface {os.environ.get(variable, '(the default)')}: {cause}; "
            f"set {variable} in the profile's env to an interface that joins the nodes"
        ) from error
