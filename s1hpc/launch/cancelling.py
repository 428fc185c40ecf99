"""Ends a run's jobs and its command. Each function yields what it has ended, and then raises if something is left."""

import os
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import suppress

from s1hpc.errors import UserError
from s1hpc.launch import slurm
from s1hpc.launch.queue_state import read_queue
from s1hpc.launch.submissions import note_cancellation
from s1hpc.store.run import Run


def cancel_jobs(run: Run) -> Iterator[str]:
    started = time.time()
    queue = read_queue(run)
    jobs = list(dict.fromkeys(str(job.id.whole) for job in queue.jobs if job.live and job.id))
    slurm.cancel(jobs)
    for job in jobs:
        yield f"job {job}"

    squeue_answered = queue.error is None or bool(queue.hidden_users)
    if squeue_answered:
        for user in queue.visible_users() & {job.user for job in queue.jobs}:
            with suppress(OSError):  # A full disk is a good reason to cancel.
                note_cancellation(run, user, started)
    queue.require_known()


def cancel_command(run: Run) -> Iterator[str]:
    """The one that holds the run's claim, such as `s1hpc run`."""
    claimant = run.claimant()
    if claimant is None:
        return
    if claimant["host"] != socket.gethostname():
        raise UserError(f"process {claimant['pid']} on {claimant['host']} is working on the run; cancel it there")
    try:
        os.kill(claimant["pid"], signal.SIGTERM)
    except ProcessLookupError:  # It has just ended.
        return
    except PermissionError:
        raise UserError(
            f"another user's process {claimant['pid']} is working on the run; have them cancel it"
        ) from None
    yield f"process {claimant['pid']}"
