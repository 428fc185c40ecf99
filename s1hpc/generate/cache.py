"""What requests have returned, stored by content, so that nothing is decoded twice."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from s1hpc.engines.base import Engine, Sampling
from s1hpc.settings.evaluate import key_arguments
from s1hpc.store.files import Journal, digest, read_json, write_json

Stored = dict[str, tuple[list[int], bool]]
"""By the key of each request of one sample: its tokens, and whether the model ended them."""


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


def bucket(problem: str) -> str:
    """One of 256, so that a task reads little besides its own problems, and a large pool makes few files."""
    return problem[:2]


class GenerationCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._journals: dict[str, Journal] = {}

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

    def read(self, problems: Collection[str]) -> dict[tuple[str, int], Stored]:
        """By problem and sample. Of a request that was repeated with a higher limit, the longest result."""
        found: dict[tuple[str, int], Stored] = {}
        for name in set(map(bucket, problems)):
            for problem, sample, key, tokens, ended in self._journal(name):
                if problem in problems:
                    stored = found.setdefault((problem, sample), {})
                    if key not in stored or len(tokens) > len(stored[key][0]):
                        stored[key] = tokens, ended
        return found

    def add(self, problem: str, sample: int, key: str, tokens: list[int], ended: bool) -> None:
        self._journal(bucket(problem)).append([problem, sample, key, tokens, ended])
