"""Getting a plan's hub models and data sets ahead of the jobs that read them."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from s1hpc.data.hub import Unavailable
from s1hpc.errors import UserError
from s1hpc.models.download import fetch_config
from s1hpc.models.files import hub_cache
from s1hpc.plan.plan import Plan
from s1hpc.store.steps import Step
from s1hpc.worker.hub_files import Download, downloads_of


def use_profile_cache(plan: Plan) -> None:
    """Look where the jobs will look."""
    for name in ("HF_HOME", "HF_HUB_CACHE", "HF_ENDPOINT"):
        if name in plan.cluster.env:
            os.environ[name] = str(plan.cluster.env[name])


def unknown_models(plan: Plan, steps: Iterable[Step]) -> list[str]:
    """The hub models of these steps that were planned without their configs."""
    models = [plan.models[step.name] for step in steps if step.name in plan.models]
    names = [model.name for model in models if model.files is None and not Path(model.name).is_absolute()]
    return list(dict.fromkeys(names))


def fetch_configs(plan: Plan, models: Iterable[str]) -> dict[str, str]:
    """Returns the cause for each model whose config could not be had."""
    use_profile_cache(plan)
    failures = {}
    for model in models:
        try:
            fetch_config(model, hub_cache(plan.cluster.env))
        except Unavailable:
            failures[model] = "neither the cache nor the hub provided its config.json"
        except UserError as error:
            failures[model] = str(error)
    return failures


def fetch(plan: Plan, announce: Callable[[str], None]) -> None:
    use_profile_cache(plan)
    steps = [step for step in plan.steps if step.stage in plan.stages]
    for download in downloads_of(steps):
        announce(download.name)
        download.fetch(plan.run)
    with plan.run.editing() as record:
        record.update({} if "job" in record else plan.record())
        record["fetched"] = sorted({*record.get("fetched", []), *(each.key for each in downloads_of(steps))})


def unfetched(plan: Plan, steps: Iterable[Step]) -> list[Download]:
    return [each for each in downloads_of(steps) if each.key not in plan.recorded.get("fetched", [])]


def offline(plan: Plan) -> bool:
    """Whether the jobs are to keep away from the hub."""
    steps = [step for step in plan.steps if step.stage in plan.stages]
    return plan.cluster.network != "compute" or ("fetched" in plan.recorded and not unfetched(plan, steps))
