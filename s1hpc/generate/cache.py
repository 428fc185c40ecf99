"""What requests have returned, stored by content, so that nothing is decoded twice."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from s1hpc.engines.base import Engine, Sampling
from s1hpc.settings.evaluate import key_arguments
from s1hpc.store.files import Journal, digest, read_json, write_json


@dataclass(frozen=True, kw_only=True, slots=True)
class CachedGeneration:
    """What one request returned."""

    tokens: list[int]
    ended: bool
    """Whether the model ended the stream, and not the request's limit."""


SampleGenerations = dict[str, CachedGeneration]
"""What the requests of one sample returned, by the key of each."""


def cache_folder(
    cache: Path,
    *,
    identity: str,
    engine: str,
    engine_version: str,
    dtype: str,
    device: str,
    arguments: Mapping[str, Any],
    sampling: Sampling,
) -> Path:
    """Where one model's generations are kept. Format, prompt, Wait string and seed are in the key of each request."""
    key: dict[str, Any] = {
        "model": identity,
        "engine": engine,
        "engine_version": engine_version,
        "dtype": dtype,
        "arguments": key_arguments(arguments),
    }
    if dtype == "auto":  # The device decides what that is.
        key["device"] = device
    if sampling.temperature > 0:
        key["sampling"] = [float(sampling.temperature), float(sampling.top_p), sampling.top_k]
    return cache / "generations" / digest(key)


def problem_key(question: str) -> str:
    """A problem is known by its question, so that its place in a benchmark does not matter."""
    return digest(question)


def bucket(problem: str) -> str:
    """One of 256, so that a task reads little besides its own problems, and a large pool makes few files."""
    return problem[:2]


class GenerationCache:
    """One `cache_folder`. It holds a journal for each bucket of problems."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._journals: dict[str, Journal] = {}

    def read(self, problems: Collection[str]) -> dict[tuple[str, int], SampleGenerations]:
        """By problem key and sample. Of a request that was repeated with a higher limit, the longest result."""
        found: dict[tuple[str, int], SampleGenerations] = {}
        buckets = {bucket(problem) for problem in problems}
        for name in buckets:
            for problem, sample, key, tokens, ended in self._journal(name):
                if problem not in problems:
                    continue
                generations = found.setdefault((problem, sample), {})
                if key not in generations or len(tokens) > len(generations[key].tokens):
                    generations[key] = CachedGeneration(tokens=tokens, ended=ended)
        return found

    def add(self, problem: str, sample: int, key: str, generation: CachedGeneration) -> None:
        self._journal(bucket(problem)).append([problem, sample, key, generation.tokens, generation.ended])

    def note_engine(self, engine: Engine) -> None:
        """Keep what only a running engine can tell, for tasks that find all they need here and start none."""
        write_json(self._folder / "engine.json", {"dtype": engine.dtype, "parallelism": engine.parallelism})

    def noted_engine(self) -> dict[str, str]:
        """The `dtype` and `parallelism` of the last engine that wrote here. Empty if none has left a note."""
        path = self._folder / "engine.json"
        if not path.exists():
            return {}
        note: dict[str, str] = read_json(path)
        return note

    def _journal(self, name: str) -> Journal:
        if name not in self._journals:
            self._journals[name] = Journal(self._folder / name)
        return self._journals[name]
