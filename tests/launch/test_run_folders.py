"""Folders that are not runs, or not yet."""

from pathlib import Path

import pytest

from commands import curation, s1hpc
from s1hpc import api
from s1hpc.errors import UserError
from s1hpc.store.run import Run


@pytest.mark.parametrize("fetch_succeeds", [True, False])
def test_a_run_that_was_only_fetched_has_no_results(here, tiny_model, fetch_succeeds):
    if fetch_succeeds:
        run = api.fetch(job=curation(tiny_model))
    else:
        run = Path("runs/job")
        Run(run).pin("me/first", lambda: "0" * 40)  # All that is left if the second download fails.
    with pytest.raises(UserError, match="run job has no results yet; start it with"):
        api.report(run)
    with pytest.raises(UserError, match="run job has no results yet"):
        list(api.export(run))
    assert "not started" in s1hpc("status", run).stdout
