"""The report and the export of a job with methods."""

import csv
import json

import pytest

from fake_run import fake_run, reply, scripted, sums
from s1hpc import api
from s1hpc.report import export, scaling_plots, statistics
from s1hpc.report.summary import summarise
from s1hpc.report.tables import tables
from s1hpc.settings.evaluate import Eval


def run_with(folder, methods, answer, *, caps=(), votes=lambda problem: (1, 2, 4), **options):
    """`answer(problem, sample, setting)` is whether the reply is right, and the tokens that it spends."""

    def write(model, problem, sample, setting):
        right, spent = answer(problem.position, sample, setting)
        return reply(setting, problem.answer if right else "-1", spent_tokens=spent, longest_chain=min(spent, 100))

    names = Eval.model_validate({"benchmarks": "aime24", "methods": methods, "caps": list(caps)}).setting_names()
    job = {"eval": {"methods": methods, "temperature": 0.6}, "models": {"m": names}}
    return fake_run(folder, write=scripted(write, votes=votes), **job, **options)


def table(report, title):
    return next(table for table in tables(report) if table.title == title)


def test_the_export_and_the_csv_have_each_setting_with_its_curve_and_no_baseline(tmp_path):
    methods = [{"use": "/home/me/mine.py:settle", "scorers": ["/home/me/prm.py:score"], "grid": {"agree": [2, 3]}}]
    run = run_with(
        tmp_path / "run", methods, lambda problem, *_: (True, 200 + problem), caps=[8], problems=sums("a", 2)
    )
    rows = list(export.rows(run))
    assert [(row["setting"], row["method"], row["parameters"]) for row in rows[:3]] == [
        ("cap8", "caps", {"cap": 8, "waits": 0, "minimum": 0}),
        ("settle(agree=2)", "settle", {"scorers": ["prm.py:score"], "agree": 2}),
        ("settle(agree=3)", "settle", {"scorers": ["prm.py:score"], "agree": 3}),
    ]
    assert [(row["spent_tokens"], row["longest_chain"]) for row in rows] == 3 * [(200, 100)] + 3 * [(201, 100)]
    export.save(rows, tmp_path / "answers.csv")
    with (tmp_path / "answers.csv").open() as file:
        assert [json.loads(row["parameters"]) for row in csv.DictReader(file)] == [row["parameters"] for row in rows]

    api.report(run.path, out=tmp_path)
    with (tmp_path / "scaling.csv").open() as file:
        lines = [(row["method"], row["spent_tokens"]) for row in csv.DictReader(file)]
    assert lines == [("caps", "200.5"), ("settle", "200.5"), ("settle", "200.5")]


def test_format_1_is_charged_what_the_model_wrote_and_not_its_waits(tmp_path):
    def answer(model, problem, sample, setting):
        return reply(setting, "1", shared={"plain": 12, "wait0": 3, "wait1": 8, "wait2": 12}[setting])

    write = scripted(answer, trunk="So.Wait,Wait", waits=[(3, 7), (8, 8), (8, 12)])
    run = fake_run(tmp_path, models={"m": ["plain", "wait0", "wait1", "wait2"]}, problems=sums("a", 1), write=write)
    assert [row["spent_tokens"] for row in export.rows(run)] == [15, 15, 14, 13]


def test_a_methods_repetitions_are_neither_votes_nor_further_evidence(tmp_path):
    run = run_with(tmp_path, ["shortest"], lambda _, sample, __: (sample < 2, 900), caps=[8], samples=4)
    report = summarise([run])
    cap, method = report.cells
    assert {vote.cell for vote in report.votes} == {cap}
    assert method.accuracy == statistics.accuracy(15 * [0, 1])
    assert cap.accuracy.low > method.accuracy.low + 5
    assert table(report, "Scaling").rows[1]["Tokens spent"] == "900"
    assert report.costs[0].tokens.separate == 30 * 4 * (15 + 900)


@pytest.mark.parametrize("draw", [scaling_plots.scaling, scaling_plots.parallel])
def test_a_method_is_not_drawn_at_the_thinking_of_one_trace(tmp_path, draw):
    assert draw(summarise([run_with(tmp_path, ["shortest"], lambda *_: (True, 900), samples=2)])) is None
