"""Budget forcing on one question, given out as it is written."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Literal

from s1hpc.engines.base import Sampling
from s1hpc.errors import UserError
from s1hpc.generate.decoder import ModelSpec
from s1hpc.generate.driver import EngineDriver, SampleInProgress
from s1hpc.generate.forcing import BudgetForcing
from s1hpc.generate.streams import Detokenize, TokenStream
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
    if token_format.room_to_think(prompt) < 1:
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
    forcing = BudgetForcing(prompt, [Budget("ask", cap=cap, waits=waits)], token_format)
    with closing(spec.driver(Sampling(temperature=temperature), seed, cache=None)) as driver:
        yield from pieces(driver, question, forcing)


def pieces(driver: EngineDriver, question: str, forcing: BudgetForcing) -> Iterator[Piece]:
    """Run budget forcing that has one budget."""
    [budget] = forcing.budgets
    detokenize = forcing.token_format.detokenize
    driver.admit(SampleInProgress(question=question, forced=forcing))

    for stream in forcing.trunk:  # It grows meanwhile.
        allowance = forcing.allowance(budget, stream)
        if stream.parent:
            wait = stream.inserted
            if allowance < 0:  # The cap falls inside the Wait.
                wait = wait[:allowance]
            yield Piece("inserted", detokenize(wait))
        for text in _text_as_written(driver, stream, allowance, detokenize):
            yield Piece("thinking", text)

    while not forcing.answers:  # A sampled request runs on to its grid point.
        driver.step()
    [answer] = forcing.answers.values()
    yield Piece("inserted", detokenize(answer.inserted))
    for text in _text_as_written(driver, answer, forcing.token_format.max_answer, detokenize):
        yield Piece("answer", text)


def _text_as_written(driver: EngineDriver, stream: TokenStream, limit: int, detokenize: Detokenize) -> Iterator[str]:
    """Step the driver until the stream is complete. What could still turn out to be part of its end is held back."""
    shown = 0
    while not stream.is_complete(limit):
        safe = max(len(stream.tokens) - stream.stop.max_marker_tokens, shown)
        text = detokenize(stream.tokens[shown:safe])
        ends_inside_a_character = text.endswith("\N{REPLACEMENT CHARACTER}")
        if text and not ends_inside_a_character:
            shown = safe
            yield text
        driver.step()

    end = max(stream.length(limit), shown)
    rest = detokenize(stream.tokens[shown:end])
    if rest:
        yield rest
