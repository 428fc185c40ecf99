"""What requests have returned, stored by content, so that nothing is decoded twice."""

from collections.abc import Collection
from pathlib import Path

from s1hpc.store.files import Journal

Stored = dict[str, tuple[list[int], bool]]
"""By the key of each request of one sample: its tokens, and whether the model ended them."""


def bucket(problem: str) -> str:
    """One of 256, so that a task reads little besides its own problems, and a large pool makes few files."""
    return problem[:2]


class GenerationCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._journals: dict[str, Journal] = {}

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
