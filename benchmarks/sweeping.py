"""What the evaluation benchmarks have in common: their model and problems, and two ways to do a sweep."""

import json
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from s1hpc.engines.base import Engine, Request, Sampling
from s1hpc.generate.driver import Driver, Sample
from s1hpc.generate.forcing import BudgetForcing, TokenFormat
from s1hpc.models.chat import Chat
from s1hpc.models.download import model_folder
from s1hpc.settings.evaluate import Budget

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

Ids = list[int]
Generate = Callable[[list[Request]], list[Ids]]
"""Greedy, on a batch whose requests have the same `stop` and `min_tokens`."""


def public(name: str) -> Path:
    if "S1HPC_TEST_DATA" not in os.environ:
        raise SystemExit("set S1HPC_TEST_DATA to the folder that holds data/ and paper/")
    return Path(os.environ["S1HPC_TEST_DATA"], name)


def unopened_chat() -> Chat:
    """With no opening delimiter SmolLM2 writes its usual reply, which serves as thinking."""
    chat = Chat.load(model_folder(MODEL, None), "s1")
    chat.format = chat.format.model_copy(update={"open": ""})
    return chat


def gsm8k_prompts(chat: Chat, count: int) -> list[Ids]:
    lines = public("data/benchmarks/gsm8k_test.jsonl").read_bytes().splitlines()[:count]
    return [chat.plain_ids(json.loads(line)["question"]) for line in lines]


def together(
    engine: Engine, prompts: Sequence[Ids], budgets: Sequence[Budget], rules: TokenFormat
) -> dict[str, list[Ids]]:
    """The package's way. For each setting, each problem's thinking and then its answer."""
    driver = Driver(lambda: engine, Sampling(), seed=0, memo=None)
    machines = [BudgetForcing(prompt, budgets, rules) for prompt in prompts]
    for number, machine in enumerate(machines):
        driver.admit(Sample(str(number), 0, machine, None))
    finished = 0
    while finished < len(machines):
        finished += len(driver.step())
    outcomes = {budget.name: [machine.outcome(budget.name) for machine in machines] for budget in budgets}
    return {name: [ids for each in column for ids in (each.thinking, each.answer)] for name, column in outcomes.items()}


def alone(generate: Generate, prompts: Sequence[Ids], budget: Budget, rules: TokenFormat) -> list[Ids]:
    """The reference's way with one setting: a batch for each round of thinking, and one for the answers."""
    assert budget.cap
    thinking: list[Ids] = [[] for _ in prompts]
    ended = set(range(len(prompts)))
    for refused in range(budget.waits + 1):
        for at in ended if refused else ():
            thinking[at] = (thinking[at] + rules.wait)[: budget.cap]
        batch = [
            Request(at, prompts[at] + thinking[at], left, rules.thinking_end.stop, min_tokens=min(refused, 1))
            for at in sorted(ended)
            if (left := budget.cap - len(thinking[at]))
        ]
        ended.clear()
        for request, new in zip(batch, generate(batch) if batch else [], strict=True):
            if new[-1] in request.stop:
                ended.add(request.id)
            thinking[request.id] += [token for token in new if token not in request.stop]

    batch = []
    for at, prompt in enumerate(prompts):
        halt = rules.halt if rules.decode(thinking[at]).endswith("\n") else rules.halt_on_new_line
        ids = prompt + thinking[at] + (rules.close if at in ended else halt)
        batch.append(Request(at, ids, rules.max_answer, rules.turn_end.stop))
    answers = [[token for token in new if token not in rules.turn_end.stop] for new in generate(batch)]
    return [ids for pair in zip(thinking, answers, strict=True) for ids in pair]


def on_engine(engine: Engine, batch: list[Request]) -> list[Ids]:
    written: dict[int, Ids] = {request.id: [] for request in batch}
    for request in batch:
        engine.add(request)
    running = len(batch)
    while running:
        for output in engine.step():
            written[output.id] += output.tokens
            running -= bool(output.finish)
    return list(written.values())


def stock(folder: Path, dtype: str) -> Generate:
    """transformers' `model.generate` on a left-padded batch."""
    import torch
    from transformers import AutoModelForCausalLM, StoppingCriteriaList

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)

    def full(ends: torch.Tensor, ids: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
        return ends <= ids.shape[1]

    def generate(batch: list[Request]) -> list[Ids]:
        width, stop = max(len(request.prompt) for request in batch), batch[0].stop
        ids = torch.tensor([[-1] * (width - len(request.prompt)) + list(request.prompt) for request in batch])
        limits = torch.tensor([request.max_tokens for request in batch])
        rows = model.generate(
            ids.clamp(min=0),
            attention_mask=(ids >= 0).long(),
            do_sample=False,
            max_new_tokens=int(limits.max()),
            min_new_tokens=batch[0].min_tokens,
            eos_token_id=sorted(stop),
            stopping_criteria=StoppingCriteriaList([partial(full, width + limits)]),
        )[:, width:].tolist()
        ends = [next((at + 1 for at, token in enumerate(row) if token in stop), len(row)) for row in rows]
        return [row[: min(end, request.max_tokens)] for row, end, request in zip(rows, ends, batch, strict=True)]

    return generate
