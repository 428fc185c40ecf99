"""What `status` concludes from Slurm's listing and the run's attempts."""

import shutil
from pathlib import Path

import pytest

from commands import curation, s1hpc
from s1hpc import api
from s1hpc.launch import slurm
from s1hpc.launch.diagnosis import diagnose
from s1hpc.launch.queue_state import QueueState, SlurmJob, read_queue
from s1hpc.launch.slurm import QueueEntry
from s1hpc.slurm_client import JobId
from s1hpc.store.attempts import Attempt
from s1hpc.store.run import Run

RUN = Path("runs/job")


def test_a_step_whose_files_are_gone_is_done_and_says_so(here, tiny_model):
    api.run("curate", job=curation(tiny_model, shards=1))
    (folder,) = RUN.glob("results/filter-*")
    shutil.rmtree(folder)

    (status,) = api.status(RUN)
    assert status.succeeded and status.next_command is None
    assert {step.name: step.state for step in status.steps if step.progress} == {"filter": "done"}
    assert "its files are gone" in s1hpc("wait", RUN).stdout


@pytest.fixture
def step(here, tiny_model):
    """A step of three shards, in a run that has only been recorded."""
    return Run(api.fetch(job=curation(tiny_model))).steps()[0]


def job(step, state, id="7", submitted=0, shards=(0,)):
    return SlurmJob(step=step.name, key=step.key, shards=list(shards), id=JobId(id), submitted=submitted, state=state)


def attempt(**fields):
    return Attempt(**{"shard": 0, "shards": 3, "job": "7", "started": 1, "state": "failed"} | fields)


def diagnosis(step, jobs, attempts):
    return diagnose(Run(RUN), step, [0, 1, 2], QueueState(jobs=jobs, attempts={step.key: attempts}))


def test_the_cause_is_that_of_the_first_rank_to_fail_in_the_last_start(step):
    attempts = [
        attempt(start="earlier", rank=2, error="mended since", updated=2),
        attempt(start="last", rank=1, error="the fault", updated=5, log="one.out"),
        attempt(start="last", rank=0, error="lost its peer", updated=6, log="zero.out"),
    ]
    found = diagnosis(step, [job(step, "FAILED")], attempts)
    assert (found.cause, found.log.name) == ("rank 1: the fault", "one.out")
    assert diagnosis(step, [job(step, "OUT_OF_MEMORY")], attempts).cause.startswith("out of memory on the host")


@pytest.mark.parametrize(("submitted", "cause"), [(0, "a local fault"), (2, "cancelled")])
def test_of_a_job_and_an_attempt_outside_it_the_later_counts(step, submitted, cause):
    jobs = [job(step, "CANCELLED", submitted=submitted)]
    assert diagnosis(step, jobs, [attempt(job=None, error="a local fault")]).cause == cause


def test_a_failed_shard_goes_before_a_cancelled_one(step):
    jobs = [job(step, "CANCELLED", id="7_0"), job(step, "TIMEOUT", id="7_1", shards=[1])]
    found = diagnosis(step, jobs, [])
    assert (found.state, found.log.name) == ("failed", "7_1_0_log.out")


def test_one_task_of_a_users_array_makes_its_waiting_tasks_known(step, monkeypatch):
    monkeypatch.setattr(slurm, "installed", lambda: True)
    run = Run(RUN)
    attempt(job="7_0", by_hand=True, state="stopped").save(run.attempts_folder(step))
    states = {"7_0": "PENDING", "7_1": "CANCELLED", "7_2": "PENDING", "77_1": "PENDING"}
    listing = [QueueEntry(id=JobId(id), state=state, reason="None", name="mine") for id, state in states.items()]

    queue = read_queue(run, ask_slurm=lambda users, cluster: listing)

    assert [job.id for job in queue.jobs] == ["7_0", "7_2"]
    assert queue.taken(step) == {0, 2}


def test_a_task_that_slurm_has_forgotten_succeeded_if_it_did_its_shards(step):
    done = [attempt(job="7_0", state="done"), attempt(job="7_1", shard=1), attempt(job="8_0", shard=1, state="done")]
    queue = QueueState(attempts={step.key: done})
    assert queue.succeeded(job(step, None, id="7_0"))
    assert not queue.succeeded(job(step, None, id="7_0", shards=(0, 2)))
    assert not queue.succeeded(job(step, None, id="7_1", shards=(1,)))
