"""Budget forcing on one question, given out as it is written."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Literal

from s1hpc.engines.base import Sampling
from s1hpc.errors import UserError
from s1hpc.generate.decoder import ModelSpec
from s1hpc.generate.driver import Driver, Sample
from s1hpc.generate.forcing import BudgetForcing, TokenFormat
from s1hpc.generate.streams import Stream
from s1hpc.models.chat import Chat
from s1hpc.models.download import model_folder
from s1hpc.settings.evaluate import Budget
from s1hpc.store.files import digest

Kind = Literal["thinking", "inserted", "answer"]


@dataclass(frozen=True)
class Piece:
    kind: Kind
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

    if min(cap or 0, waits, temperature, max_answer - 1) < 0:
        raise UserError("cap, waits and temperature must be at least 0, and max_answer at least 1")
    chat = Chat.load(model_folder(model, None), format, system=system)
    rules, prompt = TokenFormat.of(chat, max_answer), chat.thinking_ids(question)
    if rules.room(prompt, forced=True) < 1:
        raise UserError(
            f"the question's {len(prompt):,} tokens and an answer of {max_answer:,} leave no room to think in a "
            f"context of {rules.context:,}; shorten the question or lower max_answer"
        )
    weights = ModelSpec(chat.folder, model, engine, dtype, rules.context, len(chat.tokenizer), {})
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with closing(weights.driver(device, Sampling(temperature), seed, cache=None)) as driver:
        yield from pieces(driver, digest(question), BudgetForcing(prompt, [Budget("ask", cap, waits)], rules))


def pieces(driver: Driver, problem: str, machine: BudgetForcing) -> Iterator[Piece]:
    """Run a machine that has one budget. Nothing is given out that could still turn out to be part of an end."""
    (budget,), rules = machine.budgets, machine.rules

    def written(stream: Stream, limit: int, kind: Kind) -> Iterator[Piece]:
        shown = 0
        while True:
            final = stream.within(limit)
            safe = max(final[0] if final else len(stream.tokens) - stream.end.reach, shown)
            text = rules.decode(stream.tokens[shown:safe])
            if text and (final or not text.endswith("\N{REPLACEMENT CHARACTER}")):
                shown = safe
                yield Piece(kind, text)
            if final:
                return
            driver.step()

    driver.admit(Sample(problem, 0, machine, None))
    for stream in machine.trunk:  # It grows meanwhile.
        allowance = machine.allowance(budget, stream)
        if stream.parent:
            yield Piece("inserted", rules.decode(stream.inserted[: len(stream.inserted) + allowance]))
        yield from written(stream, allowance, "thinking")
    while not machine.answers:  # A sampled request runs on to its grid point.
        driver.step()
    (answer,) = machine.answers.values()
    yield Piece("inserted", rules.decode(answer.inserted))
    yield from written(answer, rules.max_answer, "answer")
