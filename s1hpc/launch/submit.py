"""An agenda onto Slurm: arrays that fit the site, chained by dependencies, queued wholly or not at all."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import redirect_stderr, suppress
from dataclasses import dataclass
from pathlib import Path

from submitit import SlurmExecutor
from submitit.core.utils import FailedJobError, FailedSubmissionError

from s1hpc.errors import UserError
from s1hpc.launch import login_node, slurm
from s1hpc.launch.commit import commit
from s1hpc.launch.pending import PendingWork
from s1hpc.launch.scripts import script
from s1hpc.launch.submissions import SbatchCall, Submission
from s1hpc.slurm_client import SlurmError, one_line, run_client
from s1hpc.store.steps import Step

QUEUE_FULL = "MaxSubmitJob"
INHERITED = r"(SLURM_(?!CONF)|SLURMD_|SRUN_|SUBMITIT_|PMIX?_|MASTER_).*|(LOCAL_)?(RANK|WORLD_SIZE)|CUDA_VISIBLE_DEVICES"
SBATCH_VARIABLES = {"time": "TIMELIMIT", "mem": "MEM_PER_NODE", "array": "ARRAY_INX"}
RIVAL_VARIABLES = (
    {"MEM_PER_NODE", "MEM_PER_CPU", "MEM_PER_GPU"},
    {"GRES", "GPUS", "GPUS_PER_NODE", "GPUS_PER_TASK"},
    {"REQUEUE", "NO_REQUEUE"},
)


@dataclass(frozen=True)
class SbatchScript:
    step: Step
    batch: SbatchCall
    text: str

    def sbatch(self, *arguments: str) -> list[str]:
        """The sbatch command, without the variables of a surrounding job or those that would beat our directives."""
        directives = re.findall(r"^#SBATCH --([\w-]+)", self.text, re.MULTILINE)
        ours = {SBATCH_VARIABLES.get(name, name.upper().replace("-", "_")) for name in directives}
        ours = ours.union(*(rivals for rivals in RIVAL_VARIABLES if rivals & ours))
        unset = [
            name
            for name in os.environ
            if re.fullmatch(INHERITED, name) or (name.startswith("SBATCH_") and name.removeprefix("SBATCH_") in ours)
        ]
        return ["env", *(f"--unset={name}" for name in unset), "sbatch", *arguments]


class _Executor(SlurmExecutor):
    """Submits a finished script. With no pickle to deliver afterwards, a job is whole from the moment it is queued."""

    def submit_script(self, script: SbatchScript, dependencies: list[str]) -> str:
        self._sbatch = script.sbatch(*([f"--dependency={','.join(dependencies)}"] if dependencies else []))
        return str(self._submit_command(script.text).job_id)

    def _make_submission_file_text(self, command: str, uid: str) -> str:
        return command

    def _make_submission_command(self, submission_file_path: Path) -> list[str]:
        return [*self._sbatch, str(submission_file_path)]


def scripts(pending: PendingWork, submission: Submission, ask_slurm: bool) -> list[SbatchScript]:
    """A script for each step. Where shards outnumber the tasks that the site allows, a task does several."""
    plan, cluster = pending.plan, pending.plan.cluster
    arrays = [step for step in pending.steps if step.shards > 1]
    most = cluster.max_array_size or slurm.DEFAULT_MAX_ARRAY_SIZE
    if ask_slurm and arrays and not cluster.max_array_size:
        most = slurm.max_array_size()
    if cluster.max_queued and pending.steps:
        queued = sum(row.state not in slurm.ENDED for row in slurm.queue([os.getuid()])) if ask_slurm else 0
        spare = cluster.max_queued - queued + len(pending.obsolete) - len(pending.steps)
        if spare < 0:
            raise UserError(
                f"{len(pending.steps)} more jobs beside your {queued} would pass max_queued, {cluster.max_queued}; "
                "submit one stage at a time, or wait for jobs to end"
            )
        most = min(most, 1 + spare // max(len(arrays), 1))
    made = []
    for step in pending.steps:
        shards = pending.todo[step.name]
        relayed = step.online and cluster.network == "login"
        count = 1 if relayed else max(min(len(shards), most), 1)
        # The step comes first, because plain squeue shows only eight characters.
        name = re.sub(
            r"[^\w.-]", "_", f"{step.name}.{plan.run.name[:40]}.{submission.folder.name[-6:]}", flags=re.ASCII
        )
        tasks = [shards[index::count] for index in range(count)]
        batch = SbatchCall(name, step.name, step.key, step.shards > 1 and most > 0, tasks, relayed)
        made.append(SbatchScript(step, batch, script(plan, step, batch, submission)))
    return made


def refusals(made: list[SbatchScript]) -> Iterator[str]:
    """What `sbatch --test-only` has against the scripts."""
    for each in made:
        try:
            run_client(*each.sbatch("--test-only"), stdin=each.text)
        except SlurmError as error:
            yield _refusal(each.step, str(error).removeprefix("env failed: "))


def _refusal(step: Step, message: str) -> str:
    fix = (
        "set max_queued in the cluster profile, so that shards are packed to fit"
        if QUEUE_FULL in message
        else f"check {step.stage}.resources and the cluster profile, which `s1hpc init` writes"
    )
    return f"Slurm refuses step {step.name} ({one_line(message)}); {fix}"


def submit(pending: PendingWork) -> dict[str, str]:
    """Queue the agenda, and return each step's job id. The caller holds the run's claim."""
    run = pending.plan.run
    submission = Submission.new(run)
    made = scripts(pending, submission, ask_slurm=True)
    for refusal in refusals(made):
        if not (pending.obsolete and QUEUE_FULL in refusal):  # Cancelling those makes room.
            raise UserError(refusal)
    commit(pending)
    if not made:
        return {}
    submission.write(run, [each.batch for each in made])
    queued: dict[str, str] = {}
    try:
        for each in made:
            queued[each.step.name] = job_id = _queue(each, pending, queued)
            submission.note_job_id(each.batch, job_id)
            if each.batch.relayed:
                login_node.start(pending.plan.cluster, submission, each.batch)
    except BaseException:
        with suppress(SlurmError):
            slurm.cancel(queued.values())
        raise
    return queued


def _dependencies(step: Step, pending: PendingWork, queued: dict[str, str]) -> list[str]:
    """Only live jobs are depended on: Slurm takes one that it has forgotten for a success."""
    parents = {each.key for each in pending.plan.steps if each.name in step.needs and each.name not in pending.done}
    flawed = {str(job.id).partition("_")[0] for job in pending.queue.jobs if not job.live and job.state != "COMPLETED"}
    waits = {queued[name]: "afterok" for name in step.needs if name in queued}
    for job in pending.queue.jobs:
        if job.id and job.can_still_run and job.id not in pending.obsolete:
            array = job.id.partition("_")[0]
            if job.key in parents:  # An array with a failed task never succeeds, though that shard is queued anew.
                waits[array] = "afterany" if array in flawed else "afterok"
            elif job.step == step.name and job.key != step.key:  # Under earlier settings; its work is then reused.
                waits[array] = "afterany"
    return [f"{kind}:{job}" for job, kind in waits.items()]


def _queue(each: SbatchScript, pending: PendingWork, queued: dict[str, str]) -> str:
    step, run = each.step, pending.plan.run
    (run.logs / step.name).mkdir(parents=True, exist_ok=True)
    try:
        with redirect_stderr(io.StringIO()):  # submitit prints what it also raises.
            return _Executor(run.logs / step.name).submit_script(each, _dependencies(step, pending, queued))
    except (FailedJobError, FailedSubmissionError) as error:
        raise UserError(f"{_refusal(step, str(error))}; nothing was left in the queue") from error
