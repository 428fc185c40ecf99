"""Finding a run from its name, in the folder of runs that a cluster profile sets."""

from pathlib import Path

from s1hpc.settings.layers import CLUSTERS, default_profile, expanded, locate, read_layers
from s1hpc.store.run import Run


def runs_folder(profile: str | Path | None = None, override: object = None) -> Path:
    """Where new runs are made: the `override`, or else the profile's `runs`."""
    profile = profile or default_profile()
    settings = {}
    if profile:
        settings = read_layers(locate(str(profile), CLUSTERS, Path.cwd()), CLUSTERS)
    return expanded(str(override or settings.get("runs") or "runs"))


def named_run(name: str | Path, profile: str | Path | None = None) -> Run:
    """A run by its folder, or else by its name among the runs."""
    by_folder = Run(name)
    if by_folder.exists:
        return by_folder
    by_name = Run(runs_folder(profile) / name)
    if by_name.exists:
        return by_name
    return by_folder
