"""What would make a job fail, found before it waits in the queue. Each check yields a line for each problem."""

import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from s1hpc.data.hub import Repository
from s1hpc.data.problems import read_problems
from s1hpc.data.traces import read_traces
from s1hpc.errors import UserError
from s1hpc.launch import downloads, slurm
from s1hpc.launch.model_checks import check_model, check_vllm_installed
from s1hpc.launch.pending import PendingWork
from s1hpc.launch.submissions import Submission
from s1hpc.launch.submit import refusals, scripts
from s1hpc.models.download import model_folder
from s1hpc.plan.plan import Plan, make_plan
from s1hpc.settings.sources import Source
from s1hpc.store.files import bytes_in_words
from s1hpc.store.steps import Step, ancestors
from s1hpc.worker.hub_files import downloads_of

FIRST_ROWS = 1000
Check = Callable[[PendingWork], Iterator[str]]


def files(pending: PendingWork) -> Iterator[str]:
    for step in pending.steps:
        for place in step.input_paths:
            if not os.access(place, os.R_OK):
                trouble = "cannot be read" if Path(place).exists() else "does not exist"
                yield f"{place}, which step {step.name} reads, {trouble}; check the path"
            elif step.allocation.gpus and Path(place).is_dir():
                yield from _complaint(partial(model_folder, place, None))


def key(pending: PendingWork) -> Iterator[str]:
    set_up_later = pending.plan.cluster.setup and not pending.plan.machine and pending.plan.cluster.network != "login"
    if not (os.environ.get("ANTHROPIC_API_KEY") or set_up_later):
        for step in [step for step in pending.steps if step.online][:1]:
            yield f"step {step.name} asks Claude; export ANTHROPIC_API_KEY first"


def models(pending: PendingWork) -> Iterator[str]:
    plan = pending.plan
    for name in downloads.unknown_models(plan, pending.steps):
        cause = pending.download_failures.get(name, "its config.json is not valid")
        yield f"the size of {name} is unknown ({cause}); where the hub is in reach, do `s1hpc fetch` with these options"
    steps = _with_models(pending)
    if steps and plan.uses_this_python:
        yield from _complaint(plan.hardware.check_card)
    yield from dict.fromkeys(problem for step in steps for problem in _complaint(partial(check_model, plan, step)))


def packages(pending: PendingWork) -> Iterator[str]:
    if pending.plan.uses_this_python:
        checks = [partial(check_vllm_installed, pending.plan, step) for step in _with_models(pending)]
        yield from dict.fromkeys(problem for check in checks for problem in _complaint(check))


def _with_models(pending: PendingWork) -> list[Step]:
    return [step for step in pending.steps if step.name in pending.plan.models]


def disk(pending: PendingWork) -> Iterator[str]:
    yield from _complaint(partial(require_writable, pending.plan.run.path))
    # A step that has begun already holds its share.
    fresh = [step for step in pending.steps if not pending.plan.run.attempts_folder(step).exists()]
    needed = 1e9 * sum(step.estimate.get("disk_gb", 0) for step in fresh)
    folder = _nearest_existing(pending.plan.run.path)
    free = shutil.disk_usage(folder).free
    if needed > free:
        yield (
            f"the run needs about {bytes_in_words(needed)} of disk and {folder} has {bytes_in_words(free)}; "
            "choose another --run"
        )


def require_writable(path: Path) -> None:
    """The folder need not exist yet."""
    folder = _nearest_existing(path)
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UserError(f"cannot write to {folder}; choose another --run")


def _nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())


def gpu_hours(pending: PendingWork) -> Iterator[str]:
    def expected(step: Step) -> float:
        """Where there is no estimate, all that the time limit allows."""
        whole = step.estimate.get("gpu_hours", step.shards * step.allocation.gpus * step.allocation.minutes / 60)
        return whole * len(pending.todo[step.name]) / step.shards

    most, total = pending.plan.cluster.max_gpu_hours, sum(map(expected, pending.steps))
    if most is not None and total > most:
        yield f"this may use {total:.1f} GPU-hours, over max_gpu_hours, {most:g}; raise it, or ask for less"


def fetched(pending: PendingWork) -> Iterator[str]:
    if pending.plan.cluster.network != "compute" and (lacking := downloads.unfetched(pending.plan, pending.steps)):
        names = ", ".join(dict.fromkeys(each.name for each in lacking))
        yield f"the compute nodes are offline and need {names}; first do `s1hpc fetch` with the same options"


def idle(pending: PendingWork) -> Iterator[str]:
    plan = pending.plan
    asked = {step.name for step in plan.steps if step.stage in plan.stages}
    for step in plan.steps:
        if step.name in (asked | ancestors(plan.steps, asked)) - pending.done and pending.queue.taken(step):
            yield f"step {step.name} is already queued or running; use `s1hpc wait` or `s1hpc cancel` first"


def has_slurm(_: PendingWork) -> Iterator[str]:
    if not slurm.installed():
        yield "Slurm is not installed here; log in to the cluster, or use `s1hpc run` to work on this machine"


def accepted(pending: PendingWork) -> Iterator[str]:
    yield from list(has_slurm(pending)) or refusals(scripts(pending, Submission.new(pending.plan.run), ask_slurm=True))


def hub(pending: PendingWork) -> Iterator[str]:
    """Small files only: `fetch` gets the rest."""
    downloads.use_profile_cache(pending.plan)
    for name, each in {each.name: each for each in downloads_of(pending.steps)}.items():
        if each.kind == "model":
            yield from _complaint(partial(model_folder, name, None, weights=False))
        else:
            yield from _complaint(partial(Repository.pinned, "dataset", name, None))


def rows(pending: PendingWork) -> Iterator[str]:
    """Each benchmark file whole, and the first rows of each file of traces."""
    job, reads = (
        pending.plan.job,
        {place for step in pending.steps for place in step.input_paths if Path(place).exists()},
    )

    def read_first(source: Source) -> None:
        thinks = any(trace.thinking for trace in islice(read_traces(source, None), FIRST_ROWS))
        if not (thinks or (job.curate and job.curate.teacher)):
            raise UserError(f"{source.path} has no thinking in its first rows; see `s1hpc inspect`, and set `columns`")

    training = [source.with_columns(job.train.columns) for source in job.train.data] if job.train else []
    for source in job.curate.sources if job.curate else training:
        yield from _complaint(partial(read_first, source)) if source.path in reads else ()
    for source in job.eval.sources() if job.eval else []:
        yield from _complaint(partial(read_problems, source, None)) if source.path in reads else ()


def _complaint(attempt: Callable[[], object]) -> list[str]:
    try:
        attempt()
    except UserError as error:
        return [str(error)]
    return []


FOR_DRY_RUN: list[Check] = [files, models]
FOR_RUN: list[Check] = [files, idle, models, key, packages, disk]
FOR_WORK: list[Check] = [files, idle, key, packages, disk]
FOR_SUBMIT: list[Check] = [files, models, has_slurm, key, packages, disk, gpu_hours, fetched]
FOR_DOCTOR: dict[str, list[Check]] = {
    "files": [files, rows],
    "models and data on the hub": [hub, fetched],
    "models' sizes and architectures": [models],
    "Claude key": [key],
    "packages": [packages],
    "disk": [disk],
    "GPU-hours": [gpu_hours],
    "sbatch --test-only": [accepted],
}


def sized(plan: Plan) -> Plan:
    """The plan with all of its stages' models known and accepted, whatever the run has done."""
    steps = [step for step in plan.steps if step.stage in plan.stages]
    failures = downloads.fetch_configs(plan, downloads.unknown_models(plan, steps))
    plan = make_plan(plan.request, plan.machine)
    todo = {step.name: list(range(step.shards)) for step in steps}
    require(PendingWork(plan=plan, todo=todo, download_failures=failures), [models])
    return plan


def require(pending: PendingWork, checks: list[Check]) -> None:
    for check in checks:
        for problem in check(pending):
            raise UserError(problem)
