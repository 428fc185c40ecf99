"""One shard of one model's evaluation: its share of the problems of every benchmark, at every setting."""

from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from s1hpc.data.rows import Problem, stored_problems
from s1hpc.engines.base import Sampling
from s1hpc.engines.registry import engine_version, resolve_engine
from s1hpc.evaluate.checks import load_eval_model
from s1hpc.evaluate.provenance import Origin, note_missing_origins, note_origin, write_record
from s1hpc.evaluate.transcribe import transcribe
from s1hpc.generate.decoder import ModelSpec, decode_all, identity_of
from s1hpc.generate.forcing import BudgetForcing, PlainGeneration
from s1hpc.settings.evaluate import Eval
from s1hpc.settings.job import Job
from s1hpc.store.steps import seal
from s1hpc.store.task import Task
from s1hpc.store.transcripts import transcript_journal

Place = tuple[str, int, int]
"""A benchmark, a problem's position in it, and a sample."""
Missing = dict[str, dict[int, list[Place]]]
"""By question and sample, the transcripts that a shard still owes."""


def decode(job: Job, task: Task, model: str, settings: list[str]) -> None:
    section = job.eval
    assert section
    # Dealing the problems out in turn gives each shard an equal part of each benchmark, and so an even expected cost.
    problems = stored_problems(task.inputs["benchmarks"].folder)[task.shard :: task.shards]
    written = _written(problems, task)
    missing, done = _missing(section, problems, written)
    files = set(written.values())
    note_missing_origins(task, files)
    if missing:
        _decode_missing(job, task, model, settings, missing, done, files)
    else:
        write_record(task, files, None)
    seal(task.folder, task.shard, task.shards, files)


def _decode_missing(
    job: Job, task: Task, model: str, settings: list[str], missing: Missing, done: int, files: set[Path]
) -> None:
    """Adds the file that holds the new transcripts to `files`."""
    section = job.eval
    assert section
    subject, chat, rules = load_eval_model(job, task, model, weights=True)
    identity = identity_of(str(chat.folder) if subject.export else subject.model, chat.folder)
    weights = ModelSpec(
        chat.folder,
        identity,
        section.engine,
        section.dtype,
        rules.context,
        len(chat.tokenizer),
        section.engine_arguments,
    )
    budgets = [section.budget(name) for name in settings]
    forced = [budget for budget in budgets if budget.forced]
    thinking_ids, plain_ids = lru_cache(1)(chat.thinking_ids), lru_cache(1)(chat.plain_ids)

    def machines(question: str) -> tuple[BudgetForcing | None, PlainGeneration | None]:
        return (
            BudgetForcing(thinking_ids(question), forced, rules) if forced else None,
            PlainGeneration(plain_ids(question), section.budget("plain").cap, rules) if "plain" in settings else None,
        )

    journal = transcript_journal(task.folder)
    sampling = Sampling(section.temperature, section.top_p, section.top_k)
    with closing(weights.driver(task.device, sampling, job.seed_of(section), task.cache)) as driver:
        engine = resolve_engine(section.engine, task.device)

        def origin() -> Origin:
            assert driver.memo
            noted = driver.memo.noted_engine()
            return Origin(
                engine=engine,
                version=engine_version(engine),
                dtype=noted.get("dtype", section.dtype),
                parallelism=noted.get("parallelism"),
                model=identity,
            )

        try:
            for question, sample in decode_all(driver, missing, machines, task, len(settings), done):
                if journal.own_file not in files:
                    note_origin(task, journal.own_file, origin())
                    files.add(journal.own_file)
                transcript = transcribe(sample, budgets, chat.decode)
                for benchmark, problem, number in missing[question][sample.number]:
                    journal.append(replace(transcript, benchmark=benchmark, problem=problem, sample=number))
        finally:
            if driver.engine:
                print(f"{engine} decoded {driver.engine.decoded:,} tokens and prefilled {driver.engine.prefilled:,}")
                note_origin(task, journal.own_file, origin())
                files.add(journal.own_file)
            write_record(task, files, driver.engine)


def _written(problems: list[Problem], task: Task) -> dict[Place, Path]:
    """The transcripts of these problems that earlier attempts left, and the file of each."""
    wanted = {(problem.benchmark, problem.position) for problem in problems}
    written = {}
    for file, record in transcript_journal(task.folder).with_files():
        if (record["benchmark"], record["problem"]) in wanted:
            written[record["benchmark"], record["problem"], record["sample"]] = file
    return written


def _missing(settings: Eval, problems: list[Problem], written: dict[Place, Path]) -> tuple[Missing, int]:
    """What this shard still owes, and how many samples it has finished.

    A repeated question is decoded once, and so are greedy samples, which are all alike.
    """
    missing: Missing = defaultdict(lambda: defaultdict(list))
    for problem in problems:
        for sample in range(settings.samples):
            if (place := (problem.benchmark, problem.position, sample)) not in written:
                missing[problem.question][sample if settings.temperature else 0].append(place)
    total = len({problem.question for problem in problems}) * (settings.samples if settings.temperature else 1)
    return missing, total - sum(map(len, missing.values()))
