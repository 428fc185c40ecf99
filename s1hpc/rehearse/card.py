"""A rehearsal's first job, where the profile lacks the card or its memory: it looks at one GPU."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from s1hpc.cards import find_card
from s1hpc.launch import checks
from s1hpc.launch.filling import fill_in
from s1hpc.launch.scripts import named_cluster
from s1hpc.launch.site_facts import differ, gpu_kinds, read_partitions
from s1hpc.plan.plan import Plan
from s1hpc.rehearse.plan import rehearsed_steps
from s1hpc.settings.cluster import Cluster, holds
from s1hpc.settings.files import shipped
from s1hpc.settings.layers import CLUSTERS
from s1hpc.settings.validation import validate
from s1hpc.store.files import read_json

MEMORY = "gpu.memory_gb"


@dataclass(frozen=True, kw_only=True)
class SeenCard:
    name: str
    memory_gb: int
    """As it is sold."""

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(**read_json(path))


def should_look(plan: Plan) -> bool:
    """If the plan cannot do without it, or if the profile can keep what is found."""
    if plan.machine or plan.cluster.device == "cpu":
        return False
    if MEMORY in plan.cluster.undecided:
        return True
    return (_lacks_name(plan) or _lacks_memory(plan)) and _obstacle(plan) is None


def keep_in_profile(plan: Plan, card: SeenCard) -> str:
    """Returns what was done, for the rehearsal's table."""
    values = _new_values(plan, card)
    in_words = " and ".join(f"gpu.{key}: {value}" for key, value in values.items())
    obstacle = _obstacle(plan)
    if obstacle is None:
        path = plan.files["cluster"]["path"]
        if fill_in(Path(path), "gpu", values):
            return f"wrote {in_words} to {path}"
        obstacle = "its layout does not allow it"
    return f"used {in_words}; not written to the profile, since {obstacle}"


def planned_for(plan: Plan, card: SeenCard) -> Plan:
    """The card's memory decides how many GPUs each step asks for."""
    found = {f"cluster.gpu.{key}": value for key, value in _new_values(plan, card).items()}
    request = replace(plan.request, settings={**plan.request.settings, **found})
    return checks.sized(replace(plan, request=request))


def _new_values(plan: Plan, card: SeenCard) -> dict[str, str | int]:
    values: dict[str, str | int] = {}
    if _lacks_name(plan):
        values["card"] = card.name
    if _lacks_memory(plan):
        values["memory_gb"] = card.memory_gb
    return values


def _lacks_name(plan: Plan) -> bool:
    gpu = plan.cluster.gpu
    return gpu.card is None and find_card(gpu.type or "") is None and not _is_given(plan, "gpu.card")


def _lacks_memory(plan: Plan) -> bool:
    return plan.cluster.gpu.memory_gb == Cluster().gpu.memory_gb and not _is_given(plan, MEMORY)


def _is_given(plan: Plan, key: str) -> bool:
    """In the profile, in one that it extends, or by the command."""
    return holds(plan.files["cluster"].get("settings", {}), key) or f"cluster.{key}" in plan.request.settings


def _obstacle(plan: Plan) -> str | None:
    """Why what is found cannot go into the profile."""
    file = plan.files["cluster"]
    if "path" not in file or not _is_users_own(Path(file["path"])):
        return "it is not a file of your own"
    written = validate(Cluster, file["settings"])
    in_other_partition = any(step.allocation.partition for step in rehearsed_steps(plan))
    if in_other_partition or _wanted_nodes(written) != _wanted_nodes(plan.cluster):
        return "this rehearsal asks for other nodes than it does"
    if _may_get_other_cards(written, named_cluster(rehearsed_steps(plan)[0], written)):
        return "the nodes differ, as far as Slurm tells, and no gpu.type or constraint chooses among them"
    return None


def _is_users_own(path: Path) -> bool:
    if path in shipped(CLUSTERS).values() or not path.is_file():
        return False
    writable = os.access(path, os.W_OK) and os.access(path.resolve().parent, os.W_OK)
    return writable and path.stat().st_uid == os.getuid()


def _wanted_nodes(cluster: Cluster) -> dict[str, str]:
    """What decides which cards a job gets."""
    options = {"partition": cluster.gpu.partition, "type": cluster.gpu.type} | cluster.sbatch | cluster.gpu.sbatch
    names = ("partition", "type", "constraint", "gres", "nodelist")
    return {name: str(options[name]) for name in names if options.get(name)}


def _may_get_other_cards(cluster: Cluster, slurm_cluster: str | None) -> bool:
    """Also where Slurm shows no node that fits."""
    wanted = _wanted_nodes(cluster)
    if "nodelist" in wanted:
        return False
    partitions = read_partitions(slurm_cluster)
    if "partition" in wanted:
        partitions = [each for each in partitions if each.name in wanted["partition"].split(",")]
    kinds = gpu_kinds(partitions)
    if cluster.gpu.request == "none":  # Slurm knows of no GPUs there.
        kinds = [kind for partition in partitions for kind in partition.kinds]
    if "type" in wanted:
        kinds = [kind for kind in kinds if kind.gpu_type == wanted["type"]]
    if "constraint" in wanted and "|" not in wanted["constraint"]:
        features = set(wanted["constraint"].split("&"))
        kinds = [kind for kind in kinds if features <= set(kind.features)]
    return not kinds or differ(kinds)
