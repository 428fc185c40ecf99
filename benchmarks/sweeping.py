"""What the evaluation benchmarks have in common: their model and problems, and two ways to do a sweep."""

import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from s1hpc.engines.base import Engine, Request
from s1hpc.generate.token_format import TokenFormat
from s1hpc.models.chat import Chat
from s1hpc.models.download import model_folder
from s1hpc.settings.evaluate import Budget

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from scripted import sweep

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

Ids = list[int]
Generate = Callable[[list[Request]], list[Ids]]
"""Greedy, on a batch whose requests have the same `stop` and `min_tokens`."""
PADDING = -1


def public(name: str) -> Path:
    if "S1HPC_TEST_DATA" not in os.environ:
        raise SystemExit("set S1HPC_TEST_DATA to the folder that holds data/ and paper/")
    return Path(os.environ["S1HPC_TEST_DATA"], name)


def unopened_chat() -> Chat:
    """With no opening delimiter SmolLM2 writes its usual reply, which serves as thinking."""
    chat = Chat.load(model_folder(MODEL, None), "s1")
    chat.format = chat.format.model_copy(update={"open": ""})
    return chat


def gsm8k_questions(count: int) -> list[str]:
    lines = public("data/benchmarks/gsm8k_test.jsonl").read_bytes().splitlines()[:count]
    return [json.loads(line)["question"] for line in lines]


class KeptOpen:
    """An engine that outlives the driver of one sweep, which closes what it is given."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def close(self) -> None:
        pass


def together(
    engine: Engine, chat: Chat, questions: Sequence[str], budgets: Sequence[Budget], token_format: TokenFormat
) -> dict[str, list[Ids]]:
    """The package's way. For each budget, each problem's thinking and then its answer."""
    outcomes = sweep(KeptOpen(engine), chat, token_format, questions, budgets)
    written: dict[str, list[Ids]] = {budget.name: [] for budget in budgets}
    for budget in budgets:
        for question in questions:
            thinking, _, answer, _ = outcomes[question, 0, budget.name]
            written[budget.name] += [thinking, answer]
    return written


def alone(generate: Generate, prompts: Sequence[Ids], budget: Budget, token_format: TokenFormat) -> list[Ids]:
    """The reference's way with one budget: a batch for each round of thinking, and one for the answers."""
    thinking, ended = _think_alone(generate, prompts, budget, token_format)
    stop = token_format.turn_end.stop_tokens
    batch = []
    for problem, prompt in enumerate(prompts):
        if problem in ended:
            delimiter = token_format.close
        elif token_format.detokenize(thinking[problem]).endswith("\n"):
            delimiter = token_format.halt
        else:
            delimiter = token_format.halt_on_new_line
        ids = [*prompt, *thinking[problem], *delimiter]
        batch.append(Request(id=problem, prompt=ids, max_tokens=token_format.max_answer, stop=stop))

    written = []
    for problem, answer in enumerate(generate(batch)):
        written += [thinking[problem], _without(stop, answer)]
    return written


def _think_alone(
    generate: Generate, prompts: Sequence[Ids], budget: Budget, token_format: TokenFormat
) -> tuple[list[Ids], set[int]]:
    """Each problem's thinking, and the problems whose thinking the model ended."""
    assert budget.cap
    stop = token_format.thinking_end.stop_tokens
    thinking: list[Ids] = [[] for _ in prompts]
    ended = set(range(len(prompts)))
    for waits in range(budget.waits + 1):
        batch = []
        for problem in sorted(ended):
            if waits:
                thinking[problem] = [*thinking[problem], *token_format.encode("Wait")][: budget.cap]
            left = budget.cap - len(thinking[problem])
            if left:
                ids = prompts[problem] + thinking[problem]
                batch.append(Request(id=problem, prompt=ids, max_tokens=left, stop=stop, min_tokens=min(waits, 1)))
        ended.clear()
        if not batch:
            break
        for request, new in zip(batch, generate(batch), strict=True):
            if new[-1] in stop:
                ended.add(request.id)
            thinking[request.id] += _without(stop, new)
    return thinking, ended


def _without(stop: frozenset[int], ids: Ids) -> Ids:
    return [token for token in ids if token not in stop]


def on_engine(engine: Engine, batch: list[Request]) -> list[Ids]:
    written: dict[int, Ids] = {request.id: [] for request in batch}
    for request in batch:
        engine.add(request)
    running = len(batch)
    while running:
        for output in engine.step():
            written[output.id] += output.tokens
            if output.finish:
                running -= 1
    return list(written.values())


def count_identical(ours: Sequence[Ids], theirs: Sequence[Ids]) -> int:
    return len([ids for ids, other in zip(ours, theirs, strict=True) if ids == other])


def stock(folder: Path, dtype: str) -> Generate:
    """transformers' `model.generate` on a left-padded batch."""
    import torch
    from transformers import AutoModelForCausalLM, StoppingCriteriaList

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)

    def generate(batch: list[Request]) -> list[Ids]:
        width = max(len(request.prompt) for request in batch)
        ids = torch.tensor([[PADDING] * (width - len(request.prompt)) + list(request.prompt) for request in batch])
        limits = torch.tensor([request.max_tokens for request in batch])

        def at_own_limit(so_far: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
            return so_far.shape[1] >= width + limits

        output = model.generate(
            ids.clamp(min=0),
            attention_mask=(ids != PADDING).long(),
            do_sample=False,
            max_new_tokens=int(limits.max()),
            min_new_tokens=batch[0].min_tokens,
            eos_token_id=sorted(batch[0].stop),
            stopping_criteria=StoppingCriteriaList([at_own_limit]),
        )
        rows = output[:, width:].tolist()
        return [_unpadded(row, request) for row, request in zip(rows, batch, strict=True)]

    return generate


def _unpadded(row: Ids, request: Request) -> Ids:
    """Up to the request's limit, or its first stop token."""
    row = row[: request.max_tokens]
    for index, token in enumerate(row):
        if token in request.stop:
            return row[: index + 1]
    return row
