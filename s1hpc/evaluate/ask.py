"""Budget forcing on one question, given out as it is written."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Literal

from s1hpc.engines.base import Sampling
from s1hpc.errors import UserError
from s1hpc.evaluate.loading import bind
from s1hpc.generate.cache import ProblemCache, problem_key
from s1hpc.generate.decoder import ModelSpec
from s1hpc.generate.driver import EngineDriver
from s1hpc.generate.markers import most_tokens
from s1hpc.generate.runner import BoundMethod, MethodRunner, ProblemInProgress, Question
from s1hpc.generate.streams import TokenStream
from s1hpc.generate.token_format import TokenFormat
from s1hpc.models.chat import Chat
from s1hpc.models.download import model_folder
from s1hpc.settings.evaluate import Budget

PieceKind = Literal["thinking", "inserted", "answer"]


@dataclass(frozen=True)
class Piece:
    kind: PieceKind
    """`inserted` is what the model did not write: each Wait, and the delimiter that closes the thinking."""
    text: str


def ask(
    question: str,
    model: str,
    *,
    cap: int | None = None,
    waits: int = 0,
    format: str = "auto",
    system: str | None = None,
    max_answer: int = 2048,
    temperature: float = 0,
    seed: int = 0,
    engine: str = "auto",
    dtype: str = "auto",
) -> Iterator[Piece]:
    """Refuse `waits` ends of thinking, within `cap` tokens in all. `model` is a hub id or an absolute path."""
    import torch

    cap_is_negative = cap is not None and cap < 0
    if cap_is_negative or waits < 0 or temperature < 0 or max_answer < 1:
        raise UserError("cap, waits and temperature must be at least 0, and max_answer at least 1")
    chat = Chat.load(model_folder(model, None), format, system=system)
    token_format = TokenFormat.of(chat, max_answer)
    prompt = chat.thinking_ids(question)
    if token_format.room_to_think(len(prompt)) < 1:
        raise UserError(
            f"the question's {len(prompt):,} tokens and an answer of {max_answer:,} leave no room to think in a "
            f"context of {token_format.context:,}; shorten the question or lower max_answer"
        )
    spec = ModelSpec(
        folder=chat.folder,
        identity=model,
        engine=engine,
        device="cuda" if torch.cuda.is_available() else "cpu",
        dtype=dtype,
        context=token_format.context,
        vocabulary=len(chat.tokenizer),
    )
    method = bind(Budget("ask", cap=cap, waits=waits).method_setting())
    with closing(spec.driver(Sampling(temperature=temperature), seed, cache=None)) as driver:
        yield from pieces(driver, token_format, question, method)


def pieces(driver: EngineDriver, token_format: TokenFormat, question: str, method: BoundMethod) -> Iterator[Piece]:
    """The text of a method that reads one trace from start to end, as budget forcing does."""
    reading: deque[tuple[TokenStream, int]] = deque()

    async def solve(problem: ProblemInProgress) -> None:
        await problem.run(method, on_decode=lambda stream, limit: reading.append((stream, limit)))

    with MethodRunner[None](driver, token_format) as runner:
        runner.admit(Question(text=question), ProblemCache(problem_key(question)), solve)
        while runner.problems or reading:
            if not reading:
                runner.step()
                continue
            stream, limit = reading.popleft()
            if stream.parent:
                inserted = stream.inserted[:limit] if limit < 0 else stream.inserted  # A cap may fall inside a Wait.
                yield Piece("inserted", token_format.detokenize(inserted))
            for text in _text_as_written(runner, stream, limit):
                yield Piece("answer" if stream.is_answer else "thinking", text)


def _text_as_written(runner: MethodRunner[None], stream: TokenStream, limit: int) -> Iterator[str]:
    """Step the engine until the stream is complete. What could still turn out to be part of its end is held back."""
    detokenize = stream.stop.detokenize
    shown = 0
    while not stream.is_complete(limit):
        safe = max(min(len(stream.tokens) - most_tokens(stream.stop.markers), limit), shown)
        text = detokenize(stream.tokens[shown:safe])
        ends_inside_a_character = text.endswith("\N{REPLACEMENT CHARACTER}")
        if text and not ends_inside_a_character:
            shown = safe
            yield text
        runner.step()

    end = max(stream.length(limit), shown)
    rest = detokenize(stream.tokens[shown:end])
    if rest:
        yield rest
