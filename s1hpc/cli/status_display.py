"""The state of runs as terminal text."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from s1hpc.cli.table import table_lines
from s1hpc.cli.text import duration, make_console, plain, short_path

if TYPE_CHECKING:
    from rich.text import Text

    from s1hpc.launch.status import RunStatus, StepStatus

COLOURS = {"done": "green", "running": "cyan", "failed": "red", "blocked": "yellow", "not started": "dim"}
BAR_WIDTH = 20


def run_status(run: RunStatus, bars: bool = False) -> Text:
    """A line for each step, then what went wrong and what to do."""
    from rich.text import Text

    text = Text(plain(f"Run {short_path(run.run)}: {run.state}") + "\n\n")
    if run.steps:
        rows = [_step_row(step, bars) for step in run.steps]
        header, *lines = table_lines(["step", "state", "shards", "job", "GPU-hours", "cost", "progress"], rows)
        text.append(header, "bold")
        for step, line in zip(run.steps, lines, strict=True):
            text.append(f"\n{line}", COLOURS.get(step.state))
    notes = _notes(run)
    if notes:
        text.append("\n\n" + "\n".join(map(plain, notes)))
    return text


def _step_row(step: StepStatus, bars: bool) -> list[str]:
    latest_job = step.jobs[-1] if step.jobs else ""
    gpu_hours = f"{step.gpu_hours:.2f}" if step.gpu_hours else ""
    cost = f"${step.dollars:,.2f}" if step.dollars else ""
    shards = f"{step.shards_done}/{step.shards}"
    return [step.name, step.state, shards, latest_job, gpu_hours, cost, _progress(step, bars)]


def _progress(step: StepStatus, bars: bool) -> str:
    parts = []
    if bars and step.state == "running":
        filled = round(step.fraction * BAR_WIDTH)
        parts.append("█" * filled + "░" * (BAR_WIDTH - filled))
    if step.progress:
        parts.append(step.progress)
    if step.seconds_left is not None:
        parts.append(f"{duration(step.seconds_left)} left")
    why_it_waits = step.cause if step.state == "blocked" else step.reason
    if why_it_waits:
        parts.append(why_it_waits)
    return "  ".join(parts)


def _notes(run: RunStatus) -> list[str]:
    notes = []
    if run.slurm_error:
        notes.append(f"The queue is not known: {run.slurm_error}")
    for step in run.steps:
        if step.cause and step.state != "blocked":
            notes.append(f"{step.name}: {step.cause}")
        if step.log and step.log_tail:
            notes.append(f"  {short_path(step.log)} ends:")
            notes += [f"    {line}" for line in step.log_tail]
    if run.next_command:
        notes.append(f"Resume with: {run.next_command}")
    return notes


def overview(runs: Sequence[RunStatus]) -> str:
    """A line for each run."""
    if not runs:
        return "No runs here. `s1hpc run all --job demo` makes one."
    rows = []
    for run in runs:
        done = [step for step in run.steps if step.state == "done"]
        gpu_hours = sum(step.gpu_hours for step in run.steps)
        rows.append([short_path(run.run), run.state, f"{len(done)}/{len(run.steps)}", f"{gpu_hours:.2f}"])
    return "\n".join(table_lines(["run", "state", "steps done", "GPU-hours"], rows))


@contextmanager
def following(transient: bool = False) -> Iterator[Callable[[RunStatus], None]]:
    """Shows a run's progress on standard error: redrawn in a terminal, and elsewhere as a line for each change."""
    from rich.live import Live

    console = make_console(stderr=True)
    announced: dict[str, tuple[str, int]] = {}

    def announce_changes(run: RunStatus) -> None:
        for step in run.steps:
            tenths_done = int(step.fraction * 10)
            if step.state == "not started" or announced.get(step.name) == (step.state, tenths_done):
                continue
            announced[step.name] = step.state, tenths_done
            console.print(plain(f"{step.name}: {step.state}  {_progress(step, bars=False)}").rstrip())

    if console.is_terminal:
        with Live(console=console, auto_refresh=False, transient=transient) as live:
            yield lambda run: live.update(run_status(run, bars=True), refresh=True)
    else:
        yield announce_changes
