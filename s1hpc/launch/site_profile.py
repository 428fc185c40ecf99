"""Writes a commented cluster profile from what Slurm says of the site."""

import getpass
import json
import re
import textwrap
from dataclasses import dataclass
from typing import Any

from s1hpc.errors import UserError
from s1hpc.launch import slurm
from s1hpc.settings.base import Settings
from s1hpc.settings.cluster import Cluster
from s1hpc.slurm_client import SlurmError, run_client

GPU_MEMORY_GB = {"b200": 180, "gh200": 96, "h200": 141, "h100": 80, "a100": 40, "l40": 48, "a40": 48, "v100": 16}
GPU_GRES = re.compile(r"\bgpu:(?:(?P<type>[^:,(]+):)?(?P<count>\d+)\b")
"""As in `gpu:8` and `gpu:h100:8(S:0-1)`."""
MOST_CPUS_PER_GPU = 12
USABLE_MEMORY_SHARE = 0.9
"""Sites hold a little of a node's memory back."""
UNCONFIGURED_MEMORY_MB = 1
"""What Slurm says of a node whose memory the site has not stated."""
COMMENT_WIDTH = 110


@dataclass(frozen=True, kw_only=True)
class NodeKind:
    """Nodes of one partition that are alike."""

    partition: str
    in_default_partition: bool
    max_time: str | None
    cpus: int
    memory_mb: int
    gpus: int
    gpu_type: str | None

    @property
    def gpu_memory_gb(self) -> int | None:
        """Guessed from the type's name, such as `a100_80gb` or `h100`."""
        name = (self.gpu_type or "").lower()
        stated = re.search(r"(\d+)gb?\b", name)
        if stated:
            return int(stated[1])
        for card, size in GPU_MEMORY_GB.items():
            if card in name:
                return size
        return None


@dataclass(frozen=True, kw_only=True)
class AccountLimits:
    """What the accounting database says of the account that the user's jobs will be charged to."""

    account: str | None
    """`None` if it is the user's default, which a profile need not name."""
    max_queued: int | None
    max_time: str
    """Empty if there is no limit."""
    remark: str
    """The alternatives, for the profile's header."""


def profile_text() -> str:
    if not slurm.installed():
        raise UserError("Slurm is not installed here; run `s1hpc init` on the cluster's login node")
    kinds = node_kinds(run_client("sinfo", "-h", "--exact", "-o", "%P|%a|%l|%c|%m|%G"))
    if not kinds:
        raise UserError("sinfo shows no partition that is up; try again when one is")
    settings = describe(kinds)
    partitions = ", ".join(dict.fromkeys(kind.partition for kind in kinds))
    header = ["# A cluster profile for s1hpc. Commented lines show the defaults.", f"# Partitions: {partitions}."]

    try:
        limits = _account_limits()
    except SlurmError:  # The site keeps no accounts.
        limits = None
    if limits:
        header.append(f"# {limits.remark}")
        settings["account"] = limits.account
        settings["max_queued"] = limits.max_queued
        for nodes in (settings["cpu"], settings["gpu"]):
            nodes["max_time"] = _shorter(nodes["max_time"], limits.max_time)
    return "\n".join([*header, *_yaml_lines(Cluster, settings), ""])


def node_kinds(sinfo: str) -> list[NodeKind]:
    """From lines of `partition|state|time limit|CPUs|memory|gres`. Partitions that are not up are left out."""
    kinds = []
    for line in sinfo.splitlines():
        partition, state, time_limit, cpus, memory, gres = line.split("|")
        if state != "up":
            continue
        gpus = 0
        gpu_type = None
        match = GPU_GRES.search(gres)
        if match:
            gpus = int(match["count"])
            gpu_type = match["type"]
        kind = NodeKind(
            partition=partition.rstrip("*"),
            in_default_partition=partition.endswith("*"),
            max_time=time_limit if time_limit[0].isdigit() else None,  # Otherwise it says "infinite".
            cpus=int(cpus.rstrip("+")),
            memory_mb=int(memory.rstrip("+")),
            gpus=gpus,
            gpu_type=gpu_type,
        )
        kinds.append(kind)
    return kinds


def describe(kinds: list[NodeKind]) -> dict[str, Any]:
    """The settings for the partition with the best GPUs, and for the default one that has none."""
    partitions_with_cpu_nodes = {kind.partition for kind in kinds if not kind.gpus}

    def fitness_for_cpu_steps(kind: NodeKind) -> tuple[bool, bool]:
        return kind.gpus == 0, kind.in_default_partition

    def fitness_for_gpu_steps(kind: NodeKind) -> tuple[int, int, bool, bool]:
        only_gpu_nodes = kind.partition not in partitions_with_cpu_nodes
        return kind.gpu_memory_gb or 0, kind.gpus, only_gpu_nodes, kind.in_default_partition

    cpu_nodes = max(kinds, key=fitness_for_cpu_steps)
    gpu_nodes = max(kinds, key=fitness_for_gpu_steps)
    return {
        "cpu": {"partition": cpu_nodes.partition, "max_time": cpu_nodes.max_time},
        "gpu": _gpu_settings(gpu_nodes, kinds),
        "memory": "none" if gpu_nodes.memory_mb <= UNCONFIGURED_MEMORY_MB else None,
    }


def _gpu_settings(nodes: NodeKind, kinds: list[NodeKind]) -> dict[str, Any]:
    settings: dict[str, Any] = {"partition": nodes.partition, "max_time": nodes.max_time}
    if not nodes.gpus:
        return settings | {"request": "none"}
    types_in_partition = {kind.gpu_type for kind in kinds if kind.partition == nodes.partition and kind.gpus}
    cpus_per_gpu = max(nodes.cpus // nodes.gpus, 1)
    usable_gb = USABLE_MEMORY_SHARE * nodes.memory_mb / 1024
    return settings | {
        "request": "gres",
        "type": nodes.gpu_type if len(types_in_partition) > 1 else None,
        "per_node": nodes.gpus,
        "memory_gb": nodes.gpu_memory_gb,
        "cpus_per_gpu": min(cpus_per_gpu, MOST_CPUS_PER_GPU),
        "host_gb_per_gpu": max(int(usable_gb / nodes.gpus), 1),
    }


def _account_limits() -> AccountLimits | None:
    """Of the user's default account, or else of the first. `None` for a user without any."""
    user = getpass.getuser()
    default_account = _sacctmgr_one("user", user, ["DefaultAccount"])["DefaultAccount"]
    associations = _sacctmgr("assoc", f"user={user}", ["Account", "QOS", "DefaultQOS", "MaxSubmitJobs", "MaxWall"])
    if not associations:
        return None
    association = next((each for each in associations if each["Account"] == default_account), associations[0])
    qos = _sacctmgr_one("qos", _default_qos(association), ["MaxSubmitJobsPerUser", "MaxWall"])

    # A limit of the QOS goes before the association's.
    max_queued = int(qos["MaxSubmitJobsPerUser"] or association["MaxSubmitJobs"] or 0)
    accounts = ", ".join(dict.fromkeys(each["Account"] for each in associations))
    return AccountLimits(
        account=None if default_account else association["Account"],
        max_queued=max_queued if max_queued > 0 else None,
        max_time=qos["MaxWall"] or association["MaxWall"],
        remark=f"Your accounts: {accounts}. QOS of {association['Account']}: {association['QOS']}.",
    )


def _default_qos(association: dict[str, str]) -> str:
    if association["DefaultQOS"]:
        return association["DefaultQOS"]
    if "," in association["QOS"]:
        return "normal"
    return association["QOS"]


def _sacctmgr(entity: str, selection: str, columns: list[str]) -> list[dict[str, str]]:
    listing = run_client("sacctmgr", "-nP", "show", entity, selection, f"format={','.join(columns)}")
    return [dict(zip(columns, line.split("|"), strict=True)) for line in listing.splitlines() if line]


def _sacctmgr_one(entity: str, name: str, columns: list[str]) -> dict[str, str]:
    """Every column is empty if there is no such entity."""
    rows = _sacctmgr(entity, name, columns)
    if not rows:
        return dict.fromkeys(columns, "")
    return rows[0]


def _shorter(*time_limits: str | None) -> str | None:
    return min((limit for limit in time_limits if limit), key=_minutes, default=None)


def _minutes(time_limit: str) -> int:
    return Cluster.model_validate({"cpu": {"max_time": time_limit}}).cpu.max_time or 0


def _yaml_lines(section: type[Settings], found: dict[str, Any], indent: str = "") -> list[str]:
    """Each setting under its description: with the value that was found, or else commented out with its default."""
    lines = []
    for name, field in section.model_fields.items():
        if not indent:
            lines.append("")
        if isinstance(field.default, Settings):
            lines.append(f"{name}:")
            lines += _yaml_lines(type(field.default), found[name], indent="  ")
            continue
        for line in textwrap.wrap(field.description or "", COMMENT_WIDTH):
            lines.append(f"{indent}# {line}")
        if found.get(name) is None:
            lines.append(f"{indent}# {name}: {json.dumps(field.default)}")
        else:
            lines.append(f"{indent}{name}: {json.dumps(found[name])}")
    return lines
