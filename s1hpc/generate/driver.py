"""Turns the streams that state machines want into an engine's requests, as soon as each is wanted."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

from s1hpc.engines.base import Engine, Request, Sampling
from s1hpc.generate.cache import GenerationCache, Stored
from s1hpc.generate.forcing import BudgetForcing, PlainGeneration
from s1hpc.generate.streams import StopCondition, Stream
from s1hpc.store.files import digest

FIRST_GRID_POINT = 16
LONGEST_GRID_STEP = 1024


def next_grid_point(position: int) -> int:
    """16, 32 ... 1,024, then every 1,024."""
    if position < LONGEST_GRID_STEP:
        return max(FIRST_GRID_POINT, 1 << position.bit_length())
    return (position // LONGEST_GRID_STEP + 1) * LONGEST_GRID_STEP


def cache_key(request: Request, end: StopCondition) -> str:
    """Names a request by all that decides its tokens, but for how many it may write."""
    parts = [request.prompt, request.seed, request.min_tokens, sorted(request.stop), end.markers]
    if end.in_box:
        parts.append("in_box")
    return digest(parts)


@dataclass(eq=False)
class Sample:
    """One sample of one problem, while it is being decoded."""

    problem: str
    """A digest of the question, so that its place in a benchmark does not matter."""
    number: int
    forced: BudgetForcing | None
    plain: PlainGeneration | None
    stored: Stored = field(default_factory=dict)
    rank: int = 0
    busy: set[Stream] = field(default_factory=set)
    answered: int = 0


@dataclass(frozen=True)
class PendingRequest:
    sample: Sample
    machine: BudgetForcing | PlainGeneration
    stream: Stream
    key: str
    before: int
    """The length of the stream when the request was made."""


class Driver:
    def __init__(
        self, open_engine: Callable[[], Engine], sampling: Sampling, seed: int, memo: GenerationCache | None
    ) -> None:
        self.engine: Engine | None = None
        """Opened by the first request that is not stored."""
        self.answered = 0
        """One for each setting of each sample that has its answer."""
        self._open_engine = open_engine
        self._greedy = sampling.temperature == 0
        self._sampling = Sampling() if self._greedy else sampling
        self._seed = 0 if self._greedy else seed
        self.memo = memo
        self._flights: dict[int, PendingRequest] = {}
        self._ids = count()
        self._ranks = count()

    def admit(self, sample: Sample) -> None:
        """Start a sample, behind all earlier ones. It is finished when it is no longer busy."""
        sample.rank = next(self._ranks)
        if sample.forced:
            self._advance(sample, sample.forced)
        if sample.plain:
            self._advance(sample, sample.plain)

    def step(self) -> list[Sample]:
        """Advance the engine once, and return the samples that this finishes."""
        assert self.engine, "no sample is busy"
        finished = []
        for output in self.engine.step():
            if not (flight := self._flights.get(output.id)):
                continue
            sample, stream = flight.sample, flight.stream
            stream.extend(output.tokens, flight.machine.rules.decode)
            if not output.finish:
                if stream.kept is None:
                    continue
                self.engine.abort(output.id)
            del self._flights[output.id]
            sample.busy.remove(stream)
            if self.memo:
                written = stream.tokens[flight.before :]
                self.memo.add(sample.problem, sample.number, flight.key, written, stream.kept is not None)
            self._advance(sample, flight.machine)
            if not sample.busy:
                finished.append(sample)
        return finished

    def close(self) -> None:
        if self.engine:
            self.engine.close()

    def _advance(self, sample: Sample, machine: BudgetForcing | PlainGeneration) -> None:
        while idle := [(stream, length) for stream, length in machine.wanted().items() if stream not in sample.busy]:
            for stream, length in idle:
                request = self._request(sample, machine, stream, length)
                key = cache_key(request, stream.end)
                tokens, ended = sample.stored.get(key, ([], False))
                # Sampled tokens depend on where requests start, so one that a lower limit cut short is made again.
                if tokens and (ended or self._greedy or len(tokens) >= request.max_tokens):
                    stream.extend(tokens, machine.rules.decode)
                    continue
                if self.engine is None:
                    self.engine = self._open_engine()
                    if self.memo:
                        self.memo.note_engine(self.engine)
                self._flights[request.id] = PendingRequest(sample, machine, stream, key, len(stream.tokens))
                sample.busy.add(stream)
                self.engine.add(request)
        answered = sum(each.answered() for each in (sample.forced, sample.plain) if each)
        self.answered += answered - sample.answered
        sample.answered = answered

    def _request(
        self, sample: Sample, machine: BudgetForcing | PlainGeneration, stream: Stream, length: int
    ) -> Request:
        prompt, stop, most = stream.ids(), stream.end.stop, length - len(stream.tokens)
        position = len(prompt) - machine.origin
        insist = stream.insist and not stream.tokens
        if insist and stream.end.openings:  # An engine masks only stop tokens, and these must not stop it later.
            stop, most = stop | stream.end.openings, 1
        elif not stream.answer:
            reach = most if self._greedy else machine.rules.context - len(prompt)
            most = min(reach, next_grid_point(position) - position)
        place = [sample.problem, sample.number, position, stream.answer, insist]
        return Request(
            id=next(self._ids),
            prompt=prompt,
            max_tokens=most,
            stop=stop,
            min_tokens=int(insist),
            sampling=self._sampling,
            seed=int(digest([self._seed, *place]), 16) >> 1,
            priority=2 * sample.rank + (not stream.answer),
        )
