"""Runs one of Slurm's command-line clients, for the launcher and the worker alike."""

import os
import re
import subprocess

from s1hpc.errors import WorkError

PATIENCE_SECONDS = 120
USER_DEFAULTS = ("SQUEUE_", "SACCT_", "SINFO_", "SCANCEL_")
"""Prefixes of variables, such as SQUEUE_PARTITION, that would hide jobs."""
CLUSTER_VARIABLES = ("SBATCH_CLUSTERS", "SLURM_CLUSTERS")
"""They send sbatch, or every client, to another cluster than this machine's. The first beats the second."""


class SlurmError(WorkError):
    """A client failed, which says nothing about any job."""


class JobId(str):
    """`123` for a job or a whole array, `123_4` for its task 4, and `123_4@name` on a cluster that was named."""

    @classmethod
    def on(cls, cluster: str | None, number: str) -> "JobId":
        return cls(f"{number}@{cluster}" if cluster else number)

    @property
    def number(self) -> str:
        """As Slurm writes it, without the cluster."""
        return self.partition("@")[0]

    @property
    def cluster(self) -> str | None:
        """`None` for this machine's own."""
        if "@" not in self:
            return None
        return self.partition("@")[2]

    @property
    def whole(self) -> "JobId":
        """The id that `sbatch` gave: the array's for one of its tasks, and otherwise the job's own."""
        return JobId.on(self.cluster, self.number.partition("_")[0])

    @property
    def task_index(self) -> int | None:
        index = self.number.partition("_")[2]
        return int(index) if index.isdigit() else None

    def task(self, index: int) -> "JobId":
        return JobId.on(self.cluster, f"{self.number}_{index}")


def run_on(cluster: str | None, client: str, *arguments: str) -> str:
    """Ask the cluster of that name, or else this machine's own, whichever the user's variables name."""
    options = [f"--clusters={cluster}"] if cluster else []
    return run_client(client, *options, *arguments, unset=CLUSTER_VARIABLES)


def run_client(*command: str, stdin: str | None = None, unset: tuple[str, ...] = ()) -> str:
    """Returns what the command prints."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith(USER_DEFAULTS + unset)}
    variables["SLURM_BITSTR_LEN"] = "0"  # Otherwise long ranges of array tasks are cut short.
    try:
        finished = subprocess.run(
            command,
            input=stdin,
            env=variables,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PATIENCE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SlurmError(f"{command[0]} failed: {error}") from error
    if finished.returncode != 0:
        raise SlurmError(f"{command[0]} failed: {one_line(finished.stderr or finished.stdout)}")
    return finished.stdout


def one_line(message: str) -> str:
    """A client's complaint, without the `sbatch: error: ` before each of its lines."""
    lines = [line for line in message.splitlines() if line.strip()]
    return "; ".join(re.sub(r"^\w+: error: ", "", line).strip() for line in lines)
