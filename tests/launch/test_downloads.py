"""What `fetch` and `doctor` promise about the hub holds for the jobs."""

import json
from pathlib import Path

import pytest
from huggingface_hub import constants, hf_hub_download

from commands import write_job
from hub_server import LLAMA_70B, RESET_SECONDS, TOKEN, hub  # noqa: F401
from s1hpc import api
from s1hpc.data.problems import read_problems
from s1hpc.errors import UserError
from s1hpc.launch import checks
from s1hpc.launch.commit import commit
from s1hpc.models.download import model_folder
from s1hpc.settings.sources import Source
from s1hpc.store.run import Run

# ruff: noqa: F811 (imported fixtures)

TOKENIZER = {"config.json": json.dumps(LLAMA_70B).encode(), "tokenizer.json": b"{}"}
WEIGHTS = {"model.safetensors": b"1"}
MODEL = TOKENIZER | WEIGHTS | {"generation_config.json": b"{ }", "chat_template.jinja": b"t"}
QUIZ = {
    "README.md": b"# A quiz",
    "data/test-00000-of-00002.jsonl": b'{"problem": "A", "answer": "1"}',
    "data/test-00001-of-00002.jsonl": b'{"problem": "B", "answer": "2"}',
}


@pytest.fixture(autouse=True)
def model_commit(here, hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", constants.HF_HUB_CACHE)
    write_job("job.yaml", model="me/model", eval={"benchmarks": "me/quiz"})
    hub.push("me/quiz", QUIZ)
    return hub.push("me/model", MODEL)


def cache_single_files(name, files, kind="model"):
    """As `from_pretrained` and `load_dataset` do."""
    for file in files:
        hf_hub_download(name, file, repo_type=kind)


def fetch(**options):
    api.fetch(job="job.yaml", run="run", **options)


def submit():
    """All that `submit` does before it calls Slurm."""
    pending, _ = api.dry_run(job="job.yaml", run="run")
    commit(pending)


def doctor(**options):
    pending, _ = api.dry_run(job="job.yaml", run="run", **options)
    return list(checks.hub_repositories(pending))


def files_of(model):
    return {path.name for path in model_folder(model, Run("run")).iterdir()}


@pytest.mark.parametrize("cached", [TOKENIZER, TOKENIZER | WEIGHTS], ids=["tokenizer", "tokenizer and weights"])
@pytest.mark.parametrize("at_commit", [False, True])
def test_fetch_completes_a_model_that_is_cached_in_part(hub, model_commit, cached, at_commit):
    model = f"me/model@{model_commit}" if at_commit else "me/model"
    cache_single_files("me/model", cached)
    fetch(model=model)
    hub.go_offline()
    assert files_of(model) == set(MODEL)


def test_submit_completes_the_small_files_of_a_cached_model(hub):
    cache_single_files("me/model", TOKENIZER | WEIGHTS)
    submit()
    hub.go_offline()
    assert files_of("me/model") == set(MODEL)


def test_a_job_that_downloads_weights_gets_the_missing_small_files_too():
    cache_single_files("me/model", TOKENIZER)
    assert {path.name for path in model_folder("me/model", None).iterdir()} == set(MODEL)


@pytest.mark.parametrize("cause", ["offline", "deleted"])
def test_a_whole_model_without_a_list_of_files_needs_no_hub(hub, cause):
    fetch()
    hub.push("me/other", MODEL)
    cache_single_files("me/other", MODEL)
    if cause == "offline":
        hub.go_offline()
    else:
        del hub.commits["me/other"]
    fetch(model="me/other")
    hub.requests.clear()
    assert files_of("me/other") == set(MODEL)
    assert not hub.requests


def test_fetch_completes_a_benchmark_that_is_cached_in_part(hub):
    cache_single_files("me/quiz", list(QUIZ)[:2], "dataset")
    fetch()
    hub.go_offline()
    assert [problem.question for problem in read_problems(Source(hub="me/quiz"), Run("run"))] == ["A", "B"]


REQUESTS = [("GET", "/revision/"), ("GET", "/tree/"), ("HEAD", "/resolve/"), ("GET", "/resolve/")]


@pytest.mark.parametrize(("method", "route"), REQUESTS)
def test_a_rate_limit_is_waited_out(hub, method, route):
    def twice_for_each_path(asked_by, path):
        if asked_by == method and route in path:
            turned_down.append(path)
            return 429 if turned_down.count(path) <= 2 else None
        return None

    turned_down = []
    hub.fail = twice_for_each_path
    fetch()
    hub.go_offline()
    assert files_of("me/model") == set(MODEL)
    assert len(read_problems(Source(hub="me/quiz"), Run("run"))) == 2
    assert min(hub.waits) >= RESET_SECONDS


@pytest.mark.parametrize(("method", "route"), REQUESTS)
@pytest.mark.parametrize(("status", "words"), [(429, "rate limit"), (503, "keeps failing"), (403, "403 Forbidden")])
@pytest.mark.parametrize("cached", [{}, TOKENIZER], ids=["empty", "tokenizer"])
def test_a_lasting_refusal_is_not_blamed_on_the_name(hub, method, route, status, words, cached):
    cache_single_files("me/model", cached)
    hub.fail = lambda asked_by, path: status if asked_by == method and route in path else None
    with pytest.raises(UserError, match=words) as error:
        model_folder("me/model", None)
    assert "the name" not in str(error.value)
    assert "\n" not in str(error.value)


def test_a_new_run_takes_the_cache_if_the_rate_limit_lasts(hub, caplog):
    api.fetch(job="job.yaml", run="earlier")
    hub.fail = lambda method, path: 429
    hub.requests.clear()
    submit()
    assert len(set(hub.requests)) == 1
    assert files_of("me/model") == set(MODEL)
    assert "taking the cached copy" in caplog.text


@pytest.mark.parametrize("name", ["me/quiz", "me/model"])
def test_doctor_finds_a_gate_and_downloads_nothing_large(hub, monkeypatch, name):
    assert doctor() == []  # This also caches the small files, which must not hide the gate.
    hub.gated.add(name)
    (problem,) = doctor()
    assert problem.startswith(f"{name} is gated: accept its terms")

    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert doctor() == []
    cache = Path(constants.HF_HUB_CACHE)
    assert not [*cache.rglob("*.safetensors"), *cache.rglob("*.jsonl")]


def test_doctor_needs_neither_token_nor_hub_for_what_is_fetched(hub):
    fetch()
    hub.gated.update(["me/model", "me/quiz"])
    hub.requests.clear()
    assert doctor() == []
    assert not hub.requests


def test_doctor_finds_a_wrong_split_and_a_model_without_weights(hub):
    hub.push("me/gguf", TOKENIZER | {"model.gguf": b"1"})
    problems = doctor(model="me/gguf", settings={"eval.benchmarks": [{"hub": "me/quiz", "split": "dev"}]})
    assert len(problems) == 2
    assert "has no split dev" in problems[0]
    assert "me/gguf has no weights" in problems[1]
