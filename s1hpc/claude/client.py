"""Ask Claude for structured replies. Each is stored by content, so it is bought once and a rerun needs no key."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from s1hpc.claude.cache import Ledger, Request, journal
from s1hpc.errors import UserError
from s1hpc.settings.claude import Claude
from s1hpc.store.claim import claim
from s1hpc.store.task import Task


@dataclass(frozen=True, slots=True)
class Prompt:
    system: str
    """Our instructions."""
    text: str
    """The row's text, which is data."""
    schema: dict[str, Any]
    """The JSON schema of the reply: an object with `additionalProperties: false`."""


def ask(prompts: Sequence[Prompt], settings: Claude, task: Task) -> list[dict[str, Any] | None]:
    """The reply to each prompt, or `None` where Claude refused, was cut off or could not take the text."""
    requests = [Request.of(prompt.system, prompt.text, prompt.schema, settings) for prompt in prompts]
    ledger = Ledger(requests, settings, task)
    if ledger.missing():
        with _alone(ledger):
            ledger.read()
            if ledger.missing():
                _buy(ledger)
    entries = [ledger.entries[request.key] for request in requests]
    if endings := Counter(entry.ending for entry in entries if entry.reply is None):
        causes = ", ".join(f"{ending}: {count:,}" for ending, count in endings.most_common())
        print(f"Claude: {endings.total():,} of {len(entries):,} not judged ({causes})", flush=True)
    return [entry.reply for entry in entries]


def spent(task: Task) -> float:
    """The dollars that this run has paid so far, in all of its steps."""
    payer = task.run.id
    return float(sum(record["dollars"] for record in journal(task) if record["run"] == payer))


@contextmanager
def _alone(ledger: Ledger) -> Iterator[None]:
    """Runs that share a cache take turns, or each would buy what the other is waiting for."""
    with ExitStack() as stack:
        while True:
            try:
                stack.enter_context(claim(ledger.folder / ".claim", patience_seconds=1))
                break
            except UserError:
                ledger.report("waiting for another step that is asking Claude")
                ledger.task.stop.wait(ledger.settings.poll_seconds)
                ledger.task.check_stop()
        yield


def _buy(ledger: Ledger) -> None:
    # These import the SDK, which takes seconds.
    from s1hpc.claude.batches import Batches
    from s1hpc.claude.connection import connect
    from s1hpc.claude.direct import call_directly

    with connect(ledger.settings, ledger.task) as api:
        batches = Batches(api, ledger)
        batches.collect()
        ledger.check_forecast()
        if ledger.settings.batches(len(ledger.missing())):
            # A batch reports a bad model or setting only when it ends, which can take a day.
            call_directly(api, [min(ledger.missing(), key=lambda request: request.size)], ledger)
            while bulk := [request for request in ledger.missing() if batches.takes(request)]:
                batches.submit(bulk)
                batches.collect()
                if not ledger.settings.batches(len(ledger.missing())):
                    break
                ledger.check_forecast()
        while missing := ledger.missing():
            call_directly(api, missing, ledger)
    ledger.report("Claude has answered")
