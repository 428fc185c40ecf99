"""Calls a step's function with its `Task`. This is all that joins the worker to the stages."""

from collections.abc import Sequence
from pkgutil import resolve_name

from s1hpc.errors import WorkError
from s1hpc.plan.work import steps_read_by
from s1hpc.settings.job import Job
from s1hpc.store.run import Run
from s1hpc.store.steps import Step, ancestors
from s1hpc.store.task import Task


def task_of(run: Run, job: Job, steps: Sequence[Step], step: Step, shard: int) -> Task:
    """Check that the step's parents have finished, and make its folder.

    A job's dependencies are not enough: Slurm starts the child of a failed job that it has forgotten.
    """
    results = run.results(steps)
    for name in step.needs:
        if name not in results or not results[name].finished:
            raise WorkError(f"step {step.name} needs step {name}, which is not done")
    for other in steps_read_by(step, steps):
        if results[other.name].removed:
            raise WorkError(f"step {step.name} reads the files of step {other.name}, which are gone; submit it again")

    folder = results[step.name].folder
    folder.mkdir(parents=True, exist_ok=True)
    results[step.name].keep_parent_ids()
    needed = ancestors(steps, [step.name])
    inputs = {name: result for name, result in results.items() if name in needed}
    return Task(run=run, folder=folder, cache=run.cache(job.share), inputs=inputs, shard=shard, shards=step.shards)


def call(step: Step, job: Job, task: Task) -> None:
    function = resolve_name(step.function)
    function(job, task, **step.arguments)
