"""Makes an agenda's plan the run's own."""

import shutil
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import s1hpc
from s1hpc.launch import slurm
from s1hpc.launch.pending import PendingWork
from s1hpc.launch.revisions import pin_for_work
from s1hpc.settings.sources import Source
from s1hpc.store.files import fingerprint, replacing

PACKAGES = ("torch", "transformers", "vllm", "math-verify", "submitit")


def commit(pending: PendingWork) -> None:
    """The caller holds the run's claim."""
    plan, run = pending.plan, pending.plan.run
    pin_for_work(plan, pending.steps)
    slurm.cancel(pending.obsolete)
    for result in run.results(plan.steps).values():
        if result.step in pending.afresh:
            run.set_aside(result.folder)
    if plan.job.curate and (protected := plan.job.curate.protected_benchmarks):
        plan = pending.plan = plan.protecting([_frozen(source, run.path / "protected") for source in protected])
    with run.editing() as record:
        record.update(plan.record())
        if pending.todo or not plan.recorded:
            record["versions"] = _versions()
        commands, command = record.setdefault("commands", []), plan.request.command
        if (pending.todo or pending.changes) and command not in commands[-1:]:
            commands.append(command)
    results, unchanged = run.results(), plan.keys == {step.key for step in plan.earlier_steps}
    for step in plan.steps:
        if step.publishes and step.name in results and results[step.name].folder.exists():
            run.publish(step.publishes, results[step.name].folder)
        elif step.publishes and (pending.afresh or not unchanged):
            run.publish(step.publishes, None)


def _frozen(source: Source, folder: Path) -> Source:
    """The source as a copy inside the run, so that editing a benchmark file does not undo the curation."""
    if not source.path or not Path(source.path).is_file():
        return source
    copy = folder / fingerprint(Path(source.path)) / Path(source.path).name
    if not copy.exists():
        with replacing(copy) as temporary:
            shutil.copy2(source.path, temporary)
    return source.model_copy(update={"path": str(copy)})


def _versions() -> dict[str, str]:
    versions = {"s1hpc": s1hpc.__version__, "python": sys.version.split()[0]}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
