import pytest

from s1hpc.errors import UserError
from s1hpc.grading.checkpoint import Checkpoint
from s1hpc.store.task import Task


@pytest.fixture
def task(tmp_path, monkeypatch):
    monkeypatch.setattr("s1hpc.grading.checkpoint.SAVING_SECONDS", 0)
    return Task(None, tmp_path, None)


def test_a_job_that_is_killed_without_warning_keeps_its_work(task):
    Checkpoint(task, total=1).once("item", lambda: "first")
    assert Checkpoint(task, total=1).once("item", lambda: "second") == "first"


def test_nothing_is_kept_of_a_grader_that_failed(task):
    with pytest.raises(UserError), Checkpoint(task, total=2) as checkpoint:
        checkpoint.once("item", lambda: "first")
        raise UserError
    assert Checkpoint(task, total=2).once("item", lambda: "second") == "second"
