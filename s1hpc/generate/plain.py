"""Ordinary generation: one stream, split into thinking and answer if the model opens its thinking itself."""

from dataclasses import dataclass

from s1hpc.generate.markers import find_marker, most_tokens
from s1hpc.generate.streams import TokenStream
from s1hpc.generate.token_format import TokenFormat
from s1hpc.store.transcripts import Ending


@dataclass(frozen=True, kw_only=True)
class ReplyLayout:
    """Where thinking and answer lie in a plain reply, as far as it is written. Positions are in its own tokens."""

    limit: int
    """The most tokens that the whole reply may take."""
    thinking_start: int | None = None
    """`None` while the reply opens no thinking."""
    closing_delimiter: range | None = None


@dataclass(frozen=True, kw_only=True)
class ReplyParts:
    thinking: range
    ended_by: Ending
    answer: range
    answer_ended_by: Ending


class PlainGeneration:
    def __init__(self, stream: TokenStream, token_format: TokenFormat) -> None:
        self.stream = stream
        self._token_format = token_format
        self._max_tokens = token_format.context - stream.start
        if token_format.max_reply is not None:
            self._max_tokens = min(self._max_tokens, token_format.max_reply)
        self._max_thinking = self._max_tokens if token_format.max_thinking is None else token_format.max_thinking
        self._opened_at: int | None = None
        self._searched = 0
        """No closing delimiter starts before this."""

    def parts(self) -> ReplyParts:
        """Once the stream is complete up to the layout's limit."""
        layout = self.layout()
        length = self.stream.length(layout.limit)
        ended_by = self.stream.ended_by(layout.limit)
        start, delimiter = layout.thinking_start, layout.closing_delimiter
        if start is not None and delimiter is not None:
            thinking, answer = range(start, delimiter.start), range(min(delimiter.stop, length), length)
            return ReplyParts(thinking=thinking, ended_by="model", answer=answer, answer_ended_by=ended_by)

        # Where a format has no opening delimiter, nothing says that a finished reply was meant as thinking.
        is_ordinary_reply = ended_by == "model" and not self._token_format.format.open
        if start is None or is_ordinary_reply:
            return ReplyParts(thinking=range(0), ended_by="model", answer=range(length), answer_ended_by=ended_by)

        unclosed, nothing = range(min(start, length), length), range(length, length)
        return ReplyParts(thinking=unclosed, ended_by=ended_by, answer=nothing, answer_ended_by=ended_by)

    def layout(self) -> ReplyLayout:
        format = self._token_format.format
        max_answer = self._token_format.max_answer
        if format.unmarked:  # Nothing divides the reply, so it is all answer, with the room of both parts.
            return ReplyLayout(limit=self._clamp(self._max_thinking + max_answer))

        start = self._thinking_start()
        if start is None:
            return ReplyLayout(limit=self._clamp(max_answer))

        thinking_limit = self._clamp(start + self._max_thinking)
        delimiter = self._closing_delimiter(start, min(thinking_limit, self.stream.settled))
        if delimiter is None:
            return ReplyLayout(limit=thinking_limit, thinking_start=start)
        limit = self._clamp(delimiter.stop + max_answer)
        return ReplyLayout(limit=limit, thinking_start=start, closing_delimiter=delimiter)

    def _closing_delimiter(self, start: int, end: int) -> range | None:
        close = [self._token_format.format.close]
        start = max(start, self._searched)
        found = find_marker(close, self.stream.tokens, self._token_format.detokenize, start, end)
        self._searched = end - most_tokens(close) if found is None else found.start
        return found

    def _thinking_start(self) -> int | None:
        """The position after the opening delimiter, or `None` if the reply does not begin with that."""
        token_format = self._token_format
        opening = token_format.format.open.strip()
        if token_format.template_opens_thinking or not opening:
            return 0
        if self._opened_at is None:
            head = self.stream.tokens[: min(self._clamp(token_format.max_answer), self.stream.settled)]
            if token_format.detokenize(head).lstrip().startswith(opening):
                delimiter = find_marker([opening], head, token_format.detokenize)
                assert delimiter is not None
                self._opened_at = delimiter.stop
        return self._opened_at

    def _clamp(self, limit: int) -> int:
        return min(limit, self._max_tokens)
