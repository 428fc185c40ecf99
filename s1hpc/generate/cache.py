"""What requests have returned, stored by content, so that nothing is decoded twice."""

from array import array
from base64 import b64decode, b64encode
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from s1hpc.engines.base import Engine, Sampling
from s1hpc.settings.evaluate import key_arguments
from s1hpc.store.files import Journal, digest, read_json, write_json

SCORES = "scores"
UNKNOWN_VERSION = "unknown"
"""Stands for the engine's version where format 1 did not note it. The first worker to come takes it for its own."""


@dataclass(frozen=True, kw_only=True, slots=True)
class CachedGeneration:
    """What one request returned."""

    tokens: Sequence[int]
    ended: bool
    """Whether the model ended the stream, and not the request's limit."""


@dataclass(frozen=True, kw_only=True, slots=True)
class TokenScores:
    """The model's view of a run of tokens, before any temperature."""

    logprobs: "array[float]"
    confidence: "array[float]"

    @classmethod
    def empty(cls) -> Self:
        return cls(logprobs=array("f"), confidence=array("f"))

    def between(self, start: int, end: int) -> Self:
        return type(self)(logprobs=self.logprobs[start:end], confidence=self.confidence[start:end])

    def extend(self, more: Self) -> None:
        self.logprobs.extend(more.logprobs)
        self.confidence.extend(more.confidence)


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


class SampleCache:
    """What earlier attempts stored of one sample, by key. What is added goes to the disk alone."""

    def __init__(self, problem: str, number: int, store: "GenerationCache | None") -> None:
        self.generations: dict[str, CachedGeneration] = {}
        self.scores: dict[str, TokenScores] = {}
        self._problem = problem
        self._number = number
        self._store = store

    def add_generation(self, key: str, generation: CachedGeneration) -> None:
        if self._store:
            record = [self._problem, self._number, key, list(generation.tokens), generation.ended]
            self._store.journal(bucket(self._problem)).append(record)

    def add_scores(self, key: str, scores: TokenScores) -> None:
        if self._store:
            packed = [b64encode(values).decode() for values in (scores.logprobs, scores.confidence)]
            self._store.journal(f"{SCORES}/{bucket(self._problem)}").append([self._problem, self._number, key, *packed])


class ProblemCache:
    """Without a `store`, nothing is kept."""

    def __init__(self, problem: str, store: "GenerationCache | None" = None) -> None:
        self.problem = problem
        self.tokens = 0
        """How many were read."""
        self._store = store
        self._samples: dict[int, SampleCache] = {}

    def sample(self, number: int) -> SampleCache:
        if number not in self._samples:
            self._samples[number] = SampleCache(self.problem, number, self._store)
        return self._samples[number]


class GenerationCache:
    """One `cache_folder`. For each bucket of problems it holds a journal of tokens, and one of their scores."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._journals: dict[str, Journal] = {}

    def read(self, problems: Collection[str]) -> dict[str, ProblemCache]:
        """By problem key. Of a request that was repeated with a higher limit, the longest result."""
        found = {problem: ProblemCache(problem, self) for problem in problems}
        for name in {bucket(problem) for problem in problems}:
            for problem, number, key, tokens, ended in self.journal(name):
                if problem not in found:
                    continue
                generations = found[problem].sample(number).generations
                if key not in generations or len(tokens) > len(generations[key].tokens):
                    generations[key] = CachedGeneration(tokens=array("i", tokens), ended=ended)
                    found[problem].tokens += len(tokens)
            for problem, number, key, *packed in self.journal(f"{SCORES}/{name}"):
                if problem in found:
                    logprobs, confidence = (array("f", b64decode(values)) for values in packed)
                    scores = TokenScores(logprobs=logprobs, confidence=confidence)
                    found[problem].sample(number).scores.setdefault(key, scores)
        return found

    def note_engine(self, engine: Engine) -> None:
        """Keep what only a running engine can tell, for tasks that find all they need here and start none."""
        write_json(self._folder / "engine.json", {"dtype": engine.dtype, "parallelism": engine.parallelism})

    def noted_engine(self) -> dict[str, str]:
        """The `dtype` and `parallelism` of the last engine that wrote here. Empty if none has left a note."""
        try:
            note: dict[str, str] = read_json(self._folder / "engine.json")
        except (FileNotFoundError, ValueError):
            return {}
        return note

    def journal(self, name: str) -> Journal:
        if name not in self._journals:
            self._journals[name] = Journal(self._folder / name)
        return self._journals[name]
