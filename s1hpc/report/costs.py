"""What a run has used: GPU-hours, dollars and tokens."""

from dataclasses import dataclass, replace

from s1hpc.report.cells import TokenCounts
from s1hpc.report.reading import Snapshot
from s1hpc.store.gpu_hours import gpu_hours
from s1hpc.store.steps import Role

GPU_STAGES = ("curate", "train", "eval")


@dataclass(frozen=True, kw_only=True)
class RunCost:
    run: str
    gpu_hours: dict[str, float]
    """By stage: every attempt at the run's present steps, failed ones too."""
    earlier_gpu_hours: float
    """Attempts under settings that the run no longer has."""
    gpu_dollars: float | None
    api_dollars: float
    tokens: TokenCounts


def cost(snapshot: Snapshot, tokens: TokenCounts) -> RunCost:
    hours = dict.fromkeys(GPU_STAGES, 0.0)
    for step in snapshot.steps:
        held = gpu_hours(snapshot.run.attempts(step))
        if held:  # Where there are no CPU nodes, even the report holds GPUs.
            hours[step.stage] = hours.get(step.stage, 0.0) + held
    earlier_hours = _earlier_gpu_hours(snapshot)

    gpu_dollars = None
    price = snapshot.record["cluster"]["gpu"]["dollars_per_hour"]
    if price is not None:
        gpu_dollars = price * (sum(hours.values()) + earlier_hours)

    # Each file holds the whole run's spending up to its own step.
    records = [snapshot.json(Role.SELECT, "funnel.json"), snapshot.json(Role.GRADE, "cost.json")]
    api_dollars = max((record["dollars"] for record in records if record), default=0.0)
    return RunCost(
        run=snapshot.name,
        gpu_hours=hours,
        earlier_gpu_hours=earlier_hours,
        gpu_dollars=gpu_dollars,
        api_dollars=api_dollars,
        tokens=tokens,
    )


def _earlier_gpu_hours(snapshot: Snapshot) -> float:
    """Those of every folder of attempts, named `STEP-KEY`, that belongs to none of the present steps."""
    if not snapshot.steps:
        return 0.0
    any_step = snapshot.steps[0]
    present = {snapshot.run.attempts_folder(step) for step in snapshot.steps}
    hours = 0.0
    for folder in sorted(snapshot.run.attempts_folder(any_step).parent.glob("*-*")):
        if folder not in present:
            name, _, key = folder.name.rpartition("-")
            hours += gpu_hours(snapshot.run.attempts(replace(any_step, name=name, key=key)))
    return hours
