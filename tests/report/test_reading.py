"""What the report and the export make of a run that lacks something, and what they say decoded it."""

import html
import re
import shutil

import pytest

from commands import refusal
from fake_run import fake_run, sums
from s1hpc import api
from s1hpc.errors import UserError
from s1hpc.report.cells import SettingKind
from s1hpc.report.summary import summarise
from s1hpc.store.files import write_json, write_text


def test_exporting_a_run_without_a_graded_answer_fails_in_one_line(tmp_path):
    run = fake_run(tmp_path / "run", keep=lambda *_: False)
    (tmp_path / "answers.csv").write_text("an earlier export")
    assert "no graded answer: step eval-trained is not done" in refusal("export", run.path)
    assert "step eval-trained" in refusal("export", run.path, "--to", tmp_path / "answers.csv")
    assert (tmp_path / "answers.csv").read_text() == "an earlier export"


def test_the_export_names_the_first_step_that_the_answers_wait_for(tmp_path):
    run = fake_run(tmp_path, models={"base": ["wait0"]}, trained=True)
    results = run.results()
    results["select"].reopen()  # The base model's answers do not need it.
    results["benchmarks"].reopen()
    with pytest.raises(UserError, match="step benchmarks is not done"):
        list(api.export(run.path))


def test_a_run_that_evaluates_nothing_exports_no_rows(tmp_path):
    assert list(api.export(fake_run(tmp_path, models={}, trained=True).path)) == []


@pytest.mark.parametrize(
    ("deleted", "figures"), [("select", ["training"]), ("train", ["curation"]), ("select train", [])]
)
def test_scores_outlive_deleted_steps_and_the_report_shows_what_is_left(tmp_path, deleted, figures):
    run = fake_run(tmp_path / "run", models={"trained": ["cap16"]}, problems=sums("a", 3), trained=True)
    results = run.results()
    for name in deleted.split():
        write_text(results[name].kept_id, results[name].id)  # As the first step that is made from it does.
    rows, exported = summarise([run]).rows, list(api.export(run.path))
    for name in deleted.split():
        shutil.rmtree(results[name].folder)

    report, folder = api.report(run.path, out=tmp_path / "out")
    assert (report.rows, report.warnings) == (rows, [])
    assert list(api.export(run.path)) == exported
    assert {path.stem for path in folder.glob("*.png")} == {"scaling", *figures}


def test_the_page_names_every_engine_that_decoded_a_models_answers(tmp_path):
    models = {"trained": ["wait0"], "base": ["wait0"]}
    run = fake_run(tmp_path / "run", models=models, problems=sums("a", 2), keep=lambda *_: False)
    vllm = {"engine": "vllm", "dtype": "bfloat16", "parallelism": "tensor 2, pipeline 1"}
    records = {
        ("eval-trained", "0-of-2"): vllm | {"version": "0.8.1", "decoded": 10},
        ("eval-trained", "0-of-3"): vllm | {"version": "0.8.1", "decoded": 20},
        ("eval-trained", "1-of-3"): vllm | {"version": "0.9.2", "decoded": 30},
        ("eval-base", "0-of-1"): {"engine": "transformers", "version": None, "dtype": None, "parallelism": None},
    }
    for (step, shard), record in records.items():
        write_json(run.results()[step].folder / shard / "engine.json", record)
    api.report(run.path, out=tmp_path)
    section = html.unescape((tmp_path / "index.html").read_text()).partition("Engines that decoded")[2]
    assert dict(re.findall("<dt>(.*?)</dt><dd>(.*?)</dd>", section)) == {
        "trained": "vllm 0.8.1 (bfloat16, tensor 2, pipeline 1); vllm 0.9.2 (bfloat16, tensor 2, pipeline 1)",
        "base": "transformers of an unrecorded version",
    }


def test_settings_that_share_a_limit_keep_their_kinds(tmp_path):
    kinds = {
        "plain": SettingKind.PLAIN,
        "cap64": SettingKind.CAP,
        "wait0": SettingKind.WAIT,
        "wait1": SettingKind.WAIT,
        "min8": SettingKind.MINIMUM,
    }
    report = summarise([fake_run(tmp_path, models={"m": list(kinds)}, eval={"max_thinking": 64})])
    assert {cell.budget.cap for cell in report.cells} == {64}
    assert {cell.setting: cell.kind for cell in report.cells} == kinds
