"""Which commit of a hub repository a new run takes."""

import json
import os
import socket

import pytest
from huggingface_hub import constants

from commands import write_job
from hub_server import LLAMA_70B, hub  # noqa: F401
from s1hpc import api
from s1hpc.data import hub as hub_module
from s1hpc.data.problems import read_problems
from s1hpc.launch import work_command
from s1hpc.launch.commit import commit
from s1hpc.models.download import model_folder

# ruff: noqa: F811 (imported fixtures)


def push(hub, version):
    config = json.dumps(LLAMA_70B).encode()
    hub.push("me/model", {"config.json": config, "tokenizer.json": b"{}", "model.safetensors": version.encode()})
    hub.push("me/quiz", {"test.jsonl": json.dumps({"problem": "Q", "answer": version}).encode()})


@pytest.fixture(params=["", "@main"])
def outdated_cache(request, here, hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", constants.HF_HUB_CACHE)
    write_job("job.yaml", model=f"me/model{request.param}", eval={"benchmarks": f"me/quiz{request.param}"})
    push(hub, "1")
    api.fetch(job="job.yaml", run="old")
    push(hub, "2")
    hub.requests.clear()


def submit(run, **settings):
    """All that `submit` does before it calls Slurm."""
    pending, _ = api.dry_run(job="job.yaml", run=run, settings=settings)
    commit(pending)
    return pending.plan


def weights_and_gold(plan):
    weights = (model_folder(plan.job.model, plan.run) / "model.safetensors").read_text()
    (problem,) = read_problems(plan.job.eval.sources()[0], plan.run)
    return weights, problem.answer


def questions(hub):
    return [path for path in hub.requests if path.startswith("/api/") and "/tree/" not in path]


def test_a_new_run_asks_once_and_its_jobs_need_no_network(outdated_cache, hub):
    new = submit("new")
    assert len(questions(hub)) == 2
    push(hub, "3")
    hub.requests.clear()
    submit("new")
    assert weights_and_gold(submit("old")) == ("1", "1")
    assert not questions(hub)
    hub.go_offline()
    assert weights_and_gold(new) == ("2", "2")
    assert weights_and_gold(submit("offline")) == ("2", "2")


def test_fetch_asks_too(outdated_cache, hub):
    api.fetch(job="job.yaml", run="new")
    hub.go_offline()
    assert weights_and_gold(submit("new")) == ("2", "2")


@pytest.mark.parametrize("cause", ["offline", "profile", "silence"])
def test_without_the_hub_the_cache_is_taken_and_that_is_said(outdated_cache, hub, monkeypatch, caplog, cause):
    settings = {"cluster.env.HF_HUB_OFFLINE": 1} if cause == "profile" else {}
    with socket.create_server(("127.0.0.1", 0)) as silent:
        if cause == "offline":
            hub.go_offline()
        elif cause == "silence":
            monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
            monkeypatch.setattr(hub_module, "ANSWER_SECONDS", 0.1)
        plan = submit("new", **settings)
        hub.go_offline()
    assert weights_and_gold(plan) == ("1", "1")
    assert not hub.requests
    for name in ("me/model", "me/quiz"):
        assert f"No word from the hub on {name}; taking the cached copy" in caplog.text


def start_by_hand(**settings):
    """All that a task of a user's own script does before its work."""
    return work_command._record("eval", {"job": "job.yaml", "run": "new", "settings": settings})


def test_of_a_scripts_tasks_only_the_first_waits_for_a_silent_hub(outdated_cache, monkeypatch):
    asked = []

    def silence(repository):
        asked.append(repository.name)
        raise repository.unavailable()

    monkeypatch.setattr(hub_module.Repository, "refresh", silence)
    for _ in range(3):
        run = start_by_hand()
    assert len(asked) == 1
    assert (model_folder(run.record()["job"]["model"], run) / "model.safetensors").read_text() == "1"


def test_a_script_asks_the_hub_with_its_own_variables_and_then_the_profiles(outdated_cache, monkeypatch):
    seen = set()

    def note_variables(repository):
        seen.add((os.environ["HF_HOME"], os.environ.get("HF_OF_THE_PROFILE")))
        raise repository.unavailable()

    monkeypatch.setattr(hub_module.Repository, "refresh", note_variables)
    monkeypatch.setattr(os, "environ", os.environ | {"HF_HOME": "of-the-script"})
    start_by_hand(**{"cluster.env": {"HF_HOME": "of-the-profile", "HF_OF_THE_PROFILE": 77}})
    assert seen == {("of-the-script", "77")}
