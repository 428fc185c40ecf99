"""Gives the folders of a format 1 generation cache their new names, as links."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from s1hpc.engines.base import Sampling
from s1hpc.generate.cache import UNKNOWN_VERSION, cache_folder
from s1hpc.models.identity import weight_files
from s1hpc.plan.format_1_inputs import OldInputReader, stand_in
from s1hpc.plan.inputs import read_input
from s1hpc.plan.models import step_models
from s1hpc.settings.curate import Curate
from s1hpc.settings.eval_models import eval_models
from s1hpc.settings.evaluate import Eval, key_arguments
from s1hpc.settings.job import Job
from s1hpc.settings.validation import validate
from s1hpc.store.files import digest, read_json
from s1hpc.store.fingerprints import InputFiles
from s1hpc.store.run import Run, recorded_steps
from s1hpc.store.steps import MARKERS, Result, Role, find_result

Record = dict[str, Any]
Found = Sequence[InputFiles]
"""The inputs of today's plan, among which may be a model that has moved."""
ENGINES = ("vllm", "transformers")
CLOCK_SECONDS = 600
"""More than a node's clock and a file server's differ by."""


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """A model that filled a folder of the generation cache."""

    step: str
    old_identity: str
    identity: str
    settings: Curate | Eval
    sampling: Sampling


def decodings(run: Run, record: Record, found: Found = ()) -> Iterator[Decoding]:
    job = validate(Job, record["job"])
    models = step_models(job, find=lambda _: None)
    for step in recorded_steps(record):
        if step.role == Role.DECODE and job.eval:
            settings: Curate | Eval = job.eval
            sampling = Sampling(temperature=job.eval.temperature, top_p=job.eval.top_p, top_k=job.eval.top_k)
            export = eval_models(job, job.eval)[step.arguments["model"]].export
        elif step.role in (Role.SOLVE, Role.TEACH) and job.curate:
            settings, export = job.curate, None
            is_solver = step.role == Role.SOLVE
            sampling = Sampling(
                temperature=job.curate.solver_temperature if is_solver else job.curate.teacher_temperature
            )
        else:
            continue
        identities = _identities(run, record, models[step.name].name, export, found)
        if identities:
            old, new = identities
            yield Decoding(step=step.name, old_identity=old, identity=new, settings=settings, sampling=sampling)


def _identities(run: Run, record: Record, model: str, export: str | None, found: Found) -> tuple[str, str] | None:
    """What format 1 called the weights, and what they are called now. `None` if they are gone or have changed."""
    if export:
        training = find_result(run.results(recorded_steps(record)).values(), Role.TRAIN)
        if training is None or not training.done or (training.folder / export).resolve() in replaced_exports(training):
            return None
        files = read_input(training.folder / export, "model")
        return (f"{training.id}/{export}", files.identity) if files else None
    if not Path(model).is_absolute():
        at_commit = f"{model.partition('@')[0]}@{run.record()['revisions'].get(model)}"
        return at_commit, at_commit
    old = next(step["sources"][model] for step in record["steps"] if model in step["sources"])
    files = OldInputReader(record).read(model, "model")
    if files.identity != stand_in(model, "model", old).identity:
        return old, files.identity
    moved = [each for each in found if each.kind == "model" and each.known_as == files.identity]
    return (old, digest(moved[0].fingerprints)) if moved else None


def replaced_exports(training: Result) -> list[Path]:
    """The exports whose weights the training did not write, by their dates, unless copying has changed all dates."""
    marker = max((file.stat() for file in (training.folder / MARKERS).iterdir()), key=lambda stat: stat.st_mtime)
    attempts = Run(training.folder.parent.parent).attempts(training.step)
    if not any(abs(attempt.updated - marker.st_mtime) < CLOCK_SECONDS for attempt in attempts):
        return []
    started = min(attempt.started for attempt in attempts)
    # `mv`, `cp -p` and `rsync -a` keep the date of a file's content, but not that of its inode.
    run_is_in_place = marker.st_ctime - marker.st_mtime < CLOCK_SECONDS

    def is_foreign(weights: os.stat_result) -> bool:
        if run_is_in_place and weights.st_ctime > marker.st_ctime + 1:
            return True
        return not started - CLOCK_SECONDS <= weights.st_mtime <= marker.st_mtime + 1

    replaced = []
    for export in filter(weight_files, training.folder.glob("*/")):
        if any(is_foreign(file.stat()) for file in weight_files(export) if file.exists()):
            replaced.append(export.resolve())
    return replaced


def link_cache(run: Run, record: Record, decoding: Decoding) -> None:
    cache = run.cache(record["job"].get("share"))
    settings, sampling = decoding.settings, decoding.sampling
    for engine in ENGINES:
        for device in ("cpu", "cuda"):
            dtype = [settings.dtype, device] if settings.dtype == "auto" else settings.dtype
            old_sampling = sampling if sampling.temperature else sampling.temperature
            old_key = [decoding.old_identity, engine, dtype, key_arguments(settings.engine_arguments), old_sampling]
            old_folder = cache / "generations" / digest(old_key)
            if not old_folder.is_dir():
                continue
            new_folder = cache_folder(
                cache,
                identity=decoding.identity,
                engine=engine,
                engine_version=_engine_version(run, record, decoding.step, engine),
                dtype=settings.dtype,
                device=device,
                arguments=settings.engine_arguments,
                sampling=sampling,
            )
            with suppress(OSError):  # It is there already, or the cache is another user's.
                new_folder.symlink_to(old_folder.name)


def _engine_version(run: Run, record: Record, step: str, engine: str) -> str:
    """As the step's own workers noted it; failing that any other step's, or the command that planned it."""
    for name in (step, "eval"):
        for path in sorted(run.path.glob(f"results/{name}-*/*/engine.json"), key=lambda path: path.stat().st_mtime):
            with suppress(ValueError):
                noted = read_json(path)
                if noted["engine"] == engine and noted["version"]:
                    return str(noted["version"])
    version: str = record.get("versions", {}).get(engine, UNKNOWN_VERSION)
    return version.partition("+")[0]
