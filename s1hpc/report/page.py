"""The report as one HTML file that needs no network. Transcripts come last in it, compressed until they are opened."""

import base64
import hashlib
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from s1hpc.data.rows import Problem
from s1hpc.report.cells import Cell, curves
from s1hpc.report.findings import overlap_notes
from s1hpc.report.reading import Snapshot
from s1hpc.report.summary import Report
from s1hpc.report.sweeps import flatten
from s1hpc.report.tables import Table, setting_text
from s1hpc.report.transcripts import FORMULA, pack
from s1hpc.settings.secrets import command_line, hide
from s1hpc.store.files import read_json, writing


def write_page(path: Path, report: Report, tables: Sequence[Table], figures: dict[str, bytes]) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    found = curves(report.cells)
    script = environment.get_template("page.js").render()
    chunks = environment.get_template("page.html").generate(
        report=report,
        tables=tables,
        notes=list(overlap_notes(report)),
        figures={name: _base64(svg) for name, svg in figures.items()},
        grids=[_grid(report, curve) for curve in found.values()],
        provenance=[_provenance(run) for run in report.runs],
        formula=FORMULA.pattern,
        script=Markup(script),
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
        transcripts=_transcripts(report, list(found)),
    )
    with writing(path) as file:
        file.writelines(chunk.encode() for chunk in chunks)


def _base64(data: bytes) -> Markup:
    return Markup(base64.b64encode(data).decode())


def _grid(report: Report, curve: Sequence[Cell]) -> dict[str, Any]:
    """For each setting and problem: how many samples are right, undecided and answered."""
    first = curve[0]
    run = next(run for run in report.runs if run.name == first.run)
    problems = run.benchmarks[first.benchmark].values()

    def counts(cell: Cell, problem: Problem) -> list[int]:
        verdicts = [answer.grade.verdict for answer in cell.by_problem.get(problem, [])]
        return [verdicts.count("correct"), verdicts.count("undecided"), len(verdicts)]

    return {
        "name": " / ".join([first.run] * (len(report.runs) > 1) + [first.benchmark, first.model]),
        "base": first.model == "base",
        "samples": min(first.samples, report.settings.transcripts),
        "problems": [problem.position for problem in problems],
        "rows": [
            {"setting": cell.setting, "counts": [counts(cell, problem) for problem in problems]} for cell in curve
        ],
    }


def _transcripts(report: Report, grids: list[tuple[str, str, str]]) -> Iterator[tuple[str, Markup]]:
    for run in report.runs if report.settings.transcripts else []:
        for model in run.models:
            for transcript, grades in run.graded(model):
                if transcript.sample < report.settings.transcripts:
                    grid = grids.index((run.name, model.label, transcript.benchmark))
                    packed = pack(transcript, run.benchmarks[transcript.benchmark][transcript.problem], grades)
                    yield f"transcript-{grid}-{transcript.problem}-{transcript.sample}", _base64(packed)


def _shown_command(command: str) -> str:
    """Older runs hold their command lines as typed, and for a call from Python the script's own arguments."""
    if not command.startswith("s1hpc"):
        return command
    arguments = shlex.split(command)[1:]
    if arguments and arguments[0] in ("run", "submit", "work"):
        return command_line(arguments)
    return "(a call from Python)"


def _provenance(run: Snapshot) -> dict[str, Any]:
    engines = {
        model.label: dict.fromkeys(
            setting_text(hide(read_json(part)))
            for part in run.results[model.step].parts("engine.json")
            if part.is_file()
        )
        for model in run.models
        if model.step in run.results
    }
    return {
        "name": run.name,
        "commands": [_shown_command(command) for command in run.record["commands"]],
        "facts": {
            "Settings": {key: setting_text(value) for key, value in flatten(run.job).items() if value is not None},
            "Versions": run.record["versions"],
            "Revisions": run.record["revisions"],
            "Engines": {label: "; ".join(found) for label, found in engines.items() if found},
        },
    }
