"""Writes a commented cluster profile from what Slurm says of the site."""

import getpass
import json
import re
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from s1hpc.errors import UserError
from s1hpc.launch import slurm
from s1hpc.settings.base import Settings
from s1hpc.settings.cluster import Cluster
from s1hpc.slurm_client import SlurmError, run_client

GPU_MEMORY_GB = {"b200": 180, "gh200": 96, "h200": 141, "h100": 80, "a100": 40, "l40": 48, "a40": 48, "v100": 16}


@dataclass(frozen=True)
class NodeKind:
    """Nodes of one partition that are alike."""

    partition: str
    default: bool
    max_time: str | None
    cpus: int
    memory_mb: int
    gpus: int
    gpu_type: str | None


def node_kinds(sinfo: str) -> list[NodeKind]:
    kinds = []
    for line in sinfo.splitlines():
        partition, state, limit, cpus, memory, gres = line.split("|")
        gpu = re.search(r"\bgpu:(?:([^:,(]+):)?(\d+)\b", gres)
        if state == "up":
            sizes = int(cpus.rstrip("+")), int(memory.rstrip("+")), int(gpu[2]) if gpu else 0
            time = limit if limit[0].isdigit() else None
            kinds.append(NodeKind(partition.rstrip("*"), partition.endswith("*"), time, *sizes, gpu and gpu[1]))
    return kinds


def describe(kinds: list[NodeKind]) -> dict[str, Any]:
    """The settings for the partition with the best GPUs, and for the default one that has none."""
    mixed = {kind.partition for kind in kinds if not kind.gpus}
    cpu = max(kinds, key=lambda kind: (not kind.gpus, kind.default))
    gpu = max(kinds, key=lambda kind: (_memory_gb(kind) or 0, kind.gpus, kind.partition not in mixed, kind.default))
    nodes: dict[str, Any] = {"partition": gpu.partition, "max_time": gpu.max_time, "request": "none"}
    if gpu.gpus:
        types = {kind.gpu_type for kind in kinds if kind.partition == gpu.partition and kind.gpus}
        nodes |= {
            "request": "gres",
            "type": gpu.gpu_type if len(types) > 1 else None,
            "per_node": gpu.gpus,
            "memory_gb": _memory_gb(gpu),
            "cpus_per_gpu": min(max(gpu.cpus // gpu.gpus, 1), 12),
            # Sites hold a little of a node's memory back.
            "host_gb_per_gpu": max(int(0.9 * gpu.memory_mb / 1024 / gpu.gpus), 1),
        }
    memory = "none" if gpu.memory_mb <= 1 else None  # Slurm's default for nodes whose memory is not configured.
    return {"cpu": {"partition": cpu.partition, "max_time": cpu.max_time}, "gpu": nodes, "memory": memory}


def _memory_gb(kind: NodeKind) -> int | None:
    name = (kind.gpu_type or "").lower()
    if stated := re.search(r"(\d+)gb?\b", name):
        return int(stated[1])
    return next((size for model, size in GPU_MEMORY_GB.items() if model in name), None)


def _limits() -> tuple[dict[str, Any], list[str]]:
    """The limits of the user's default account, and remarks on the alternatives. Empty without accounting."""
    with suppress(SlurmError, StopIteration):
        user = getpass.getuser()
        default = run_client("sacctmgr", "-nP", "show", "user", user, "format=DefaultAccount").strip()
        listing = run_client(
            "sacctmgr", "-nP", "show", "assoc", f"user={user}", "format=Account,QOS,DefaultQOS,MaxSubmitJobs,MaxWall"
        )
        rows = [line.split("|") for line in listing.splitlines()]
        account, levels, level, jobs, wall = next(iter([row for row in rows if row[0] == default] or rows))
        name = level or ("normal" if "," in levels else levels)
        listing = run_client("sacctmgr", "-nP", "show", "qos", name, "format=MaxSubmitJobsPerUser,MaxWall")
        qos_jobs, _, qos_wall = listing.strip().partition("|")
        limits = {"account": None if default else account, "max_queued": int(qos_jobs or jobs or 0) or None}
        accounts = ", ".join(dict.fromkeys(row[0] for row in rows))
        return limits | {"max_time": qos_wall or wall}, [f"Your accounts: {accounts}. QOS of {account}: {levels}."]
    return {}, []


def profile_text() -> str:
    if not slurm.installed():
        raise UserError("Slurm is not installed here; run `s1hpc init` on the cluster's login node")
    kinds = node_kinds(run_client("sinfo", "-h", "--exact", "-o", "%P|%a|%l|%c|%m|%G"))
    if not kinds:
        raise UserError("sinfo shows no partition that is up; try again when one is")
    found, (limits, remarks) = describe(kinds), _limits()
    wall = limits.pop("max_time", None)
    for nodes in (found["cpu"], found["gpu"]):
        nodes["max_time"] = min(filter(None, (nodes["max_time"], wall)), key=_minutes, default=None)
    partitions = ", ".join(dict.fromkeys(kind.partition for kind in kinds))
    header = ["A cluster profile for s1hpc. Commented lines show the defaults.", f"Partitions: {partitions}.", *remarks]
    return "\n".join([*(f"# {line}" for line in header), *_lines(Cluster, found | limits), ""])


def _minutes(time: str) -> int:
    return Cluster.model_validate({"cpu": {"max_time": time}}).cpu.max_time or 0


def _lines(kind: type[Settings], found: dict[str, Any], indent: str = "") -> Iterator[str]:
    for name, field in kind.model_fields.items():
        yield from [] if indent else [""]
        if isinstance(field.default, Settings):
            yield f"{name}:"
            yield from _lines(type(field.default), found[name], "  ")
        else:
            yield from (f"{indent}# {line}" for line in textwrap.wrap(field.description or "", 110))
            known = found.get(name) is not None
            yield f"{indent}{'' if known else '# '}{name}: {json.dumps(found[name] if known else field.default)}"
