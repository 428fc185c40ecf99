"""A simulation of the paper's sweep on AIME24: the official vLLM's scheduler and KV manager, with a scripted model.

    tests/vllm-env --official .venv-official
    S1HPC_TEST_DATA=... PYTHONPATH=tests .venv-official/bin/python benchmarks/paper_scale.py

It counts tokens and steps; nothing is timed.
"""

import argparse
import json
from contextlib import closing

import numpy as np
from sweeping import MODEL, Ids, public, together

from s1hpc.generate.forcing import TokenFormat
from s1hpc.models.chat import Chat
from s1hpc.models.download import model_folder
from s1hpc.models.shapes import known_shape
from s1hpc.settings.evaluate import Budget
from s1hpc.store.files import read_json
from scripted_vllm import open_scripted

TARGET = 3
CONTEXT, AUTO = 32768, 29866
BUDGETS = [Budget(f"cap{cap}", cap) for cap in (500, 1000, 2000, 4000, 8000, 16000)]
BUDGETS += [Budget(f"wait{waits}", AUTO, waits) for waits in (0, 1, 2, 4, 6)]
ANSWER_AFTER_END, ANSWER_AFTER_CUT = 700, 15
WORD = 1000

USABLE_GIB = 79.6 * 0.92 - 3
"""An H100's memory at vLLM's default utilisation, less an allowance for activations and CUDA graphs."""


def cache_tokens(gpus: int) -> int:
    shape = known_shape("Qwen/Qwen2.5-32B-Instruct")
    assert shape
    return int((gpus * USABLE_GIB * 2**30 / 2 - shape.parameters) / shape.kv_values_per_token)


def natural_ends() -> list[set[int]]:
    """Each problem's thinking length at 0 to 6 waits. Those at 0, 4 and 6 are published; the rest lie evenly between.

    The lengths at no wait are from the run at cap 8,000. Where that cut a trace, it ends there, or never if it also
    filled the budget at four waits.
    """
    runs = read_json(public("paper/aime24_per_problem.json"))["runs"]
    known = (runs[name]["thinking_tokens"] for name in ("forcing8k", "forcingignore4wait", "forcingignore6wait"))
    return [
        {round(length) + 1 for length in np.interp(range(7), [0, 4, 6], lengths)} if lengths[1] + 1 < AUTO else set()
        for lengths in zip(*known, strict=True)
    ]


class Script:
    """The model: it repeats one word, and ends where the real one did."""

    def __init__(self, chat: Chat, rules: TokenFormat, problems: int) -> None:
        lines = public("data/benchmarks/aime24.jsonl").read_bytes().splitlines()[:problems]
        self.prompts = [chat.thinking_ids(json.loads(line)["problem"]) for line in lines]
        self._ends = natural_ends()
        self._rules = rules
        (self._end_thinking,) = rules.thinking_end.stop - rules.turn_end.stop

    def generate(self, ids: Ids, most: int, stop_ids: Ids, least: int) -> Ids:
        if self._end_thinking in stop_ids:
            return self._thinking(ids, most)
        was_cut = ids[-len(self._rules.halt) :] == self._rules.halt
        length = ANSWER_AFTER_CUT if was_cut else ANSWER_AFTER_END
        return [WORD] * (length - 1) + stop_ids[:1]

    def _thinking(self, ids: Ids, most: int) -> Ids:
        problem = next(at for at, prompt in enumerate(self.prompts) if ids[: len(prompt)] == prompt)
        written = len(ids) - len(self.prompts[problem])
        ahead = [end - written for end in self._ends[problem] if end >= written]
        if not ahead:
            return [WORD] * most
        return [WORD] * min(ahead) + [self._end_thinking]


def simulate(gpus: int, chat: Chat, rules: TokenFormat, script: Script, watermark: float) -> float:
    engine, worker = open_scripted(
        chat.folder,
        script.generate,
        context=CONTEXT,
        vocabulary=len(chat.tokenizer),
        cache_tokens=cache_tokens(gpus),
        watermark=watermark,
        hf_overrides={"max_position_embeddings": CONTEXT},
    )
    totals, results = [], []
    with closing(engine):
        for title, runs in (("One run", [BUDGETS]), ("One run for each setting", [[budget] for budget in BUDGETS])):
            worker.counts.clear()
            decoded, result = engine.decoded, dict[str, list[Ids]]()
            for budgets in runs:
                assert engine._engine.reset_prefix_cache()
                result |= together(engine, script.prompts, budgets, rules)
            totals.append(worker.counts["tokens"])
            results.append(result)
            print(
                f"| {gpus} | {cache_tokens(gpus):,} | {title} | {engine.decoded - decoded:,} | {totals[-1]:,} "
                f"| {worker.counts['steps']:,} |",
                flush=True,
            )
    assert results[0] == results[1]
    return totals[1] / totals[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gpus", type=int, nargs="+", default=[1, 2], help="H100s that hold a 32B model in bfloat16")
    parser.add_argument("--problems", type=int, default=30)
    parser.add_argument("--watermark", type=float, default=0, help="vLLM's engine argument, for both sides")
    arguments = parser.parse_args()
    chat = Chat.load(model_folder(MODEL, None), "s1")
    chat.context = CONTEXT
    rules = TokenFormat.of(chat, max_answer=2048)
    script = Script(chat, rules, arguments.problems)
    print("| H100s | KV tokens | | Decoded | Through the model | Steps |\n|--:|--:|---|--:|--:|--:|")
    ratios = {gpus: simulate(gpus, chat, rules, script, arguments.watermark) for gpus in arguments.gpus}
    for gpus, ratio in ratios.items():
        print(f"simulated, {gpus} x H100: {ratio:.2f}x fewer tokens through the model (target {TARGET}x)")
    raise SystemExit(min(ratios.values()) < TARGET)


if __name__ == "__main__":
    main()
