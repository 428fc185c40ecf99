"""Which run `share` names."""

import json
from pathlib import Path

import pytest

from commands import curation
from s1hpc import api
from s1hpc.cli import display
from s1hpc.launch.commit import commit


def start(run, **settings):
    """Records a run and does none of its work. Returns its cache, and the plan as printed."""
    pending = api.preview(job="job.yaml", run=run, settings=settings)
    commit(pending)
    return pending.plan.run.cache(pending.plan.run.record()["job"]["share"]).resolve(), display.plan(pending, {})


@pytest.fixture(autouse=True)
def job(here, tiny_model):
    curation(tiny_model)


@pytest.mark.parametrize("run", ["runs/s1", "elsewhere/deep/s1"])
@pytest.mark.parametrize("spelling", ["s0", "runs/s0", "./runs/s0/", "{here}/runs/s0"])
def test_a_shared_run_is_named_as_in_any_command(here, run, spelling):
    start("runs/s0")
    assert start(run, share=spelling.format(here=here))[0] == here / "runs/s0/cache"
    assert start(run)[0] == here / "runs/s0/cache"


def test_a_run_that_does_not_exist_is_not_shared_with(here):
    cache, plan = start("runs/s1", share="s9")
    assert cache == here / "runs/s1/cache"
    assert "the run s9, which `share` names, does not exist" in plan
    start("runs/s9")
    assert start("runs/s1")[0] == cache
    assert start("runs/s1", share="s9")[0] == here / "runs/s9/cache"


def test_an_older_run_keeps_its_cache_in_a_folder_that_is_no_run(here):
    start("runs/s1")
    record = json.loads(Path("runs/s1/run.json").read_text())
    record["job"]["share"] = "s1-wait"
    Path("runs/s1/run.json").write_text(json.dumps(record))
    Path("runs/s1-wait/cache").mkdir(parents=True)
    assert start("runs/s1")[0] == here / "runs/s1-wait/cache"


def test_the_shipped_ablations_share_once_their_first_run_exists(here):
    assert api.dry_run(job="s1-wait-hmm")[0].plan.job.share is None
    start("runs/s1-wait")
    assert api.dry_run(job="s1-wait-hmm")[0].plan.job.share == "s1-wait"
