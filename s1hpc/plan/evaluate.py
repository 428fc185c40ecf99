"""The steps of the eval stage: read the benchmarks, check and decode each model's prompts, then grade them all."""

import math
from dataclasses import replace

from s1hpc.plan.planner import Planner
from s1hpc.settings.eval_models import EvalModel, eval_models
from s1hpc.settings.evaluate import DEFAULT_CONTEXT, Eval, key_arguments
from s1hpc.store.steps import Allocation

TEXT = ("system", "prompt", "context", "max_answer")
DECODING = ("wait_string", "max_thinking", "samples", "temperature", "top_p", "top_k", "engine", "dtype")

# A rough projection for sizing the array, not a measurement. The lengths are those of s1-32B on AIME24.
THINKING_TOKENS = 6000
TOKENS_PER_WAIT = 400
ANSWER_TOKENS = 700

SHARD_MINUTES = 20
MOST_SHARDS = 32
START_MINUTES = 30
UNKNOWN_SHARDS = 4
UNKNOWN_MINUTES = 240
RULES_MINUTES = 60


def add_steps(plan: Planner, settings: Eval) -> None:
    sources = settings.sources()
    plan.add(
        "eval",
        "benchmarks",
        "evaluate.checks:read_benchmarks",
        key_fields=settings.key_fields("limit"),
        data=[source.model_copy(update={"tolerance": None, "grader": None}) for source in sources],
        outputs=["problems.jsonl"],
    )
    decoded = [_add_model(plan, settings, *each) for each in eval_models(plan.job, settings).items()]

    graders = [(source.grader or "").rpartition(":") for source in sources]
    judged = settings.judge == "claude"
    usual_minutes = UNKNOWN_MINUTES if judged else RULES_MINUTES
    plan.add(
        "eval",
        "grade",
        "evaluate.grade:grade",
        key_fields={
            "tolerances": [source.tolerance for source in sources],
            "graders": [function for _, _, function in graders],
            "judge": plan.job.claude.key_fields() if judged else None,
        },
        needs=decoded,
        files=[file for file, _, _ in graders if file],
        allocation=Allocation(minutes=settings.resources.time or usual_minutes),
        outputs=["grades.jsonl"],
        online=judged,
    )


def _add_model(plan: Planner, settings: Eval, label: str, subject: EvalModel) -> str:
    foreign = [] if subject.export else [subject.model]
    prompts = plan.add(
        "eval",
        f"prompts-{label}",
        "evaluate.checks:check_prompts",
        key_fields=settings.key_fields(*TEXT),
        needs=["benchmarks", "train"] if subject.export else ["benchmarks"],
        arguments={"model": label, "forced": subject.settings != ("plain",)},
        tokenizers=foreign,
        files=[subject.format],
    )
    name = f"eval-{label}"
    allocation = plan.engine_allocation(name, UNKNOWN_MINUTES)
    shards, problems = plan.shards(settings.shards, UNKNOWN_SHARDS), _problems(settings)
    estimate = plan.decoding_estimate(name, problems * _tokens(settings, subject))
    if estimate.figures:
        minutes = 60 * estimate.figures["gpu_hours"] / allocation.gpus
        shards = plan.shards(settings.shards, min(math.ceil(minutes / SHARD_MINUTES), problems, MOST_SHARDS))
        limit = settings.resources.time or START_MINUTES + math.ceil(3 * minutes / shards)
        allocation = replace(allocation, minutes=limit)
    return plan.add(
        "eval",
        name,
        "evaluate.decode:decode",
        key_fields=[
            settings.key_fields(*DECODING),
            key_arguments(settings.engine_arguments),
            plan.job.seed_of(settings),
        ],
        needs=[prompts],
        arguments={"model": label, "settings": list(subject.settings)},
        models=foreign,
        shards=shards,
        allocation=allocation,
        estimate=estimate.figures,
        rate_basis=estimate.rate_basis,
    )


def _problems(settings: Eval) -> int:
    """At most how many there are; 0 unless the job declares it."""
    counts = [min(filter(None, (source.rows, settings.limit)), default=0) for source in settings.benchmarks]
    return sum(counts) if all(counts) else 0


def _tokens(settings: Eval, subject: EvalModel) -> int:
    """Decoded for one problem: a trunk, a plain generation and an answer for each setting, for each sample."""
    lengths = {True: 0, False: 0}
    for budget in map(settings.budget, subject.settings):
        wanted = max(THINKING_TOKENS + budget.waits * TOKENS_PER_WAIT, budget.minimum)
        allowed = settings.context or DEFAULT_CONTEXT if budget.cap is None else budget.cap
        lengths[budget.forced] = max(lengths[budget.forced], min(wanted, allowed))
    answers = len(subject.settings) * min(ANSWER_TOKENS, settings.max_answer)
    return (sum(lengths.values()) + answers) * (settings.samples if settings.temperature else 1)
