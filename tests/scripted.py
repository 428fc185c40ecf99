"""Engines without weights, and short ways to put questions through the real loop."""

import random
import zlib
from array import array
from contextlib import closing
from dataclasses import replace

from s1hpc.engines.base import Output, Sampling
from s1hpc.evaluate.loading import bind
from s1hpc.evaluate.solving import Evaluation
from s1hpc.generate.cache import GenerationCache
from s1hpc.generate.driver import EngineDriver
from s1hpc.generate.runner import BoundMethod, MethodRunner, Question
from s1hpc.generate.scheduling import solve_all
from s1hpc.store.task import Task

GREEDY = Sampling()


class Rambler:
    """A model whose next token is a hash of all before it. It often ends, by a token, a brace or `</think>`."""

    def __init__(self, tokenizer):
        def ids(*pieces):
            return [id for piece in pieces for id in tokenizer.encode(piece, add_special_tokens=False)]

        self.words = ids(" so", " 7", "\n", " is", ".", " we", " é", " add", " then") * 3
        self.words += ids("<|im_start|>", "<|im_end|>", "</", "<", ".</")
        self.words += ids("{", "}", "}$", "}}", "}{", "\\")
        spellings = [ids("</think>"), ids("<", "/", "th", "ink", ">"), ids(".</", "think", ">.")]
        self.follows = {tuple(each[:n]): each[n] for each in spellings for n in range(1, len(each))}

    def __call__(self, ids, banned, noise):
        chance = random.Random(zlib.crc32(array("q", ids).tobytes()) + noise)
        for n in range(4, 0, -1):
            if (token := self.follows.get(tuple(ids[-n:]))) and chance.random() < 0.8:
                return token
        return chance.choice([word for word in self.words if word not in banned])


class Reciter:
    """A model that continues its prompt with the text that `script` gives for the prompt's text."""

    def __init__(self, tokenizer, script):
        self.tokenizer, self.script, self.next = tokenizer, script, {}

    def __call__(self, ids, banned, noise):
        if tuple(ids) not in self.next:
            written = self.tokenizer.encode(self.script(self.tokenizer.decode(ids)), add_special_tokens=False)
            self.next |= {(*ids, *written[:n]): token for n, token in enumerate(written)}
        return self.next[tuple(ids)]


def generate_with(model):
    """The `generate` of `separate_loop`."""

    def generate(ids, most, stop, least, seed=None):
        new = []
        while len(new) < most and not (new and new[-1] in stop):
            new.append(model([*ids, *new], stop if len(new) < least else (), 0 if seed is None else seed + len(new)))
        return new

    return generate


def scripted_confidence(ids):
    """Of the last of these ids. It is exact in float32."""
    return zlib.crc32(array("q", ids).tobytes()) % 64 / 4


class ScriptedEngine:
    """Each step gives a few tokens to some of the requests, in an order that `order` seeds."""

    dtype = parallelism = "scripted"

    def __init__(self, model, order=0, context=10**6):
        self.generate, self.chance, self.context = generate_with(model), random.Random(order), context
        self.requests, self.open = [], {}
        self.decoded = self.prefilled = self.scored = 0
        self.written = {}

    def add(self, request):
        assert request.max_tokens >= max(request.min_tokens, 1)
        assert request.score_from or len(request.prompt) + request.max_tokens <= self.context
        self.requests.append(request)
        self.written[request.id] = request, list(request.prompt)
        if request.score_from is not None:
            self.scored += len(request.prompt)
            self.open[request.id] = [], "length"
            return
        seed = request.seed if request.sampling.temperature else None
        tokens = self.generate(request.prompt, request.max_tokens, request.stop, request.min_tokens, seed)
        self.open[request.id] = tokens, "stop" if tokens[-1] in request.stop else "length"

    def abort(self, request_id):
        del self.open[request_id]

    def step(self):
        assert self.open, "the loop would wait for ever"
        outputs = []
        for id in self.chance.sample(list(self.open), self.chance.randint(0, len(self.open))):
            tokens, finish = self.open[id]
            new = [tokens.pop(0) for _ in range(min(len(tokens), self.chance.randint(1, 3)))]
            self.decoded += len(new)
            outputs.append(Output(id, new, None if tokens else finish, *self._scores(id, new)))
            if not tokens:
                del self.open[id]
        return outputs

    def _scores(self, id, new):
        request, ids = self.written[id]
        first = request.score_from or len(ids)
        ids += new
        if not (request.with_scores or request.score_from):
            return (), ()
        confidence = [scripted_confidence(ids[: end + 1]) for end in range(first, len(ids))]
        return [-value / 16 for value in confidence], confidence

    def close(self):
        pass


def run_methods(engine, token_format, questions, methods, sampling=GREEDY, samples=1, seed=0, store=None, **task):
    """The outcome of each method, by question, sample and the name under which `methods` holds the function."""
    bound = {name: BoundMethod(label=name, function=function) for name, function in methods.items()}
    evaluation = Evaluation(bound, samples, with_votes=False)
    outcomes = {}

    async def solve(problem):
        for number, sample in enumerate(await evaluation.solve(problem)):
            outcomes.update({(problem.question.text, number, name): each for name, each in sample.by_setting.items()})

    driver = EngineDriver(lambda: engine, sampling, seed, GenerationCache(store) if store else None)
    with closing(driver), MethodRunner(driver, token_format) as runner:
        asked = [Question(text=text) for text in questions]
        list(solve_all(runner, asked, solve, Task(None, None, None, **task), progress=lambda: (0, 0)))
    return outcomes


def ids_of(answer):
    """The thinking's ids, who ended it, the answer's ids, and who ended that."""
    trace, tokens = answer.trace, answer._tokens
    thinking = trace._stream.ids(trace._start, trace._end).tolist()
    return (
        thinking,
        trace.ended_by or "cap",
        answer._stream.tokens[tokens.start : tokens.stop].tolist(),
        answer.ended_by,
    )


def sweep(engine, chat, token_format, questions, budgets, *options, wait="Wait", **more):
    """Each thinking and answer, as `ids_of` gives them, by question, sample and budget."""
    methods = {}
    for budget in budgets:
        if not budget.forced:
            token_format = replace(token_format, max_thinking=budget.cap)
        elif budget.cap is None:  # It is not to be limited by the cap of `plain`.
            budget = replace(budget, cap=token_format.context)
        methods[budget.name] = bind(budget.method_setting(wait)).function
    outcomes = run_methods(engine, token_format, questions, methods, *options, **more)
    return {key: ids_of(outcome.answer) for key, outcome in outcomes.items()}
