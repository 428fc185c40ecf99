"""Message Batches that are paid for once, wherever the process dies.

The API has no idempotency key, and shows what a batch holds only after it has ended. So an order is written to disk
before its batch is created, and its name starts every `custom_id`. An order that never learnt its batch's id
finds it among the workspace's newer batches of the same length.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

import anthropic
from anthropic import APIRequest, APIResponse, CallNext
from anthropic.types.messages import MessageBatch

from s1hpc.claude.cache import Entry, Ledger, Request
from s1hpc.claude.connection import KEY, RESUME
from s1hpc.errors import UserError, WorkError
from s1hpc.settings.claude import Claude
from s1hpc.store.files import read_json, unique_id, write_json

MAX_REQUESTS = 100_000
# Half of the API's limit, because the SDK holds the body in memory more than once.
MAX_BYTES = 128_000_000
ENVELOPE_BYTES = 64  # What surrounds each request in a batch: its `custom_id`, mostly.
TRIES = 2
LOOKS_FOR_A_LOST_BATCH = 3


@dataclass
class Order:
    name: str
    length: int
    since: float
    """When the workspace's newest batch was created, before this one, by the API's clock."""
    run: str
    settings: dict[str, Any]
    """Those under which it was placed; whoever collects it may have others."""
    batch: str | None = None


class Unconfirmed(Exception):
    """Creating a batch failed in a way that leaves open whether it exists."""


class Batches:
    def __init__(self, api: anthropic.Anthropic, ledger: Ledger) -> None:
        self._api = api.messages.batches
        self._create = api.with_middleware(_never_twice).messages.batches.create
        self._ledger = ledger
        self._orders = ledger.folder / "orders"
        self._failures = Counter[str]()
        self._unconfirmed = 0

    def takes(self, request: Request) -> bool:
        """What keeps failing in batches is left to a direct call, which gets a reply or a reason."""
        return self._failures[request.key] < TRIES and request.size + ENVELOPE_BYTES <= MAX_BYTES

    def submit(self, requests: Sequence[Request]) -> None:
        """Order as many of the requests as `max_cost` surely covers."""
        try:
            for group in _groups(self._ledger.affordable(requests, batched=True)):
                self._place(group)
        except Unconfirmed:
            self._unconfirmed += 1
            if self._unconfirmed > self._ledger.settings.retries:
                raise WorkError(f"the Claude API does not confirm new batches; try later: {RESUME}") from None

    def collect(self) -> None:
        """Wait for every open order, whichever process placed it, and store its replies."""
        for path in sorted(self._orders.glob("[!.]*.json")):
            order = Order(**read_json(path))
            if batch := self._known(order) if order.batch else self._find(order):
                self._store(order, batch)
            path.unlink()
            if batch and batch.request_counts.canceled:
                raise WorkError(f"someone cancelled batch {batch.id}; the same command sends its open requests again")

    def _path(self, order: Order) -> Path:
        return self._orders / f"{order.name}.json"

    def _place(self, requests: Sequence[Request]) -> None:
        self._ledger.report(f"sending a batch of {len(requests):,}")
        since = max((batch.created_at.timestamp() for batch in self._api.list(limit=1).data), default=0.0)
        settings = self._ledger.settings.model_dump(include={"model", "prices", "max_tokens"})
        order = Order(unique_id(), len(requests), since, self._ledger.payer, settings)
        items: list[Any] = [{"custom_id": f"{order.name}-{each.key}", "params": each.params} for each in requests]
        write_json(self._path(order), order)
        try:
            order.batch = self._create(requests=items).id
        except anthropic.APIStatusError as error:
            self._path(order).unlink()
            too_large = error.status_code == 413 or error.error_code == "request_json_values_limit_exceeded"
            if not too_large or len(requests) == 1:
                raise
            self._place(requests[: len(requests) // 2])
            self._place(requests[len(requests) // 2 :])
        else:
            write_json(self._path(order), order)
            print(f"Claude: created batch {order.batch} with {order.length:,} requests", flush=True)

    def _known(self, order: Order) -> MessageBatch:
        try:
            return self._ended(str(order.batch))
        except anthropic.NotFoundError:
            raise UserError(
                f"batch {order.batch} is not in the workspace of this {KEY}; use the key that created it, "
                f"or delete {self._path(order)} to pay for its requests again"
            ) from None

    def _find(self, order: Order) -> MessageBatch | None:
        """The order's batch, if it was created. The API may list it late, so one look is not enough."""
        for look in range(LOOKS_FOR_A_LOST_BATCH):
            if look:
                self._pause("looking for a batch that may have been created")
            newer = takewhile(lambda batch: batch.created_at.timestamp() >= order.since, self._api.list(limit=100))
            alike = [batch for batch in newer if sum(batch.request_counts.model_dump().values()) == order.length]
            while alike:
                alike = [self._api.retrieve(batch.id) for batch in alike]
                for batch in alike:
                    if batch.processing_status == "ended" and self._belongs(batch, order):
                        return batch
                if alike := [batch for batch in alike if batch.processing_status != "ended"]:
                    self._pause("waiting for a batch that may be ours")
        return None

    def _belongs(self, batch: MessageBatch, order: Order) -> bool:
        if batch.archived_at:
            return False
        with closing(self._api.results(batch.id)) as results:
            return next(results).custom_id.startswith(f"{order.name}-")

    def _ended(self, batch_id: str) -> MessageBatch:
        while (batch := self._api.retrieve(batch_id)).processing_status != "ended":
            self._pause(f"waiting for batch {batch_id}")
        return batch

    def _pause(self, note: str) -> None:
        self._ledger.report(note)
        self._ledger.task.stop.wait(self._ledger.settings.poll_seconds)
        self._ledger.task.check_stop()

    def _store(self, order: Order, batch: MessageBatch) -> None:
        if batch.archived_at:
            print(f"Claude: the API no longer keeps the results of batch {batch.id}; asking again", flush=True)
            return
        settings, entries, lines = Claude(**order.settings), [], 0
        for item in self._api.results(batch.id):
            lines += 1
            key = item.custom_id.removeprefix(f"{order.name}-")
            if item.result.type == "succeeded":
                entries.append(Entry.of(key, item.result.message, settings, order.run, batched=True))
            else:
                self._failures[key] += 1
        if lines < order.length:
            raise WorkError(f"only {lines:,} of the {order.length:,} results of batch {batch.id} arrived; {RESUME}")
        self._ledger.add_batch(order.name, entries)
        print(f"Claude: batch {batch.id} answered {len(entries):,} of {order.length:,} requests", flush=True)


def _groups(requests: Sequence[Request]) -> Iterator[Sequence[Request]]:
    start = size = 0
    for end, request in enumerate(requests):
        if end - start == MAX_REQUESTS or size + request.size + ENVELOPE_BYTES > MAX_BYTES:
            yield requests[start:end]
            start, size = end, 0
        size += request.size + ENVELOPE_BYTES
    yield requests[start:]


def _never_twice(request: APIRequest, call_next: CallNext) -> APIResponse[Any]:
    """Let the SDK repeat a creation only where the API has clearly turned it down, as with a rate limit."""
    try:
        response = call_next(request)
    except anthropic.APIConnectionError:
        raise Unconfirmed from None
    if response.status_code >= 500 or response.status_code in (408, 409):
        response.close()
        raise Unconfirmed
    return response
