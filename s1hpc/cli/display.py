"""Plans and states as terminal text. Names and messages come from users, so none is read as markup or escapes."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from s1hpc.settings.secrets import hide

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

    from s1hpc.launch.pending import PendingWork
    from s1hpc.launch.status import RunStatus, StepStatus
    from s1hpc.store.steps import Step

COLOURS = {"done": "green", "running": "cyan", "failed": "red", "blocked": "yellow", "not started": "dim"}
BAR_WIDTH = 20


def plain(text: str, keep: str = "") -> str:
    """With control characters spelt out, except those to `keep`."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def console(stderr: bool = False) -> Console:
    from rich.console import Console

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def short(path: str | Path) -> str:
    """A path as the user would type it here."""
    return shlex.quote(str(Path(path).relative_to(Path.cwd()) if Path(path).is_relative_to(Path.cwd()) else path))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """Aligned lines, without the columns that are empty. Nothing is ever cut to fit."""
    cells = [header, *([plain(cell) for cell in row] for row in rows)]
    columns = [
        [cell.ljust(max(map(len, column))) for cell in column] for column in zip(*cells, strict=True) if any(column[1:])
    ]
    return ["  ".join(line).rstrip() for line in zip(*columns, strict=True)]


def duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    return f"{seconds:.0f} s" if seconds < 90 else f"{minutes} min" if minutes < 90 else f"{minutes / 60:.1f} h"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, dict) and "hub" in value:
        return _value(value["path"] or value["name"]) + (
            f" with columns {value['columns']}" if value["columns"] else ""
        )
    return value if isinstance(value, str) and value else json.dumps(value)


def _resources(step: Step) -> str:
    need = step.allocation
    if need.nodes > 1 or need.tasks_per_node > 1:
        return f"{_count(need.nodes, 'node')} x {_count(need.gpus_per_node, 'GPU')}"
    each = _count(need.gpus, "GPU") if need.gpus else _count(need.cpus_per_task, "CPU")
    return f"{step.shards} tasks x {each}" if step.shards > 1 else each


def _estimate(estimate: Mapping[str, float], price: float | None) -> str:
    hours = estimate.get("gpu_hours")
    parts = [
        hours is not None and f"{hours:.1f} GPU-hours" + ("" if price is None else f" (${hours * price:,.0f})"),
        "gpu_memory_gb" in estimate and f"{estimate['gpu_memory_gb']:.0f} GB a GPU",
        "disk_gb" in estimate and f"{estimate['disk_gb']:.0f} GB of disk",
        "dollars" in estimate and f"${estimate['dollars']:,.2f} for Claude",
    ]
    return ", ".join(part for part in parts if part)


def changes(pending: PendingWork) -> list[str]:
    """Where the command's settings come from, and what they come to."""
    plan = pending.plan
    lines = [] if plan.recorded else [f"New run of job {Path(plan.files['job']['path']).stem}, for {plan.job.model}"]
    for key, old, new in pending.changes:
        lines.append(f"Changing {key}: {_value(hide(old, key))} -> {_value(hide(new, key))}")
    for key, written, kept in plan.kept():
        undo = f"--set it to {_value(hide(written, key))} to undo that"
        lines.append(f"Keeping {key}: {_value(hide(kept, key))}, from an earlier command; {undo}")
    lines += plan.notes
    if plan.job.eval and "eval" in plan.stages:
        lines.append(f"Settings: {', '.join(budget.name for budget in plan.job.eval.budgets())}")
    lines += [_model(pending, step) for step in pending.unfinished if step.name in plan.models]
    return [plain(line) for line in lines]


def _model(pending: PendingWork, step: Step) -> str:
    from s1hpc.launch.model_checks import engine_name, lacks_vllm

    model = pending.plan.models[step.name]
    parts = [f"{model.name} as trained here" if model.trained_here else model.name]
    if model.shape:
        parts.append(f"{model.shape.parameters / 1e9:.3g}B parameters")
    if model.decoding:
        engine = engine_name(pending.plan, model)
        if engine is None:
            engine = "vllm (transformers if the jobs' Python lacks it)"
        elif lacks_vllm(pending.plan, model):
            engine = "transformers (vLLM is not installed)"
        parts.append(f"engine {engine}")
    parts.append(f"thinking format {model.format_name() or 'auto (its chat template is not at hand)'}")
    return f"Model of {step.name}: {', '.join(parts)}"


def plan(pending: PendingWork, jobs: Mapping[str, str]) -> str:
    price = pending.plan.cluster.gpu.dollars_per_hour
    rows = [
        [
            step.name,
            "queued" if step.name in jobs else pending.state(step),
            jobs.get(step.name, ""),
            _resources(step),
            duration(60 * step.allocation.minutes),
            ", ".join(name for name in step.needs if name not in pending.done),
            _estimate(step.estimate, price) or ("unknown" if step.allocation.gpus or step.online else ""),
        ]
        for step in pending.plan.steps
        if step.stage in pending.plan.stages
    ]
    lines = table(["step", "state", "job", "resources", "limit", "after", "estimate"], rows)
    total: dict[str, float] = {}
    for step in pending.steps:
        for name in {"gpu_hours", "dollars"} & step.estimate.keys():
            total[name] = total.get(name, 0) + step.estimate[name] * len(pending.todo[step.name]) / step.shards
    summary = ["", f"Estimated in all, as far as known: {_estimate(total, price)}."] if total else []
    return "\n".join(
        [plain(f"Run {short(pending.plan.run.path)}"), *changes(pending), "", *lines, *summary, *_rate_bases(pending)]
    )


def _rate_bases(pending: PendingWork) -> list[str]:
    """A line for each source of the speeds behind the estimates and time limits."""
    steps_by_basis: dict[str, list[str]] = {}
    for step in pending.steps:
        if step.rate_basis and "gpu_hours" in step.estimate:
            steps_by_basis.setdefault(step.rate_basis, []).append(step.name)
    return [plain(f"Times of {', '.join(names)} are {basis}.") for basis, names in steps_by_basis.items()]


def _detail(step: StepStatus, bars: bool) -> str:
    filled = round(step.fraction * BAR_WIDTH)
    parts = [
        bars and step.state == "running" and "█" * filled + "░" * (BAR_WIDTH - filled),
        step.progress,
        step.seconds_left is not None and f"{duration(step.seconds_left)} left",
        step.cause if step.state == "blocked" else step.reason,
    ]
    return "  ".join(part for part in parts if part)


def status(run: RunStatus, bars: bool = False) -> Text:
    from rich.text import Text

    rows = [
        [
            step.name,
            step.state,
            f"{step.shards_done}/{step.shards}",
            step.jobs[-1] if step.jobs else "",
            f"{step.gpu_hours:.2f}" if step.gpu_hours else "",
            f"${step.dollars:,.2f}" if step.dollars else "",
            _detail(step, bars),
        ]
        for step in run.steps
    ]
    header, *lines = table(["step", "state", "shards", "job", "GPU-hours", "cost", "progress"], rows) or [""]
    text = Text.assemble(plain(f"Run {short(run.run)}: {run.state}"), "\n\n", (header, "bold"))
    for step, line in zip(run.steps, lines, strict=True):
        text.append(f"\n{line}", COLOURS.get(step.state))
    notes = [f"Slurm did not answer: {run.slurm_error}"] if run.slurm_error else []
    for step in run.steps:
        notes += [f"{step.name}: {step.cause}"] if step.cause and step.state != "blocked" else []
        notes += (
            [f"  {short(step.log)} ends:", *(f"    {line}" for line in step.log_tail)]
            if step.log and step.log_tail
            else []
        )
    notes += [f"Resume with: {run.next_command}"] if run.next_command else []
    return text.append("\n\n" + "\n".join(map(plain, notes))) if notes else text


@contextmanager
def following(transient: bool = False) -> Iterator[Callable[[RunStatus], None]]:
    """Shows a run's progress on standard error: redrawn in a terminal, and elsewhere as a line for each change."""
    from rich.live import Live

    errors = console(stderr=True)
    seen: dict[str, tuple[str, int]] = {}

    def announce(run: RunStatus) -> None:
        for step in run.steps:
            if step.state != "not started" and seen.get(step.name) != (now := (step.state, int(step.fraction * 10))):
                seen[step.name] = now
                errors.print(plain(f"{step.name}: {step.state}  {_detail(step, bars=False)}").rstrip())

    if errors.is_terminal:
        with Live(console=errors, auto_refresh=False, transient=transient) as live:
            yield lambda run: live.update(status(run, bars=True), refresh=True)
    else:
        yield announce
