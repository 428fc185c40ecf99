"""Which tokens of which requests one step computes. It knows nothing of tensors."""

from array import array
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from s1hpc.engines.base import Request
from s1hpc.engines.embedded.prefixes import PrefixTree


@dataclass(eq=False, kw_only=True)
class OpenRequest:
    """A request that is neither finished nor aborted."""

    request: Request
    tokens: list[int]
    """Its prompt and its output so far. A prompt to score lacks its last token, from which nothing is predicted."""
    max_length: int
    next_logits_at: int
    """The first position whose logits are still needed: that of the last token, unless the prompt is scored."""
    path: "array[int]" = field(default_factory=lambda: array("q"))
    """The slots of its computed tokens. Empty while it waits for memory."""

    @property
    def written(self) -> int:
        return max(0, len(self.tokens) - len(self.request.prompt))

    @property
    def uncomputed(self) -> int:
        return len(self.tokens) - len(self.path)

    @property
    def logits_due(self) -> int:
        """Once a step is scheduled, after how many of its last tokens the logits are needed."""
        return max(0, len(self.path) - self.next_logits_at)


@dataclass(frozen=True, kw_only=True)
class ScheduledTokens:
    """The tokens that a step computes for one request: the last ones of its path."""

    owner: OpenRequest
    tokens: list[int]
    write_slots: list[int]
    is_prefill: bool

    @property
    def path(self) -> "array[int]":
        return self.owner.path


def schedule(
    requests: Iterable[OpenRequest], tree: PrefixTree, *, max_sequences: int, max_prefill: int
) -> list[ScheduledTokens]:
    """Take requests by priority, then age. When memory is short the last are preempted, to be recomputed later."""
    queue = sorted(requests, key=lambda each: each.request.priority)
    preemptible = deque(each for each in queue if each.path)
    prefill_left = max_prefill
    batch: list[ScheduledTokens] = []
    for current in queue:
        if len(batch) == max_sequences:
            break
        if preemptible and preemptible[0] is current:
            preemptible.popleft()

        is_prefill = current.written == 0 or current.uncomputed > 1
        if is_prefill:
            # Logits are not cached, so a token is computed again if they are needed.
            tree.follow(current.path, current.tokens[len(current.path) : current.next_logits_at])

        needed_slots = current.uncomputed
        while needed_slots > tree.available and preemptible:
            tree.release(preemptible.pop().path)
        if needed_slots > tree.available:
            tree.release(current.path)
            break
        if needed_slots > 1 and prefill_left == 0:
            continue

        # Each request gets one token, and the others come out of the step's prefill.
        extra = min(needed_slots - 1, prefill_left)
        prefill_left -= extra
        start = len(current.path)
        tokens = current.tokens[start : start + 1 + extra]
        slots = []
        for token in tokens:
            slots.append(tree.grow(current.path, token))
        batch.append(ScheduledTokens(owner=current, tokens=tokens, write_slots=slots, is_prefill=is_prefill))
    return batch
