"""One shard of one model's evaluation: its share of the problems of every benchmark, at every budget."""

from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from s1hpc.data.rows import Problem, stored_problems
from s1hpc.engines.base import Sampling
from s1hpc.evaluate.model import PromptedModel
from s1hpc.evaluate.provenance import Origin, ShardRecord
from s1hpc.evaluate.transcribe import TranscriptId, transcribe
from s1hpc.generate.decoder import ModelSpec, SampleFactory, decode_all
from s1hpc.generate.driver import SampleInProgress
from s1hpc.generate.forcing import BudgetForcing, PlainGeneration
from s1hpc.generate.token_format import TokenFormat
from s1hpc.models.chat import Chat
from s1hpc.settings.evaluate import Budget, Eval
from s1hpc.settings.job import Job
from s1hpc.store.steps import Role, seal
from s1hpc.store.task import Task
from s1hpc.store.transcripts import transcript_journal


@dataclass(frozen=True, kw_only=True)
class RemainingWork:
    """What a shard still has to decode."""

    transcripts: dict[str, dict[int, list[TranscriptId]]]
    """By question and sample number. One sample serves each repeat of its question, and all greedy samples."""
    samples_done: int


def decode(job: Job, task: Task, model: str, settings: list[str]) -> None:
    """`model` is a label, and `settings` are the names of its budgets."""
    assert job.eval
    all_problems = stored_problems(task.input(Role.BENCHMARKS).folder)
    # Dealing the problems out in turn gives each shard an equal part of each benchmark, and so an even expected cost.
    problems = all_problems[task.shard :: task.shards]
    written = _written_transcripts(problems, task)
    remaining = _remaining_work(job.eval, problems, written)
    record = ShardRecord(task, earlier_files=set(written.values()))
    try:
        if remaining.transcripts:
            budgets = [job.eval.budget(name) for name in settings]
            prompted = PromptedModel.load(job, task, model, download_weights=True)
            _decode_remaining(job, task, prompted, budgets, remaining, record)
    finally:
        record.write()
    seal(task.folder, task.shard, task.shards, record.transcript_files)


def _decode_remaining(
    job: Job, task: Task, model: PromptedModel, budgets: list[Budget], remaining: RemainingWork, record: ShardRecord
) -> None:
    settings = job.eval
    assert settings
    spec = ModelSpec(
        folder=model.chat.folder,
        identity=model.identity(),
        engine=settings.engine,
        device=task.device,
        dtype=settings.dtype,
        context=model.token_format.context,
        vocabulary=len(model.chat.tokenizer),
        arguments=settings.engine_arguments,
    )
    sampling = Sampling(temperature=settings.temperature, top_p=settings.top_p, top_k=settings.top_k)
    journal = transcript_journal(task.folder)
    with closing(spec.driver(sampling, job.seed_of(settings), task.cache)) as driver:
        samples = decode_all(
            driver,
            remaining.transcripts,
            sample_factory(model.chat, model.token_format, budgets),
            task,
            answers_per_sample=len(budgets),
            samples_done_before=remaining.samples_done,
        )
        try:
            for sample in samples:
                if journal.own_file not in record.transcript_files:
                    record.add_file(journal.own_file, Origin.of(spec, driver))
                ids = remaining.transcripts[sample.question][sample.number]
                journal.append(*transcribe(sample, budgets, model.chat.decode, ids))
        finally:
            if driver.engine:
                origin = Origin.of(spec, driver)
                record.add_file(journal.own_file, origin)
                record.add_cost(driver.engine)
                decoded, prefilled = driver.engine.decoded, driver.engine.prefilled
                print(f"{origin.engine} decoded {decoded:,} tokens and prefilled {prefilled:,}")


def sample_factory(chat: Chat, token_format: TokenFormat, budgets: list[Budget]) -> SampleFactory:
    """Its samples have one trunk for all the forced budgets, and a plain generation if `plain` is among them."""
    forced_budgets = [budget for budget in budgets if budget.forced]
    plain_budget = next((budget for budget in budgets if not budget.forced), None)
    # The samples of a question are made one after the other.
    thinking_prompt = lru_cache(maxsize=1)(chat.thinking_ids)
    plain_prompt = lru_cache(maxsize=1)(chat.plain_ids)

    def new_sample(question: str, number: int) -> SampleInProgress:
        sample = SampleInProgress(question=question, number=number)
        if forced_budgets:
            sample.forced = BudgetForcing(thinking_prompt(question), forced_budgets, token_format)
        if plain_budget:
            sample.plain = PlainGeneration(plain_prompt(question), token_format, max_thinking=plain_budget.cap)
        return sample

    return new_sample


def _written_transcripts(problems: list[Problem], task: Task) -> dict[TranscriptId, Path]:
    """The transcripts of these problems that earlier attempts left, and the file of each."""
    own_problems = {(problem.benchmark, problem.position) for problem in problems}
    written = {}
    for file, stored in transcript_journal(task.folder).with_files():
        id = TranscriptId(benchmark=stored["benchmark"], problem=stored["problem"], sample=stored["sample"])
        if (id.benchmark, id.problem) in own_problems:
            written[id] = file
    return written


def _remaining_work(settings: Eval, problems: list[Problem], written: dict[TranscriptId, Path]) -> RemainingWork:
    greedy = settings.temperature == 0
    transcripts: dict[str, dict[int, list[TranscriptId]]] = defaultdict(lambda: defaultdict(list))
    for problem in problems:
        for sample in range(settings.samples):
            id = TranscriptId(benchmark=problem.benchmark, problem=problem.position, sample=sample)
            if id not in written:
                decoded_as = 0 if greedy else sample
                transcripts[problem.question][decoded_as].append(id)

    questions = {problem.question for problem in problems}
    samples_per_question = 1 if greedy else settings.samples
    samples_left = sum(len(samples) for samples in transcripts.values())
    return RemainingWork(transcripts=transcripts, samples_done=len(questions) * samples_per_question - samples_left)
