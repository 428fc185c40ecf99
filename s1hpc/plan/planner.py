"""What every stage's plan uses to describe a step: keys, sources and allocations."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from s1hpc.plan.capacity import engine_gpus
from s1hpc.plan.models import StepModel
from s1hpc.plan.rates import decoding_rate
from s1hpc.settings.base import Resources
from s1hpc.settings.cluster import Cluster
from s1hpc.settings.job import Job
from s1hpc.settings.sources import Source
from s1hpc.store.files import digest, fingerprint
from s1hpc.store.format_1 import ROLES
from s1hpc.store.steps import Allocation, Step

SMALL = Allocation()


@dataclass(frozen=True)
class Estimate:
    """What planning foresees of a GPU step; see `Step.estimate` and `Step.rate_basis`."""

    figures: dict[str, float] = field(default_factory=dict)
    rate_basis: str | None = None


class Planner:
    def __init__(
        self,
        job: Job,
        cluster: Cluster,
        models: Mapping[str, StepModel],
        recorded: Mapping[str, str],
        submitting: Collection[str],
    ) -> None:
        self.job = job
        self.cluster = cluster
        self.models = models
        self.steps: dict[str, Step] = {}
        self.submitting = submitting
        """The stages that are to go to the cluster, and so have to fit it."""
        self._recorded = recorded
        self._fingerprints: dict[str, str] = {}

    def add(
        self,
        stage: str,
        name: str,
        function: str,
        *,
        key_fields: object,
        needs: Iterable[str] = (),
        arguments: Mapping[str, Any] | None = None,
        data: Iterable[Source] = (),
        tokenizers: Iterable[str] = (),
        models: Iterable[str] = (),
        files: Iterable[str] = (),
        shards: int = 1,
        allocation: Allocation = SMALL,
        publishes: str | None = None,
        outputs: Iterable[str] = (),
        online: bool = False,
        estimate: Mapping[str, float] | None = None,
        rate_basis: str | None = None,
        version: int = 1,
    ) -> str:
        """Add a step and return its name.

        Its key covers `uses` (every setting that shapes the result), its parents and what it reads: `data`, whole
        `models`, models of which it needs only the `tokenizers`, and other `files` (a shipped name is no file).
        Raise `version` when the function starts to give other results.
        """
        needs, data, tokenizers, models, files = list(needs), list(data), list(tokenizers), list(models), list(files)
        places = [*(source.path or "" for source in data), *tokenizers, *models, *files]
        sources = {place: self._fingerprint(place) for place in places if Path(place).is_absolute()}
        read = [
            [source.key_fields() | {"path": sources.get(source.path or "")} for source in data],
            [sources.get(place, place) for place in (*tokenizers, *models, *files)],
        ]
        self.steps[name] = Step(
            name=name,
            stage=stage,
            role=ROLES[f"s1hpc.{function}"],
            function=f"s1hpc.{function}".replace("curate.selecting", "curate.select_step"),
            arguments=dict(arguments or {}),
            key=digest([function, version, key_fields, arguments, read, [self.steps[parent].key for parent in needs]]),
            needs=needs,
            sources=sources,
            downloads=[
                *({"data": source.key_fields()} for source in data if source.hub),
                *(
                    {"model": model, "weights": model in models}
                    for model in tokenizers + models
                    if model not in sources
                ),
            ],
            shards=shards,
            allocation=allocation,
            publishes=publishes,
            outputs=list(outputs),
            online=online,
            estimate=dict(estimate or {}),
            rate_basis=rate_basis,
        )
        return name

    def _fingerprint(self, place: str) -> str:
        """A source that has gone keeps its recorded fingerprint: finished steps do not need it any more."""
        if place not in self._fingerprints:
            readable = os.access(place, os.R_OK)
            self._fingerprints[place] = fingerprint(Path(place)) if readable else self._recorded.get(place, "missing")
        return self._fingerprints[place]

    def shards(self, setting: int | str, auto: int) -> int:
        """The size of an array."""
        return setting if isinstance(setting, int) else max(auto, 1)

    def allocation(self, wanted: Resources, default: Allocation) -> Allocation:
        """`default`, with whatever the job's `resources` say instead."""
        return replace(
            default,
            minutes=wanted.time or default.minutes,
            cpus_per_task=wanted.cpus_per_task or default.cpus_per_task,
            memory_gb=wanted.memory_gb or default.memory_gb,
            partition=wanted.partition,
        )

    def decoding_estimate(self, step: str, tokens: float) -> Estimate:
        """Empty unless the model's size and the number of tokens are known."""
        model = self.models[step]
        assert model.decoding
        if model.shape is None or not tokens:
            return Estimate()
        rate = decoding_rate(self.cluster, model.shape, model.decoding)
        return Estimate({"gpu_hours": tokens / rate.per_second / 3600}, rate.basis)

    def engine_allocation(self, step: str, minutes: int) -> Allocation:
        """One process with the fewest GPUs that hold the step's model and a few whole contexts."""
        gpu, model = self.cluster.gpu, self.models[step]
        assert model.decoding
        wanted = model.decoding.resources
        gpus = 1
        if wanted.gpus_per_node:
            gpus = wanted.gpus_per_node
        elif model.shape:
            gpus = engine_gpus(model.shape, model.decoding.dtype, model.context, gpu)
        default = Allocation(
            minutes=minutes,
            gpus_per_node=gpus,
            cpus_per_task=gpu.cpus_per_gpu * gpus,
            memory_gb=gpu.host_gb_per_gpu * gpus,
        )
        return self.allocation(wanted, default)
