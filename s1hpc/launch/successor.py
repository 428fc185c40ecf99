"""Queues a job that carries on from this one, on sites that refuse to requeue. A batch script runs it as its last act.

The successor is the same script, under a submission of its own, so that `status` and `cancel` know it as any other.
"""

import os
import sys
from dataclasses import replace
from pathlib import Path

from s1hpc.errors import UserError, WorkError
from s1hpc.launch import slurm
from s1hpc.launch.queue_state import read_queue
from s1hpc.launch.sbatch import SbatchScript
from s1hpc.launch.submissions import SbatchCall, Submission
from s1hpc.slurm_client import JobId
from s1hpc.store.run import Run
from s1hpc.worker import slurm_job

CLAIM_PATIENCE_SECONDS = 120


def hand_over(original: Submission, step_name: str, script_text: str) -> JobId:
    """Returns the successor's id. It starts only if this job then succeeds, so a cancel in between ends both."""
    own_id = slurm_job.own_job_id()
    assert own_id
    run = original.run
    step = next(step for step in run.steps() if step.name == step_name)
    original_call = next(call for call in original.sbatch_calls if call.step == step_name)

    # The tasks of an array reach their limit together, and each rewrites the dependencies of the same jobs.
    with run.claim(CLAIM_PATIENCE_SECONDS):
        waiting = _jobs_waiting_for(own_id, Run(run.path))
        submission = Submission.new(run)
        call = _successor_call(original_call, own_id, submission)
        submission.write_manifest(run, [call])

        options = [f"--job-name={call.name}"]
        if call.array:
            options.append(f"--array={call.first_task}")
        predecessors = [*slurm_job.predecessors(), own_id]
        script = SbatchScript(step=step, call=call, text=script_text, options=options, arguments=predecessors)
        successor = script.queue(run.logs / step.name, [f"afterok:{own_id.number}"])
        submission.note_job_id(call, successor)

        for job_id, conditions in waiting.items():
            slurm.set_dependencies(job_id, conditions | {successor: conditions[own_id.whole]})
    return successor


def _successor_call(original: SbatchCall, own_id: JobId, submission: Submission) -> SbatchCall:
    """For this task alone. It keeps its index, by which the script finds its shards."""
    index = own_id.task_index if original.array else 0
    assert index is not None
    name_without_tag = original.name.rpartition(".")[0]
    name = f"{name_without_tag}.{submission.tag}"
    return replace(original, name=name, tasks=[original.tasks[index]], first_task=index)


def _jobs_waiting_for(own_id: JobId, run: Run) -> dict[JobId, dict[JobId, str]]:
    """The run's jobs that depend on this one or on its whole array, each with all of its conditions."""
    queue = read_queue(run)
    if queue.error:
        raise WorkError(queue.error)
    jobs_of_run = {job.id.whole for job in queue.jobs if job.id and job.live}
    waiting = {}
    for job_id, conditions in slurm.dependencies(own_id.cluster).items():
        if job_id in jobs_of_run and own_id.whole in conditions:
            waiting[job_id] = conditions
    return waiting


def main(folder: str, step_name: str, script: str) -> None:
    os.chdir(os.environ["SLURM_SUBMIT_DIR"])  # The profile's setup lines may have left it, and will run again.
    try:
        successor = hand_over(Submission(Path(folder)), step_name, Path(script).read_text())
    except (UserError, WorkError) as error:
        sys.exit(f"Slurm neither requeues this job nor takes a successor ({error}); submit again")
    print(f"Slurm does not requeue this job, so job {successor} carries on")


if __name__ == "__main__":
    main(*sys.argv[1:])
