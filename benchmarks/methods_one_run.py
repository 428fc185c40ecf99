"""Twelve settings of test-time methods in one run, against one run for each: the tokens that real vLLM decodes.

    .venv-vllm/bin/python benchmarks/methods_one_run.py

The model is a random one-layer Llama over bytes, with a few weights set by hand. It writes letters, and ends after
each with one fixed chance, so the lengths of its traces are geometric. It fills a box with 1, 2 or 3, by fixed chances.
After a box it writes on, so a probe takes all of its 20 tokens. Accuracy means nothing here, and nothing is timed.
"""

import argparse
import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from s1hpc.engines.base import Engine, Sampling
from s1hpc.engines.registry import ENGINES, open_engine
from s1hpc.evaluate.loading import bind
from s1hpc.evaluate.solving import Evaluation
from s1hpc.generate.cache import GenerationCache
from s1hpc.generate.driver import EngineDriver
from s1hpc.generate.runner import MethodRunner, Outcome, ProblemInProgress, Question
from s1hpc.generate.scheduling import solve_all
from s1hpc.generate.token_format import TokenFormat
from s1hpc.models.chat import Chat
from s1hpc.settings.methods import MethodEntry, MethodSetting
from s1hpc.store.task import Task

TARGET = 1.15
CONTEXT = 6144
MAX_THINKING = 5000
MAX_ANSWER = 20
CHANCE_TO_END = 1 / 3000
CHANCES_OF_ANSWERS = {"1": 0.7, "2": 0.2, "3": 0.1}
LETTERS = "acdefgijklmpqrstuvxyz"
"""They spell none of the words that Dynasor takes for hesitation."""
WIDTH = 64
END_OF_TURN = "<|im_end|>"
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def method_settings(k: int) -> list[MethodSetting]:
    """The two that probe do so about ten times a trace, and mostly at different places."""
    entries = [
        {"use": "vote", "grid": {"k": [k // 2, k]}},
        {"use": "adaptive-consistency", "k": k},
        {"use": "early-stopping-consistency", "k": k, "window": k // 2},
        {"use": "shortest", "k": k},
        {"use": "deepconf", "k": k, "keep": 0.5, "window": 512},
        {"use": "dynasor", "k": k, "every": 220},
        {"use": "parallel-probe", "k": k, "every": 250, "warm_up": 4, "patience": 3, "stable": 12},
        {"use": "budget-forcing", "grid": {"cap": [500, 1000, 2000, 4000]}},
    ]
    return [setting for entry in entries for setting in MethodEntry.model_validate(entry).settings()]


def byte_tokenizer() -> PreTrainedTokenizerFast:
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE(vocab={byte: id for id, byte in enumerate(alphabet)}, merges=[]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", END_OF_TURN])
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=END_OF_TURN, chat_template=CHAT_TEMPLATE)


@torch.no_grad()
def save_model(folder: Path) -> None:
    """Each of the first three hidden dimensions stands for a kind of last token, and says what may follow it."""
    tokenizer = byte_tokenizer()
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=WIDTH,
        intermediate_size=WIDTH,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=1,
        max_position_embeddings=CONTEXT,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    model = LlamaForCausalLM(config)

    ids = tokenizer.get_vocab()
    in_thinking = dict.fromkeys(LETTERS, 1 / len(LETTERS)) | {END_OF_TURN: CHANCE_TO_END}
    rules = [
        (["{"], CHANCES_OF_ANSWERS),
        (list(CHANCES_OF_ANSWERS), {"}": 1}),
        (list(ids.keys() - {"{", *CHANCES_OF_ANSWERS}), in_thinking),
    ]
    embeddings = model.get_input_embeddings().weight
    embeddings[:, : len(rules)] = 0
    for dimension, (last_tokens, chances) in enumerate(rules):
        embeddings[[ids[token] for token in last_tokens], dimension] = 10
        probabilities = torch.full([len(ids)], 1e-12)
        for token, chance in chances.items():
            probabilities[ids[token]] = chance
        # The final norm makes the one large dimension about the root of the width.
        model.lm_head.weight[:, dimension] = probabilities.log() / WIDTH**0.5
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


@dataclass(frozen=True, kw_only=True)
class RunResult:
    decoded: int
    outcomes: dict[str, dict[str, Outcome]]
    """By question and setting."""


@dataclass(frozen=True, kw_only=True)
class Bench:
    engine: Engine
    token_format: TokenFormat
    questions: list[Question]
    caches: Path

    def run(self, settings: Sequence[MethodSetting], cache: str, with_votes: bool = False) -> RunResult:
        """As a job with one sample does. Runs share tokens only if they name the same `cache`."""
        evaluation = Evaluation({setting.name: bind(setting) for setting in settings}, 1, with_votes)

        async def solve(problem: ProblemInProgress) -> tuple[str, dict[str, Outcome]]:
            [sample] = await evaluation.solve(problem)
            return problem.question.text, sample.by_setting

        before = self.engine.decoded
        driver = EngineDriver(lambda: self.engine, Sampling(temperature=1), 0, GenerationCache(self.caches / cache))
        task = Task(None, None, None)
        with MethodRunner[tuple[str, dict[str, Outcome]]](driver, self.token_format) as runner:
            outcomes = dict(solve_all(runner, self.questions, solve, task, progress=lambda: (0, 0)))
        return RunResult(decoded=self.engine.decoded - before, outcomes=outcomes)


def is_same(first: Outcome, second: Outcome) -> bool:
    return (first.answer.text, first.answer.trace.text) == (second.answer.text, second.answer.trace.text)


def describe_traces(together: RunResult, vote: str) -> str:
    answers = [answer for outcomes in together.outcomes.values() for answer in outcomes[vote].run.seen.values()]
    lengths = [answer.trace.length for answer in answers]
    keys = [answer.key for answer in answers]
    counts = ", ".join(f"{keys.count(key)} x {key}" for key in sorted(set(keys), key=str))
    return f"{len(lengths)} traces of {min(lengths):,} to {max(lengths):,} tokens, mean {mean(lengths):,.0f}; {counts}"


def compare(bench: Bench, k: int) -> bool:
    """Whether the target is met."""
    settings = method_settings(k)
    largest_vote = f"vote(k={k})"
    together = bench.run(settings, cache="together")
    votes_together = bench.run(settings, cache="together", with_votes=True).decoded
    print(describe_traces(together, largest_vote))
    print("| Run | Decoded | Baseline votes add |\n|---|--:|--:|")
    print(f"| All together | {together.decoded:,} | {votes_together:,} |", flush=True)

    alone = {}
    identical = 0
    for setting in settings:
        result = bench.run([setting], cache=setting.name)
        votes = bench.run([setting], cache=setting.name, with_votes=True).decoded
        print(f"| {setting.name} | {result.decoded:,} | {votes:,} |", flush=True)
        alone[setting.name] = result.decoded
        for question, outcomes in result.outcomes.items():
            if is_same(outcomes[setting.name], together.outcomes[question][setting.name]):
                identical += 1
    added = bench.run(settings, cache=largest_vote, with_votes=True).decoded

    one_run = together.decoded + votes_together
    dearest = max(alone, key=alone.__getitem__)
    ratio = one_run / alone[dearest]
    print(f"one run, baseline votes included, decodes {ratio:.3f}x what {dearest} does alone (target {TARGET}x)")
    print(f"a run for each setting, without baseline votes, decodes {sum(alone.values()) / one_run:.1f}x as much")
    print(f"added to a finished {largest_vote}, the others decode {added:,}; {one_run - alone[largest_vote]:,} are new")
    print(f"{identical} of {len(settings) * len(bench.questions)} outcomes are the same alone and together")
    return ratio <= TARGET


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--engine", choices=ENGINES, default="vllm")
    parser.add_argument("--problems", type=int, default=2)
    parser.add_argument("-k", type=int, default=8, help="the most traces that a method reads")
    arguments = parser.parse_args()
    questions = [Question(text=f"What is {number} squared?") for number in range(arguments.problems)]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        save_model(folder)
        chat = Chat.load(folder, "cot")
        token_format = TokenFormat.of(chat, MAX_ANSWER, CONTEXT, MAX_THINKING)
        engine = open_engine(
            arguments.engine, folder, device="cpu", dtype="float32", context=CONTEXT, vocabulary=len(chat.tokenizer)
        )
        with closing(engine):
            bench = Bench(engine=engine, token_format=token_format, questions=questions, caches=Path(scratch))
            is_met = compare(bench, arguments.k)
    if not is_met:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
