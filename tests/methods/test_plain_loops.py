"""DeepConf and DEER against loops that go token by token, and share no code with the package.

Each runs on a scripted model, and on SmolLM2-135M with stock transformers. All is greedy, so that the loops can write
their own traces; DeepConf's differ by their prompts.
"""

import re
from collections import Counter
from contextlib import closing
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import pytest

from s1hpc.engines.registry import open_engine
from s1hpc.generate.token_format import TokenFormat
from s1hpc.methods.deepconf import deepconf
from s1hpc.methods.deer import deer
from s1hpc.models.chat import Chat
from scripted import ScriptedEngine, ids_of, run_methods, scripted_confidence

QUESTION = "Tom has 3 hats and buys 9 more. He loses 2. How many hats has he now?"
OPENINGS = ["", "Solve: ", "Be brief. ", "Think step by step. ", "A puzzle: ", "Quick! ", "Homework: ", "Explain: "]
MAX_THINKING, MAX_ANSWER, WINDOW = 40, 6, 8
HALT = "\nThe final answer is $\\boxed{"
DEER_CUE = "\n**Final Answer**\n\\boxed"


def scripted(chat, smollm):
    words = [chat.encode(word)[0] for word in (" so", " we", " add", " then", ".")]
    digits = [chat.encode(digit)[0] for digit in "1112"]
    (brace,), (end,) = chat.encode("}"), chat.encode("<|im_end|>")

    def model(ids, banned=(), noise=0):
        draw = hash(tuple(ids))
        if chat.decode(ids[-2:]).endswith("{"):
            return digits[draw % 4]
        if ids[-1] in digits:
            return brace
        if draw % 11 == 0 and ("Final" in chat.decode(ids) or len(ids) > 75):
            return end
        return words[draw % 5]

    def step(ids):
        token = model(ids)
        confidence = scripted_confidence([*ids, token])
        return SimpleNamespace(token=token, probability=np.exp(-confidence / 16), confidence=confidence)

    return step, ScriptedEngine(model)


def real(chat, smollm):
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(smollm, dtype="float32")
    latest = SimpleNamespace(ids=(), cache=None)

    @cache
    @torch.no_grad()
    def step(ids):
        if ids[:-1] == latest.ids:
            output = model(torch.tensor([ids[-1:]]), past_key_values=latest.cache)
        else:
            output = model(torch.tensor([ids]), logits_to_keep=1)
        latest.ids, latest.cache = ids, output.past_key_values
        top = output.logits[0, -1].log_softmax(-1).topk(20)
        return SimpleNamespace(
            token=top.indices[0].item(), probability=top.values[0].exp().item(), confidence=-top.values.mean().item()
        )

    options = {"device": "cpu", "dtype": "float32", "context": 256, "vocabulary": len(chat.tokenizer), "arguments": {}}
    return lambda ids: step(tuple(ids)), open_engine("transformers", smollm, **options)


@pytest.fixture(scope="module")
def chat(smollm):
    return Chat.load(smollm, "cot")


@pytest.fixture(params=[scripted, pytest.param(real, marks=pytest.mark.slow)])
def model(request, chat, smollm):
    step, engine = request.param(chat, smollm)
    token_format = TokenFormat.of(chat, max_answer=MAX_ANSWER, context=256, max_thinking=MAX_THINKING)

    def run(methods):
        outcomes = run_methods(engine, token_format, [QUESTION], methods)
        return {name: outcomes[QUESTION, 0, name] for name in methods}

    with closing(engine):
        yield SimpleNamespace(loops=PlainLoops(step, chat.tokenizer), run=run)


class PlainLoops:
    def __init__(self, step, tokenizer):
        self.step, self.tokenizer = step, tokenizer

    def encode(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False)

    def prompt(self, opening=""):
        turn = [{"role": "user", "content": opening + QUESTION}]
        return self.encode(self.tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True))

    def write(self, ids, most):
        ids = list(ids)
        for _ in range(most):
            step = self.step(ids)
            if step.token == self.tokenizer.eos_token_id:
                return
            yield step
            ids.append(step.token)

    def answer(self, ids):
        new_line = "" if self.tokenizer.decode(ids).endswith("\n") else "\n"
        tokens = []
        for step in self.write(ids + self.encode(new_line + HALT), MAX_ANSWER):
            tokens.append(step.token)
            text = self.tokenizer.decode(tokens)
            if text.count("}") > text.count("{"):
                break
        return tokens

    def up_to_closing_brace(self, steps):
        for length in range(1, len(steps) + 1):
            text = self.tokenizer.decode([step.token for step in steps[:length]]).lstrip()
            if text.startswith("{") and text.count("}") >= text.count("{"):
                return steps[:length]
        return steps

    def deer(self, threshold, probes, geometric, must_end):
        """The thinking, the answer, the tokens written, and each probe's confidence."""
        prompt, thinking, probed, confidences = self.prompt(), [], 0, []
        for step in self.write(prompt, MAX_THINKING):
            if thinking and "." in self.tokenizer.decode([step.token]) and len(confidences) < probes:
                trial = list(self.write(prompt + thinking + self.encode(DEER_CUE), 20))
                if not must_end:
                    trial = self.up_to_closing_brace(trial)
                probed += len(trial)
                chances = np.array([each.probability for each in trial[1:]])
                if len(chances) == 0 or (must_end and len(trial) == 20):
                    confidences.append(0)
                else:
                    confidences.append(np.prod(chances) ** (1 / len(chances)) if geometric else chances.mean())
                if confidences[-1] > threshold:
                    break
            thinking.append(step.token)
        answer = self.answer(prompt + thinking)
        return thinking, answer, len(thinking) + probed + len(answer), confidences

    def deepconf(self, keep, measure="lowest", warm_up=None, consensus=None):
        """The winner's thinking, its answer, and the tokens written."""

        def score(confidences):
            if len(confidences) < WINDOW:
                return np.mean(confidences) if confidences else 0
            windows = np.lib.stride_tricks.sliding_window_view(np.array(confidences), WINDOW).mean(axis=1)
            bottom = np.sort(windows)[: max(1, int(0.1 * len(windows)))].mean()
            return {"mean": np.mean(confidences), "tail": windows[-1], "lowest": windows.min(), "bottom": bottom}[
                measure
            ]

        def draw(opening, bar):
            thinking, confidences = [], []
            for step in self.write(self.prompt(opening), MAX_THINKING):
                thinking.append(step.token)
                confidences.append(step.confidence)
                if len(confidences) >= WINDOW and np.mean(confidences[-WINDOW:]) < bar:
                    break
            return SimpleNamespace(opening=opening, thinking=thinking, score=score(confidences), answer=[])

        votes, first = Counter(), {}

        def count(trace):
            if trace.score >= bar:
                trace.answer = self.answer(self.prompt(trace.opening) + trace.thinking)
                boxed = re.match(r"(.+)}", self.tokenizer.decode(trace.answer))
                if boxed:
                    votes[boxed[1]] += trace.score
                    first.setdefault(boxed[1], trace)

        traces = [draw(opening, -np.inf) for opening in OPENINGS[:warm_up]]
        bar = np.percentile([trace.score for trace in traces], 100 - 100 * keep)
        for trace in traces:
            count(trace)
        for opening in OPENINGS[len(traces) :]:
            if consensus and max(votes.values()) / votes.total() >= consensus:
                break
            traces.append(draw(opening, bar))
            count(traces[-1])
        winner = first[votes.most_common(1)[0][0]]
        return winner.thinking, winner.answer, sum(len(trace.thinking) + len(trace.answer) for trace in traces)


def observed(outcome):
    thinking, _, answer, _ = ids_of(outcome.answer)
    return thinking, answer, outcome.run.calls.spent_tokens


def test_deer(model):
    methods, expected = {}, {}
    for mean, probes, must_end in [("arithmetic", 10, False), ("geometric", 10, True), ("geometric", 2, False)]:
        loop = partial(model.loops.deer, probes=probes, geometric=mean == "geometric", must_end=must_end)
        # A threshold just under and just over each probe's confidence pins that confidence down.
        confidences = [each for each in loop(1)[-1] if each]
        for threshold in [1, *(each + margin for each in confidences for margin in (-1e-3, 1e-3))]:
            name = f"{mean} {probes} {threshold}"
            methods[name] = partial(deer, threshold=threshold, probes=probes, before=".", mean=mean, must_end=must_end)
            expected[name] = loop(threshold)[:-1]
    assert len({len(thinking) for thinking, _, _ in expected.values()}) > 1
    assert {name: observed(outcome) for name, outcome in model.run(methods).items()} == expected


def test_deepconf(model):
    async def with_openings(problem, **arguments):
        varied = SimpleNamespace(start=lambda i: problem.start(i, prompt=OPENINGS[i] + "{question}"))
        return await deepconf(varied, k=len(OPENINGS), window=WINDOW, every=1, **arguments)

    methods, expected = {}, {}
    for keep in (0.1, 0.5, 0.9):
        for measure in ("lowest", "bottom", "tail", "mean"):
            methods[f"{keep} {measure}"] = partial(with_openings, keep=keep, measure=measure)
            expected[f"{keep} {measure}"] = model.loops.deepconf(keep, measure)
        for consensus in (None, 0.6, 0.95):
            online = {"warm_up": 3, "consensus": consensus}
            methods[f"{keep} {consensus}"] = partial(with_openings, keep=keep, online=True, **online)
            expected[f"{keep} {consensus}"] = model.loops.deepconf(keep, **online)
    assert len({tuple(thinking) for thinking, _, _ in expected.values()}) > 1
    assert expected["0.1 None"][-1] < expected["0.1 lowest"][-1], "some trace is given up"
    assert {name: observed(outcome) for name, outcome in model.run(methods).items()} == expected
