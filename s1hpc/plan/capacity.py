"""Whether a training job fits its GPUs, and what it will use. Models of a run, made before any data is read."""

import math
from dataclasses import dataclass, replace

from s1hpc.errors import UserError
from s1hpc.settings.cluster import GpuNodes
from s1hpc.settings.shapes import Shape
from s1hpc.settings.train import Train
from s1hpc.train.memory import GIB, Memory, flops, widest_group

TYPICAL_TOKENS = 5600
"""The mean length of a sample of s1K, which stands in for lengths that are not known yet."""
HOST_BYTES_PER_OFFLOADED_PARAMETER = 22.4
"""16, and room for pinned weights and gradients, whose blocks torch rounds up to powers of two."""
OFFLOADED_PARAMETERS_PER_SECOND = 4e8
"""How fast a rank copies its shard over PCIe and updates it on the CPU: an assumption, not a measurement."""
MOST_NODES = 64


@dataclass(frozen=True)
class Capacity:
    shape: Shape
    settings: Train
    gpu: GpuNodes
    nodes: int
    gpus_per_node: int

    def memory(self, offload: bool) -> Memory:
        shards = self.gpus_per_node * (1 if self.settings.sharding == "node" else self.nodes)
        value_bytes = 4 if self.settings.dtype == "float32" else 2
        compiled = self.settings.compile is not False
        return Memory(self.shape, self.gpu.memory_gb * GIB, shards, offload, value_bytes, compiled)

    @property
    def group_size(self) -> int:
        wanted = self.settings.group_size
        return widest_group(self.gpus_per_node, self.shape) if wanted == "auto" else wanted

    @property
    def longest_share(self) -> int:
        """One GPU's tokens of the longest sample that is allowed, or of a long trace if no limit is set."""
        longest = self.settings.max_length or min(self.shape.max_position_embeddings, 2 * TYPICAL_TOKENS)
        return math.ceil(longest / self.group_size)

    @property
    def fits_gpus(self) -> bool:
        return self.memory(offload=False).fits(self.longest_share)

    @property
    def offloads(self) -> bool:
        return not self.fits_gpus if self.settings.offload == "auto" else self.settings.offload

    @property
    def offloaded_gb(self) -> float:
        """Host memory that each node gives to the model."""
        share = self.gpus_per_node / self.memory(offload=True).shards
        return self.offloads * HOST_BYTES_PER_OFFLOADED_PARAMETER * self.shape.parameters * share / GIB

    def check(self, host_gb: int) -> None:
        fits = self.memory(self.offloads).fits(self.longest_share)
        if fits and self.offloaded_gb <= host_gb:
            return
        larger = (replace(self, nodes=nodes) for nodes in range(self.nodes + 1, MOST_NODES + 1))
        enough = next((f"use --nodes {other.nodes}" for other in larger if other.fits_gpus), None)
        fix = enough or "use more GPUs a node, or a lower train.max_length"
        if fits:
            more_host_memory = f"--set train.resources.memory_gb={math.ceil(self.offloaded_gb)}"
            if self.settings.offload is True:
                raise UserError(f"offloading needs more than the {host_gb} GB of a node; use {more_host_memory}")
            fix += f", or offload to the host with {more_host_memory}"
        raise UserError(
            f"training {self.shape.parameters / 1e9:.1f}B parameters does not fit {self.nodes} x {self.gpus_per_node} "
            f"GPUs of {self.gpu.memory_gb:g} GB; {fix}"
        )

    def gpu_seconds_per_sample(self, flops_per_second: float) -> float:
        seconds = flops(self.shape, TYPICAL_TOKENS) / flops_per_second
        if self.offloads:
            # Each replica of the model goes through host memory once a step.
            replicas = self.nodes * self.gpus_per_node / self.memory(offload=True).shards
            step_seconds = replicas * self.shape.parameters / OFFLOADED_PARAMETERS_PER_SECOND
            seconds += step_seconds / self.settings.batch_size
        return seconds

    def estimate(self, rows: int | None, exports: int, flops_per_second: float) -> dict[str, float]:
        memory, settings = self.memory(self.offloads), self.settings
        share = math.ceil(settings.batch_size * TYPICAL_TOKENS / (self.nodes * self.gpus_per_node))
        tokens = max(self.longest_share, min(share, memory.pass_tokens()))
        accumulating = tokens < share
        peak_bytes = memory.peak_bytes(tokens, memory.least_recomputed(tokens, accumulating), accumulating)
        samples = min(settings.epochs * (rows or math.inf), settings.batch_size * (settings.max_steps or math.inf))
        gpu_hours = samples * self.gpu_seconds_per_sample(flops_per_second) / 3600
        # A checkpoint takes 12 bytes a parameter and an export 2. Any job may be warned and save one checkpoint. In a
        # job long enough to save by the clock, that stays until the next is whole.
        twice = 60 * gpu_hours / (self.nodes * self.gpus_per_node) > settings.checkpoint_minutes
        disk_bytes = (12 + 2 * (exports - 1) + (12 if twice else 2)) * self.shape.parameters
        estimate = {"gpu_memory_gb": peak_bytes / GIB, "disk_gb": disk_bytes / 1e9}
        return estimate | {"gpu_hours": gpu_hours} if math.isfinite(gpu_hours) else estimate


def fewest_gpus(shape: Shape, settings: Train, gpu: GpuNodes) -> int:
    """The GPUs of each node that hold the job without offloading, or else all of them."""
    group = 1 if settings.group_size == "auto" else settings.group_size
    counts = (count for count in range(group, gpu.per_node, group) if gpu.per_node % count == 0)
    nodes = settings.resources.nodes
    return next((count for count in counts if Capacity(shape, settings, gpu, nodes, count).fits_gpus), gpu.per_node)
