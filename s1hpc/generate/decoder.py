"""Many questions through one model: resumable, stored by content, and with no weights loaded unless they are needed."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from s1hpc.engines.base import Sampling
from s1hpc.engines.registry import engine_version, open_engine, resolve_engine
from s1hpc.generate.cache import GenerationCache, bucket, cache_folder, problem_key
from s1hpc.generate.driver import EngineDriver, SampleInProgress
from s1hpc.models.identity import model_identity
from s1hpc.store.task import Task

MAX_SAMPLES_IN_PROGRESS = 512
"""Enough to keep an engine full. It bounds the task's memory; the engine's own is the engine's business."""

SampleFactory = Callable[[str, int], SampleInProgress]
"""Makes the sample with this question and this number."""


def identity_of(model: str, folder: Path) -> str:
    """A local model is known by its content, and a hub model as `name@commit`."""
    if Path(model).is_absolute():
        return model_identity(folder)
    name, _, _ = model.partition("@")
    commit = folder.name
    return f"{name}@{commit}"


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """A model, and how it is run."""

    folder: Path
    identity: str
    engine: str
    """An engine's name, or `auto`."""
    device: str
    dtype: str
    context: int
    vocabulary: int
    arguments: Mapping[str, Any] = field(default_factory=dict)

    def driver(self, sampling: Sampling, seed: int, cache: Path | None) -> EngineDriver:
        """`cache` is a run's cache folder. The caller closes the driver."""
        engine = resolve_engine(self.engine, self.device)
        start_engine = partial(
            open_engine,
            engine,
            self.folder,
            device=self.device,
            dtype=self.dtype,
            context=self.context,
            vocabulary=self.vocabulary,
            arguments=self.arguments,
        )
        if cache is None:
            return EngineDriver(start_engine, sampling, seed, cache=None)
        folder = cache_folder(
            cache,
            identity=self.identity,
            engine=engine,
            engine_version=engine_version(engine),
            dtype=self.dtype,
            device=self.device,
            arguments=self.arguments,
            sampling=sampling,
        )
        return EngineDriver(start_engine, sampling, seed, GenerationCache(folder))


def decode_all(
    driver: EngineDriver,
    wanted: Mapping[str, Collection[int]],
    new_sample: SampleFactory,
    task: Task,
    *,
    answers_per_sample: int = 1,
    samples_done_before: int = 0,
) -> Iterator[SampleInProgress]:
    """Each sample as it finishes. `wanted` holds the numbers of each question's samples.

    Progress is in answers, since samples run side by side and most of them finish near the end.
    """
    unfinished = sum(len(numbers) for numbers in wanted.values())
    answers_before = samples_done_before * answers_per_sample
    total_answers = answers_before + unfinished * answers_per_sample

    queue = _samples_with_their_cache(wanted, new_sample, driver.cache)
    queued = unfinished
    while unfinished:
        answers = answers_before + driver.answers_finished
        if driver.engine:
            task.progress(answers, total_answers, f"{driver.engine.decoded:,} tokens")
        else:  # With no total yet, so that neither cached answers nor loading count towards the pace.
            task.progress(answers, None, "starting")
        task.check_stop()

        in_progress = unfinished - queued
        if queued and in_progress < MAX_SAMPLES_IN_PROGRESS:
            sample = next(queue)
            queued -= 1
            driver.admit(sample)
            finished = [sample] if sample.is_finished else []
        else:
            finished = driver.step()
        unfinished -= len(finished)
        yield from finished
    task.progress(total_answers, total_answers)


def _samples_with_their_cache(
    wanted: Mapping[str, Collection[int]], new_sample: SampleFactory, cache: GenerationCache | None
) -> Iterator[SampleInProgress]:
    """In the order of the cache's buckets, so that each bucket is read once and only one is in memory."""
    questions = {problem_key(question): question for question in wanted}
    for _, in_bucket in groupby(sorted(questions), bucket):
        problems = list(in_bucket)
        cached = cache.read(set(problems)) if cache else {}
        for problem in problems:
            question = questions[problem]
            for number in sorted(wanted[question]):
                sample = new_sample(question, number)
                sample.cached = cached.pop((problem, number), {})
                yield sample
