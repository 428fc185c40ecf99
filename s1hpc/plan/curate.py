"""The steps of the curate stage."""

import math
from dataclasses import replace

from s1hpc.plan.planner import SMALL, Planner
from s1hpc.settings.curate import Curate
from s1hpc.settings.evaluate import key_arguments

ROWS_PER_SHARD = 4000
MOST_SHARDS, SHARDS_OF_UNKNOWN_POOL = 16, 4
CPU_STEP = replace(SMALL, memory_gb=4)
LONG_MINUTES = 240
GRADING = ("type", "tolerance", "grader")

# What the estimates assume. Survival is the paper's; the other figures are round guesses.
PASS_QUALITY, PASS_SOLVER, UNDECIDED, PRESELECTABLE = 0.87, 0.69, 0.3, 0.04
JUDGE_TOKENS, DOMAIN_TOKENS, REPLY_TOKENS = 2000, 1200, 300
WRITTEN_TOKENS = {"solver": 800, "teacher": 6000}


def add_steps(plan: Planner, settings: Curate) -> None:
    job, rows = plan.job, settings.rows
    cpu = CPU_STEP if settings.generates else plan.allocation(settings.resources, CPU_STEP)
    long_grading = replace(cpu, minutes=settings.resources.time or LONG_MINUTES)
    short_grading = replace(cpu, minutes=settings.resources.time or cpu.minutes)
    asks_judge = settings.judge == "claude"
    graders = [(source.grader or "").rpartition(":") for source in settings.pool]
    grader_files = [file for file, _, _ in graders if file]
    judging = [
        job.claude.key_fields() if asks_judge else None,
        [[source.type, source.tolerance] for source in settings.pool],
        [function for _, _, function in graders],
    ]

    def dollars(graded: float, classified: float = 0) -> dict[str, float]:
        """The cost of grading and classifying these shares of the pool."""
        calls = {JUDGE_TOKENS: graded * UNDECIDED * asks_judge, DOMAIN_TOKENS: classified}
        if not rows or not any(calls.values()):
            return {}
        return {"dollars": sum(job.claude.dollars(round(rows * n), size, REPLY_TOKENS) for size, n in calls.items())}

    plan.add(
        "curate",
        "filter",
        "curate.filtering:filter_pool",
        key_fields=[
            settings.key_fields("format_filter", "require_solution"),
            job.train.key_fields("max_length", "system", "prompt") if job.train else {},
            bool(settings.teacher),
            len(settings.pool),
        ],
        data=[
            source.model_copy(update=dict.fromkeys(GRADING))
            for source in (*settings.sources, *settings.protected(job.eval))
        ],
        tokenizers=[job.model],
        files=[job.format],
        shards=_shards(plan, settings),
        allocation=cpu,
    )
    tries_key = settings.generates and settings.uses_claude
    last = plan.add(
        "curate",
        "dedupe",
        "curate.filtering:dedupe",
        key_fields=None,
        needs=["filter"],
        allocation=cpu,
        online=tries_key,
        estimate={"dollars": 0} if tries_key and rows else {},
    )
    if settings.teacher:
        last = _add_generation(plan, settings, settings.teacher, last, share=1)

    left = PASS_QUALITY
    for number, solver in enumerate(settings.solvers, 1):
        last = plan.add(
            "curate",
            f"judge{number}",
            "curate.difficulty:judge_attempts",
            key_fields=judging,
            needs=[_add_generation(plan, settings, solver, last, left, number)],
            arguments={"number": number},
            files=grader_files,
            allocation=long_grading,
            online=asks_judge,
            estimate=dollars(left),
        )
        left *= PASS_SOLVER

    plan.add(
        "curate",
        "select",
        "curate.selecting:select",
        key_fields=[
            settings.key_fields("too_easy_if", "domains", "only_correct", "selection", "preselect", "size"),
            judging,
            job.claude.key_fields() if settings.uses_claude else None,
            job.seed_of(settings),
        ],
        needs=[last],
        data=[settings.features] if settings.features else [],
        tokenizers=[job.model],
        files=grader_files,
        allocation=long_grading if settings.uses_claude else short_grading,
        publishes="curate",
        outputs=["selected.jsonl", "dropped.jsonl", "funnel.json"],
        online=settings.uses_claude,
        estimate=dollars(left if settings.only_correct else PRESELECTABLE, left * (settings.domains == "claude")),
    )


def _shards(plan: Planner, settings: Curate) -> int:
    auto = min(MOST_SHARDS, math.ceil(settings.rows / ROWS_PER_SHARD)) if settings.rows else SHARDS_OF_UNKNOWN_POOL
    return plan.shards(settings.shards, auto)


def _add_generation(plan: Planner, settings: Curate, model: str, after: str, share: float, number: int = 0) -> str:
    """The array of the solver of this `number`, or else of the teacher, which sees a `share` of the pool."""
    role, shards = "solver" if number else "teacher", _shards(plan, settings)
    name = f"solve{number}" if number else "teach"
    allocation = plan.engine_allocation(name, LONG_MINUTES)
    tokens = (settings.rows or 0) * share * min(WRITTEN_TOKENS[role], getattr(settings, f"{role}_max_tokens"))
    estimate = plan.decoding_estimate(name, tokens)
    sees = [settings.judge, settings.too_easy_if, [bool(source.grader) for source in settings.pool]]
    return plan.add(
        "curate",
        name,
        "curate.difficulty:solve" if number else "curate.teaching:teach",
        key_fields=[
            settings.key_fields(f"{role}_max_tokens", f"{role}_temperature", "engine", "dtype"),
            key_arguments(settings.engine_arguments),
            sees if number else None,
        ],
        needs=[after],
        arguments={"number": number} if number else {},
        models=[model],
        shards=shards,
        allocation=allocation,
        estimate=estimate.figures,
        rate_basis=estimate.rate_basis,
    )
