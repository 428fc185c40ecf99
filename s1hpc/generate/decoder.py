"""Many questions through one model: resumable, stored by content, and with no weights loaded unless they are needed."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from s1hpc.engines.base import Sampling
from s1hpc.engines.registry import engine_version, open_engine, resolve_engine
from s1hpc.generate.cache import GenerationCache, bucket, cache_folder
from s1hpc.generate.driver import Driver, Sample
from s1hpc.generate.forcing import BudgetForcing, PlainGeneration
from s1hpc.models.identity import model_identity
from s1hpc.store.files import digest
from s1hpc.store.task import Task

LIVE_SAMPLES = 512
"""Enough to keep an engine full. It bounds the task's memory; the engine's own is the engine's business."""

Machines = Callable[[str], tuple[BudgetForcing | None, PlainGeneration | None]]


def identity_of(model: str, folder: Path) -> str:
    """A local model is known by its content, and a hub model as `name@commit`."""
    if Path(model).is_absolute():
        return model_identity(folder)
    name, _, _ = model.partition("@")
    commit = folder.name
    return f"{name}@{commit}"


@dataclass(frozen=True)
class ModelSpec:
    """A model, and how it is run."""

    folder: Path
    identity: str
    engine: str
    dtype: str
    context: int
    vocabulary: int
    arguments: Mapping[str, Any]

    def driver(self, device: str, sampling: Sampling, seed: int, cache: Path | None) -> Driver:
        engine = resolve_engine(self.engine, device)
        opener = partial(
            open_engine,
            engine,
            self.folder,
            device=device,
            dtype=self.dtype,
            context=self.context,
            vocabulary=self.vocabulary,
            arguments=self.arguments,
        )
        if cache is None:
            return Driver(opener, sampling, seed, None)
        folder = cache_folder(
            cache,
            identity=self.identity,
            engine=engine,
            engine_version=engine_version(engine),
            dtype=self.dtype,
            device=device,
            arguments=self.arguments,
            sampling=sampling,
        )
        return Driver(opener, sampling, seed, GenerationCache(folder))


def decode_all(
    driver: Driver,
    wanted: Mapping[str, Collection[int]],
    machines: Machines,
    task: Task,
    settings: int = 1,
    done: int = 0,
) -> Iterator[tuple[str, Sample]]:
    """Each wanted sample of each question, as it finishes. `done` counts those that earlier attempts finished.

    Progress is in answers, `settings` to a sample: samples run side by side, so most of them finish near the end.
    """
    questions = {digest(question): question for question in wanted}
    left = sum(map(len, wanted.values()))
    before, total = done * settings, (done + left) * settings

    def samples() -> Iterator[Sample]:
        for _, group in groupby(sorted(questions), bucket):
            problems = list(group)
            stored = driver.memo.read(set(problems)) if driver.memo else {}
            for problem in problems:
                for number in sorted(wanted[questions[problem]]):
                    yield Sample(problem, number, *machines(questions[problem]), stored.pop((problem, number), {}))

    waiting, live = samples(), 0
    while left:
        if driver.engine:
            task.progress(before + driver.answered, total, f"{driver.engine.decoded:,} tokens")
        else:  # With no total yet, so that neither stored answers nor loading count towards the pace.
            task.progress(before + driver.answered, None, "starting")
        task.check_stop()
        if live < LIVE_SAMPLES and (sample := next(waiting, None)):
            live += 1
            driver.admit(sample)
            finished = [] if sample.busy else [sample]
        else:
            finished = driver.step()
        live, left = live - len(finished), left - len(finished)
        yield from ((questions[each.problem], each) for each in finished)
    task.progress(total, total)
