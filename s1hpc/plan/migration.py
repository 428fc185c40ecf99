"""Carries a run of format 1 over. No folder is renamed: the run notes the old key of each step under its new one.

Format 1 put a function's module into each key, and knew a large file by its date and a model by its whole folder.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from s1hpc.engines.base import Sampling
from s1hpc.errors import UserError
from s1hpc.generate.cache import cache_folder
from s1hpc.models.identity import note_export, weight_files
from s1hpc.plan.history import History
from s1hpc.plan.inputs import InputReader, read_input
from s1hpc.plan.machine import ONE_PROCESS
from s1hpc.plan.models import step_models
from s1hpc.plan.planner import Planner
from s1hpc.plan.steps import add_steps
from s1hpc.settings.cluster import Cluster
from s1hpc.settings.curate import Curate
from s1hpc.settings.eval_models import eval_models
from s1hpc.settings.evaluate import Eval, key_arguments
from s1hpc.settings.job import Job
from s1hpc.settings.validation import validate
from s1hpc.store.files import digest, read_json
from s1hpc.store.fingerprints import LARGE_BYTES, InputFiles, InputKind, fingerprint
from s1hpc.store.run import Run, recorded_steps
from s1hpc.store.steps import Role, Step, find_result

Record = dict[str, Any]
ENGINES = ("vllm", "transformers")


def upgrade_plan(run: Run, record: Record) -> tuple[list[Step], dict[str, str]]:
    """The recorded steps with their input files, and the old keys of all plans that the run has had. Only reads."""
    old_keys: dict[str, str] = {}
    steps = recorded_steps(record)
    for earlier in _records(run, record):
        old_steps = recorded_steps(earlier)
        with suppress(UserError):  # Settings that are refused today have no key.
            new_steps = _plan_again(earlier)
            old_keys |= {new_steps[step.name].key: step.key for step in old_steps}
            if earlier is record:
                steps = [replace(step, input_files=new_steps[step.name].input_files) for step in steps]
    return steps, old_keys


def upgrade_files(run: Run, record: Record) -> None:
    """Write what format 2 keeps beside the results, and give the generation cache its new names."""
    for earlier in _records(run, record):
        for result in run.results(recorded_steps(earlier)).values():
            if result.done:
                result.keep_parent_ids()
            if result.done and result.step.role == Role.TRAIN:
                for export in filter(weight_files, result.folder.glob("*/")):
                    note_export(export)
    link_caches(run, record)


def link_caches(run: Run, record: Record) -> None:
    """Give each folder of the generation cache its new name too."""
    for earlier in _records(run, record):
        with suppress(UserError):
            for decoding in _decodings(run, earlier):
                _link_cache(run, earlier, decoding)


def _records(run: Run, current: Record) -> list[Record]:
    """The record of each different plan, oldest first."""
    records = [read_json(path)["record"] for path in sorted(run.submissions.glob("*/manifest.json"))]
    by_keys: dict[str, Record] = {}
    for record in [*records, current]:
        keys = digest([step["key"] for step in record["steps"]])
        by_keys.pop(keys, None)
        by_keys[keys] = record
    return list(by_keys.values())


def _plan_again(record: Record) -> dict[str, Step]:
    """Today's steps for the settings, files and versions of that time."""
    job = validate(Job, record["job"])
    models = step_models(job, find=lambda _: None)
    planner = Planner(job=job, cluster=Cluster(), models=models, history=History(), machine=ONE_PROCESS)
    planner.reader = _OldInputReader(record)
    planner.versions = dict.fromkeys(Role, 1)
    add_steps(planner)
    return planner.steps


class _OldInputReader(InputReader):
    """Takes an input's present content for that of the time, where the old fingerprint proves it."""

    def __init__(self, record: Record) -> None:
        super().__init__()
        self._old: dict[str, str] = {path: mark for step in record["steps"] for path, mark in step["sources"].items()}

    def read(self, path: str, kind: InputKind) -> InputFiles:
        if self.is_unchanged(path):
            return super().read(path, kind)
        return InputFiles(path=path, kind=kind, fingerprints={".": self._old[path]}, stamps={})

    def is_unchanged(self, path: str) -> bool:
        try:
            return _old_fingerprint(Path(path)) == self._old[path]
        except OSError:
            return False


def _old_fingerprint(path: Path) -> str:
    if path.is_dir():
        entries = [entry for entry in path.iterdir() if not entry.name.startswith(".")]
        return digest({entry.name: _old_fingerprint(entry) for entry in entries})
    stat = path.stat()
    if stat.st_size > LARGE_BYTES:
        return digest([stat.st_size, stat.st_mtime_ns])
    return _small_fingerprint(path, stat.st_ctime_ns)


@cache
def _small_fingerprint(path: Path, changed_ns: int) -> str:
    """A run may have dozens of plans that name the same file."""
    return fingerprint(path)


@dataclass(frozen=True, kw_only=True)
class _Decoding:
    """A model that filled a folder of the generation cache."""

    step: str
    old_identity: str
    identity: str
    settings: Curate | Eval
    sampling: Sampling


def _decodings(run: Run, record: Record) -> Iterator[_Decoding]:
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
        identities = _identities(run, record, models[step.name].name, export)
        if identities:
            old, new = identities
            yield _Decoding(step=step.name, old_identity=old, identity=new, settings=settings, sampling=sampling)


def _identities(run: Run, record: Record, model: str, export: str | None) -> tuple[str, str] | None:
    """What format 1 called the weights, and what they are called now. `None` if they are gone or have changed."""
    if export:
        training = find_result(run.results(recorded_steps(record)).values(), Role.TRAIN)
        if training is None or not training.done:
            return None
        old, folder = f"{training.id}/{export}", training.folder / export
    elif Path(model).is_absolute():
        if not _OldInputReader(record).is_unchanged(model):
            return None
        old, folder = _old_fingerprint(Path(model)), Path(model)
    else:
        at_commit = f"{model.partition('@')[0]}@{run.record()['revisions'].get(model)}"
        return at_commit, at_commit
    files = read_input(folder, "model")
    return (old, files.identity) if files else None


def _link_cache(run: Run, record: Record, decoding: _Decoding) -> None:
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
    return str(record.get("versions", {}).get(engine))
