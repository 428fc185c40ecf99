"""Hands a finished script to sbatch: to try it, or to queue it."""

import io
import os
import re
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path

from submitit import SlurmExecutor
from submitit.core.utils import FailedJobError, FailedSubmissionError

from s1hpc.errors import UserError
from s1hpc.launch.submissions import SbatchCall
from s1hpc.slurm_client import SlurmError, one_line, run_client
from s1hpc.store.steps import Step

QUEUE_FULL = "MaxSubmitJob"
"""In the names of the limits on a user's queued jobs, which sbatch gives as its reason."""
JOB_VARIABLES = re.compile(
    r"(SLURM_(?!CONF)|SLURMD_|SRUN_|SUBMITIT_|PMIX?_|MASTER_).*|(LOCAL_)?(RANK|WORLD_SIZE)|CUDA_VISIBLE_DEVICES"
)
"""What a job from which the user submits has set, and the new job must not inherit."""
IRREGULAR_VARIABLES = {"time": "SBATCH_TIMELIMIT", "mem": "SBATCH_MEM_PER_NODE", "array": "SBATCH_ARRAY_INX"}
"""The variable for any other option, such as `--cpus-per-task`, is its name in capitals: `SBATCH_CPUS_PER_TASK`."""
RIVAL_VARIABLES = (
    {"SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_GPU"},
    {"SBATCH_GRES", "SBATCH_GPUS", "SBATCH_GPUS_PER_NODE", "SBATCH_GPUS_PER_TASK"},
    {"SBATCH_REQUEUE", "SBATCH_NO_REQUEUE"},
)
"""Each set holds different ways to ask for one thing."""


@dataclass(frozen=True, kw_only=True)
class SbatchScript:
    step: Step
    call: SbatchCall
    text: str

    def refusal(self) -> str | None:
        """What `sbatch --test-only` has against it."""
        try:
            run_client(*self._command(), "--test-only", stdin=self.text)
        except SlurmError as error:
            return self._explain(str(error).removeprefix("env failed: "))
        return None

    def queue(self, log_folder: Path, dependencies: list[str]) -> str:
        """Returns the job's id."""
        command = self._command()
        if dependencies:
            command.append(f"--dependency={','.join(dependencies)}")
        log_folder.mkdir(parents=True, exist_ok=True)
        try:
            with redirect_stderr(io.StringIO()):  # submitit prints what it also raises.
                return _SbatchSubmitter(log_folder).submit_script(self.text, command)
        except (FailedJobError, FailedSubmissionError) as error:
            raise UserError(f"{self._explain(str(error))}; nothing was left in the queue") from error

    def _command(self) -> list[str]:
        """sbatch, without the variables of a surrounding job or those that would beat the script's directives."""
        overriding = self._overriding_variables()
        unwanted = [name for name in os.environ if name in overriding or JOB_VARIABLES.fullmatch(name)]
        return ["env", *(f"--unset={name}" for name in unwanted), "sbatch"]

    def _overriding_variables(self) -> set[str]:
        variables = set()
        for option in re.findall(r"^#SBATCH --([\w-]+)", self.text, re.MULTILINE):
            regular = "SBATCH_" + option.upper().replace("-", "_")
            variables.add(IRREGULAR_VARIABLES.get(option, regular))
        for rivals in RIVAL_VARIABLES:
            if variables & rivals:
                variables |= rivals
        return variables

    def _explain(self, complaint: str) -> str:
        if QUEUE_FULL in complaint:
            fix = "set max_queued in the cluster profile, so that shards are packed to fit"
        else:
            fix = f"check {self.step.stage}.resources and the cluster profile, which `s1hpc init` writes"
        return f"Slurm refuses step {self.step.name} ({one_line(complaint)}); {fix}"


class _SbatchSubmitter(SlurmExecutor):
    """Submits a finished script. With no pickle to deliver afterwards, a job is whole from the moment it is queued."""

    def submit_script(self, text: str, sbatch: list[str]) -> str:
        self._sbatch = sbatch
        return str(self._submit_command(text).job_id)

    def _make_submission_file_text(self, command: str, uid: str) -> str:
        return command

    def _make_submission_command(self, submission_file_path: Path) -> list[str]:
        return [*self._sbatch, str(submission_file_path)]
