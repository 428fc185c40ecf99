"""The embedded engine against batched `model.generate` on a single setting, in float32 on a CPU.

    .venv/bin/python benchmarks/embedded.py

The engine goes first, so that the peak memory of the process so far is its own.
"""

import os
import resource
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from sweeping import Ids, alone, count_identical, gsm8k_questions, on_engine, stock, together, unopened_chat

from s1hpc.engines.base import Engine, Request
from s1hpc.engines.embedded.engine import EmbeddedEngine
from s1hpc.generate.token_format import TokenFormat
from s1hpc.models.shapes import known_shape
from s1hpc.settings.evaluate import Budget

PROBLEMS = 16
TOKENS = 64
CONTEXT = 1024
TARGET = 1.5
CACHE_GIB = 0.25
STEP_GIB = 0.25
FLOAT32_BYTES = 4


@dataclass(frozen=True, kw_only=True)
class Timed:
    ids: list[Ids]
    cpu_seconds: float
    wall_seconds: float

    def __str__(self) -> str:
        return f"{self.cpu_seconds:.1f} ({self.wall_seconds:.1f})"


def timed(work: Callable[[], list[Ids]]) -> Timed:
    cpu = time.process_time()
    wall = time.perf_counter()
    ids = work()
    return Timed(ids=ids, cpu_seconds=time.process_time() - cpu, wall_seconds=time.perf_counter() - wall)


def peak_gib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main() -> None:
    chat = unopened_chat()
    questions = gsm8k_questions(PROBLEMS)
    prompts = [chat.thinking_ids(question) for question in questions]
    token_format = TokenFormat.of(chat, TOKENS, CONTEXT)
    stop = token_format.turn_end.stop_tokens
    plain = [Request(id=id, prompt=prompt, max_tokens=TOKENS, stop=stop) for id, prompt in enumerate(prompts)]
    cap = Budget(f"cap{TOKENS}", TOKENS)

    def on_new_engine(work: Callable[[Engine], list[Ids]]) -> Timed:
        arguments = {"cache_gib": CACHE_GIB}
        with closing(EmbeddedEngine(chat.folder, "cpu", "float32", CONTEXT, len(chat.tokenizer), arguments)) as engine:
            return timed(partial(work, engine))

    before = peak_gib()
    ours = {"plain": on_new_engine(lambda engine: on_engine(engine, plain))}
    grown = peak_gib() - before
    ours[cap.name] = on_new_engine(lambda engine: together(engine, chat, questions, [cap], token_format)[cap.name])
    generate = stock(chat.folder, "float32")
    theirs = {
        "plain": timed(lambda: generate(plain)),
        cap.name: timed(lambda: alone(generate, prompts, cap, token_format)),
    }

    print("| Setting | Embedded, CPU s (wall) | `model.generate` | Speed | Identical |\n|---|--:|--:|--:|--:|")
    met = True
    for name, embedded in ours.items():
        reference = theirs[name]
        speed = reference.cpu_seconds / embedded.cpu_seconds
        identical = count_identical(embedded.ids, reference.ids)
        if speed < TARGET or identical < len(embedded.ids):
            met = False
        print(f"| {name} | {embedded} | {reference} | {speed:.1f}x | {identical} of {len(embedded.ids)} |")
    shape = known_shape(str(chat.folder))
    assert shape
    weights = shape.parameters * FLOAT32_BYTES / 2**30
    checkpoint = (chat.folder / "model.safetensors").stat().st_size / 2**30
    bound = weights + checkpoint + CACHE_GIB + STEP_GIB
    print(f"target {TARGET}x; load {os.getloadavg()[0]:.1f}")
    print(
        f"peak memory grew by {grown:.2f} GiB, loading included; the bound is {bound:.2f}: weights {weights:.2f}, "
        f"mapped checkpoint {checkpoint:.2f}, KV cache {CACHE_GIB}, step {STEP_GIB}"
    )
    if not met or grown > bound:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
