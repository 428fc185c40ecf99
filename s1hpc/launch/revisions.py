"""Pins a run's hub models and data sets to the commits that the hub names now, before any step reads them."""

import logging
from collections.abc import Iterable
from pathlib import Path

from s1hpc.data.hub import Busy, Repository, Unavailable
from s1hpc.errors import UserError
from s1hpc.launch.downloads import use_profile_cache
from s1hpc.models.download import has_weights
from s1hpc.plan.machine import ONE_PROCESS
from s1hpc.plan.plan import Plan
from s1hpc.store.run import Run
from s1hpc.store.steps import Step
from s1hpc.worker.hub_files import Download, downloads_of

log = logging.getLogger(__name__)
SHORT_COMMIT = 8


def pin_for_work(plan: Plan, steps: list[Step]) -> None:
    """For steps that are about to start. Those that keep away from the hub can only use what the cache has."""
    outdated = pin_latest(plan, steps, ask=not _steps_stay_offline(plan))
    is_for_slurm = plan.machine is None
    if is_for_slurm:
        # Jobs that would have found everything in the cache still do, in case their nodes have no network.
        for download in outdated:
            log.warning(f"Bringing the cached copy of {download.name} up to date.")
            download.fetch(plan.run)


def _steps_stay_offline(plan: Plan) -> bool:
    cluster = plan.cluster
    on_compute_nodes = plan.machine is None or _is_in_users_script(plan)
    if on_compute_nodes and cluster.network != "compute":
        return True
    if str(cluster.env.get("HF_HUB_OFFLINE")).lower() in ("1", "true", "on", "yes"):
        return True
    return any("HF_HUB_OFFLINE=1" in line for line in cluster.setup)


def _is_in_users_script(plan: Plan) -> bool:
    return plan.machine is ONE_PROCESS


def pin_latest(plan: Plan, steps: Iterable[Step], ask: bool = True) -> list[Download]:
    """Ask the hub once for each repository that has no pin yet. Returns the downloads that are to be updated."""
    unpinned = _unpinned(plan.run, steps)
    if unpinned and not _is_in_users_script(plan):  # A script's own variables come before the profile's.
        use_profile_cache(plan)

    outdated = []
    for repository, downloads in unpinned.items():
        cached = repository.cached_snapshot()  # Before asking, which points the cache at the hub's commit.
        may_lack_small_files = repository.kind == "model" and not repository.is_listed
        latest = None
        if ask:
            try:
                latest = repository.refresh()
            except (Unavailable, Busy):
                ask = False  # One wait for the network is enough.
            except UserError:
                pass  # The cache may have it all the same. If not, the download says what is wrong.

        if latest:
            _pin(plan.run, repository, latest)
            if cached and (cached.name != latest or may_lack_small_files):
                outdated += _held_by(cached, downloads)
        elif cached:
            _take_cached(plan, repository, cached)
    return outdated


def _unpinned(run: Run, steps: Iterable[Step]) -> dict[Repository, list[Download]]:
    """The repositories whose commit neither the job nor the run names, each with what the steps read of it."""
    pins = run.record()["revisions"] if run.exists else {}
    unpinned: dict[Repository, list[Download]] = {}
    for download in downloads_of(steps):
        repository = Repository.named(download.kind, download.name)
        if repository.pin_name not in pins and not repository.is_at_commit:
            unpinned.setdefault(repository, []).append(download)
    return unpinned


def _held_by(snapshot: Path, downloads: list[Download]) -> list[Download]:
    """A snapshot may hold only a model's small files. Weights that it never had are left for a job to download."""
    return [download for download in downloads if not download.with_weights or has_weights(snapshot)]


def _take_cached(plan: Plan, repository: Repository, snapshot: Path) -> None:
    """Without an answer from the hub, the first step to read the repository pins the commit in its own cache.

    A task of a user's script pins it at once. Otherwise each of the other tasks would wait for the hub in turn, while
    holding the run's claim.
    """
    commit = snapshot.name
    log.warning(f"No word from the hub on {repository.name}; taking the cached copy, commit {commit[:SHORT_COMMIT]}.")
    if _is_in_users_script(plan) and snapshot.is_dir():
        _pin(plan.run, repository, commit)


def _pin(run: Run, repository: Repository, commit: str) -> None:
    run.pin(repository.pin_name, lambda: commit)
