"""Waits out an outage that is longer than the SDK's retries, which cover about half a minute."""

import time
from collections.abc import Callable

import anthropic
import httpx2

from s1hpc.claude.cache import ReplyCache
from s1hpc.claude.connection import is_outage, retry_after
from s1hpc.claude.orders import OrderBook

LONGEST_OUTAGE_SECONDS = 24 * 3600
"""As long as a batch may take."""
TURNED_AWAY = (429, 503, 529)


def through_outages(purchase: Callable[[], None], cache: ReplyCache) -> None:
    """Call `purchase`, which resumes from what is on disk, until it gets through.

    Only work that is under way waits. An API that fails from the first call on is more likely set up wrongly.
    """
    orders = OrderBook(cache.task.cache)
    spent_at_start = cache.spent
    spent_at_last_outage = None
    deadline = 0.0
    while True:
        try:
            purchase()
            return
        except (anthropic.APIError, httpx2.TransportError) as error:
            is_under_way = cache.spent > spent_at_start or bool(orders.open_orders())
            if not (is_under_way and is_outage(error)) or _may_be_billed(error):
                raise
            if cache.spent != spent_at_last_outage:  # Replies have arrived since, so this outage is a new one.
                spent_at_last_outage = cache.spent
                deadline = time.monotonic() + LONGEST_OUTAGE_SECONDS
                print(f"Claude: the API is out of reach or failing ({type(error).__name__}); waiting", flush=True)
            seconds = _seconds_asked_for(error)
            if time.monotonic() + seconds >= deadline:
                raise
        cache.pause("waiting for the Claude API, which is out of reach or failing", at_least=seconds)


def _may_be_billed(error: Exception) -> bool:
    """A direct call whose reply was lost costs money that `max_cost` cannot count, so `retries` is its limit."""
    is_direct_call = isinstance(error, anthropic.APIError) and error.request.url.path.endswith("/v1/messages")
    if not is_direct_call:
        return False
    if isinstance(error, anthropic.APIStatusError):
        return error.status_code not in TURNED_AWAY
    return not isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)


def _seconds_asked_for(error: Exception) -> float:
    if isinstance(error, anthropic.APIStatusError):
        return retry_after(error.response)
    return 0
