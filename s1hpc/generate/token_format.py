"""A thinking format in one model's token ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from s1hpc.errors import UserError
from s1hpc.generate.streams import Detokenize, StopCondition
from s1hpc.models.formats import Format
from s1hpc.settings.evaluate import DEFAULT_CONTEXT

if TYPE_CHECKING:
    from s1hpc.models.chat import Chat


@dataclass(frozen=True, kw_only=True)
class TokenFormat:
    """What is inserted and what stops the model, and the limits that all problems share."""

    format: Format
    detokenize: Detokenize
    template_opens_thinking: bool
    thinking_end: StopCondition
    turn_end: StopCondition
    answer_end: StopCondition
    wait: list[int]
    close: list[int]
    """Follows thinking that the model ended."""
    halt: list[int]
    """Follows thinking that was cut: `close` and the cue."""
    halt_on_new_line: list[int]
    context: int
    max_answer: int

    @classmethod
    def of(cls, chat: "Chat", max_answer: int, context: int | None = None, wait: str = "Wait") -> Self:
        if context is None:
            context = min(chat.context, DEFAULT_CONTEXT)
        if context > chat.context:
            raise UserError(f"context {context} is more than the {chat.context} positions of {chat.folder}; lower it")
        format = chat.format
        return cls(
            format=format,
            detokenize=chat.decode,
            template_opens_thinking=chat.opens_itself,
            thinking_end=_thinking_end(chat),
            turn_end=StopCondition(stop_tokens=chat.turn_ends),
            answer_end=StopCondition(stop_tokens=chat.turn_ends, in_box=format.unmarked),
            wait=chat.encode(format.wait(chat.escape(wait))),
            close=chat.encode(format.close),
            halt=chat.encode(format.halt),
            halt_on_new_line=chat.encode("\n" + format.halt),
            context=context,
            max_answer=max_answer,
        )

    def room_to_reply(self, prompt: Sequence[int]) -> int:
        """The tokens that the context leaves for a plain generation."""
        return self.context - len(prompt)

    def room_to_think(self, prompt: Sequence[int]) -> int:
        """The tokens that the context leaves for forced thinking, once the answer has its share."""
        delimiter = max(len(self.close), len(self.halt), len(self.halt_on_new_line))
        return self.room_to_reply(prompt) - delimiter - self.max_answer


def _thinking_end(chat: "Chat") -> StopCondition:
    """An end that is one token stops the engine. One that the model could spell in pieces is a marker."""
    stop_tokens = set(chat.turn_ends)
    markers = []
    first_tokens = set()
    for text in chat.format.spellings:
        if text in chat.controls:
            stop_tokens.add(chat.controls[text])
        if text in chat.special:
            continue
        markers.append(text)
        if text not in chat.controls:
            first_tokens |= _first_tokens(text, chat)
    return StopCondition(
        stop_tokens=frozenset(stop_tokens), markers=tuple(markers), marker_first_tokens=frozenset(first_tokens)
    )


def _first_tokens(marker: str, chat: "Chat") -> set[int]:
    """How the tokenizer starts a marker, with and without a space before it. A lone space starts much else."""
    candidates = {chat.encode(marker)[0], chat.encode(" " + marker)[0]}
    return {token for token in candidates if chat.decode([token]) != " "}
