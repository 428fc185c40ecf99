"""From what a user asks for, and what the run remembers, to settings and steps. Nothing is written."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from s1hpc.cards import Hardware
from s1hpc.errors import UserError
from s1hpc.models.files import ModelFiles, find_model
from s1hpc.plan.machine import ONE_PROCESS, Machine
from s1hpc.plan.models import StepModel, step_models
from s1hpc.plan.steps import plan_steps
from s1hpc.settings.cluster import Cluster
from s1hpc.settings.files import shipped
from s1hpc.settings.job import Job
from s1hpc.settings.layers import (
    CLUSTERS,
    Layer,
    anchor,
    assign,
    default_profile,
    differences,
    locate,
    read_layers,
    rebase,
)
from s1hpc.settings.run_lookup import named_run, runs_folder
from s1hpc.settings.secrets import find_secrets, without_secrets
from s1hpc.settings.sources import Source
from s1hpc.settings.validation import validate
from s1hpc.store.format_1 import upgrade_step
from s1hpc.store.run import Run
from s1hpc.store.steps import STAGES, Step

PROTECTED = "curate.protected_benchmarks"
PUBLIC_NAMES = ("curate", "train", "report")


@dataclass(frozen=True)
class Request:
    """The options of every command that plans."""

    stages: Sequence[str] = ("all",)
    job: str | Path | None = None
    """A shipped job or a file; by default the run's own, or `s1`."""
    cluster: str | Path | None = None
    run: str | Path | None = None
    """By default `runs/<job name>`. One that does not exist yet needs a `job` or a model."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Dotted keys, as `--set` takes them; those of the profile start with `cluster.`."""
    shorthands: Mapping[str, Any] = field(default_factory=dict)
    """The options for the usual cases, such as `model` and `nodes`, whose keys depend on the stages."""
    redo: bool = False
    command: str = ""
    """The command line or Python call, as the run is to record it."""

    @classmethod
    def of(cls, stages: Sequence[str], options: Mapping[str, Any]) -> Self:
        """From keyword arguments, in which `None` means not given."""
        given = {name: value for name, value in options.items() if value is not None}
        fields = ("job", "cluster", "run", "settings", "redo", "command")
        named = {name: given.pop(name) for name in fields if name in given}
        return cls(stages or ("all",), **named, shorthands=given)


@dataclass(frozen=True)
class Plan:
    request: Request
    run: Run
    recorded: dict[str, Any]
    """The run's record before this command; empty for a new run."""
    job: Job
    cluster: Cluster
    files: dict[str, Any]
    """Where the job and profile came from and what they said, so that a later command can tell what was edited."""
    stages: list[str]
    machine: Machine | None
    """Where the plan runs; `None` for Slurm."""
    steps: list[Step] = field(default_factory=list)
    models: dict[str, StepModel] = field(default_factory=dict)
    """The model of each GPU step, as far as it was known when the steps were planned."""
    queued: frozenset[str] = frozenset()
    """The keys of the steps that have jobs in Slurm's queue."""
    notes: list[str] = field(default_factory=list)
    """Where the plan departs from what the user may expect."""

    @property
    def hardware(self) -> Hardware:
        if self.machine is None:
            return Hardware(device=self.cluster.device, gpu_type=self.cluster.gpu.type)
        if self.machine is ONE_PROCESS:
            return Hardware()
        return Hardware(device=self.cluster.device if self.machine.gpus else "cpu")

    @property
    def uses_this_python(self) -> bool:
        """Whether the steps will have the packages that this process has."""
        return self.machine is not None or not (self.cluster.python or self.cluster.prefix or self.cluster.srun)

    @property
    def keys(self) -> set[str]:
        return {step.key for step in self.steps}

    @cached_property
    def earlier_steps(self) -> list[Step]:
        return [Step.from_record(upgrade_step(step)) for step in self.recorded.get("steps", [])]

    def with_job(self, job: Job) -> Self:
        sources = {path: mark for step in self.earlier_steps for path, mark in step.sources.items()}
        models = step_models(job, self._find_model)
        steps = plan_steps(job, self.cluster, sources, self.machine, self.stages, models)
        return replace(self, job=job, steps=steps, models=models).with_queued(self.queued)

    def with_queued(self, keys: frozenset[str]) -> Self:
        """Queued steps keep their array sizes and time limits, unless settings of their stage or the profile change.

        Those follow an estimate, which any rehearsal may move, and a step of another size would have its jobs ended.
        """
        if not keys:
            return self
        changed = {setting.partition(".")[0] for setting, _, _ in self.changes()}
        queued_steps = {step.key: step for step in self.earlier_steps if step.key in keys}
        steps = []
        for step in self.steps:
            earlier = queued_steps.get(step.key)
            if earlier and not changed & {"cluster", step.stage}:
                allocation = replace(step.allocation, minutes=earlier.allocation.minutes)
                step = replace(step, shards=earlier.shards, allocation=allocation)
            steps.append(step)
        return replace(self, steps=steps, queued=keys)

    def _find_model(self, name: str) -> ModelFiles | None:
        """A trained model stands in for its base, which may have left the cache since."""
        files = find_model(name, self.cluster.env)
        if files is None and name == self.recorded.get("job", {}).get("model"):
            return find_model(str(self.run.path / "train/model"))
        return files

    def protecting(self, benchmarks: list[Source] | None = None) -> Self:
        """With the curation's protected benchmarks fixed: by default the job's, as they are now."""
        if benchmarks is None:
            benchmarks = self.job.eval.sources() if self.job.eval else []
        curate = self.job.curate and self.job.curate.model_copy(update={"protected_benchmarks": benchmarks})
        return self.with_job(self.job.model_copy(update={"curate": curate}))

    def record(self) -> dict[str, Any]:
        job, cluster = self.job.model_dump(mode="json"), self.cluster.model_dump(mode="json")
        return {
            "job": job,
            "cluster": cluster,
            "owner": self.run.owner_mark,
            "hardware": self.hardware,
            "files": self.files,
            "stages": self.stages,
            "steps": self.steps,
        }

    def changes(self) -> list[tuple[str, Any, Any]]:
        """The recorded settings that this command alters, each with its old and new value."""
        if not self.recorded:
            return []
        # Through today's classes, so that a setting newer than the run does not show as a change.
        job = validate(Job, self.recorded["job"]).model_dump(mode="json")
        cluster = validate(Cluster, self.recorded["cluster"]).model_dump(mode="json")
        now = self.record()
        changes = [*differences(job, now["job"]), *differences(cluster, now["cluster"], "cluster.")]
        return [change for change in changes if change[0] != PROTECTED]

    def kept(self) -> list[tuple[str, Any, Any]]:
        """The overrides of earlier commands that still hold, each with the job file's value and its own."""
        with suppress(UserError, KeyError):  # The file may be incomplete without them.
            written = validate(Job, self.files["job"]["settings"]).model_dump(mode="json")
            skipped = {PROTECTED, *(key for key, *_ in self.changes())}
            if self.job.share:  # It is recorded as a path, which the file may spell otherwise.
                skipped.add("share")
            found = differences(written, self.record()["job"]) if self.recorded else ()
            return [difference for difference in found if difference[0] not in skipped]
        return []


def find_run(request: Request) -> Run:
    if request.run:
        run = named_run(request.run, request.cluster)
        names_a_job = request.job or "model" in request.shorthands or "model" in request.settings
        if not names_a_job and not _recorded(run):
            raise _no_such_run(request, run)
        return run
    name = Path(request.job or "s1").name.removesuffix(".yaml").removesuffix(".yml")
    return Run(runs_folder(request.cluster, request.settings.get("cluster.runs")) / name)


def _recorded(run: Run) -> dict[str, Any]:
    """Empty for a run that has no job yet."""
    return run.record() if run.exists and "job" in run.record() else {}


def _no_such_run(request: Request, run: Run) -> UserError:
    folders = (run.path.parent, runs_folder(request.cluster))
    others = {record.parent.name for folder in folders for record in folder.glob("*/run.json")}
    similar = get_close_matches(run.name, others - {run.name}, n=1)
    hint = f"did you mean {similar[0]}? To" if similar else "check the name, or to"
    return UserError(f"there is no run {request.run}; {hint} start a new run there, add --job or --model")


def make_plan(request: Request, machine: Machine | None) -> Plan:
    run = find_run(request)
    _refuse_foreign_files(run)
    recorded = _recorded(run)
    notes = [
        f"Dropping the secret that the run recorded in {key}; export it in your shell instead"
        for key, _ in find_secrets(recorded.get("cluster", {}), "cluster.")
    ]
    recorded = _without_profile_secrets(recorded)
    job, job_file = _current(recorded, "job", request.job or (None if recorded else "s1"))
    cluster, cluster_file = _current_profile(run, recorded, request.cluster)
    settings = _override(job | {"cluster": cluster}, request.settings)
    stages = _stages(request.stages, settings)
    settings = _override(settings, _expand(request.shorthands, stages, settings))
    _refuse_secrets(job_file.get("settings", {}), recorded, job_file.get("path"))
    _refuse_secrets({"cluster": cluster_file.get("settings", {})}, recorded, cluster_file.get("path"))
    _refuse_secrets(settings, recorded, None)
    profile = validate(Cluster, settings.pop("cluster") or {}, "cluster.", cluster_file.get("path"))
    files = {"job": job_file, "cluster": cluster_file}
    plan = Plan(
        request, run, recorded, validate(Job, settings, file=job_file.get("path")), profile, files, stages, machine
    )
    _check_remembered_models(plan)
    plan = _resolve_share(replace(plan, notes=notes))
    return plan.with_job(plan.job)


def _resolve_share(plan: Plan) -> Plan:
    """With `share` as a path from the folder that holds the run, which is how workers read it.

    A run that finds nothing to share with keeps its own cache from then on, so that its stored work stays in use.
    """
    name, runs = plan.job.share, plan.run.path.parent
    if not name:
        return plan
    if name == plan.recorded.get("job", {}).get("share") and plan.run.cache(name).is_dir():
        return plan
    shared = Run(runs / name)
    if not shared.exists and shared.path != plan.run.path:
        shared = named_run(name, plan.request.cluster)
    if shared.exists or shared.path == plan.run.path:
        return replace(plan, job=plan.job.model_copy(update={"share": os.path.relpath(shared.path, runs)}))
    note = f"Sharing nothing: the run {name}, which `share` names, does not exist; this run keeps a cache of its own"
    return replace(plan, job=plan.job.model_copy(update={"share": None}), notes=[*plan.notes, note])


def _refuse_foreign_files(run: Run) -> None:
    """A run's links to its results take the stages' names, and would displace whatever has such a name now."""
    for name in PUBLIC_NAMES:
        path = run.path / name
        is_our_link = path.is_symlink() and path.resolve().is_relative_to(run.path / "results")
        if os.path.lexists(path) and not is_our_link and not _recorded(run):
            raise UserError(f"{run.path} is not a run, and a run there would replace its {name}; choose another --run")


def _refuse_secrets(settings: Layer, recorded: Layer, file: str | None) -> None:
    """A secret that the run's job already holds may stay: it is part of the keys of finished steps."""
    already_recorded = list(find_secrets(recorded.get("job", {})))
    for key, value in find_secrets(settings):
        if (key, value) not in already_recorded:
            place = f"{key} in {file}" if file else key
            raise UserError(
                f"{place} holds a secret, which would be written into the run; remove it, and export it in your "
                "shell, which jobs inherit, or read it in a setup line such as `export HF_TOKEN=$(cat ~/.hf-token)`"
            )


def _without_profile_secrets(recorded: Layer) -> Layer:
    """An older run's record, less the secrets that would otherwise go into new batch scripts."""
    if not recorded:
        return recorded
    files = dict(recorded.get("files", {}))
    if "settings" in files.get("cluster", {}):
        files["cluster"] = files["cluster"] | {"settings": without_secrets(files["cluster"]["settings"], "cluster.")}
    return recorded | {"cluster": without_secrets(recorded["cluster"], "cluster."), "files": files}


def _check_remembered_models(plan: Plan) -> None:
    """An earlier `eval --model` must not leave a whole training unevaluated without a word."""
    models = plan.job.eval.models if plan.job.eval else []
    in_file = (plan.files["job"].get("settings", {}).get("eval") or {}).get("models")
    asked = "eval.models" in plan.request.settings or in_file in (models, *models)
    if {"train", "eval"} <= set(plan.stages) and models and not asked and not {"trained", "epochs"} & set(models):
        raise UserError(
            f"an earlier command set this run to evaluate only {', '.join(models)}; "
            "add --set eval.models=trained, or choose another --run"
        )


def _current_profile(run: Run, recorded: Layer, named: str | Path | None) -> tuple[Layer, Layer]:
    """A profile is read again each time, because it describes the site as it is now.

    It holds commands, so a run that may be someone else's is not asked what it said, nor for another user's file.
    """
    path: str | None = recorded.get("files", {}).get("cluster", {}).get("path")
    if recorded and not run.is_own():
        recorded = {}
        if path and not _is_own_profile(Path(path), run):
            path = None
    if named or not path:
        return _current(recorded, "cluster", named or default_profile())
    return _current(recorded, "cluster", path if Path(path).is_file() else None)


def _is_own_profile(path: Path, run: Run) -> bool:
    if path in shipped(CLUSTERS).values():
        return True
    came_with_the_run = path.resolve().is_relative_to(run.path)
    return os.access(path, os.R_OK) and path.stat().st_uid == os.getuid() and not came_with_the_run


def _current(recorded: Layer, key: str, name: str | Path | None) -> tuple[Layer, Layer]:
    """The recorded job or profile with the edits made to its file since, and the file as it is now."""
    before = recorded.get("files", {}).get(key, {})
    if name is None:
        return recorded.get(key, {}), before
    kind = "jobs" if key == "job" else CLUSTERS
    path = locate(str(name), kind, Path.cwd())
    layer = read_layers(path, kind)
    return rebase(recorded.get(key, {}), before.get("settings", {}), layer), {"path": str(path), "settings": layer}


def _override(settings: Layer, overrides: Mapping[str, Any]) -> Layer:
    for dotted, value in overrides.items():
        anchored = anchor(assign({}, dotted, value), Path.cwd())
        for key in dotted.split("."):
            anchored = anchored[key]
        settings = assign(settings, dotted, anchored)
    return settings


def _stages(asked: Sequence[str], settings: Layer) -> list[str]:
    present = [stage for stage in STAGES[:-1] if settings.get(stage) is not None]
    if not present:
        raise UserError("the job has nothing to do; give it a curate, train or eval section")
    for stage in asked:
        if stage not in (*STAGES, "all"):
            raise UserError(f"{stage} is not a stage; choose from {', '.join(STAGES)} and all")
        if stage not in (*present, "report", "all"):
            other = "s1-curate" if stage == "curate" else "s1"
            raise UserError(f"the job has no {stage} section; add one, or give a job that has, such as --job {other}")
    return [stage for stage in (*present, "report") if stage in asked or "all" in asked]


def _expand(shorthands: Mapping[str, Any], stages: list[str], settings: Layer) -> Layer:
    """The dotted keys that each shorthand stands for."""
    working = [stage for stage in stages if stage != "report"]
    alone = working == ["eval"]
    keys = {
        "model": ["eval.models" if alone else "model"],
        "data": ["curate.pool" if "curate" in stages else "train.data"],
        "benchmark": ["eval.benchmarks"],
        "caps": ["eval.caps"],
        "waits": ["eval.waits"],
        "limit": ["eval.limit"],
        "shards": [f"{stage}.shards" for stage in working if stage != "train"],
        "nodes": ["train.resources.nodes"],
        "gpus_per_node": [
            f"{stage}.resources.gpus_per_node" for stage in (["train"] if "train" in stages else working)
        ],
        "time": [f"{stage}.resources.time" for stage in working],
        "partition": ["cluster.cpu.partition", "cluster.gpu.partition"],
        "account": ["cluster.account"],
    }
    expanded: Layer = {"eval.baseline": False} if alone and "model" in shorthands else {}
    for name, value in shorthands.items():
        option = f"--{name.replace('_', '-')}"
        if name not in keys:
            raise UserError(f"{option} is not an option; choose from {', '.join(keys)}")
        if not keys[name]:
            raise UserError(f"{option} has no effect on {' or '.join(stages)}; leave it out")
        for key in keys[name]:
            if "." in key and settings.get(section := key.partition(".")[0]) is None:
                raise UserError(f"{option} sets {key}, but the job has no {section} section; leave it out")
            expanded[key] = value
    return expanded
