"""Several runs side by side: their names, the settings in which they differ, and seeds averaged."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from s1hpc.report.cells import Cell, GradedReply
from s1hpc.report.reading import Snapshot
from s1hpc.store.files import digest
from s1hpc.store.run import Run

NOT_EXPERIMENTAL = {"report", "resources", "shards", "share"}
"""A setting with one of these in its dotted key cannot change a score."""


def snapshots(runs: Sequence[Run]) -> list[Snapshot]:
    """Each run once, named by as much of its path as tells it from the others."""
    by_path = {run.path: run for run in runs}
    depth = 1
    while len({path.parts[-depth:] for path in by_path}) < len(by_path):
        depth += 1
    return [Snapshot(run, name="/".join(path.parts[-depth:])) for path, run in by_path.items()]


def flatten(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under the dotted keys that `--set` takes."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = value
    return flat


def differences(runs: Sequence[Snapshot]) -> dict[str, dict[str, Any]]:
    """For each run, its value of every setting that is not the same in all."""
    jobs = {run.name: flatten(run.job) for run in runs}
    all_keys: list[str] = []
    for job in jobs.values():
        all_keys += job
    differing: dict[str, dict[str, Any]] = {name: {} for name in jobs}
    for key in dict.fromkeys(all_keys):
        distinct_values = {digest(job.get(key)) for job in jobs.values()}
        if len(distinct_values) > 1 and NOT_EXPERIMENTAL.isdisjoint(key.split(".")):
            for name, job in jobs.items():
                differing[name][key] = job.get(key)
    return differing


def seed_groups(settings: dict[str, dict[str, Any]]) -> dict[str, str]:
    """The group's name, for each run that differs from some other only in its seeds."""
    alike = defaultdict(list)
    for name, values in settings.items():
        without_seeds = {key: value for key, value in values.items() if key.split(".")[-1] != "seed"}
        alike[digest(without_seeds)].append(name)

    groups = {}
    for names in alike.values():
        distinct_seeds = {digest(settings[name]) for name in names}
        if len(names) > 1 and len(distinct_seeds) == len(names):
            first, *others = names
            noun = "seed" if len(others) == 1 else "seeds"
            groups.update(dict.fromkeys(names, f"{first} and {len(others)} more {noun}"))
    return groups


def average_seeds(cells: Sequence[Cell], groups: dict[str, str]) -> dict[Cell, list[Cell]]:
    """One cell for each group, in which every seed's answers are further samples, and the cells that went into it."""
    alike = defaultdict(list)
    for cell in cells:
        group = groups.get(cell.run, cell.run)
        alike[group, cell.model, cell.benchmark, cell.setting].append(cell)

    averaged = {}
    for seeds in alike.values():
        first = seeds[0]
        if first.run in groups:
            averaged[_pool(seeds, groups[first.run])] = seeds
        else:
            averaged[first] = seeds
    return averaged


def _pool(seeds: Sequence[Cell], name: str) -> Cell:
    answers: list[GradedReply] = []
    for cell in seeds:
        answers += cell.answers
    return replace(seeds[0], run=name, samples=sum(cell.samples for cell in seeds), answers=answers)
