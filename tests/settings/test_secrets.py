"""No key or password reaches a file or a message."""

import json
import sys
from pathlib import Path

import pytest

from commands import ROOT, curation, refusal, sh, write_job
from s1hpc import api
from s1hpc.cli import display
from s1hpc.errors import UserError
from s1hpc.settings.secrets import find_secrets
from s1hpc.store.run import Run

SECRET = "d0n0tsh0w"


@pytest.mark.parametrize(
    "settings",
    [
        {"cluster.env.HF_TOKEN": SECRET},
        {"cluster.env": {"AWS_SECRET_ACCESS_KEY": SECRET}},
        {"cluster.env.MINE": f"hf_{SECRET * 4}"},
        {"cluster.env.https_proxy": f"http://me:{SECRET}@127.0.0.1:9"},
        {"cluster.setup": ["module load cuda", f"export A=1 ANTHROPIC_API_KEY='{SECRET}'"]},
        {"cluster.setup": f"hf auth login --token {SECRET}"},
        {"cluster.setup": f"wandb login {SECRET * 4}"},
        {"cluster.setup": f"export MY_KEY={SECRET * 3}"},
        {"cluster.env.ROUTER": f"sk-or-v1-{SECRET * 3}"},
        {"cluster.prefix": ["tool", "--password", SECRET]},
        {"cluster.srun": [f"--export=ALL,WANDB_API_KEY={SECRET}"]},
        {"cluster.sbatch.export": f"ALL,HF_TOKEN={SECRET}"},
        {"eval.engine_arguments.hf_token": SECRET},
        {"eval.engine_arguments": {"model_loader_extra_config": {"api_key": SECRET}}},
        {"claude.api_key": SECRET},
    ],
)
def test_a_secret_is_refused_unspoken(here, settings):
    with pytest.raises(UserError, match=r"holds a secret.*export it in your shell") as caught:
        api.run(job="demo", settings=settings)
    assert SECRET not in str(caught.value)
    assert not list(here.iterdir())


def test_a_secret_in_a_profile_is_refused_even_if_it_is_overridden(here):
    write_job("site.yaml", env={"HF_TOKEN": SECRET})
    line = refusal("submit", "all", "--dry-run", "--cluster", "site.yaml", "--set", "cluster.env={}")
    assert f"cluster.env.HF_TOKEN in {here}/site.yaml holds a secret" in line
    assert SECRET not in line


def test_innocent_settings_are_no_secrets():
    env = {"TOKENIZERS_PARALLELISM": "false", "HF_TOKEN_PATH": "/home/me/token", "HF_HUB_DISABLE_IMPLICIT_TOKEN": 1}
    setup = [
        "export HF_TOKEN=$(cat ~/.hf-token)",
        'export ANTHROPIC_API_KEY="$(< ~/.key)" WANDB_API_KEY=`cat key`',
        'hf auth login --token "$HF_TOKEN"',
        "export https_proxy=http://me:$PASSWORD@127.0.0.1:9",
        "source /opt/sk-learn-environment-of-the-whole-group/bin/activate",
        "apptainer pull docker://ubuntu:22.04@sha256:0e5e4a57c2499249aafc3b40fcd541e9",
        "export SORT_KEY=length",
    ]
    arguments = {"max_num_batched_tokens": 8192, "hf_token": True, "tokenizer": "me/other", "eos_token": "<|end|>"}
    evaluation = {"engine_arguments": arguments, "prompt": "Find the password: {question}"}
    assert not list(find_secrets({"cluster": {"env": env, "setup": setup}, "eval": evaluation}))


def files_with_the_secret(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return [path for path in files if SECRET.encode() in path.read_bytes()]


def test_the_api_records_its_own_call(here, tiny_model, monkeypatch):
    curation(tiny_model, shards=1)
    monkeypatch.setattr(sys, "argv", ["mine.py", SECRET])
    run = api.run("curate", job="job.yaml")
    assert json.loads((run / "run.json").read_text())["commands"] == ["api.run('curate', job='job.yaml')"]
    assert not files_with_the_secret(run)


def test_a_run_that_recorded_secrets_opens_and_shows_none(here):
    sh("tar", "-xf", ROOT / "tests/fixtures/format-1.tar.gz")
    record = json.loads(Path("run/run.json").read_text())
    record["cluster"] |= {"env": {"HF_TOKEN": SECRET, "A": "b"}, "setup": ["true", f"export MY_TOKEN={SECRET}"]}
    record["commands"] += [f"s1hpc run all --set cluster.env.HF_TOKEN={SECRET} --limit 77", f"s1hpc {SECRET}"]
    record["owner"] = Run("run").owner_mark
    Path("run/run.json").write_text(json.dumps(record))
    pending = api.preview(run="run")
    assert list(pending.todo) == ["grade", "report"]
    assert (pending.plan.cluster.env, pending.plan.cluster.setup) == ({"A": "b"}, ["true"])
    assert "Dropping the secret that the run recorded in cluster.env.HF_TOKEN" in display.plan(pending, {})

    record["job"]["eval"]["engine_arguments"] = {"hf_token": SECRET}
    Path("run/run.json").write_text(json.dumps(record))
    assert SECRET not in display.plan(api.preview("train", run="run"), {})
    api.report("run", out="again")
    assert "--limit 77" in Path("again/index.html").read_text()
    assert not files_with_the_secret("again")


def test_the_name_of_a_methods_argument_makes_no_secret():
    entry = {"use": "mine.py:f", "token": "Wait", "key": "confidence", "grid": {"secret": [7, "word"]}}
    assert list(find_secrets({"eval": {"methods": [entry]}})) == []
    assert list(find_secrets({"eval": {"methods": entry}})) == []
    assert len(list(find_secrets({"eval": {"methods": [entry | {"login": "hf_" + "a" * 34}]}}))) == 1
