"""What the loop around the engine costs: CPU time for each token, with an engine that does no work.

It runs a vote of 64 with four caps and probes on long traces, and `minimums` on a model that ends at once.
Target: under 10 microseconds a token at 64 samples of 30,000 tokens, and linear growth.
"""

import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from s1hpc.engines.base import Output, Request, Sampling
from s1hpc.generate.token_format import TokenFormat
from s1hpc.methods import Answer, Problem
from s1hpc.methods.budget_forcing import budget_forcing
from s1hpc.methods.vote import vote
from s1hpc.models.chat import Chat
from s1hpc.models.download import model_folder

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from scripted import run_methods

SAMPLES = 64
PROBE_EVERY = 500
SAMPLED = Sampling(temperature=1)


class IdleEngine:
    """Each step gives every request one token. With `ends_at_once`, that is a stop token wherever one is allowed."""

    dtype = parallelism = "none"

    def __init__(self, words: list[int], ends_at_once: bool) -> None:
        self.decoded = self.prefilled = 0
        self.seconds = 0.0
        self._words = words
        self._ends_at_once = ends_at_once
        self._open: dict[int, tuple[Request, int]] = {}

    def add(self, request: Request) -> None:
        self._open[request.id] = request, 0

    def abort(self, request_id: int) -> None:
        del self._open[request_id]

    def step(self) -> list[Output]:
        started = time.process_time()
        outputs = []
        for id, (request, written) in list(self._open.items()):
            token, finish = self._words[(request.seed + written) % len(self._words)], None
            if self._ends_at_once and written >= request.min_tokens:
                token, finish = min(request.stop), "stop"
            elif written + 1 == request.max_tokens:
                finish = "length"
            self._open[id] = request, written + 1
            if finish:
                del self._open[id]
            outputs.append(Output(id, [token], finish))
        self.decoded += len(outputs)
        self.seconds += time.process_time() - started
        return outputs

    def close(self) -> None:
        pass


async def probing(problem: Problem) -> Answer:
    trace = problem.start()
    while True:
        trace = await trace.think(min(PROBE_EVERY, trace.remaining))
        answer = await trace.probe("\nSo the answer is \\boxed{")
        if trace.ended:
            return answer


def measure(chat: Chat, length: int, methods: dict, samples: int, ends_at_once: bool) -> tuple[float, int]:
    """The CPU seconds outside the engine, writing the cache included, and the tokens decoded."""
    words = chat.encode(" So we add the first term to both sides, and then it follows that x = 12.\n")
    engine = IdleEngine(words, ends_at_once)
    token_format = replace(TokenFormat.of(chat, max_answer=200, max_thinking=length), context=length + 1000)
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        run_methods(engine, token_format, ["What is x?"], methods, SAMPLED, samples, store=Path(folder))
        return time.process_time() - started - engine.seconds, engine.decoded


def show(format: str, work: str, length: int, seconds: float, tokens: int) -> None:
    print(f"| {format} | {work} | {length:,} | {tokens:,} | {seconds:.2f} | {1e6 * seconds / tokens:.1f} |")


def main() -> None:
    folder = model_folder("HuggingFaceTB/SmolLM2-135M-Instruct", None, weights=False)
    print("| Format | Work | Thinking | Decoded | CPU s | Microseconds a token |\n|---|---|--:|--:|--:|--:|")
    for format in ("s1", "think-tags"):
        chat = Chat.load(folder, format)
        for length in (7500, 15000, 30000):
            methods = {f"cap{n}": partial(budget_forcing, cap=length // n) for n in (1, 2, 4, 8)}
            methods |= {"vote": partial(vote, k=SAMPLES), "probing": probing}
            seconds, tokens = measure(chat, length, methods, SAMPLES, ends_at_once=False)
            show(format, f"{SAMPLES} samples", length, seconds, tokens)
    chat = Chat.load(folder, "s1")
    for length in (4000, 8000, 16000, 32000):
        methods = {"minimum": partial(budget_forcing, minimum=length)}
        seconds, tokens = measure(chat, length, methods, samples=1, ends_at_once=True)
        show("s1", "`minimums`", length, seconds, tokens)


if __name__ == "__main__":
    main()
