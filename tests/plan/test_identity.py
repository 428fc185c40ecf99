"""A result is named by what made it. So nothing stale is served, and nothing that still holds is lost."""

import json
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from commands import traces, write_job
from s1hpc import api
from s1hpc.errors import UserError, WorkError
from s1hpc.launch.commit import commit
from s1hpc.plan import work
from s1hpc.plan.inputs import require_unchanged, require_unreplaced
from s1hpc.settings.job import Job
from s1hpc.store import fingerprints
from s1hpc.store.run import Run
from s1hpc.store.steps import Role
from s1hpc.worker.calling import call, task_of
from support import write_rows

EVALUATION = ["prompts-trained", "eval-trained", "grade"]


def todo(*stages, **options):
    return [name for name in api.preview(*stages, **{"run": "run"} | options).todo if name != "report"]


def work_here(*stages, **options):
    """As `api.run`, but in this process, which has torch loaded already. It draws no report."""
    pending = api.preview(*stages, **{"run": "run"} | options)
    commit(pending)
    run, steps = pending.plan.run, pending.plan.run.steps()
    for step in steps:
        for shard in pending.todo.get(step.name, []) if step.role != Role.REPORT else []:
            call(step, pending.plan.job, task_of(run, pending.plan.job, steps, step, shard))
            run.results()[step.name].finish(shard, step.shards)
            if step.publishes:
                run.publish(step.publishes, run.results()[step.name].folder)


def change_weights(folder):
    from safetensors.torch import load_file, save_file

    weights = load_file(folder / "model.safetensors")
    save_file({name: -value for name, value in weights.items()}, folder / "other", metadata={"format": "pt"})
    (folder / "other").replace(folder / "model.safetensors")


def raise_version(monkeypatch, role):
    old = work.WORK[role]
    monkeypatch.setitem(work.WORK, role, work.Work(function=old.function, version=old.version + 1, reads=old.reads))


def thinking(run="run"):
    return [row["thinking"] for row in api.export(run)]


@pytest.fixture(scope="module")
def finished(tmp_path_factory, tiny_model):
    """A curated, trained and evaluated run, beside its model and files."""
    folder = tmp_path_factory.mktemp("finished")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        shutil.copytree(tiny_model, "base")
        write_rows(Path("pool.jsonl"), traces(8))
        write_rows(Path("quiz.jsonl"), [{"question": f"Name a number above {n}.", "answer": "9"} for n in range(2)])
        write_job(
            "job.yaml",
            model="./base",
            curate={"pool": "pool.jsonl", "size": 4, "shards": 1},
            train={"epochs": 1, "batch_size": 4, "dtype": "float32"},
            eval={"benchmarks": "quiz.jsonl", "caps": 6, "waits": [], "max_answer": 3, "baseline": False, "shards": 1},
        )
        work_here(job="job.yaml")
    return folder


@pytest.fixture
def run(finished, here):
    """A copy of that, whose settings name the copy's own files."""
    shutil.copytree(finished, here, symlinks=True, dirs_exist_ok=True)
    record = here / "run/run.json"
    record.write_text(record.read_text().replace(str(finished), str(here)))
    return Run("run")


def test_large_weights_are_known_by_every_tensor_and_not_by_their_date(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "LARGE_BYTES", 10_000)
    rng, path = random.Random(0), tmp_path / "model.safetensors"
    save_file({f"layer{n}": np.zeros(rng.randrange(1, 9000), np.float32) for n in range(20)}, path)
    weights, original = load_file(path), fingerprints.fingerprint(path)
    os.utime(path, (1, 1))
    assert fingerprints.fingerprint(path) == original
    for name, tensor in weights.items():
        changed = tensor.copy()
        changed[rng.choice([0, len(tensor) // 2, -1])] = 1
        save_file(weights | {name: changed}, path)
        os.utime(path, (1, 1))
        assert fingerprints.fingerprint(path) != original


def test_two_fine_tunes_with_one_size_and_date_get_their_own_answers(run, monkeypatch):
    monkeypatch.setattr(fingerprints, "LARGE_BYTES", 100_000)
    shutil.copytree("base", "tuned")
    change_weights(Path("tuned"))
    for model in ("base", "tuned"):
        os.utime(f"{model}/model.safetensors", (1, 1))
    work_here("eval", job="job.yaml", run="both", model=["./base", "./tuned"])
    first, _, second, _ = thinking("both")
    assert first != second
    Path("tuned/model.safetensors").touch()
    assert todo("eval", run="both") == []


def test_touching_a_large_pool_redoes_nothing_and_editing_it_in_place_is_noticed(run, monkeypatch):
    monkeypatch.setattr(fingerprints, "LARGE_BYTES", 100)
    work_here()
    Path("pool.jsonl").touch()
    assert todo() == []
    work_here()
    before = Path("pool.jsonl").stat()
    Path("pool.jsonl").write_text(Path("pool.jsonl").read_text().replace("times 8", "times 9"))
    os.utime("pool.jsonl", ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(UserError, match=r"replace the run's curation, because \S+/pool.jsonl changed"):
        todo()


def test_only_the_loaded_files_of_a_model_count_and_a_changed_one_is_named(run):
    for note in ("NOTES.md", "tokenizer_notes.txt", "results.json", "training_args.bin", "checkpoint-5/config.json"):
        Path("base", note).parent.mkdir(exist_ok=True)
        Path("base", note).write_text("{}")
    assert todo() == []
    change_weights(Path("base"))
    with pytest.raises(UserError, match=r"replace the run's training, because \S+/base/model.safetensors changed"):
        todo()
    assert todo(redo=True) == ["train", *EVALUATION]


def test_a_file_that_changes_in_the_queue_is_named(run):
    (train,) = [step for step in run.steps() if step.role == Role.TRAIN]
    Path("base/NOTES.md").write_text("")
    require_unchanged(train)
    Path("base/merges.txt").write_text("")
    with pytest.raises(WorkError, match=r"base/merges\.txt has changed"):
        require_unchanged(train)


def test_replaced_weights_are_evaluated_and_the_record_names_them(run):
    def decoder():
        return json.loads(run.results()["eval-trained"].parts("engine.json")[0].read_text())["model"]

    before, trained = thinking(), decoder()
    shutil.copytree("run/train/model", "kept")
    change_weights(Path("run/train/model"))
    assert todo() == EVALUATION
    assert "train/model is not what training wrote" in api.preview(run="run").plan.notes[0]
    work_here()
    assert thinking() != before and decoder() != trained

    replaced = thinking()
    shutil.rmtree("run/train/model")
    work_here()
    assert thinking() == replaced
    shutil.move("kept", "run/train/model")
    assert todo() == []
    work_here()
    assert thinking() == before and decoder() == trained


def test_weights_that_are_swapped_in_the_queue_are_refused(run):
    job, step = Job.model_validate(run.record()["job"]), run.results()["eval-trained"].step
    task = task_of(run, job, run.steps(), step, 0)
    require_unreplaced(step, job, task)
    change_weights(Path("run/train/model"))
    with pytest.raises(WorkError, match=r"model/model\.safetensors has changed"):
        require_unreplaced(step, job, task)


def test_replaced_weights_are_noticed_under_the_name_of_the_last_epoch_too(run):
    work_here(settings={"eval.models": "epochs"}, redo=True)
    change_weights(Path("run/train/model"))
    assert todo() == ["prompts-epoch1", "eval-epoch1", "grade"]


def test_the_last_result_of_a_job_is_missed(run):
    work_here(settings={"train": None, "eval": None}, redo=True)
    Path("run/curate/selected.jsonl").unlink()
    with pytest.raises(UserError, match=r"did not keep selected\.jsonl"):
        todo()


def test_an_upgraded_engine_redoes_nothing_and_the_plan_says_that_it_reuses_nothing(run):
    (record,) = run.results()["eval-trained"].parts("engine.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"version": "4.0"}))
    assert todo() == [] and api.preview(run="run").plan.notes == []
    (note,) = api.preview(run="run", caps=[3, 6]).plan.notes
    assert "what 4.0 decoded is not reused" in note


@pytest.mark.parametrize(
    "pattern",
    ["train/model", "train/model/*.safetensors", "results/filter-*", "results/[fdst][ieor][ldka]*", "../base"],
)
def test_scores_outlive_their_inputs(run, pattern):
    rows = list(api.export("run"))
    removed = list(run.path.glob(pattern))
    for number, path in enumerate(removed):
        path.rename(f"away{number}")
    assert removed and list(api.export("run")) == rows
    assert todo() == []
    work_here()
    assert list(api.export("run")) == rows


def test_a_new_benchmark_needs_the_model_and_nothing_before_it(run):
    for pattern in ("filter-*", "dedupe-*", "select-*", "tokenize-*"):
        shutil.rmtree(next(run.path.glob(f"results/{pattern}")))
    write_rows(Path("other.jsonl"), [{"question": "And now?", "answer": "1"}])
    Path("run/train/model").rename("away")
    with pytest.raises(UserError, match="training is finished, and did not keep model"):
        todo(benchmark="other.jsonl")
    Path("away").rename("run/train/model")
    assert todo(benchmark="other.jsonl") == ["benchmarks", *EVALUATION]
    work_here(benchmark="other.jsonl")
    assert [row["question"] for row in api.export("run")] == ["And now?"]


def test_deleted_weights_are_missed_before_the_queue(run):
    Path("run/train/model/model.safetensors").unlink()
    with pytest.raises(UserError, match="has no whole set of weights"):
        todo(caps=[3, 6])


def test_a_removed_result_is_made_again_when_a_step_reads_it(run):
    shutil.rmtree(next(run.path.glob("results/filter-*")))
    smaller = {"settings": {"curate.size": 3}, "redo": True}
    assert todo("curate", **smaller) == ["filter", "dedupe", "select"]
    work_here("curate", **smaller)
    assert len(Path("run/curate/selected.jsonl").read_text().splitlines()) == 3


def test_a_step_does_not_start_on_files_that_went_while_it_waited(run):
    shutil.rmtree(next(run.path.glob("results/dedupe-*")))
    with pytest.raises(WorkError, match="reads the files of step dedupe, which are gone"):
        task_of(run, None, run.steps(), run.results()["select"].step, 0)


def test_a_new_version_regrades_but_replaces_no_finished_curation_or_training(run, monkeypatch):
    for role in (Role.FILTER, Role.SELECT, Role.TRAIN, Role.GRADE):
        raise_version(monkeypatch, role)
    assert todo() == ["grade"]
    work_here()
    assert todo() == []
    assert todo("curate", settings={"curate.size": 3}, redo=True) == ["filter", "dedupe", "select"]


def test_keys_hold_no_module_names(run, monkeypatch):
    for role, old in work.WORK.items():
        monkeypatch.setitem(work.WORK, role, work.Work(function="elsewhere:step", version=old.version))
    assert todo() == []


def test_reset_sets_a_result_aside_with_all_that_was_made_from_it(run):
    assert api.reset("run", "grade") == ["grade", "report"]
    assert todo() == ["grade"]
    assert len(list(run.path.glob("results/grade-*-replaced-*/grades.jsonl"))) == 1
    with pytest.raises(UserError, match="step grade has no result"):
        api.reset("run", "grade")
    with pytest.raises(UserError, match="there is no step grades"):
        api.reset("run", "grades")

    shutil.rmtree(next(run.path.glob("results/tokenize-*")))
    assert api.reset("run", "tokenize") == ["tokenize", "train", *EVALUATION, "report"]
    assert todo() == ["tokenize", "train", *EVALUATION]
    assert not Path("run/train").exists() and Path("run/curate/selected.jsonl").exists()
    assert len(list(run.path.glob("results/train-*/model/model.safetensors"))) == 1
