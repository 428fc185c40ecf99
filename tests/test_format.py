"""A run of each released format opens, whole. The fixtures are real runs, less their weights, figures and code."""

import csv
import json
from pathlib import Path

import pytest

from commands import ROOT, sh
from s1hpc import api
from s1hpc.errors import WorkError


def table(folder):
    with Path(folder, "scaling.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("version", [1])
def test_an_old_run_is_done_and_gives_the_same_results(here, version):
    sh("tar", "-xf", ROOT / f"tests/fixtures/format-{version}.tar.gz")
    assert {step.state for step in api.status("run")[0].steps} == {"done"}
    assert api.preview(run="run").todo == {}, "a step's key has changed"
    assert list(api.export("run")) == [json.loads(line) for line in Path("export.jsonl").read_text().splitlines()]
    api.report("run", out="again")
    for old, new in zip(table("run/report"), table("again"), strict=True):
        assert old.items() <= new.items()
    assert len(Path("run/curate/selected.jsonl").read_text().splitlines()) == 8


def test_an_old_run_that_has_lost_transcripts_gives_no_scores(here):
    sh("tar", "-xf", ROOT / "tests/fixtures/format-1.tar.gz")
    with next(Path("run/results").glob("eval-*/transcripts/*.jsonl")).open("r+b") as file:
        file.write(bytes(8))
    with pytest.raises(WorkError, match=r"eval-\S+ is damaged: it has lost 1 graded"):
        list(api.export("run"))
