"""The commands that get a cluster ready."""

import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from s1hpc import api
from s1hpc.cli.options import STAGE, planning
from s1hpc.cli.status_display import following
from s1hpc.cli.table import table_lines
from s1hpc.cli.text import plain, short_path
from s1hpc.errors import WorkError

if TYPE_CHECKING:
    from s1hpc.launch.site_draft import Question

VERDICTS = {"passed": "ok", "failed": "FAIL", "skipped": "not needed", "not reached": "not reached"}


@click.command()
@click.option("--to", type=Path, metavar="FILE", help="Where to write it.  [default: ~/.config/s1hpc/cluster.yaml]")
@click.option("--scripts", type=Path, metavar="DIR", help="Write the sbatch scripts to edit by hand instead.")
@click.option("--force", is_flag=True, help="Replace files that exist.")
def init(to: Path | None, scripts: Path | None, force: bool) -> None:
    """Write a commented cluster profile from what Slurm says of this site.

    What Slurm cannot tell is asked at a terminal, and otherwise left undecided, with its candidates in a comment.
    """
    if scripts:
        for path in api.init_scripts(scripts, force):
            click.echo(f"Wrote {short_path(path)}")
        return
    from s1hpc.settings.files import read_yaml

    at_terminal = sys.stdin.isatty() and sys.stderr.isatty()
    profile = api.init(to, force, ask=_ask if at_terminal else None)
    click.echo(f"Wrote {short_path(profile)}")
    undecided = read_yaml(profile).get("undecided")
    if undecided:
        click.echo(f"Undecided: {', '.join(undecided)}. Its comments give the candidates")
    click.echo("Read it through, then: s1hpc doctor")


def _ask(question: "Question") -> str | None:
    click.echo(plain(f"\n{question.key}: {question.reason}"), err=True)
    for line in question.candidate_lines():
        click.echo(plain(f"  {line}"), err=True)
    while True:
        answer: str = click.prompt("Value, or Enter to decide later", default="", show_default=False, err=True).strip()
        if not answer:
            return None
        if question.accepts(answer):
            return answer
        click.echo(plain(f"{answer} will not do for {question.key}"), err=True)


@click.command()
@click.argument("stages", nargs=-1, type=STAGE, metavar="[STAGE]...")
@planning
def doctor(stages: tuple[str, ...], **options: Any) -> None:
    """Check a job against the cluster before it costs anything."""
    findings = api.doctor(*stages, **options)
    for name, problems in findings.items():
        verdict = click.style("FAIL", "red") if problems else click.style("ok  ", "green")
        click.echo(f"{verdict}  {name}")
        for problem in problems:
            click.echo(f"      {plain(problem)}")
    if any(findings.values()):
        sys.exit(2)


@click.command()
@click.argument("stages", nargs=-1, type=STAGE, metavar="[STAGE]...")
@planning
def fetch(stages: tuple[str, ...], **options: Any) -> None:
    """Download a job's models and data, so that its jobs run offline."""
    run = api.fetch(*stages, on_download=lambda name: click.echo(f"Fetching {name}", err=True), **options)
    click.echo(f"Fetched; the revisions are pinned in {short_path(run / 'run.json')}")


@click.command()
@click.argument("stages", nargs=-1, type=STAGE, metavar="[STAGE]...")
@planning
@click.option("--local", is_flag=True, help="Rehearse on this machine, as `s1hpc run` would work.")
def rehearse(stages: tuple[str, ...], local: bool, **options: Any) -> None:
    """Try a job's GPU steps in miniature on their own nodes.

    Waits, and prints what works and how fast. No weights are downloaded, and the job's run is left as it is.
    Ctrl-C cancels the rehearsal.
    """
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # A lost terminal cancels it too, unless under nohup.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        with following(transient=True) as show:
            rehearsal = api.rehearse(*stages, local=local, on_status=show, **options)
    except KeyboardInterrupt:
        raise WorkError("the rehearsal was cancelled") from None

    rows = [[each.step, each.check, VERDICTS[each.verdict], each.detail] for each in rehearsal.findings]
    click.echo("\n".join(table_lines(["step", "check", "result", "detail"], rows)) + "\n")
    if rehearsal.rates:
        click.echo(plain(f"Later plans use these rates, from {short_path(rehearsal.rates[0].parent)}"))
    if rehearsal.logs:
        click.echo(plain(f"The logs are in {short_path(rehearsal.logs)}"))
    if not rehearsal.passed:
        failed = dict.fromkeys(each.check for each in rehearsal.findings if each.verdict == "failed")
        raise WorkError(f"the rehearsal failed: {', '.join(failed)}")
    command = "run" if local else "submit"
    click.echo(f"The rehearsal passed. Next: s1hpc {command}, with the same options")


COMMANDS = [init, doctor, fetch, rehearse]
