"""The built-in methods, replayed on recorded traces, beside Parallel-Probe's published table.

    python benchmarks/methods_replay.py qwen3-8b_aime25.json

The file is `test_environment/Qwen3-8B/aime25.json` of github.com/zhengkid/AutoTTS. Of 128 traces a problem, it holds
the length, the final answer, and the answer to a probe every 500 tokens. It holds no text and no confidences, so a
stand-in for `Problem` serves them to the shipped functions, and charges each token that a method sees once.
"""

import argparse
import asyncio
import json
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from s1hpc.methods import majority
from s1hpc.methods.adaptive_consistency import adaptive_consistency
from s1hpc.methods.budget_forcing import budget_forcing
from s1hpc.methods.deepconf import deepconf
from s1hpc.methods.dynasor import dynasor
from s1hpc.methods.early_stopping_consistency import early_stopping_consistency
from s1hpc.methods.parallel_probe import parallel_probe
from s1hpc.methods.shortest import shortest
from s1hpc.methods.vote import vote

Method = Callable[[Any], Awaitable[Any]]
PROBE_EVERY = 500
PROBE_TOKENS = 20
UNLIMITED = 10**9


@dataclass(frozen=True, kw_only=True)
class Recording:
    probes: list[str]
    answer: str
    ends_after: int
    """How many tokens a method must ask for before the trace can end."""
    tokens: int
    """What the whole trace costs."""


@dataclass(frozen=True, kw_only=True)
class RecordedProblem:
    gold: str
    recordings: list[Recording]


@dataclass(frozen=True, kw_only=True)
class Problem:
    recordings: list[Recording]
    probe_tokens: int
    first: int = 0
    """The recording that is trace 0."""
    spent: dict[object, int] = field(default_factory=dict)
    """Tokens, by the trace, probe or answer that they belong to."""

    def start(self, i: int = 0) -> "Trace":
        return Trace(problem=self, number=self.first + i, length=0, ended_by=None)


@dataclass(kw_only=True, slots=True)
class Answer:
    trace: "Trace"
    key: str
    text: str = ""


@dataclass(kw_only=True, slots=True)
class Trace:
    problem: Problem
    number: int
    length: int
    ended_by: str | None
    remaining: int = UNLIMITED

    @property
    def ended(self) -> bool:
        return self.ended_by is not None

    async def think(self, tokens: int = UNLIMITED) -> "Trace":
        recording = self.problem.recordings[self.number]
        longer = Trace(problem=self.problem, number=self.number, length=self.length + tokens, ended_by=None)
        if longer.length > recording.ends_after:
            longer.length, longer.ended_by = recording.tokens, "model"
        self.problem.spent[self.number] = max(self.problem.spent.get(self.number, 0), longer.length)
        return longer

    async def probe(self, cue: str, past_box: bool = False) -> Answer:
        probes = self.problem.recordings[self.number].probes[: self.length // PROBE_EVERY]
        self.problem.spent[self.number, self.length, cue] = self.problem.probe_tokens
        return Answer(trace=self, key=probes[-1])

    async def answer(self) -> Answer:
        """A recording's length includes its final answer. The answer after a cut is taken to be the probe's."""
        if not self.ended:
            return await self.probe("the forced halt")
        return Answer(trace=self, key=self.problem.recordings[self.number].answer)

    async def confidence(self) -> list[float]:
        """None was recorded. What offline DeepConf spends on thinking does not depend on it."""
        return [1.0]


@dataclass(frozen=True, kw_only=True)
class Result:
    accuracy: float
    """In percent."""
    tokens: float


@dataclass(frozen=True, kw_only=True)
class Row:
    method: Method
    published: Result | None = None


ROWS = {
    "vote(k=64)": Row(method=partial(vote, k=64), published=Result(accuracy=76.67, tokens=1_124_432)),
    "adaptive-consistency(k=64)": Row(
        method=partial(adaptive_consistency, k=64), published=Result(accuracy=76.67, tokens=406_250)
    ),
    "early-stopping-consistency": Row(
        method=early_stopping_consistency, published=Result(accuracy=76.67, tokens=793_089)
    ),
    "dynasor(k=64, every=500, agree=14)": Row(
        method=partial(dynasor, k=64, every=PROBE_EVERY, agree=14), published=Result(accuracy=70.2, tokens=998_452)
    ),
    "parallel-probe": Row(method=parallel_probe, published=Result(accuracy=76.87, tokens=846_739)),
    "shortest(every=500)": Row(method=partial(shortest, every=PROBE_EVERY)),
    "vote(k=8)": Row(method=partial(vote, k=8)),
}


async def cap_64_traces(problem: Problem, cap: int) -> Any:
    capped: Method = partial(budget_forcing, cap=cap)
    return majority(await asyncio.gather(*(capped(replace(problem, first=i)) for i in range(64))))


TWELVE_SETTINGS: dict[str, Method] = {
    **{name: row.method for name, row in ROWS.items() if name != "vote(k=8)"},
    "vote(k=16)": partial(vote, k=16),
    "deepconf(k=64)": partial(deepconf, k=64),
    **{f"cap{cap}, on 64 traces": partial(cap_64_traces, cap=cap) for cap in (500, 1000, 2000, 4000)},
}


def read_problems(path: Path, by_probes: bool = False) -> list[RecordedProblem]:
    """A trace's length and its number of probes often disagree, by up to 7 probes.

    s1hpc goes by the length. The authors' replay goes `by_probes`: a trace ends in the interval after its last probe.
    """
    problems = []
    for problem in json.loads(path.read_text()):
        recordings = []
        for probes, length, answer in problem["each_branch"]:
            ends_after = len(probes) * PROBE_EVERY if by_probes else length
            tokens = max(length, ends_after)
            recordings.append(Recording(probes=probes, answer=answer, ends_after=ends_after, tokens=tokens))
        problems.append(RecordedProblem(gold=problem["gold_answer"], recordings=recordings))
    return problems


def replay(problems: list[RecordedProblem], methods: list[Method], shuffles: int, probe_tokens: int = 0) -> Result:
    """The last method's accuracy, and the tokens a problem that all of them take from one tree.

    As in the published table, shuffle `seed` is `random.Random(seed).shuffle`, and probes are free by default.
    """
    correct = []
    tokens = []

    async def replay_all() -> None:
        for seed in range(shuffles):
            for recorded in problems:
                recordings = recorded.recordings.copy()
                random.Random(seed).shuffle(recordings)
                problem = Problem(recordings=recordings, probe_tokens=probe_tokens)
                answers = [await method(problem) for method in methods]
                correct.append(answers[-1].key == recorded.gold)
                tokens.append(sum(problem.spent.values()))

    asyncio.run(replay_all())
    return Result(accuracy=100 * fmean(correct), tokens=fmean(tokens))


def show(name: str, result: Result, published: Result | None) -> None:
    line = f"{name:48} {result.accuracy:5.2f}% {result.tokens:11,.0f}"
    if published:
        difference = result.tokens / published.tokens - 1
        line += f"   published: {published.accuracy:5.2f}% {published.tokens:9,.0f} ({difference:+.2%})"
    print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trees", type=Path)
    parser.add_argument("--shuffles", type=int, default=100)
    parser.add_argument("--sharing-shuffles", type=int, default=10, help="for the twelve settings")
    arguments = parser.parse_args()
    problems = read_problems(arguments.trees)

    print(f"Accuracy and tokens a problem, over {arguments.shuffles} shuffles. Probes are free.")
    for name, row in ROWS.items():
        show(name, replay(problems, [row.method], arguments.shuffles), row.published)
    by_probes = read_problems(arguments.trees, by_probes=True)
    for name in ("dynasor(k=64, every=500, agree=14)", "parallel-probe"):
        show(f"{name}, by probes", replay(by_probes, [ROWS[name].method], arguments.shuffles), ROWS[name].published)

    print(f"\nTokens a problem, over {arguments.sharing_shuffles} shuffles. A probe costs {PROBE_TOKENS}.")
    alone = []
    for name, method in TWELVE_SETTINGS.items():
        alone.append(replay(problems, [method], arguments.sharing_shuffles, PROBE_TOKENS).tokens)
        print(f"{name:48} {alone[-1]:11,.0f}", flush=True)
    together = replay(problems, list(TWELVE_SETTINGS.values()), arguments.sharing_shuffles, PROBE_TOKENS).tokens
    print(f"{'each alone':48} {sum(alone):11,.0f}")
    print(f"{'on one tree':48} {together:11,.0f}")
    print(f"That is {sum(alone) / together:.2f}x fewer, and {together / max(alone):.2f}x the dearest setting.")


if __name__ == "__main__":
    main()
