"""Which slot of the KV cache holds which token. It knows nothing of tensors.

The slots form a tree, in which a slot's parent holds the token before it. A sequence is a path from the root, so
sequences share their common prefix, to the token, and nothing is ever copied.
"""

from array import array
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

ROOT = 0
"""The parent of first tokens. It holds no token, so keys and values that need no keeping are written there."""
EVICTION_BATCHES = 64
"""Finding the oldest slots is slow, so one part in so many of the cache is evicted at a time."""


class PrefixTree:
    def __init__(self, capacity: int) -> None:
        self.available = capacity
        """Slots on no sequence's path: empty, or kept in case their prefix comes again."""
        self._eviction_size = max(1, capacity // EVICTION_BATCHES)
        self._empty = array("q", range(capacity, ROOT, -1))
        self._children: dict[tuple[int, int], int] = {}
        """The slot at each edge. An edge is a parent's slot and a token."""
        self._edges: dict[int, tuple[int, int]] = {}
        self._references = np.zeros(capacity + 1, np.int64)
        """On how many paths each slot lies."""
        self._released_at = np.zeros(capacity + 1, np.int64)
        self._clock = 0

    def follow(self, path: "array[int]", tokens: Sequence[int]) -> None:
        """Lengthen `path` by as many of `tokens` as are cached."""
        start = len(path)
        slot = _last_slot(path)
        for token in tokens:
            child = self._children.get((slot, token))
            if child is None:
                break
            path.append(child)
            slot = child
        found = np.array(path[start:], np.int64)
        self.available -= self._count_unreferenced(found)
        self._references[found] += 1

    def grow(self, path: "array[int]", token: int) -> int:
        """Lengthen `path` by one token, and return the slot to write it to: `ROOT` if it was cached."""
        edge = (_last_slot(path), token)
        if edge in self._children:
            self.follow(path, [token])
            return ROOT
        if not self._empty:
            self._evict()
        slot = self._empty.pop()
        self._children[edge] = slot
        self._edges[slot] = edge
        self._references[slot] = 1
        self.available -= 1
        path.append(slot)
        return slot

    def release(self, path: "array[int]") -> None:
        """Empty `path`. Its tokens stay cached until their slots are needed."""
        slots = np.array(path[::-1], np.int64)
        del path[:]
        self._references[slots] -= 1
        self.available += self._count_unreferenced(slots)
        # From the leaf up, so that a slot is always evicted before its parent.
        self._released_at[slots] = self._clock + np.arange(len(slots))
        self._clock += len(slots)

    def _count_unreferenced(self, slots: NDArray[np.int64]) -> int:
        return len(slots) - int(np.count_nonzero(self._references[slots]))

    def _evict(self) -> None:
        """Empty the slots that were released longest ago."""
        unreferenced = np.flatnonzero(self._references == 0)
        unreferenced = unreferenced[unreferenced != ROOT]
        oldest_first = unreferenced[np.argsort(self._released_at[unreferenced])]
        for slot in oldest_first[: self._eviction_size].tolist():
            edge = self._edges.pop(slot)
            del self._children[edge]
            self._empty.append(slot)


def _last_slot(path: "array[int]") -> int:
    return path[-1] if path else ROOT
