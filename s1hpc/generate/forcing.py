"""Two pure state machines, budget forcing and plain generation. Each says which streams one sample still needs.

In budget forcing the thinking is a trunk: a chain of streams, a new one after each refused end. Budgets cut it
afterwards, so what one budget gets never depends on how far another has had it written.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from s1hpc.generate.streams import TokenStream, find_marker
from s1hpc.generate.token_format import TokenFormat
from s1hpc.settings.evaluate import Budget
from s1hpc.store.transcripts import Ending


@dataclass(frozen=True, kw_only=True)
class ThinkingAndAnswer:
    """What one sample comes to under one budget, in token ids."""

    thinking: list[int]
    ended_by: Ending
    answer: list[int]
    answer_ended_by: Ending


@dataclass(frozen=True, kw_only=True)
class ThinkingEnd:
    """Where on the trunk a budget's thinking ends. Budgets with equal ends share one answer."""

    stream: TokenStream
    """The one that holds the last token."""
    length: int
    """Of all the thinking, Waits included."""
    ended_by: Ending


class BudgetForcing:
    """One sample of one problem under any number of budgets. The prompt must leave room to think."""

    def __init__(self, prompt: list[int], budgets: Sequence[Budget], token_format: TokenFormat) -> None:
        self.token_format = token_format
        self.budgets = budgets
        self.prompt_length = len(prompt)
        self.trunk = [TokenStream(inserted=prompt, stop=token_format.thinking_end)]
        self.thinking_ends: dict[str, ThinkingEnd] = {}
        """By the budget's name, as far as they are known."""
        self.answers: dict[ThinkingEnd, TokenStream] = {}
        self._waits_taken = {budget.name: 0 for budget in budgets}
        self._room = token_format.room_to_think(prompt)

    def wanted(self) -> dict[TokenStream, int]:
        """Each stream that must grow, and to what length. Empty once every budget has its answer."""
        wanted_thinking: dict[TokenStream, int] = {}
        for budget in self.budgets:
            if budget.name in self.thinking_ends:
                continue
            end = self._follow_trunk(budget)
            if end is None:
                last = self.trunk[-1]
                wanted_thinking[last] = max(wanted_thinking.get(last, 0), self.allowance(budget, last))
                continue
            self.thinking_ends[budget.name] = end
            if end not in self.answers:
                self.answers[end] = self._start_answer(end)

        max_answer = self.token_format.max_answer
        wanted_answers = {answer: max_answer for answer in self.answers.values() if not answer.is_complete(max_answer)}
        return wanted_answers | wanted_thinking

    def count_answers(self) -> int:
        """How many budgets have their answer."""
        count = 0
        for end in self.thinking_ends.values():
            if self.answers[end].is_complete(self.token_format.max_answer):
                count += 1
        return count

    def allowance(self, budget: Budget, stream: TokenStream) -> int:
        """The tokens that a budget leaves to a stream of the trunk; negative if it cuts the Wait before it."""
        limit = self._room
        if budget.cap is not None:
            limit = min(limit, budget.cap)
        return limit - self._thinking_before(stream)

    def result(self, budget: Budget) -> ThinkingAndAnswer:
        end = self.thinking_ends[budget.name]
        answer = self.answers[end]
        max_answer = self.token_format.max_answer
        return ThinkingAndAnswer(
            thinking=end.stream.ids()[self.prompt_length : self.prompt_length + end.length],
            ended_by=end.ended_by,
            answer=answer.tokens[: answer.length(max_answer)],
            answer_ended_by=answer.ended_by(max_answer),
        )

    def _follow_trunk(self, budget: Budget) -> ThinkingEnd | None:
        """Where the budget's thinking ends, or `None` if the trunk must grow first. It adds a Wait where one is due."""
        while True:
            waits = self._waits_taken[budget.name]
            stream = self.trunk[waits]
            allowance = self.allowance(budget, stream)
            if not stream.is_complete(allowance):
                return None
            length = self._thinking_before(stream) + stream.length(allowance)
            ended_by = stream.ended_by(allowance)
            may_end = waits >= budget.waits and length >= budget.minimum
            if ended_by == "cap" or may_end:
                return ThinkingEnd(stream=stream, length=length, ended_by=ended_by)

            if stream is self.trunk[-1]:
                self._add_wait()
            self._waits_taken[budget.name] += 1

    def _add_wait(self) -> None:
        """Refuse the end of the trunk's last stream."""
        refused = self.trunk[-1]
        assert refused.ended_at is not None
        continuation = TokenStream(
            parent=refused,
            inherited=refused.start + refused.ended_at,
            inserted=self.token_format.wait,
            stop=refused.stop,
            must_continue=True,
        )
        self.trunk.append(continuation)

    def _start_answer(self, end: ThinkingEnd) -> TokenStream:
        return TokenStream(
            parent=end.stream,
            inherited=self.prompt_length + end.length,
            inserted=self._delimiter(end),
            stop=self.token_format.answer_end,
            is_answer=True,
        )

    def _delimiter(self, end: ThinkingEnd) -> list[int]:
        """What goes between the thinking and the answer."""
        token_format = self.token_format
        if end.ended_by == "model" and not token_format.format.unmarked:
            return token_format.close
        last_token = end.stream.ids()[self.prompt_length + end.length - 1]
        if token_format.detokenize([last_token]).endswith("\n"):
            return token_format.halt
        return token_format.halt_on_new_line

    def _thinking_before(self, stream: TokenStream) -> int:
        return stream.start - self.prompt_length


@dataclass(frozen=True, kw_only=True)
class ReplyLayout:
    """Where thinking and answer lie in a plain reply, as far as it is written. Positions are in tokens."""

    limit: int
    """The most tokens that the whole reply may take."""
    thinking_start: int | None = None
    """`None` while the reply opens no thinking."""
    closing_delimiter: range | None = None


class PlainGeneration:
    """Ordinary generation: one stream, split into thinking and answer if the model opens its thinking itself."""

    def __init__(
        self,
        prompt: list[int],
        token_format: TokenFormat,
        *,
        max_thinking: int | None = None,
        max_tokens: int | None = None,
    ) -> None:
        self.token_format = token_format
        self.prompt_length = len(prompt)
        self.stream = TokenStream(inserted=prompt, stop=token_format.turn_end)
        self._max_tokens = token_format.room_to_reply(prompt)
        if max_tokens is not None:
            self._max_tokens = min(self._max_tokens, max_tokens)
        self._max_thinking = self._max_tokens if max_thinking is None else max_thinking

    def wanted(self) -> dict[TokenStream, int]:
        """The stream and the length to which it must grow. Empty once the reply is whole."""
        limit = self._layout().limit
        if self.stream.is_complete(limit):
            return {}
        return {self.stream: limit}

    def count_answers(self) -> int:
        return 0 if self.wanted() else 1

    def result(self) -> ThinkingAndAnswer:
        layout = self._layout()
        reply = self.stream.tokens[: self.stream.length(layout.limit)]
        ended_by = self.stream.ended_by(layout.limit)
        if layout.closing_delimiter is not None:
            thinking = reply[layout.thinking_start : layout.closing_delimiter.start]
            answer = reply[layout.closing_delimiter.stop :]
            return ThinkingAndAnswer(thinking=thinking, ended_by="model", answer=answer, answer_ended_by=ended_by)

        # Where a format has no opening delimiter, nothing says that a finished reply was meant as thinking.
        is_ordinary_reply = ended_by == "model" and not self.token_format.format.open
        if layout.thinking_start is None or is_ordinary_reply:
            return ThinkingAndAnswer(thinking=[], ended_by="model", answer=reply, answer_ended_by=ended_by)

        unclosed = reply[layout.thinking_start :]
        return ThinkingAndAnswer(thinking=unclosed, ended_by=ended_by, answer=[], answer_ended_by=ended_by)

    def _layout(self) -> ReplyLayout:
        format = self.token_format.format
        max_answer = self.token_format.max_answer
        if format.unmarked:  # Nothing divides the reply, so it is all answer, with the room of both parts.
            return ReplyLayout(limit=self._clamp(self._max_thinking + max_answer))

        start = self._thinking_start()
        if start is None:
            return ReplyLayout(limit=self._clamp(max_answer))

        thinking_limit = self._clamp(start + self._max_thinking)
        found = find_marker([format.close], self.stream.tokens[start:thinking_limit], self.token_format.detokenize)
        if found is None:
            return ReplyLayout(limit=thinking_limit, thinking_start=start)

        delimiter = range(start + found.start, start + found.stop)
        limit = self._clamp(delimiter.stop + max_answer)
        return ReplyLayout(limit=limit, thinking_start=start, closing_delimiter=delimiter)

    def _thinking_start(self) -> int | None:
        """The position after the opening delimiter, or `None` if the reply does not begin with that."""
        token_format = self.token_format
        opening = token_format.format.open.strip()
        if token_format.template_opens_thinking or not opening:
            return 0
        head = self.stream.tokens[: self._clamp(token_format.max_answer)]
        if not token_format.detokenize(head).lstrip().startswith(opening):
            return None
        delimiter = find_marker([opening], head, token_format.detokenize)
        assert delimiter is not None
        return delimiter.stop

    def _clamp(self, limit: int) -> int:
        return min(limit, self._max_tokens)


StateMachine = BudgetForcing | PlainGeneration
