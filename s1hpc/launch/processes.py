"""Starts a submission's copy of s1hpc on this machine, outside any job."""

import os
import subprocess
import sys
from pathlib import Path

from s1hpc.launch.submissions import Submission
from s1hpc.settings.cluster import Cluster
from s1hpc.worker import environment


def variables_for(submission: Submission, cluster: Cluster) -> dict[str, str]:
    """This process's variables and the profile's, without those of a job that this process may be part of."""
    variables = {}
    for name, value in os.environ.items():
        if name.startswith("SLURM_CONF") or not name.startswith("SLURM_"):
            variables[name] = value
    for name, setting in cluster.env.items():
        variables[name] = str(setting)

    python_path = [str(submission.code)]
    if os.environ.get("PYTHONPATH"):
        python_path.append(os.environ["PYTHONPATH"])
    variables["PYTHONPATH"] = os.pathsep.join(python_path)
    return variables


def start_module(
    module: str, arguments: list[str], variables: dict[str, str], run_path: Path, log: Path
) -> subprocess.Popen[bytes]:
    """In a session of its own, which a Ctrl-C in the terminal or the end of a login does not reach."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as output:
        return subprocess.Popen(
            # -P keeps a checkout in the working directory from being imported instead of the copy.
            [sys.executable, "-u", "-P", "-m", module, *arguments],
            env=variables | {environment.LOG: str(log.relative_to(run_path))},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
