"""Runs one of Slurm's command-line clients, for the launcher and the worker alike."""

import os
import re
import subprocess

from s1hpc.errors import WorkError

PATIENCE_SECONDS = 120
USER_DEFAULTS = ("SQUEUE_", "SACCT_", "SINFO_", "SCANCEL_")
"""Prefixes of variables, such as SQUEUE_PARTITION, that would hide jobs."""


class SlurmError(WorkError):
    """A client failed, which says nothing about any job."""


def run_client(*command: str, stdin: str | None = None) -> str:
    """Returns what the command prints."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith(USER_DEFAULTS)}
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
