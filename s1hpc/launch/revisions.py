"""Pins a run's hub models and data sets to the commits that the hub names now, before any step reads them."""

import logging
from collections.abc import Iterable
from functools import partial

from s1hpc.data.hub import Repository, Unavailable
from s1hpc.errors import UserError
from s1hpc.launch import downloads
from s1hpc.models.download import has_weights
from s1hpc.plan.machine import ONE_PROCESS
from s1hpc.plan.plan import Plan
from s1hpc.store.steps import Step
from s1hpc.worker.hub_files import Download, downloads_of

log = logging.getLogger(__name__)


def pin_for_work(plan: Plan, steps: list[Step]) -> None:
    """For steps that are about to start. Those that keep away from the hub can only use what the cache has."""
    on_compute_nodes = plan.machine is None or plan.machine is ONE_PROCESS
    offline = on_compute_nodes and plan.cluster.network != "compute"
    offline_by_profile = str(plan.cluster.env.get("HF_HUB_OFFLINE")).lower() in ("1", "true", "on", "yes")
    offline_by_setup = any("HF_HUB_OFFLINE=1" in line for line in plan.cluster.setup)
    outdated = pin_latest(plan, steps, ask=not (offline or offline_by_profile or offline_by_setup))
    if plan.machine is None:
        # Jobs that would have found everything in the cache still do, in case their nodes have no network.
        for download in outdated:
            log.warning(f"{download.name} has changed on the hub; downloading what is new.")
            download.fetch(plan.run)


def pin_latest(plan: Plan, steps: Iterable[Step], ask: bool = True) -> list[Download]:
    """Ask the hub once for each repository that has no pin yet. Returns the downloads whose cached copy is outdated.

    Without an answer, the first step to read the repository pins the commit in its cache. A task of a user's own script
    pins that at once, or each of the others would wait for the hub in turn while holding the run's claim.
    """
    pins = plan.run.record()["revisions"] if plan.run.exists else {}
    unpinned: dict[Repository, list[Download]] = {}
    for download in downloads_of(steps):
        repository = Repository.named(download.kind, download.name)
        if repository.pin_name not in pins and not repository.is_at_commit:
            unpinned.setdefault(repository, []).append(download)
    if unpinned and plan.machine is not ONE_PROCESS:  # In a user's script, its own variables come first.
        downloads.use_profile_cache(plan)

    outdated = []
    for repository, wanted in unpinned.items():
        cached = repository.cached_snapshot()
        commit = None
        try:
            if ask:
                commit = repository.refresh()
        except Unavailable:
            ask = False  # One wait for the network is enough.
        except UserError:
            pass  # The cache may have it all the same. If not, the download says what is wrong.
        if commit:
            plan.run.pin(repository.pin_name, partial(str, commit))
        if cached and not commit:
            log.warning(f"No word from the hub on {repository.name}; taking the cached copy, commit {cached.name[:8]}.")
            if plan.machine is ONE_PROCESS and cached.is_dir():
                plan.run.pin(repository.pin_name, partial(str, cached.name))
        elif cached and cached.name != commit:
            outdated += [download for download in wanted if not download.with_weights or has_weights(cached)]
    return outdated
