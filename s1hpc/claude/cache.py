"""What Claude was asked, what it replied and what that cost. Nothing here touches the network."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import orjson

from s1hpc.errors import UserError
from s1hpc.settings.claude import Claude
from s1hpc.store.files import Journal, digest, write_lines
from s1hpc.store.task import Task

if TYPE_CHECKING:
    from anthropic.types import Message

# Assumptions for the forecast only. The limit itself is held by `Ledger.affordable`.
TYPICAL_BYTES_PER_TOKEN = 3
TYPICAL_OUTPUT_TOKENS = 300
# Room for the instructions that the API adds to a request for structured output.
ADDED_INPUT_TOKENS = 1000


@dataclass(frozen=True, slots=True)
class Request:
    key: str
    params: dict[str, Any]
    size: int
    """Bytes as JSON, which is more than its text has tokens."""

    @classmethod
    def of(cls, system: str, text: str, schema: dict[str, Any], settings: Claude) -> Request:
        effort = {"effort": settings.effort} if settings.effort else {}
        content = {
            "model": settings.model,
            "system": system,
            "messages": [{"role": "user", "content": text}],
            "output_config": {"format": {"type": "json_schema", "schema": schema}, **effort},
        }
        # The key leaves the limit out, because a whole reply is good under any limit.
        params = {**content, "max_tokens": settings.max_tokens}
        return cls(digest(content), params, len(orjson.dumps(params)))


@dataclass(frozen=True, slots=True)
class Entry:
    key: str
    reply: dict[str, Any] | None
    ending: str
    """The API's stop reason, or `malformed`, or `rejected`."""
    max_tokens: int
    dollars: float
    run: str
    """The id of the run that paid: neighbouring runs may share a cache."""

    @classmethod
    def of(cls, key: str, message: Message, settings: Claude, run: str, batched: bool) -> Entry:
        reply, ending = None, str(message.stop_reason)
        if ending == "end_turn":
            reply = _parse("".join(block.text for block in message.content if block.type == "text"))
            ending = "malformed" if reply is None else ending
        dollars = settings.price(message.usage.input_tokens, message.usage.output_tokens, batched)
        return cls(key, reply, ending, settings.max_tokens, dollars, run)


def _parse(text: str) -> dict[str, Any] | None:
    try:
        reply = orjson.loads(text)
    except orjson.JSONDecodeError:
        return None
    return reply if isinstance(reply, dict) else None


def journal(task: Task) -> Journal:
    return Journal(task.cache / "claude" / "replies")


class Ledger:
    """The stored replies, and how far they answer one list of requests."""

    def __init__(self, requests: Iterable[Request], settings: Claude, task: Task) -> None:
        self.settings = settings
        self.task = task
        self.payer = task.run.id
        self.folder = task.cache / "claude"
        self._requests = {request.key: request for request in requests}
        self._journal = journal(task)
        self._lock = threading.Lock()
        self.read()

    def read(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.spent = 0.0
        for record in self._journal:
            self._count(Entry(**record))

    def add(self, entry: Entry) -> None:
        with self._lock:
            self._journal.append(entry)
            self._count(entry)

    def add_batch(self, name: str, entries: Iterable[Entry]) -> None:
        """One file under the batch's name, so that fetching its results again after a crash counts them once."""
        write_lines(self._journal.folder / f"{name}.jsonl", entries)
        self.read()

    def _count(self, entry: Entry) -> None:
        if entry.run == self.payer:
            self.spent += entry.dollars
        worth_asking_again = entry.ending == "max_tokens" and entry.max_tokens < self.settings.max_tokens
        known = self.entries.get(entry.key)
        if entry.key in self._requests and not worth_asking_again and (known is None or known.reply is None):
            self.entries[entry.key] = entry

    def missing(self) -> list[Request]:
        return [request for key, request in self._requests.items() if key not in self.entries]

    def report(self, note: str) -> None:
        self.task.progress(len(self.entries), len(self._requests), f"{note}; ${self.spent:.2f} spent")

    def check_forecast(self) -> None:
        """Refuse to go on with what would most likely run out of money on the way."""
        missing = self.missing()
        input_tokens = sum(request.size for request in missing) / TYPICAL_BYTES_PER_TOKEN
        output_tokens = len(missing) * min(TYPICAL_OUTPUT_TOKENS, self.settings.max_tokens)
        dollars = self.settings.price(input_tokens, output_tokens, self.settings.batches(len(missing)))
        if missing and dollars > self._left:
            raise self._too_dear(f"the {len(missing):,} open requests would cost about ${dollars:.2f}")

    def affordable(self, requests: Sequence[Request], batched: bool) -> Sequence[Request]:
        """The first requests that stay within `max_cost` even if every reply runs to `max_tokens`."""
        dollars = 0.0
        for count, request in enumerate(requests):
            dollars += self.settings.price(request.size + ADDED_INPUT_TOKENS, self.settings.max_tokens, batched)
            if dollars > self._left:
                if not count:
                    raise self._too_dear(f"the next of {len(self.missing()):,} requests could cost ${dollars:.2f}")
                return requests[:count]
        return requests

    @property
    def _left(self) -> float:
        return math.inf if self.settings.max_cost is None else self.settings.max_cost - self.spent

    def _too_dear(self, need: str) -> UserError:
        return UserError(
            f"claude.max_cost is ${self.settings.max_cost:.2f}, this run has spent ${self.spent:.2f}, and {need}; "
            "raise it with --set claude.max_cost=DOLLARS (the replies so far are kept)"
        )
