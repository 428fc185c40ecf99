"""The commands that start work."""

import sys
from pathlib import Path
from typing import Any

import click

from s1hpc import api
from s1hpc.cli import display
from s1hpc.cli.options import STAGE, planning
from s1hpc.settings.secrets import command_line


@click.command()
@click.argument("stages", nargs=-1, required=True, type=STAGE, metavar="STAGE...")
@planning
@click.option("--dry-run", is_flag=True, help="Print the plan and each batch script; queue and write nothing.")
def submit(stages: tuple[str, ...], dry_run: bool, **options: Any) -> None:
    """Queue stages on Slurm: curate, train, eval, report or all.

    Only what is neither done nor queued is queued, so the same command also resumes.
    """
    if dry_run:
        pending, scripts = api.dry_run(*stages, **options)
        click.echo(display.plan(pending, {}))
        for name, script in scripts.items():
            click.echo(f"\n# ---- step {name} ----\n{script}", nl=False)
        return
    pending, jobs = api.submit(*stages, command=command_line(sys.argv[1:]), **options)
    click.echo(display.plan(pending, jobs))
    follow = f"s1hpc {'status' if jobs or pending.under_way else 'report'} {display.short(pending.plan.run.path)}"
    click.echo(f"\n{'' if jobs else 'Nothing to queue. '}Next: {follow}")


@click.command()
@click.argument("stages", nargs=-1, required=True, type=STAGE, metavar="STAGE...")
@planning
@click.option("--dry-run", is_flag=True, help="Print the plan; do and write nothing.")
def run(stages: tuple[str, ...], dry_run: bool, **options: Any) -> None:
    """Do stages on this machine: curate, train, eval, report or all.

    Ctrl-C stores the progress, and the same command resumes.
    """
    if dry_run:
        click.echo(display.plan(api.preview(*stages, **options), {}))
        return
    agendas = []

    def announce(pending: Any) -> None:
        agendas.append(pending)
        for line in [*display.changes(pending), *([] if pending.todo else ["Nothing to do."])]:
            click.echo(line, err=True)

    with display.following() as show:
        folder = api.run(*stages, on_plan=announce, on_status=show, command=command_line(sys.argv[1:]), **options)
    if {"eval", "report"} & set(agendas[0].plan.stages):
        from s1hpc.report import terminal
        from s1hpc.report.summary import summarise

        terminal.show(summarise([agendas[0].plan.run]), display.console())
    for stage, name in [("curate", "selected.jsonl"), ("train", "model"), ("report", "index.html")]:
        if stage in agendas[0].plan.stages:
            click.echo(f"Result of {stage}: {display.short(folder / stage / name)}", err=True)


@click.command()
@click.argument("step")
@planning
@click.option("--shard", type=click.IntRange(0), metavar="I", help="This task's shard of an array, from 0.")
@click.option("--manifest", type=Path, hidden=True)
def work(step: str, shard: int | None, manifest: Path | None, **options: Any) -> None:
    """Do a step, or a stage's steps, inside an allocation.

    Submitted jobs and the scripts in slurm/ call this. Start training with one task for each GPU.
    """
    from s1hpc.worker.signals import Signals

    signals = Signals()
    from s1hpc.launch import work_command

    if manifest:
        work_command.work_as_submitted(manifest, step, shard, signals)
    else:
        work_command.work_by_hand(step, shard, options | {"command": command_line(sys.argv[1:])}, signals)


COMMANDS = [submit, run, work]
