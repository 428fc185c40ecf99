"""A step as an sbatch script. Needs no Slurm, and writes nothing."""

import math
import re
import shlex
import sys

from submitit.slurm.slurm import _make_sbatch_string

from s1hpc.errors import UserError
from s1hpc.launch.downloads import offline
from s1hpc.launch.submissions import SbatchCall, Submission
from s1hpc.plan.plan import Plan
from s1hpc.settings.cluster import Cluster
from s1hpc.store.steps import Step
from s1hpc.worker.slurm_job import REQUEUE_FLAG

Options = dict[str, bool | int | str | None]


def options(step: Step, batch: SbatchCall, cluster: Cluster) -> Options:
    """Every sbatch option but the logs'. `None` means that the option is not sent."""
    need = step.allocation
    nodes = cluster.gpu if need.gpus else cluster.cpu
    minutes = need.minutes * len(batch.tasks[0])
    minutes = min(minutes, nodes.max_time or minutes)
    online_partition = cluster.network if step.online and cluster.network not in ("compute", "login") else None
    chosen: Options = {
        "job-name": batch.name,
        "account": cluster.account,
        "qos": cluster.qos,
        "partition": online_partition or need.partition or nodes.partition,
        "nodes": need.nodes,
        "ntasks-per-node": need.tasks_per_node,
        "cpus-per-task": need.cpus_per_task,
        "time": minutes,
        "signal": f"USR2@{cluster.warning(minutes)}",
        "requeue": True,
        "kill-on-invalid-dep": "yes",
        "hold": batch.relayed or None,
    }
    if cluster.memory == "mem":
        chosen["mem"] = f"{need.memory_gb}G"
    elif cluster.memory == "mem-per-cpu":
        chosen["mem-per-cpu"] = f"{math.ceil(need.memory_gb * 1024 / (need.cpus_per_task * need.tasks_per_node))}M"
    if need.gpus and cluster.gpu.request != "none":
        count = f"{cluster.gpu.type}:{need.gpus_per_node}" if cluster.gpu.type else need.gpus_per_node
        chosen[cluster.gpu.request] = f"gpu:{count}" if cluster.gpu.request == "gres" else count
    if batch.array:
        chosen["array"] = f"0-{len(batch.tasks) - 1}" + (f"%{cluster.max_running}" if cluster.max_running else "")
    for name, value in (cluster.sbatch | nodes.sbatch).items():
        chosen[name.replace("_", "-")] = None if value is False else value
    for name, value in chosen.items():
        if re.search(r"[\x00-\x1f\\]", str(value)):
            raise UserError(f"sbatch cannot take {value!r} as --{name}; remove the line break or backslash")
    return chosen


def script(plan: Plan, step: Step, batch: SbatchCall, submission: Submission) -> str:
    cluster = plan.cluster
    if re.search(r"[%\\\x00-\x1f]", str(plan.run.path)):
        raise UserError(
            f"Slurm cannot write logs to {str(plan.run.path)!r}, which holds a %, a backslash or a line break; "
            "choose another --run"
        )
    chosen = options(step, batch, cluster)
    variables = {**cluster.env, **({"HF_HUB_OFFLINE": 1} if offline(plan) else {})}
    setup = ["set -e", *cluster.setup]
    setup += [f"export {name}={shlex.quote(str(value))}" for name, value in variables.items()]
    setup += [f"export PYTHONPATH={shlex.quote(str(submission.code))}${{PYTHONPATH:+:$PYTHONPATH}}"]
    # -P keeps a checkout in the working directory from being imported instead of the copy.
    python = [*cluster.prefix, cluster.python or sys.executable, "-P", "-m", "s1hpc"]
    command = shlex.join([*python, "work", step.name, "--manifest", str(submission.manifest)])
    if batch.array:
        command += ' --shard "$SLURM_ARRAY_TASK_ID"'
    if cluster.prefix or cluster.srun:  # A container has no scontrol, so the worker leaves a flag and we requeue.
        setup += [f'export {REQUEUE_FLAG}={shlex.quote(str(submission.folder))}/"requeue-$SLURM_JOB_ID"']
        job = "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID" if batch.array else "$SLURM_JOB_ID"
        command += f' || {{ rm "${REQUEUE_FLAG}" 2>/dev/null && scontrol requeue "{job}"; exit 1; }}'
    # Slurm 22.05 to 23.02 does not hand --cpus-per-task on to srun.
    cpus = [f"--cpus-per-task={chosen['cpus-per-task']}"] if chosen["cpus-per-task"] else []
    text = _make_sbatch_string(
        command,
        plan.run.logs / step.name,
        setup=setup,
        stderr_to_stdout=True,
        map_count=len(batch.tasks) if batch.array else None,
        additional_parameters=dict.fromkeys(("job_name", "wckey")) | chosen,
        srun_args=["--export=ALL", "--open-mode=append", "--kill-on-bad-exit=1", *cpus, *cluster.srun],
    )
    # submitit has no other way to leave out a directive of its own.
    return re.sub(r"^#SBATCH --[\w-]+=None\n", "", text, flags=re.MULTILINE)
