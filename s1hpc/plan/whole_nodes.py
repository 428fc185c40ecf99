"""Sites that bill more GPUs than a shard asks for: how many shards share a job there, and what the jobs cost.

A slot is the part of a node that one shard works in. The slots of a job are the tasks of its `srun`.
"""

import math
from dataclasses import replace

from s1hpc.settings.cluster import Cluster
from s1hpc.store.steps import Step

CPU_STEP_BASIS = "counted to their limits, since these steps hold GPUs that they do not use"


def partition_of(step: Step, cluster: Cluster) -> str | None:
    network_is_a_partition = cluster.network not in ("compute", "login")
    if step.online and network_is_a_partition:
        return cluster.network
    if step.allocation.partition:
        return step.allocation.partition
    return cluster.gpu.partition if step.allocation.gpus else cluster.cpu.partition


def held_per_node(step: Step, cluster: Cluster) -> int:
    """The GPUs that a job of the step keeps from other jobs, on each of its nodes."""
    gpu, asked = cluster.gpu, step.allocation.gpus_per_node
    if asked:
        return max(asked, gpu.per_node) if gpu.whole_nodes else asked
    if step.online and cluster.network == "login":
        return 0
    partition = partition_of(step, cluster)
    if partition == cluster.cpu.partition and cluster.cpu.gpus_held is not None:
        return cluster.cpu.gpus_held
    if partition == gpu.partition and gpu.whole_nodes:
        return gpu.per_node
    return 0


def slots(step: Step, cluster: Cluster) -> int:
    """How many of the step's shards fit side by side into what one job holds anyway."""
    need, held = step.allocation, held_per_node(step, cluster)
    if need.nodes * need.tasks_per_node > 1:
        return 1
    if need.gpus:
        return held // need.gpus
    by_cpus = held * cluster.gpu.cpus_per_gpu // need.cpus_per_task
    by_memory = held * cluster.gpu.host_gb_per_gpu // need.memory_gb
    return max(min(by_cpus, by_memory), 1)


def jobs_for(shards: int, step: Step, cluster: Cluster) -> int:
    """The jobs that do this many of the step's shards all at once."""
    return math.ceil(shards / slots(step, cluster))


def hours_at_time_limit(step: Step, cluster: Cluster) -> float:
    """The GPU-hours that are billed if every shard takes all of its time."""
    return _gpus_of_all_jobs(step, cluster) * step.allocation.minutes / 60


def with_full_nodes(step: Step, cluster: Cluster) -> Step:
    """With as many more shards as leave no GPU of its last node idle."""
    if not step.allocation.gpus:
        return step
    return replace(step, shards=jobs_for(step.shards, step, cluster) * slots(step, cluster))


def with_billed_hours(step: Step, cluster: Cluster) -> Step:
    """With the GPU-hours that its jobs hold as its estimate, in place of those that they use."""
    held = _gpus_of_all_jobs(step, cluster)
    used = step.shards * step.allocation.gpus
    if held == used:
        return step
    if not used:
        hours = hours_at_time_limit(step, cluster)
        return replace(step, estimate=step.estimate | {"gpu_hours": hours}, rate_basis=CPU_STEP_BASIS)
    if "gpu_hours" not in step.estimate:
        return step
    return replace(step, estimate=step.estimate | {"gpu_hours": step.estimate["gpu_hours"] * held / used})


def idle_gpus_note(step: Step, cluster: Cluster) -> str | None:
    """A line for the plan, if the step works on GPUs and leaves some idle."""
    held = _gpus_of_all_jobs(step, cluster)
    used = step.shards * step.allocation.gpus
    if used in (0, held):
        return None
    return f"On whole nodes, {step.name} uses {used} of the {held} GPUs that it is billed for"


def _gpus_of_all_jobs(step: Step, cluster: Cluster) -> int:
    return jobs_for(step.shards, step, cluster) * step.allocation.nodes * held_per_node(step, cluster)
