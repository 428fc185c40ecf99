"""The report as one HTML file that needs no network. Transcripts come last in it, compressed until they are opened."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from s1hpc.data.rows import Problem
from s1hpc.report.cells import Cell, CurveKey, curves
from s1hpc.report.findings import overlap_notes, voting_notes
from s1hpc.report.provenance import provenance
from s1hpc.report.summary import Report
from s1hpc.report.tables import Table
from s1hpc.report.transcripts import FORMULA, pack
from s1hpc.store.files import writing


def write_page(path: Path, report: Report, tables: Sequence[Table], figures: dict[str, bytes]) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    all_curves = curves(report.cells)
    script = environment.get_template("page.js").render()
    chunks = environment.get_template("page.html").generate(
        report=report,
        tables=tables,
        notes=list(overlap_notes(report)),
        findings=list(voting_notes(report)),
        figures={name: _base64(svg) for name, svg in figures.items()},
        grids=[_grid(report, curve) for curve in all_curves.values()],
        provenance=list(map(provenance, report.runs)),
        formula=FORMULA.pattern,
        script=Markup(script),
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
        transcripts=_transcripts(report, list(all_curves)),
    )
    with writing(path) as file:
        for chunk in chunks:
            file.write(chunk.encode())


def _base64(data: bytes) -> Markup:
    return Markup(base64.b64encode(data).decode())


def _grid(report: Report, curve: Sequence[Cell]) -> dict[str, Any]:
    """A curve's squares, as the page's script reads them: a row for each setting, and a column for each problem."""
    first = curve[0]
    run = next(run for run in report.runs if run.name == first.run)
    problems = run.benchmarks[first.benchmark].values()
    rows = []
    for cell in curve:
        rows.append({"setting": cell.setting, "counts": [_square(cell, problem) for problem in problems]})
    return {
        "name": report.curve_name(first.curve),
        "base": first.model == "base",
        "samples": min(first.samples, report.settings.transcripts),
        "problems": [problem.position for problem in problems],
        "rows": rows,
    }


def _square(cell: Cell, problem: Problem) -> list[int]:
    """How many of the problem's samples are right, undecided and answered."""
    verdicts = [answer.grade.verdict for answer in cell.by_problem.get(problem, [])]
    return [verdicts.count("correct"), verdicts.count("undecided"), len(verdicts)]


def _transcripts(report: Report, grids: list[CurveKey]) -> Iterator[tuple[str, Markup]]:
    """The id of each transcript's element, and its content."""
    if report.settings.transcripts == 0:
        return
    for run in report.runs:
        for model in run.models:
            for transcript, grades in run.graded(model):
                if transcript.sample < report.settings.transcripts:
                    grid = grids.index(CurveKey(run.name, model.label, transcript.benchmark))
                    packed = pack(transcript, model.replies(transcript), run.problem_of(transcript), grades)
                    yield f"transcript-{grid}-{transcript.problem}-{transcript.sample}", _base64(packed)
