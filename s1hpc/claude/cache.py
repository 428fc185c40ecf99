"""Claude's stored replies, and what they cost. Nothing here touches the network."""

import threading
from collections import Counter
from collections.abc import Iterable

from s1hpc.claude.records import ClaudeRequest, StoredReply
from s1hpc.settings.claude import Claude
from s1hpc.store.files import Journal, write_lines
from s1hpc.store.task import Task

CHANCE_ENDINGS = ("schema_enforcement_failed", "malformed")
"""The request was valid and the reply was not, so the same request may well succeed."""
TRIES_FOR_A_VALID_REPLY = 3


def reply_journal(task: Task) -> Journal:
    return Journal(task.cache / "claude" / "replies")


class ReplyCache:
    """The stored replies to one list of requests, and all that this run has paid so far."""

    def __init__(self, requests: Iterable[ClaudeRequest], settings: Claude, task: Task) -> None:
        self.settings = settings
        self.task = task
        self.run_id = task.run.id
        self.folder = task.cache / "claude"
        self._requests = {request.key: request for request in requests}
        self._journal = reply_journal(task)
        self._lock = threading.Lock()
        self.reload()

    def reload(self) -> None:
        self.replies: dict[str, StoredReply] = {}
        self.spent = 0.0
        self._invalid_replies = Counter[str]()
        for record in self._journal:
            self._take_in(StoredReply(**record))

    def add(self, stored: StoredReply) -> None:
        with self._lock:
            self._journal.append(stored)
            self._take_in(stored)

    def add_batch(self, name: str, replies: Iterable[StoredReply]) -> None:
        """One file under the batch's name, so that fetching its results again after a crash counts them once."""
        write_lines(self._journal.folder / f"{name}.jsonl", replies)
        self.reload()

    def missing(self) -> list[ClaudeRequest]:
        return [request for key, request in self._requests.items() if key not in self.replies]

    def report(self, note: str) -> None:
        self.task.progress(len(self.replies), len(self._requests), f"{note}; ${self.spent:.2f} spent")

    def pause(self, note: str, at_least: float = 0) -> None:
        """Report why, and wait for one polling interval or `at_least` seconds, or until the task is told to stop."""
        self.report(note)
        self.task.stop.wait(max(self.settings.poll_seconds, at_least))
        self.task.check_stop()

    def _take_in(self, stored: StoredReply) -> None:
        if stored.run == self.run_id:
            self.spent += stored.dollars
        if stored.key not in self._requests:
            return
        cut_off_by_a_lower_limit = stored.ending == "max_tokens" and stored.max_tokens < self.settings.max_tokens
        if cut_off_by_a_lower_limit:
            return
        if stored.ending in CHANCE_ENDINGS:
            self._invalid_replies[stored.key] += 1
            if self._invalid_replies[stored.key] < TRIES_FOR_A_VALID_REPLY:
                return
        known = self.replies.get(stored.key)
        if known is None or known.reply is None:
            self.replies[stored.key] = stored
