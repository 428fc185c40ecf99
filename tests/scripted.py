"""Engines without weights, and short ways to put questions through the real loop."""

import random
import zlib
from array import array
from contextlib import closing
from dataclasses import astuple

from s1hpc.engines.base import Output, Sampling
from s1hpc.evaluate.decode import sample_factory
from s1hpc.generate.cache import GenerationCache
from s1hpc.generate.decoder import decode_all
from s1hpc.generate.driver import EngineDriver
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


class ScriptedEngine:
    """Each step gives a few tokens to some of the requests, in an order that `order` seeds."""

    dtype = parallelism = "scripted"

    def __init__(self, model, order=0, context=10**6):
        self.generate, self.chance, self.context = generate_with(model), random.Random(order), context
        self.requests, self.open = [], {}
        self.decoded = self.prefilled = 0

    def add(self, request):
        assert request.max_tokens >= max(request.min_tokens, 1)
        assert len(request.prompt) + request.max_tokens <= self.context
        self.requests.append(request)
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
            outputs.append(Output(id, new, None if tokens else finish))
            if not tokens:
                del self.open[id]
        return outputs

    def close(self):
        pass


def sweep(engine, chat, token_format, questions, budgets, sampling=GREEDY, samples=1, seed=0, store=None, **task):
    """Each thinking and answer, as a tuple, by question, sample and budget."""
    wanted = dict.fromkeys(questions, range(samples))
    new_sample = sample_factory(chat, token_format, budgets)
    cache = GenerationCache(store) if store else None
    results = {}
    with closing(EngineDriver(lambda: engine, sampling, seed, cache)) as driver:
        for sample in decode_all(driver, wanted, new_sample, Task(None, None, None, **task)):
            for budget in budgets:
                result = sample.forced.result(budget) if budget.forced else sample.plain.result()
                results[sample.question, sample.number, budget.name] = astuple(result)
    return results
