"""An agenda on this machine: the workers that Slurm would start, one step at a time, on the devices at hand."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from s1hpc.errors import UserError, WorkError
from s1hpc.launch.commit import commit
from s1hpc.launch.pending import PendingWork
from s1hpc.launch.processes import frozen_python
from s1hpc.launch.status import RunStatus, local_status
from s1hpc.launch.submissions import Submission
from s1hpc.plan.machine import Machine
from s1hpc.plan.plan import Plan
from s1hpc.store.files import unique_id
from s1hpc.store.steps import Step
from s1hpc.worker import environment

POLL_SECONDS = 0.05
SHOW_SECONDS = 0.5
SAVING_SECONDS = 60
AMD_DRIVER = Path("/dev/kfd")


def this_machine() -> Machine:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not (shutil.which("nvidia-smi") or AMD_DRIVER.exists()):
        return Machine(cores)
    # Asked of torch, because a CPU build cannot use them, and in a child, because this process stays light.
    asking = [sys.executable, "-c", "import torch; print(torch.cuda.device_count())"]
    count = int(subprocess.run(asking, capture_output=True, text=True, check=True).stdout.split()[-1])
    visible = os.environ.get("HIP_VISIBLE_DEVICES") or os.environ.get("CUDA_VISIBLE_DEVICES")
    return Machine(cores, tuple(visible.split(",") if visible else map(str, range(count)))[:count])


def run_here(pending: PendingWork, machine: Machine, show: Callable[[RunStatus], None]) -> None:
    """Do the agenda. The caller holds the run's claim."""
    run = pending.plan.run
    commit(pending)
    if pending.todo:
        submission = Submission.new(run)
        submission.write(run, [])
        for step in pending.steps:
            _StepRunner(pending.plan, submission, machine, step).do(pending.todo[step.name], show)
    show(local_status(run))


class _StepRunner:
    def __init__(self, plan: Plan, submission: Submission, machine: Machine, step: Step) -> None:
        self.plan, self.submission, self.machine, self.step = plan, submission, machine, step
        self.slots = machine.slots(step.allocation)
        self.running: dict[int, list[subprocess.Popen[bytes]]] = {}

    def do(self, shards: list[int], show: Callable[[RunStatus], None]) -> None:
        waiting, shown = list(shards), 0.0
        together = min(len(self.slots), len(shards))
        try:
            while waiting or self.running:
                for slot, gpus in enumerate(self.slots):
                    if waiting and slot not in self.running:
                        self._start(slot, waiting.pop(0), gpus, together)
                time.sleep(POLL_SECONDS)
                for slot, ranks in list(self.running.items()):
                    codes = [rank.poll() for rank in ranks]
                    if any(codes):
                        self._fail(2 in codes)
                    if None not in codes:
                        del self.running[slot]
                if time.monotonic() - shown > SHOW_SECONDS:
                    show(local_status(self.plan.run))
                    shown = time.monotonic()
        finally:
            self._end_all(SAVING_SECONDS)

    def _start(self, slot: int, shard: int, gpus: tuple[str, ...], together: int) -> None:
        run, step = self.plan.run, self.step
        python, variables = frozen_python(self.plan.cluster, self.submission)
        ranks = max(len(gpus), 1) if step.allocation.nodes * step.allocation.tasks_per_node > 1 else 1
        if together * ranks > 1:  # A process on its own is best left to count the physical cores itself.
            variables.setdefault("OMP_NUM_THREADS", str(max(self.machine.cores // (together * ranks), 1)))
        variables.pop("HIP_VISIBLE_DEVICES", None)  # ROCm would obey it instead of the choice below.
        variables |= {
            "CUDA_VISIBLE_DEVICES": ",".join(gpus),
            environment.DEVICE: "cuda" if gpus else "cpu",
            environment.START: unique_id(),
            environment.RUNNER: str(os.getpid()),
        }
        if ranks > 1:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
            variables |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(ranks))
        command = [
            *python,
            "-m",
            "s1hpc",
            "work",
            step.name,
            f"--manifest={self.submission.manifest}",
            f"--shard={shard}",
        ]
        self.running[slot] = []
        for rank in range(ranks):
            log = run.logs / step.name / f"{self.submission.folder.name}_{shard}_{rank}_log.out"
            log.parent.mkdir(parents=True, exist_ok=True)
            own = dict.fromkeys(("RANK", "LOCAL_RANK") if ranks > 1 else (), str(rank))
            with log.open("ab") as output:
                process = subprocess.Popen(
                    command,
                    env=variables | own | {environment.LOG: str(log.relative_to(run.path))},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            self.running[slot].append(process)

    def _fail(self, users_fault: bool) -> None:
        self._end_all(5)
        now = next(step for step in local_status(self.plan.run).steps if step.name == self.step.name)
        log = f" (log: {now.log or self.plan.run.logs / now.name})"
        raise (
            UserError(now.cause)
            if users_fault and now.cause
            else WorkError(f"step {now.name} failed: {now.cause}{log}")
        )

    def _end_all(self, patience_seconds: float) -> None:
        """Let the workers save and stop; then, or at a second Ctrl-C, kill them and all that they started."""
        processes = [process for ranks in self.running.values() for process in ranks]
        self.running.clear()
        deadline = time.monotonic() + patience_seconds
        try:
            for process in processes:
                process.terminate()
            for process in processes:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(max(deadline - time.monotonic(), 0))
        finally:
            for process in processes:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
