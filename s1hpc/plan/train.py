"""The steps of the train stage: tokenize on a CPU, so that bad data never holds GPUs, then train."""

import math
from importlib.util import find_spec

from s1hpc.errors import UserError
from s1hpc.plan.capacity import Capacity, fewest_gpus
from s1hpc.plan.planner import Estimate, Planner
from s1hpc.plan.rates import training_rate
from s1hpc.settings.train import Train
from s1hpc.store.steps import Allocation

TEXT = ("system", "prompt", "max_length", "too_long")
START_MINUTES = 30
UNKNOWN_MINUTES = 240


def add_steps(plan: Planner, settings: Train) -> None:
    job = plan.job
    plan.add(
        "train",
        "tokenize",
        "train.samples:tokenize",
        key_fields=settings.key_fields(*TEXT),
        needs=["select"] if job.curate else [],
        data=[source.with_columns(settings.columns) for source in settings.data],
        tokenizers=[job.model],
        files=[job.format],
        outputs=["samples.safetensors"],
    )

    each_epoch = job.eval is not None and "epochs" in job.eval.models
    if each_epoch and settings.max_steps:
        raise UserError("eval.models has `epochs`, but train.max_steps may end before they do; remove one of them")
    if missing := [tracker for tracker in settings.trackers if not find_spec(tracker)]:
        raise UserError(f"train.trackers names {missing[0]}, which is not installed; run `pip install {missing[0]}`")
    exports = ["model", *(f"epoch{epoch}" for epoch in range(1, settings.epochs + 1) if each_epoch)]
    allocation, estimate = _allocation(plan, settings, settings.epochs if each_epoch else 1)
    key_fields = {name: value for name, value in settings.key_fields().items() if name not in ("data", "columns")}
    plan.add(
        "train",
        "train",
        "train.steps:train",
        key_fields=key_fields | {"seed": job.seed_of(settings)},
        needs=["tokenize"],
        models=[job.model],
        allocation=allocation,
        publishes="train",
        # Not in the key, so that evaluating other models later leaves a finished training as it is.
        outputs=[f"{export}/config.json" for export in exports],
        estimate=estimate.figures,
        rate_basis=estimate.rate_basis,
    )


def _allocation(plan: Planner, settings: Train, exports: int) -> tuple[Allocation, Estimate]:
    gpu, wanted, shape = plan.cluster.gpu, settings.resources, plan.models["train"].shape
    gpus = wanted.gpus_per_node or (fewest_gpus(shape, settings, gpu) if shape else gpu.per_node)
    if gpus > gpu.per_node and "train" in plan.submitting:
        raise UserError(
            f"train.resources.gpus_per_node is {gpus}, but the profile's gpu.per_node is {gpu.per_node}; "
            f"use --gpus-per-node {gpu.per_node} --nodes {math.ceil(wanted.nodes * gpus / gpu.per_node)}"
        )
    host_gb, minutes, estimate = gpu.host_gb_per_gpu * gpus, UNKNOWN_MINUTES, Estimate()
    if shape:
        if settings.group_size != "auto" and math.gcd(gpus, shape.num_attention_heads) % settings.group_size:
            raise UserError(
                f"train.group_size {settings.group_size} must divide the {gpus} GPUs of a node and the model's "
                f"{shape.num_attention_heads} heads; set it to auto"
            )
        capacity = Capacity(shape, settings, gpu, wanted.nodes, gpus)
        if "train" in plan.submitting:
            capacity.check(wanted.memory_gb or host_gb)
        rate = training_rate(plan.cluster, shape, settings)
        estimate = Estimate(capacity.estimate(_rows(plan, settings), exports, rate.per_second), rate.basis)
        if "gpu_hours" in estimate.figures:
            minutes = START_MINUTES + math.ceil(3 * 60 * estimate.figures["gpu_hours"] / (wanted.nodes * gpus))
    default = Allocation(
        minutes=minutes,
        nodes=wanted.nodes,
        gpus_per_node=gpus,
        tasks_per_node=gpus,
        cpus_per_task=gpu.cpus_per_gpu,
        memory_gb=host_gb,
    )
    return plan.allocation(wanted, default), estimate


def _rows(plan: Planner, settings: Train) -> int | None:
    """The number of samples, if the job declares it."""
    if plan.job.curate:
        return plan.job.curate.size if isinstance(plan.job.curate.size, int) else None
    counts = [source.rows or 0 for source in settings.data]
    return sum(counts) if all(counts) else None
