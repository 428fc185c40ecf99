"""The seam between the launcher and the stages: a step's inputs, and the call of its function."""

from collections.abc import Sequence
from pkgutil import resolve_name

from s1hpc.errors import WorkError
from s1hpc.plan.work import steps_read_by
from s1hpc.settings.job import Job
from s1hpc.store.run import Run
from s1hpc.store.steps import Step, ancestors
from s1hpc.store.task import Task


def task_of(run: Run, job: Job, steps: Sequence[Step], step: Step, shard: int) -> Task:
    """Check the inputs and make the folder. Slurm's word is not enough: it starts the child of a purged failure."""
    results = run.results(steps)
    if step.name not in results:
        parent = next(name for name in step.needs if name not in results or not results[name].finished)
        raise WorkError(f"step {step.name} needs step {parent}, which is not done")
    for other in steps_read_by(step, steps):
        if results[other.name].removed:
            raise WorkError(f"step {step.name} reads the files of step {other.name}, which are gone; submit it again")
    folder = results[step.name].folder
    folder.mkdir(parents=True, exist_ok=True)
    needed = ancestors(steps, [step.name])
    inputs = {name: result for name, result in results.items() if name in needed}
    return Task(run, folder, run.cache(job.share), inputs, shard, step.shards)


def call(step: Step, job: Job, task: Task) -> None:
    resolve_name(step.function)(job, task, **step.arguments)
