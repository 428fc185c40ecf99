"""Starts a submission's copy of s1hpc on this machine, outside any job."""

import os
import re
import sys

from s1hpc.launch.submissions import Submission
from s1hpc.settings.cluster import Cluster


def frozen_python(cluster: Cluster, submission: Submission) -> tuple[list[str], dict[str, str]]:
    """The command and environment that start a submission's copy of s1hpc on this machine, outside any job."""
    variables = {name: value for name, value in os.environ.items() if not re.match(r"SLURM_(?!CONF)", name)}
    variables |= {name: str(value) for name, value in cluster.env.items()}
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(submission.code), os.environ.get("PYTHONPATH")]))
    return [sys.executable, "-u", "-P"], variables
