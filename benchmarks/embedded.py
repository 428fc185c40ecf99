"""The embedded engine against batched `model.generate` on a single setting, in float32 on a CPU.

    .venv/bin/python benchmarks/embedded.py

The engine goes first, so that the peak memory of the process so far is its own.
"""

import os
import resource
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial

from sweeping import Ids, alone, gsm8k_prompts, on_engine, stock, together, unopened_chat

from s1hpc.engines.base import Engine, Request
from s1hpc.engines.embedded.engine import EmbeddedEngine
from s1hpc.generate.forcing import TokenFormat
from s1hpc.models.shapes import known_shape
from s1hpc.settings.evaluate import Budget

PROBLEMS, TOKENS, CONTEXT, TARGET = 16, 64, 1024, 1.5
CACHE_GIB, STEP_GIB = 0.25, 0.25


def timed(work: Callable[[], list[Ids]]) -> tuple[list[Ids], float, float]:
    cpu, wall = time.process_time(), time.perf_counter()
    return work(), time.process_time() - cpu, time.perf_counter() - wall


def peak_gib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main() -> None:
    chat = unopened_chat()
    prompts, rules = gsm8k_prompts(chat, PROBLEMS), TokenFormat.of(chat, TOKENS, CONTEXT)
    plain = [Request(at, prompt, TOKENS, rules.turn_end.stop) for at, prompt in enumerate(prompts)]
    cap = Budget(f"cap{TOKENS}", TOKENS)

    def on_new_engine(work: Callable[[Engine], list[Ids]]) -> tuple[list[Ids], float, float]:
        arguments = {"cache_gib": CACHE_GIB}
        with closing(EmbeddedEngine(chat.folder, "cpu", "float32", CONTEXT, len(chat.tokenizer), arguments)) as engine:
            return timed(partial(work, engine))

    before = peak_gib()
    ours = {"plain": on_new_engine(lambda engine: on_engine(engine, plain))}
    grown = peak_gib() - before
    ours[cap.name] = on_new_engine(lambda engine: together(engine, prompts, [cap], rules)[cap.name])
    generate = stock(chat.folder, "float32")
    theirs = {"plain": timed(lambda: generate(plain)), cap.name: timed(lambda: alone(generate, prompts, cap, rules))}

    print("| Setting | Embedded, CPU s (wall) | `model.generate` | Speed | Identical |\n|---|--:|--:|--:|--:|")
    met = True
    for name, (ids, cpu, wall) in ours.items():
        their_ids, their_cpu, their_wall = theirs[name]
        same = sum(mine == stocks for mine, stocks in zip(ids, their_ids, strict=True))
        met &= their_cpu / cpu >= TARGET and same == len(ids)
        print(
            f"| {name} | {cpu:.1f} ({wall:.1f}) | {their_cpu:.1f} ({their_wall:.1f}) | {their_cpu / cpu:.1f}x "
            f"| {same} of {len(ids)} |"
        )
    shape = known_shape(str(chat.folder))
    assert shape
    weights = (shape.parameters + shape.vocab_size * shape.hidden_size) * 4 / 2**30
    checkpoint = (chat.folder / "model.safetensors").stat().st_size / 2**30
    bound = weights + checkpoint + CACHE_GIB + STEP_GIB
    print(f"target {TARGET}x; load {os.getloadavg()[0]:.1f}")
    print(
        f"peak memory grew by {grown:.2f} GiB, loading included; the bound is {bound:.2f}: weights {weights:.2f} "
        f"with a copy of the tied embedding, mapped checkpoint {checkpoint:.2f}, KV cache {CACHE_GIB}, step {STEP_GIB}"
    )
    raise SystemExit(not met or grown > bound)


if __name__ == "__main__":
    main()
