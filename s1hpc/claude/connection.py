"""The SDK's client, set up so that it can be stopped and each failure ends in one line that is free of the key."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import anthropic
import httpx2
from anthropic import APIRequest, APIResponse, APIStatusError, CallNext

from s1hpc.claude.cache import ReplyCache
from s1hpc.claude.records import ClaudeRequest, StoredReply
from s1hpc.claude.spending import can_afford
from s1hpc.errors import UserError, WorkError
from s1hpc.settings.claude import Claude
from s1hpc.store.task import Task

KEY = "ANTHROPIC_API_KEY"
ADDRESS = "ANTHROPIC_BASE_URL"
NOT_IMPLEMENTED = 501
SPEND_LIMIT = "spend_limit_reached"
LONGEST_RETRY_SECONDS = 60
LONGEST_QUOTE = 300
TRIAL_SCHEMA = {
    "type": "object",
    "properties": {"ok": {"type": "boolean"}},
    "required": ["ok"],
    "additionalProperties": False,
}
RESUME = "the same command resumes, and the replies so far are kept"


@contextmanager
def connect(
    settings: Claude, check_stop: Callable[[], None] = lambda: None, address: str | None = None
) -> Iterator[anthropic.Anthropic]:
    """`check_stop` is called before each attempt. Without an `address`, the SDK finds one in the environment."""
    key = os.environ.get(KEY, "").strip()
    if not key:
        raise UserError(f"this step asks Claude, but {KEY} is not set; export it, or judge by rules")
    if not (key.isascii() and key.isprintable()):  # The HTTP library would quote it in its complaint.
        raise UserError(f"{KEY} holds a line break or another character that no key has; export it again")

    def each_attempt(request: APIRequest, call_next: CallNext) -> APIResponse[Any]:
        check_stop()
        response = call_next(request)
        if response.status_code >= 400 and _is_not_worth_retrying(response.http_response):
            response.headers["x-should-retry"] = "false"
        return response

    api = anthropic.Anthropic(api_key=key, base_url=address, max_retries=settings.retries, middleware=[each_attempt])
    with api:
        # `from None`, because a proxy may echo the key, and a traceback would carry that into the log.
        try:
            yield api
        except APIStatusError as error:
            raise _explain(error, _quote(error, key), settings) from None
        except (anthropic.APIConnectionError, httpx2.TransportError):
            raise WorkError(
                f"cannot reach the Claude API at {api.base_url.host}; run this step on a machine with internet "
                f"access, or set HTTPS_PROXY; {RESUME}"
            ) from None


def check_key(settings: Claude, task: Task, most_requests: int = 0) -> None:
    """Fail now if the key, the account, the model or its effort would be refused, or the API is out of reach.

    Only a real request tells all that: the list of models is free, but holds retired ones, and gateways lack it.
    `most_requests` is how many a later step may send, which tells whether it needs batches.
    """
    settings = settings.model_copy(update={"max_tokens": 1})
    trial = ClaudeRequest.build(system="Agree.", text="Ready?", schema=TRIAL_SCHEMA, settings=settings)
    cache = ReplyCache([], settings, task)
    if not can_afford(trial, cache):  # Then the later steps can only use stored replies.
        return
    with connect(settings, task.check_stop) as api:
        try:
            message = api.messages.create(**trial.params)
            cache.add(
                StoredReply.from_message(message, key=trial.key, settings=settings, run=cache.run_id, batched=False)
            )
            if settings.uses_batches(most_requests):
                api.messages.batches.list(limit=1)
        except APIStatusError as error:
            if not is_outage(error):
                raise
            print(f"Claude: the API is too busy for a trial ({error.status_code}); going on without one", flush=True)


def is_outage(error: Exception) -> bool:
    """Whether the API is out of reach, busy or failing, so that the same call may pass later."""
    if not isinstance(error, APIStatusError):
        return isinstance(error, anthropic.APIConnectionError | httpx2.TransportError)
    if _is_at_spend_cap(error) or error.status_code == NOT_IMPLEMENTED:
        return False
    return error.status_code in (408, 409, 429) or error.status_code >= 500


def retry_after(response: httpx2.Response) -> float:
    """The seconds for which the API asks to be left alone."""
    try:
        return float(response.headers.get("retry-after", 0))
    except ValueError:  # The header may hold a date.
        return 0


def _is_not_worth_retrying(response: httpx2.Response) -> bool:
    """The SDK would retry a spend cap like any 429, and sleep through any `retry-after`, deaf to a stop."""
    if retry_after(response) > LONGEST_RETRY_SECONDS or response.status_code == NOT_IMPLEMENTED:
        return True
    return SPEND_LIMIT.encode() in response.read()


def _quote(error: APIStatusError, key: str) -> str:
    """The status and what the API said, in one line and without the key."""
    message = error.message
    if error.api_message:
        message = error.api_message
    one_line = " ".join(message.replace(key, "[key]").split())
    return f"{error.status_code}: {one_line[:LONGEST_QUOTE]}"


def _is_at_spend_cap(error: APIStatusError) -> bool:
    return error.status_code == 402 or str(error.error_code).endswith(SPEND_LIMIT)


def _explain(error: APIStatusError, said: str, settings: Claude) -> Exception:
    url = error.request.url
    is_not_served = error.status_code in (404, 405, NOT_IMPLEMENTED)
    if _is_at_spend_cap(error):
        return WorkError(f"the Anthropic account has reached its spend cap ({said}); raise it in the Console; {RESUME}")
    if error.status_code in (401, 403):
        return UserError(f"the Claude API refused the key ({said}); check {KEY}")
    if is_not_served and url.path.endswith("/messages/batches"):
        return UserError(
            f"the API at {url.host} has no Message Batches ({said}); "
            "call it directly, at twice the price, with --set claude.batch_from=null"
        )
    if error.status_code == 404 and "model" in said.lower():
        return UserError(f"the Claude API does not know {settings.model} ({said}); set claude.model to a current one")
    if is_not_served:
        return UserError(f"{url.host} does not serve {url.path} ({said}); check {ADDRESS}, which ends before /v1")
    if error.status_code in (400, 413, 422):
        return UserError(f"the Claude API rejected the request ({said}); check the claude settings and the account")
    return WorkError(f"the Claude API is busy or failing ({said}); try later: {RESUME}")
