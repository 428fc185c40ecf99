"""Budget forcing as a pure state machine: which streams one sample still needs, and what each setting comes to.

The trunk is a chain of streams, a new one after each refused end. Budgets cut it afterwards, so what one setting
gets never depends on how far another has had it written.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from s1hpc.errors import UserError
from s1hpc.generate.streams import Decode, StopCondition, Stream, find
from s1hpc.models.formats import Format
from s1hpc.settings.evaluate import DEFAULT_CONTEXT, Budget
from s1hpc.store.transcripts import Ending

if TYPE_CHECKING:
    from s1hpc.models.chat import Chat


@dataclass(frozen=True)
class TokenFormat:
    """A format in one model's ids, and the limits that all problems share."""

    format: Format
    decode: Decode
    opens_itself: bool
    thinking_end: StopCondition
    turn_end: StopCondition
    answer_end: StopCondition
    wait: list[int]
    close: list[int]
    halt: list[int]
    halt_on_new_line: list[int]
    context: int
    max_answer: int

    @classmethod
    def of(cls, chat: "Chat", max_answer: int, context: int | None = None, wait: str = "Wait") -> Self:
        if context and context > chat.context:
            raise UserError(f"context {context} is more than the {chat.context} positions of {chat.folder}; lower it")
        format = chat.format
        markers = tuple(text for text in format.spellings if text not in chat.special)
        stop = chat.turn_ends | {chat.controls[text] for text in format.spellings if text in chat.controls}
        spelt = [chat.encode(space + text) for text in markers if text not in chat.controls for space in ("", " ")]
        openings = frozenset(ids[0] for ids in spelt if chat.decode(ids[:1]) != " ")
        return cls(
            format=format,
            decode=chat.decode,
            opens_itself=chat.opens_itself,
            thinking_end=StopCondition(stop, markers, openings),
            turn_end=StopCondition(chat.turn_ends),
            answer_end=StopCondition(chat.turn_ends, in_box=format.unmarked),
            wait=chat.encode(format.wait(chat.escape(wait))),
            close=chat.encode(format.close),
            halt=chat.encode(format.halt),
            halt_on_new_line=chat.encode("\n" + format.halt),
            context=context or min(chat.context, DEFAULT_CONTEXT),
            max_answer=max_answer,
        )

    def room(self, prompt: Sequence[int], forced: bool) -> int:
        """The tokens left for forced thinking once the answer has its share, or for a plain generation."""
        closing = max(len(self.close), len(self.halt), len(self.halt_on_new_line))
        return self.context - len(prompt) - (closing + self.max_answer if forced else 0)


@dataclass(frozen=True)
class Outcome:
    thinking: list[int]
    ended_by: Ending
    answer: list[int]
    answer_ended_by: Ending


@dataclass(frozen=True)
class Fork:
    """Where a setting's thinking ends: after `length` tokens, the last of them in `stream`."""

    stream: Stream
    length: int
    ended_by: Ending


class BudgetForcing:
    """One sample of one problem under any number of budgets. The prompt must leave room."""

    def __init__(self, prompt: list[int], budgets: Sequence[Budget], rules: TokenFormat) -> None:
        self.rules = rules
        self.budgets = budgets
        self.origin = len(prompt)
        self.trunk = [Stream(None, 0, prompt, rules.thinking_end)]
        self.forks: dict[str, Fork] = {}
        self.answers: dict[Fork, Stream] = {}
        self._room = rules.room(prompt, forced=True)

    def wanted(self) -> dict[Stream, int]:
        """Each stream that must grow, and to what length. Empty once every setting has its answer."""
        wanted: dict[Stream, int] = {}
        for budget in self.budgets:
            if budget.name in self.forks:
                continue
            if fork := self._fork(budget):
                self.forks[budget.name] = fork
                if fork not in self.answers:
                    self.answers[fork] = self._answer(fork)
            else:
                tip = self.trunk[-1]
                wanted[tip] = max(wanted.get(tip, 0), self.allowance(budget, tip))
        most = self.rules.max_answer
        return {answer: most for answer in self.answers.values() if not answer.within(most)} | wanted

    def answered(self) -> int:
        """How many settings have their answer."""
        return sum(bool(self.answers[fork].within(self.rules.max_answer)) for fork in self.forks.values())

    def allowance(self, budget: Budget, stream: Stream) -> int:
        """The tokens that a budget leaves to a stream of the trunk; negative if it cuts the Wait before it."""
        limit = self._room if budget.cap is None else min(budget.cap, self._room)
        return self.origin + limit - stream.start

    def _fork(self, budget: Budget) -> Fork | None:
        refused = 0
        while found := self.trunk[refused].within(self.allowance(budget, self.trunk[refused])):
            stream, (count, by_itself) = self.trunk[refused], found
            length = stream.start + count - self.origin
            if not by_itself:
                return Fork(stream, length, "cap")
            if refused >= budget.waits and length >= budget.minimum:
                return Fork(stream, length, "model")
            refused += 1
            if refused == len(self.trunk):
                self.trunk.append(Stream(stream, stream.start + count, self.rules.wait, stream.end, insist=True))
        return None

    def _answer(self, fork: Fork) -> Stream:
        rules, at = self.rules, self.origin + fork.length
        if fork.ended_by == "model" and not rules.format.unmarked:
            delimiter = rules.close
        else:
            on_new_line = rules.decode(fork.stream.ids()[at - 1 : at]).endswith("\n")
            delimiter = rules.halt if on_new_line else rules.halt_on_new_line
        return Stream(fork.stream, at, delimiter, rules.answer_end, answer=True)

    def outcome(self, setting: str) -> Outcome:
        fork = self.forks[setting]
        thinking = fork.stream.ids()[self.origin : self.origin + fork.length]
        return Outcome(thinking, fork.ended_by, *_rest(self.answers[fork], 0, self.rules.max_answer))


class PlainGeneration:
    """Ordinary generation: one stream, split into thinking and answer if the model opens its thinking itself."""

    def __init__(self, prompt: list[int], cap: int | None, rules: TokenFormat, total: int | None = None) -> None:
        self.rules = rules
        self.origin = len(prompt)
        self.stream = Stream(None, 0, prompt, rules.turn_end)
        self._total = min(rules.room(prompt, forced=False), total or rules.context)
        self._cap = self._total if cap is None else cap
        self._opener = "" if rules.opens_itself else rules.format.open.strip()

    def wanted(self) -> dict[Stream, int]:
        _, _, limit = self._layout()
        return {} if self.stream.within(limit) else {self.stream: limit}

    def answered(self) -> int:
        return int(not self.wanted())

    def _layout(self) -> tuple[int | None, tuple[int, int] | None, int]:
        """Where the thinking starts, where its closing delimiter lies, and the most tokens that all may take."""
        rules, tokens = self.rules, self.stream.tokens
        if rules.format.unmarked:  # Nothing divides the reply, so it is all answer, with the room of both parts.
            return None, None, min(self._cap + rules.max_answer, self._total)
        limit = min(rules.max_answer, self._total)
        start = 0
        if self._opener:
            head = tokens[:limit]
            opened = rules.decode(head).lstrip().startswith(self._opener) and find([self._opener], head, rules.decode)
            if not opened:
                return None, None, limit
            start = opened[1]
        limit = min(start + self._cap, self._total)
        if not (closed := find([rules.format.close], tokens[start:limit], rules.decode)):
            return start, None, limit
        return start, (start + closed[0], start + closed[1]), min(start + closed[1] + rules.max_answer, self._total)

    def outcome(self) -> Outcome:
        start, closed, limit = self._layout()
        if closed:
            return Outcome(self.stream.tokens[start : closed[0]], "model", *_rest(self.stream, closed[1], limit))
        written, ended_by = _rest(self.stream, start or 0, limit)
        if start is None or (ended_by == "model" and not self.rules.format.open):
            return Outcome([], "model", written, ended_by)
        return Outcome(written, ended_by, [], ended_by)


def _rest(stream: Stream, start: int, limit: int) -> tuple[list[int], Ending]:
    count, by_itself = stream.within(limit) or (limit, False)
    return stream.tokens[start:count], "model" if by_itself else "cap"
