"""Turns the streams that state machines want into an engine's requests, as soon as each is wanted."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count

from s1hpc.engines.base import Engine, Output, Request, Sampling
from s1hpc.generate.cache import CachedGeneration, GenerationCache, SampleGenerations, problem_key
from s1hpc.generate.forcing import BudgetForcing, PlainGeneration, StateMachine
from s1hpc.generate.streams import StopCondition, TokenStream
from s1hpc.store.files import digest

FIRST_GRID_POINT = 16
LONGEST_GRID_STEP = 1024


def next_grid_point(position: int) -> int:
    """Where a request for thinking ends: at 16, 32 ... 1,024 tokens, then every 1,024."""
    if position < LONGEST_GRID_STEP:
        next_power_of_two = 2 ** position.bit_length()
        return max(FIRST_GRID_POINT, next_power_of_two)
    return (position // LONGEST_GRID_STEP + 1) * LONGEST_GRID_STEP


def request_key(request: Request, stop: StopCondition) -> str:
    """Names a request in the cache by all that decides its tokens, but for how many it may write."""
    parts = [request.prompt, request.seed, request.min_tokens, sorted(request.stop), stop.markers]
    if stop.in_box:
        parts.append("in_box")
    return digest(parts)


@dataclass(eq=False, kw_only=True)
class SampleInProgress:
    """One sample of one question, while it is being decoded."""

    question: str
    number: int = 0
    forced: BudgetForcing | None = None
    plain: PlainGeneration | None = None
    cached: SampleGenerations = field(default_factory=dict)
    """What its requests returned in earlier attempts."""
    arrival: int = 0
    """How many samples the driver admitted before it."""
    streams_in_engine: set[TokenStream] = field(default_factory=set)
    answers_counted: int = 0

    @cached_property
    def problem(self) -> str:
        return problem_key(self.question)

    @property
    def machines(self) -> list[StateMachine]:
        return [machine for machine in (self.forced, self.plain) if machine]

    @property
    def is_finished(self) -> bool:
        return not self.streams_in_engine


@dataclass(frozen=True, kw_only=True)
class PendingRequest:
    """Whom a request that the engine has not finished belongs to."""

    sample: SampleInProgress
    machine: StateMachine
    stream: TokenStream
    key: str
    tokens_before: int
    """The length of the stream when the request was made."""


class EngineDriver:
    """Serves the requests of many samples from the cache, and else from one engine."""

    def __init__(
        self, open_engine: Callable[[], Engine], sampling: Sampling, seed: int, cache: GenerationCache | None
    ) -> None:
        self.engine: Engine | None = None
        """Opened by the first request that is not cached."""
        self.cache = cache
        self.answers_finished = 0
        """One for each budget of each sample that has its answer."""
        self._open_engine = open_engine
        self._greedy = sampling.temperature == 0
        if self._greedy:  # Then no other option counts, so none may change a request's key.
            sampling = Sampling()
            seed = 0
        self._sampling = sampling
        self._seed = seed
        self._pending: dict[int, PendingRequest] = {}
        self._request_ids = count()
        self._arrivals = count()

    def admit(self, sample: SampleInProgress) -> None:
        """Start a sample, behind all earlier ones. The cache may finish it at once."""
        sample.arrival = next(self._arrivals)
        for machine in sample.machines:
            self._advance(sample, machine)

    def step(self) -> list[SampleInProgress]:
        """Advance the engine once, and return the samples that this finishes."""
        assert self.engine, "no sample is in progress"
        finished = []
        for output in self.engine.step():
            pending = self._pending.get(output.id)
            if pending is None:
                continue
            pending.stream.extend(output.tokens, pending.machine.token_format.detokenize)
            if output.finish or pending.stream.has_ended:
                self._finish_request(output)
                self._advance(pending.sample, pending.machine)
                if pending.sample.is_finished:
                    finished.append(pending.sample)
        return finished

    def close(self) -> None:
        if self.engine:
            self.engine.close()

    def _finish_request(self, last_output: Output) -> None:
        pending = self._pending.pop(last_output.id)
        sample, stream = pending.sample, pending.stream
        if not last_output.finish:  # The end is in the text, which an engine does not see.
            self._running_engine().abort(last_output.id)
        sample.streams_in_engine.remove(stream)
        if self.cache:
            generation = CachedGeneration(tokens=stream.tokens[pending.tokens_before :], ended=stream.has_ended)
            self.cache.add(sample.problem, sample.number, pending.key, generation)

    def _advance(self, sample: SampleInProgress, machine: StateMachine) -> None:
        """Grow what the machine wants, until all that it still wants is in the engine."""
        while True:
            wanted = machine.wanted()
            idle_streams = [stream for stream in wanted if stream not in sample.streams_in_engine]
            if not idle_streams:
                break
            for stream in idle_streams:
                self._grow(sample, machine, stream, wanted[stream])

        answers = sum(each.count_answers() for each in sample.machines)
        self.answers_finished += answers - sample.answers_counted
        sample.answers_counted = answers

    def _grow(self, sample: SampleInProgress, machine: StateMachine, stream: TokenStream, length: int) -> None:
        """Make the stream's next request, and serve it from the cache or give it to the engine."""
        request = self._next_request(sample, machine, stream, length)
        key = request_key(request, stream.stop)
        cached = sample.cached.get(key)
        if cached and self._is_reusable(cached, request):
            stream.extend(cached.tokens, machine.token_format.detokenize)
            return
        self._running_engine().add(request)
        sample.streams_in_engine.add(stream)
        self._pending[request.id] = PendingRequest(
            sample=sample, machine=machine, stream=stream, key=key, tokens_before=len(stream.tokens)
        )

    def _is_reusable(self, cached: CachedGeneration, request: Request) -> bool:
        """Sampled tokens depend on where requests start, so a sampled one that a lower limit cut is made again."""
        if not cached.tokens:
            return False
        return self._greedy or cached.ended or len(cached.tokens) >= request.max_tokens

    def _running_engine(self) -> Engine:
        if self.engine is None:
            self.engine = self._open_engine()
            if self.cache:
                self.cache.note_engine(self.engine)
        return self.engine

    def _next_request(
        self, sample: SampleInProgress, machine: StateMachine, stream: TokenStream, length: int
    ) -> Request:
        prompt = stream.ids()
        position = len(prompt) - machine.prompt_length
        must_continue = stream.must_continue and not stream.tokens
        stop_tokens = stream.stop.stop_tokens
        if must_continue and stream.stop.marker_first_tokens:
            # An engine masks only stop tokens. These must not stop it later, so the request is for one token.
            stop_tokens |= stream.stop.marker_first_tokens
            max_tokens = 1
        else:
            max_tokens = self._request_limit(machine, stream, position, length)
        return Request(
            id=next(self._request_ids),
            prompt=prompt,
            max_tokens=max_tokens,
            stop=stop_tokens,
            min_tokens=1 if must_continue else 0,
            sampling=self._sampling,
            seed=self._request_seed(sample, stream, position, must_continue),
            priority=_request_priority(sample, stream),
        )

    def _request_limit(self, machine: StateMachine, stream: TokenStream, position: int, length: int) -> int:
        """An answer is one request. Other streams grow to the next grid point, so that a kill loses little.

        A sampled one goes there even past the `length` wanted: where its requests start must not depend on the budgets.
        """
        missing = length - len(stream.tokens)
        if stream.is_answer:
            return missing
        to_grid_point = next_grid_point(position) - position
        if self._greedy:
            return min(to_grid_point, missing)
        context_left = machine.token_format.context - machine.prompt_length - position
        return min(to_grid_point, context_left)

    def _request_seed(self, sample: SampleInProgress, stream: TokenStream, position: int, must_continue: bool) -> int:
        """From the request's place in its sample alone. Shards, batches and other budgets do not enter."""
        place = [sample.problem, sample.number, position, stream.is_answer, must_continue]
        unsigned_64_bits = int(digest([self._seed, *place]), 16)
        return unsigned_64_bits >> 1  # Engines take a signed one.


def _request_priority(sample: SampleInProgress, stream: TokenStream) -> int:
    """The lowest goes first: earlier samples, and within a sample its answers."""
    answer_priority = 2 * sample.arrival
    if stream.is_answer:
        return answer_priority
    return answer_priority + 1
