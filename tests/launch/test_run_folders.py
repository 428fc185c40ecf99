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


@pytest.mark.parametrize("name", ["curate", "train", "report"])
@pytest.mark.parametrize("kind", ["folder", "file", "link"])
def test_a_folder_with_the_users_own_files_is_refused(here, name, kind):
    if kind == "folder":
        Path(name).mkdir()
    elif kind == "file":
        Path(name).write_text("mine")
    else:
        Path(name).symlink_to("/elsewhere")
    for command in (api.run, api.fetch, api.submit):
        with pytest.raises(UserError, match=f"is not a run, and a run there would replace its {name}"):
            command(job="demo", run=".")
    assert [path.name for path in here.iterdir()] == [name]


def test_a_folder_with_other_files_can_become_a_run(here):
    Path("logs").mkdir()
    assert api.preview(job="demo", run=".").todo
