"""Does a step on the login node, for sites whose compute nodes cannot reach the Claude API.

The step's Slurm job is only a held placeholder, for which later jobs wait. A detached process waits for the step's
inputs, does the work, and then releases the placeholder, or cancels it.
"""

import subprocess
import sys
import time
from pathlib import Path

from s1hpc.launch import slurm
from s1hpc.launch.processes import frozen_python
from s1hpc.launch.queue_state import read_queue
from s1hpc.launch.status import UNFINISHED, status
from s1hpc.launch.submissions import SbatchCall, Submission
from s1hpc.settings.cluster import Cluster
from s1hpc.slurm_client import run_client
from s1hpc.store.claim import claim, heartbeat, holder
from s1hpc.worker import environment
from s1hpc.worker.signals import Signals
from s1hpc.worker.slurm_job import job_log
from s1hpc.worker.worker import Worker

POLL_SECONDS = 5
SLURM_POLL_SECONDS = 60


def start(cluster: Cluster, submission: Submission, batch: SbatchCall) -> None:
    python, variables = frozen_python(cluster, submission)
    log = job_log(submission.run, batch.step, str(submission.job_id(batch)))
    with log.open("ab") as output:
        process = subprocess.Popen(
            [*python, "-m", __name__, str(submission.folder), batch.step],
            env=variables | {environment.LOG: str(log.relative_to(submission.run.path))},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    while process.poll() is None and not holder(submission.relay_claim(batch)):
        time.sleep(0.05)


def relay(submission: Submission, name: str) -> None:
    signals, run = Signals(), submission.run
    batch = next(batch for batch in submission.batches if batch.step == name)
    step = next(step for step in run.steps() if step.name == name)
    job = str(submission.job_id(batch))

    def stop_if_pointless() -> None:
        found = read_queue(run)
        queued = any(each.live and str(each.id).partition("_")[0] == job for each in found.jobs)
        blocked = any(each.name in step.needs and each.state in UNFINISHED for each in status(run).steps)
        if blocked or not (queued or found.error):
            signals.terminate()

    with claim(submission.relay_claim(batch), 0), heartbeat(stop_if_pointless, SLURM_POLL_SECONDS):
        try:
            while name not in run.results():
                if signals.stop.wait(POLL_SECONDS):
                    sys.exit(f"step {name} was cancelled, or its input failed")
            Worker(run, signals).do(step, batch.tasks[0])
        except BaseException:
            slurm.cancel([job])
            raise
        run_client("scontrol", "release", job)


if __name__ == "__main__":
    relay(Submission(Path(sys.argv[1])), sys.argv[2])
