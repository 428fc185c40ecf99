"""Which slot of the KV cache holds which token. It knows nothing of tensors.

The slots form a tree, in which a slot's parent holds the token before it. A sequence is a path from the root, so
sequences share their common prefix, to the token, and nothing is ever copied.
"""

from array import array
from collections.abc import Sequence

import numpy as np

ROOT = 0
"""The parent of first tokens. It holds no token, so keys and values that need no keeping are written there."""


class PrefixTree:
    def __init__(self, capacity: int) -> None:
        self.available = capacity
        """Slots on no sequence's path: empty, or kept in case their prefix comes again."""
        self._batch = max(1, capacity // 64)
        self._empty = array("q", range(capacity, ROOT, -1))
        self._children: dict[tuple[int, int], int] = {}
        self._edges: dict[int, tuple[int, int]] = {}
        self._holders = np.zeros(capacity + 1, np.int64)
        self._released = np.zeros(capacity + 1, np.int64)
        self._clock = 0

    def follow(self, path: "array[int]", tokens: Sequence[int]) -> None:
        """Lengthen `path` by as many of `tokens` as are cached."""
        start, slot = len(path), path[-1] if path else ROOT
        for token in tokens:
            if not (slot := self._children.get((slot, token), ROOT)):
                break
            path.append(slot)
        found = path[start:]
        self.available -= int((self._holders[found] == 0).sum())
        self._holders[found] += 1

    def grow(self, path: "array[int]", token: int) -> int:
        """Lengthen `path` by one token, and return the slot to write it to: `ROOT` if it was cached."""
        edge = (path[-1] if path else ROOT, token)
        if edge in self._children:
            self.follow(path, [token])
            return ROOT
        if not self._empty:
            self._evict()
        slot = self._empty.pop()
        self._children[edge], self._edges[slot] = slot, edge
        self._holders[slot] = 1
        self.available -= 1
        path.append(slot)
        return slot

    def release(self, path: "array[int]") -> None:
        """Empty `path`. Its tokens stay cached until their slots are needed."""
        slots = np.array(path[::-1], np.int64)
        del path[:]
        self._holders[slots] -= 1
        self.available += int((self._holders[slots] == 0).sum())
        # From the leaf up, so that a slot is always evicted before its parent.
        self._released[slots] = self._clock + np.arange(len(slots))
        self._clock += len(slots)

    def _evict(self) -> None:
        idle = np.flatnonzero(self._holders[1:] == 0) + 1
        for slot in idle[np.argsort(self._released[idle])[: self._batch]].tolist():
            del self._children[self._edges.pop(slot)]
            self._empty.append(slot)
