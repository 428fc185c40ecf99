"""`cancel` ends all that it can, whatever stands in the way of the rest."""

import pytest

from commands import curation
from s1hpc import api
from s1hpc.errors import WorkError
from s1hpc.launch import cancelling
from s1hpc.launch.queue_state import QueueState
from s1hpc.store.run import Run


def test_batches_are_cancelled_though_squeue_fails_and_a_command_runs_elsewhere(here, smollm, monkeypatch):
    run = api.fetch(job=curation(smollm))
    monkeypatch.setattr(cancelling, "read_queue", lambda _: QueueState(error="squeue failed"))
    monkeypatch.setattr(Run, "claimant", lambda _: {"host": "login9", "pid": 12})
    monkeypatch.setattr(api, "cancel_batches", lambda _: ["Claude batch b1"])
    with pytest.raises(WorkError, match=r"cancelled Claude batch b1, but .*squeue failed.*process 12 on login9"):
        api.cancel(run)
