"""Direct calls to Claude, several at a time. Each reply is stored as it arrives."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

import anthropic

from s1hpc.claude.cache import Entry, Ledger, Request


def call_directly(api: anthropic.Anthropic, requests: Sequence[Request], ledger: Ledger) -> None:
    """Answer as many of the requests as `max_cost` surely covers."""
    requests = ledger.affordable(requests, batched=False)
    pool = ThreadPoolExecutor(ledger.settings.concurrency)
    try:
        for call in as_completed([pool.submit(_call, api, request, ledger) for request in requests]):
            call.result()
            ledger.report("asking Claude")
    finally:
        pool.shutdown(cancel_futures=True)  # Waits for the calls in flight, which are paid for.


def _call(api: anthropic.Anthropic, request: Request, ledger: Ledger) -> None:
    settings, run = ledger.settings, ledger.payer
    try:
        entry = Entry.of(request.key, api.messages.create(**request.params), settings, run, batched=False)
    except (anthropic.BadRequestError, anthropic.ContentTooLargeError):
        # A bad setting and an empty account get the same status as an overlong row. Only if the request passes
        # without the row's text is the row at fault; otherwise this raises, and nothing is recorded against it.
        control = api.messages.create(**{**request.params, "messages": [{"role": "user", "content": "{}"}]})
        dollars = settings.price(control.usage.input_tokens, control.usage.output_tokens, batched=False)
        entry = Entry(request.key, None, "rejected", settings.max_tokens, dollars, run)
    ledger.add(entry)
