"""The whole plan of a job."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from s1hpc.models.files import find_model
from s1hpc.plan import curate, evaluate, train
from s1hpc.plan.machine import ONE_PROCESS, Machine
from s1hpc.plan.models import StepModel, step_models
from s1hpc.plan.planner import Planner
from s1hpc.settings.cluster import Cluster
from s1hpc.settings.job import Job
from s1hpc.store.steps import STAGES, Step


def plan_steps(
    job: Job,
    cluster: Cluster,
    recorded: Mapping[str, str] | None = None,
    machine: Machine | None = ONE_PROCESS,
    stages: Collection[str] = STAGES,
    models: Mapping[str, StepModel] | None = None,
) -> list[Step]:
    """Every step of the job, parents first, for a `machine` or else for Slurm.

    `recorded` holds the run's fingerprints of its source files.
    """
    if models is None:
        models = step_models(job, lambda name: find_model(name, cluster.env))
    plan = Planner(job, cluster, models, recorded or {}, submitting=() if machine else stages)
    if job.curate:
        curate.add_steps(plan, job.curate)
    if job.train:
        train.add_steps(plan, job.train)
    if job.eval:
        evaluate.add_steps(plan, job.eval)
    if plan.steps:
        last = "grade" if job.eval else list(plan.steps)[-1]
        earlier = [step.key for step in plan.steps.values()]
        plan.add(
            "report",
            "report",
            "report.steps:write_report",
            key_fields=[job.report.key_fields(), earlier],
            needs=[last],
            publishes="report",
            outputs=["index.html"],
        )
    return [_fold(step, job, machine) if machine else step for step in plan.steps.values()]


def _fold(step: Step, job: Job, machine: Machine) -> Step:
    """No more shards than can run at once, where the job leaves their number open."""
    is_open = getattr(getattr(job, step.stage), "shards", None) == "auto"
    return replace(step, shards=min(step.shards, len(machine.slots(step.allocation)))) if is_open else step
