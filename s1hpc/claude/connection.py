"""The SDK's client, set up so that it can be stopped and each failure ends in one line that is free of the key."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import anthropic
import httpx2
from anthropic import APIRequest, APIResponse, APIStatusError, CallNext

from s1hpc.errors import UserError, WorkError
from s1hpc.settings.claude import Claude
from s1hpc.store.task import Task

KEY = "ANTHROPIC_API_KEY"
SPEND_LIMIT = "spend_limit_reached"
LONGEST_RETRY_SECONDS = 60
LONGEST_QUOTE = 300
RESUME = "the same command resumes, and the replies so far are kept"


@contextmanager
def connect(settings: Claude, task: Task) -> Iterator[anthropic.Anthropic]:
    key = os.environ.get(KEY, "").strip()
    if not key:
        raise UserError(f"this step asks Claude, but {KEY} is not set; export it, or judge by rules")
    if not (key.isascii() and key.isprintable()):  # The HTTP library would quote it in its complaint.
        raise UserError(f"{KEY} holds a line break or another character that no key has; export it again")

    def each_attempt(request: APIRequest, call_next: CallNext) -> APIResponse[Any]:
        task.check_stop()
        response = call_next(request)
        if response.status_code >= 400 and _is_not_worth_retrying(response.http_response):
            response.headers["x-should-retry"] = "false"
        return response

    with anthropic.Anthropic(api_key=key, max_retries=settings.retries, middleware=[each_attempt]) as api:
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


def check_key(settings: Claude, task: Task) -> None:
    """Fail now if the key is missing or refused, or the API is out of reach. The call is free."""
    with connect(settings, task) as api:
        try:
            api.models.retrieve(settings.model)
        except anthropic.AuthenticationError:
            raise
        except APIStatusError as error:  # A gateway may serve messages and not this route.
            print(f"Claude: the API did not confirm the model {settings.model} ({error.status_code})", flush=True)


def _is_not_worth_retrying(response: httpx2.Response) -> bool:
    """The SDK would retry a spend cap like any 429, and sleep through any `retry-after`, deaf to a stop."""
    with suppress(ValueError):  # The header may hold a date.
        if float(response.headers.get("retry-after", 0)) > LONGEST_RETRY_SECONDS:
            return True
    return SPEND_LIMIT.encode() in response.read()


def _quote(error: APIStatusError, key: str) -> str:
    """The status and what the API said, in one line and without the key."""
    message = error.message
    if error.api_message:
        message = error.api_message
    one_line = " ".join(message.replace(key, "[key]").split())
    return f"{error.status_code}: {one_line[:LONGEST_QUOTE]}"


def _explain(error: APIStatusError, said: str, settings: Claude) -> Exception:
    at_spend_limit = error.error_code is not None and error.error_code.endswith(SPEND_LIMIT)
    if error.status_code == 402 or at_spend_limit:
        return WorkError(f"the Anthropic account has reached its spend cap ({said}); raise it in the Console; {RESUME}")
    if error.status_code in (401, 403):
        return UserError(f"the Claude API refused the key ({said}); check {KEY}")
    if error.status_code == 404:
        return UserError(f"the Claude API does not know {settings.model} ({said}); set claude.model to a current one")
    if error.status_code in (400, 413, 422):
        return UserError(f"the Claude API rejected the request ({said}); check the claude settings and the account")
    return WorkError(f"the Claude API is busy or failing ({said}); try later: {RESUME}")
