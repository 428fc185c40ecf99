"""What Slurm knows of a site: its partitions and their nodes, and the user's accounts and QOS."""

import getpass
import re
from dataclasses import dataclass, field

from pydantic import TypeAdapter

from s1hpc.cards import SIZES_GB, find_card, possible_memory_gb, stated_memory_gb
from s1hpc.settings.base import Minutes
from s1hpc.settings.cluster import QosLimits, lowest
from s1hpc.slurm_client import SlurmError, run_client, run_on

GPU_GRES = re.compile(r"(?:^|,)gpu:(?:(?P<type>[^:,(]+):)?(?P<count>\d+)\b")
"""As in `gpu:8` and `gpu:h100:8(S:0-1)`."""
SPECIAL_PURPOSE = re.compile(
    r"debug|dbg|devel|interac|xfer|transfer|visu|urgent|realtime"
    r"|(?<![a-z])(dev|test|testing|copy|dtn|vis|viz|login|compil|compile|archive)(?![a-z])"
)
"""In the name of a partition or QOS that is not meant for everyday work. Slurm has no mark for that."""
PREEMPTIBLE = re.compile(r"requeue|preempt|scaveng|killable|(?<![a-z])spot(?![a-z])")
SINFO_FORMAT = "%P|%a|%l|%c|%m|%G|%f"
NOTHING = ("", "(null)", "N/A")
Record = dict[str, str]


@dataclass(frozen=True, kw_only=True)
class NodeKind:
    """Nodes of one partition that are alike. One with two types of GPU counts as two kinds."""

    cpus: int
    memory_mb: int
    gpus: int
    gpu_type: str | None
    features: list[str]

    @property
    def gpu_features(self) -> list[str]:
        """Those that tell of the GPUs, such as `v100-32g` and `GPU_MEM:32GB`, but not `mem-512g`."""
        return [each for each in self.features if find_card(each) or re.search("gpu|vram", each.lower())]

    @property
    def gpu_names(self) -> list[str]:
        if self.gpu_type is None:
            return self.gpu_features
        return [self.gpu_type, *self.gpu_features]

    @property
    def card(self) -> str | None:
        return next((name for name in self.gpu_names if find_card(name)), None)

    @property
    def gpu_memory_gb(self) -> int | None:
        """Only if the type or a feature states it. More than the card can have is the host's, as in `h100_512g`."""
        card = find_card(self.card or "")
        most = max(map(max, SIZES_GB.values()))
        if card and card.name in SIZES_GB:
            most = max(SIZES_GB[card.name])
        stated = filter(None, map(stated_memory_gb, self.gpu_names))
        return next((size for size in stated if size <= most), None)


@dataclass(frozen=True, kw_only=True)
class Qos:
    limits: QosLimits
    preemptible: bool = False


@dataclass(frozen=True, kw_only=True)
class Association:
    account: str
    lineage: list[str]
    """The account and those above it."""
    partition: str | None
    """The only one in which it holds."""
    qos: list[str]
    default_qos: str
    limits: QosLimits


@dataclass(kw_only=True)
class Partition:
    name: str
    is_default: bool
    max_time: int | None
    kinds: list[NodeKind] = field(default_factory=list)
    rules: Record = field(default_factory=dict)
    """As `scontrol show partition` gives them."""
    preemptible: bool = False
    whole_nodes: bool = False
    """Whether each job gets all CPUs and GPUs of its nodes."""

    @property
    def takes_ordinary_jobs(self) -> bool:
        restricted = "YES" in (self.rules.get("RootOnly"), self.rules.get("ReqResv"))
        return not restricted and int(self.rules.get("MinNodes", 0)) <= 1

    def admitted_qos(self, association: Association) -> list[str]:
        """Those under which the association may submit here. Empty if it may not."""
        if association.partition not in (None, self.name) or not self._admits("Accounts", association.lineage):
            return []
        return [qos for qos in association.qos if self._admits("Qos", [qos])]

    def _admits(self, what: str, names: list[str]) -> bool:
        """scontrol shows `DenyAccounts` in the place of `AllowAccounts` where it is in force, and so for QOS."""
        denied = self.rules.get(f"Deny{what}", "").lower().split(",")
        allowed = self.rules.get(f"Allow{what}", "all").lower().split(",")
        if set(names) & set(denied):
            return False
        return allowed == ["all"] or bool(set(names) & set(allowed))

    def limit(self, rule: str) -> int | None:
        """Of a rule such as `MaxMemPerNode`."""
        value = self.rules.get(rule, "")
        return int(value) if value.isdigit() else None


@dataclass(frozen=True, kw_only=True)
class Site:
    partitions: list[Partition]
    """Those that are up, and open to the user's groups."""
    associations: list[Association] = field(default_factory=list)
    """Empty where the site keeps no accounts."""
    default_account: str | None = None
    qos: dict[str, Qos] = field(default_factory=dict)
    accounting_fault: str | None = None

    def is_open(self, partition: Partition) -> bool:
        if not partition.takes_ordinary_jobs:
            return False
        return not self.associations or any(partition.admitted_qos(each) for each in self.associations)

    def limits_of(self, partition: Partition) -> QosLimits:
        """Its own, and those of the QOS that is attached to it, which hold whatever the job's QOS is."""
        attached = self.qos.get(partition.rules.get("QoS", ""), Qos(limits=QosLimits())).limits
        return QosLimits(max_time=lowest(partition.max_time, attached.max_time), max_queued=attached.max_queued)


def sounds_special(name: str) -> bool:
    return SPECIAL_PURPOSE.search(name.lower()) is not None


def sounds_preemptible(name: str) -> bool:
    return PREEMPTIBLE.search(name.lower()) is not None


def gpu_kinds(partitions: list[Partition]) -> list[NodeKind]:
    return [kind for partition in partitions for kind in partition.kinds if kind.gpus]


def differ(kinds: list[NodeKind]) -> bool:
    """Whether their cards may differ. Where no name tells a card and its memory, another build may have another."""
    if all(kind.gpu_names for kind in kinds):
        if len({tuple(kind.gpu_names) for kind in kinds}) > 1:
            return True
        if all(kind.gpu_memory_gb or len(possible_memory_gb(kind.card or "")) == 1 for kind in kinds):
            return False
    return len({(kind.gpus, kind.cpus) for kind in kinds}) > 1


def read_partitions(cluster: str | None = None) -> list[Partition]:
    """Without their rules. By default, of the cluster that Slurm's commands ask."""
    options = ["-h", "--exact", "-o", SINFO_FORMAT]
    if cluster:
        return parse_sinfo(run_on(cluster, "sinfo", *options))
    return parse_sinfo(run_client("sinfo", *options))


def read_site() -> Site:
    config = dict(re.findall(r"^(\w+) *= (.*)$", run_client("scontrol", "show", "config"), re.MULTILINE))
    partitions = read_partitions()
    _add_rules(partitions, by_tier=config["PreemptType"] == "preempt/partition_prio")
    for partition in partitions:
        partition.whole_nodes = gives_whole_nodes(partition.rules, config["SelectType"])
    if "slurmdbd" not in config["AccountingStorageType"]:
        return Site(partitions=partitions)
    try:
        return _with_accounting(partitions, config)
    except SlurmError as error:  # Some sites keep sacctmgr from their users.
        return Site(partitions=partitions, accounting_fault=str(error))


def gives_whole_nodes(rules: Record, select_type: str) -> bool:
    """Slurm 26.05 shows `OverSubscribe=EXCLUSIVE` as `Exclusive=NODE`, which `TOPO` implies and `USER` does not."""
    exclusive = rules.get("OverSubscribe") == "EXCLUSIVE" or rules.get("Exclusive") in ("NODE", "TOPO")
    return exclusive or select_type == "select/linear"


def _with_accounting(partitions: list[Partition], config: Record) -> Site:
    mine = [getpass.getuser(), f"cluster={config['ClusterName']}"]
    users = _sacctmgr(["user", *mine], ["DefaultAccount"])
    return Site(
        partitions=partitions,
        associations=_associations(*mine),
        default_account=next((user["DefaultAccount"] for user in users if user["DefaultAccount"]), None),
        qos=_all_qos(preempts=config["PreemptType"] == "preempt/qos"),
    )


def sbatch_refusal(options: dict[str, str]) -> str | None:
    """What Slurm, and the site's own filter, have against a small job with these options. Nothing is queued."""
    arguments = [f"--{name}={value}" for name, value in options.items()]
    try:
        run_client("sbatch", "--test-only", "--nodes=1", "--time=10", *arguments, "--wrap=true")
    except SlurmError as error:
        return str(error).removeprefix("sbatch failed: ")
    return None


def parse_sinfo(sinfo: str) -> list[Partition]:
    """From lines in `SINFO_FORMAT`. Partitions that are not up, or have no nodes, are left out."""
    partitions: dict[str, Partition] = {}
    for line in sinfo.splitlines():
        if "|" not in line:  # Such as "CLUSTER: name".
            continue
        marked_name, state, time_limit, cpus, memory, gres, features = line.split("|")
        if state != "up" or cpus == "0":
            continue
        name = marked_name.rstrip("*")
        if name not in partitions:
            partitions[name] = Partition(name=name, is_default=name != marked_name, max_time=_minutes(time_limit))
        for gpu_type, gpus in _gpus_by_type(gres).items():
            kind = NodeKind(
                cpus=int(cpus.rstrip("+")),
                memory_mb=int(memory.rstrip("+")),
                gpus=gpus,
                gpu_type=gpu_type,
                features=_names(features),
            )
            partitions[name].kinds.append(kind)
    return list(partitions.values())


def _gpus_by_type(gres: str) -> dict[str | None, int]:
    counts: dict[str | None, int] = {}
    for match in GPU_GRES.finditer(gres):
        counts[match["type"]] = counts.get(match["type"], 0) + int(match["count"])
    return counts if counts else {None: 0}


def _add_rules(partitions: list[Partition], by_tier: bool) -> None:
    """`by_tier`: jobs are preempted by those of partitions with a higher `PriorityTier`, hidden ones included."""
    rules = {}
    for line in run_client("scontrol", "--all", "--oneliner", "show", "partition").splitlines():
        record = dict(re.findall(r"(\w+)=(\S*)", line))
        if "PartitionName" in record:
            rules[record["PartitionName"]] = record
    top_tier = max((int(record["PriorityTier"]) for record in rules.values()), default=0)
    for partition in partitions:
        partition.rules = rules[partition.name]
        can_be_preempted = partition.rules["PreemptMode"] != "OFF"
        partition.preemptible = by_tier and can_be_preempted and int(partition.rules["PriorityTier"]) < top_tier


def _associations(user: str, cluster: str) -> list[Association]:
    columns = ["Account", "Partition", "QOS", "DefaultQOS", "MaxSubmitJobs", "MaxWall"]
    rows = _sacctmgr(["assoc", f"user={user}", cluster], columns)
    parents = _parents({row["Account"] for row in rows}, cluster)
    associations = []
    for row in rows:
        lineage = [row["Account"]]
        while lineage[-1] in parents:
            lineage.append(parents[lineage[-1]])
        association = Association(
            account=row["Account"],
            lineage=lineage,
            partition=row["Partition"] if row["Partition"] else None,
            qos=_names(row["QOS"]) if row["QOS"] else ["normal"],
            default_qos=_default_qos(row),
            limits=_limits(row["MaxWall"], row["MaxSubmitJobs"]),
        )
        associations.append(association)
    return associations


def _parents(accounts: set[str], cluster: str) -> dict[str, str]:
    """Of the accounts and of all above them, since a partition that admits an account admits those below it."""
    parents: dict[str, str] = {}
    while accounts:
        rows = _sacctmgr(["assoc", f"account={','.join(accounts)}", cluster], ["Account", "ParentName"])
        found = {row["Account"]: row["ParentName"] for row in rows if row["ParentName"]}
        parents |= found
        accounts = set(found.values()) - parents.keys() - {"root"}
    return parents


def _default_qos(association: Record) -> str:
    """As slurmctld chooses for a job that names none."""
    if association["DefaultQOS"]:
        return association["DefaultQOS"]
    names = _names(association["QOS"])
    return names[0] if len(names) == 1 else "normal"


def _all_qos(preempts: bool) -> dict[str, Qos]:
    rows = _sacctmgr(["qos"], ["Name", "MaxWall", "MaxSubmitJobsPerUser", "Preempt"])
    preempted = {name for row in rows for name in _names(row["Preempt"])}
    return {
        row["Name"]: Qos(
            limits=_limits(row["MaxWall"], row["MaxSubmitJobsPerUser"]),
            preemptible=preempts and row["Name"] in preempted,
        )
        for row in rows
    }


def _sacctmgr(selection: list[str], columns: list[str]) -> list[Record]:
    listing = run_client("sacctmgr", "-nP", "show", *selection, f"format={','.join(columns)}")
    return [dict(zip(columns, line.split("|"), strict=True)) for line in listing.splitlines() if line]


def _limits(max_wall: str, max_submit: str) -> QosLimits:
    max_queued = None if max_submit in ("", "0") else int(max_submit)
    return QosLimits(max_time=_minutes(max_wall), max_queued=max_queued)


def _minutes(time_limit: str) -> int | None:
    """`None` for "infinite", for nothing, and for a limit of zero."""
    if not re.search("[1-9]", time_limit):
        return None
    return TypeAdapter(Minutes).validate_python(time_limit)


def _names(listing: str) -> list[str]:
    return [] if listing in NOTHING else listing.split(",")
