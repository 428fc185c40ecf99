"""From what Slurm knows of a site to a profile's values. What it does not know becomes a question."""

from collections.abc import Callable

from s1hpc.cards import possible_memory_gb
from s1hpc.errors import UserError
from s1hpc.launch.site_accounts import choose_account_and_qos
from s1hpc.launch.site_draft import NULL, Ask, Draft, Question, clock, distinct
from s1hpc.launch.site_facts import NodeKind, Partition, Site, differ, gpu_kinds, sounds_preemptible, sounds_special
from s1hpc.settings.cluster import lowest

MOST_CPUS_PER_GPU = 12
USABLE_MEMORY_SHARE = 0.9
"""Sites hold a little of a node's memory back."""
UNCONFIGURED_MEMORY_MB = 1
"""What Slurm says of a node whose memory the site has not stated."""
DEPENDS_ON_PARTITION = "It depends on the partition."


def choose(site: Site, ask: Ask | None) -> Draft:
    usable = [partition for partition in site.partitions if site.is_open(partition)]
    if not usable:
        raise UserError("no partition is up and open to your accounts; try again later, or ask the site for access")
    draft = Draft(ask=ask)
    with_gpus = [partition for partition in usable if gpu_kinds([partition])]

    # Each list holds the chosen partition, or all the candidates while the choice is open.
    if with_gpus:
        gpu = _choose_partition(draft, "gpu", with_gpus, _drawbacks)
        _choose_gpus(draft, gpu)
    else:
        gpu = _choose_without_gres(draft, usable)
    cpu = _choose_partition(draft, "cpu", usable, _drawbacks_for_cpu_steps)
    sides = {"cpu": cpu, "gpu": gpu}

    _choose_whole_nodes(draft, gpu)
    _choose_gpus_held(draft, cpu)
    _set_partition_limits(draft, site, sides)
    if site.associations:
        choose_account_and_qos(draft, site, sides)
    if site.accounting_fault:
        draft.remarks["account"] = [f"Your accounts, QOS and their limits are unknown: {site.accounting_fault}"]
    if any(kind.memory_mb <= UNCONFIGURED_MEMORY_MB for partition in cpu + gpu for kind in partition.kinds):
        draft.put("memory", "none", "Slurm does not know the memory of these nodes.")
    return draft


def check_partitions(draft: Draft, refusal: Callable[[dict[str, str]], str | None]) -> None:
    """Some sites route jobs themselves, and refuse one that names its partition."""
    for side in ("cpu", "gpu"):
        partition = draft.values.get(f"{side}.partition")
        if partition is None:
            continue
        options = {}
        for name in ("account", "qos"):
            value = draft.values.get(f"{side}.sbatch.{name}", draft.values.get(name))
            if value:
                options[name] = value
        if draft.values.get(f"{side}.request") == "gres":
            options["gres"] = "gpu:1"
        complaint = refusal(options | {"partition": partition})
        if complaint is None:
            continue
        if refusal(options) is None:
            candidates = {NULL: "Slurm accepts a job that names none", partition: f"refused: {complaint}"}
        elif any(key.endswith(("account", "qos")) for key in draft.undecided):  # That explains it.
            continue
        else:
            candidates = {partition: f"once the account, QOS or sbatch options have mended this: {complaint}"}
        reason = f"Slurm refuses a small job in {partition}."
        draft.settle(Question(key=f"{side}.partition", reason=reason, candidates=candidates))


def _choose_partition(
    draft: Draft, side: str, partitions: list[Partition], drawbacks: Callable[[Partition], list[bool]]
) -> list[Partition]:
    """The only one, or the site's default, among those with the least drawbacks."""
    least = min(map(drawbacks, partitions))
    best = [partition for partition in partitions if drawbacks(partition) == least]
    obvious = [partition for partition in best if partition.is_default or len(best) == 1]
    if not obvious:
        return _ask_partition(draft, side, best, "Slurm does not say which of these is meant for you.")
    (chosen,) = obvious
    if sounds_special(chosen.name):
        return _ask_partition(draft, side, best, "By its name, this is not meant for everyday work.")
    remarks = [f"{chosen.name}: {_describe(chosen)}."]
    others = [partition.name for partition in partitions if partition is not chosen]
    if others:
        remarks.append(f"Also open to you: {', '.join(others)}.")
    draft.put(f"{side}.partition", chosen.name, *remarks)
    return [chosen]


def _ask_partition(draft: Draft, side: str, partitions: list[Partition], reason: str) -> list[Partition]:
    candidates = {partition.name: _describe(partition) for partition in partitions}
    candidates[NULL] = "if the site chooses the partition itself"
    answer = draft.settle(Question(key=f"{side}.partition", reason=reason, candidates=candidates))
    chosen = [partition for partition in partitions if partition.name == answer]
    return chosen if chosen else partitions


def _drawbacks(partition: Partition) -> list[bool]:
    """The worst first."""
    return [sounds_special(partition.name), _is_preemptible(partition)]


def _drawbacks_for_cpu_steps(partition: Partition) -> list[bool]:
    only_gpu_nodes = all(kind.gpus for kind in partition.kinds)
    return [sounds_special(partition.name), only_gpu_nodes, _is_preemptible(partition)]


def _is_preemptible(partition: Partition) -> bool:
    return partition.preemptible or sounds_preemptible(partition.name)


def _describe(partition: Partition) -> str:
    facts = distinct(_hardware(kind) for kind in partition.kinds)
    if partition.max_time:
        facts.append(f"up to {clock(partition.max_time)}")
    if _is_preemptible(partition):
        facts.append("may be preempted")
    return ", ".join(facts)


def _hardware(kind: NodeKind) -> str:
    if not kind.gpus:
        return f"{kind.cpus} CPUs a node"
    return f"{kind.gpus} x {next(iter(kind.gpu_names), 'untyped GPU')}"


def _choose_without_gres(draft: Draft, partitions: list[Partition]) -> list[Partition]:
    reason = "Slurm lists no GPUs at this site."
    draft.put("gpu.request", "none", reason)
    least = min(map(_drawbacks, partitions))
    chosen = _ask_partition(draft, "gpu", [each for each in partitions if _drawbacks(each) == least], reason)
    draft.settle(Question(key="gpu.per_node", reason=reason, candidates={}, numeric=True))
    _choose_memory(draft, [kind for partition in chosen for kind in partition.kinds])
    return chosen


def _choose_gpus(draft: Draft, partitions: list[Partition]) -> None:
    draft.put("gpu.request", "gres")
    kinds = gpu_kinds(partitions)
    if any(len({kind.gpu_type for kind in gpu_kinds([partition])}) > 1 for partition in partitions):
        kinds = _choose_type(draft, kinds)
    if len(partitions) == 1 and len({kind.gpu_type for kind in kinds}) == 1:
        kinds = _choose_constraint(draft, kinds)
    _choose_memory(draft, kinds)

    cards = {kind.card for kind in kinds}
    if len(cards) == 1 and None not in cards and "gpu.type" not in draft.values:
        draft.put("gpu.card", cards.pop())
    counts = sorted({kind.gpus for kind in kinds})
    if len(counts) == 1:
        draft.put("gpu.per_node", counts[0])
    else:
        candidates = {str(n): _where(partitions, [kind for kind in kinds if kind.gpus == n]) for n in counts}
        draft.settle(Question(key="gpu.per_node", reason="The nodes differ.", candidates=candidates, numeric=True))
    _set_host_share(draft, partitions, kinds)


def _choose_type(draft: Draft, kinds: list[NodeKind]) -> list[NodeKind]:
    candidates = {kind.gpu_type: f"{kind.gpus} a node" for kind in kinds if kind.gpu_type}
    candidates[NULL] = "any of them"
    answer = draft.settle(Question(key="gpu.type", reason="A partition has several types.", candidates=candidates))
    chosen = [kind for kind in kinds if kind.gpu_type and kind.gpu_type == answer]
    return chosen if chosen else kinds


def _choose_constraint(draft: Draft, kinds: list[NodeKind]) -> list[NodeKind]:
    """GPUs of one type, or of none, can be told apart only by their nodes' features."""
    features = distinct(feature for kind in kinds for feature in kind.gpu_features)
    candidates = {}
    for feature in features:
        having = [kind for kind in kinds if feature in kind.features]
        if len(having) < len(kinds):
            candidates[feature] = ", ".join(distinct(map(_hardware, having)))
    if not candidates:
        return kinds
    candidates[NULL] = "any of them"
    reason = "No type tells the GPUs apart, but their nodes' features differ."
    answer = draft.settle(Question(key="gpu.sbatch.constraint", reason=reason, candidates=candidates))
    chosen = [kind for kind in kinds if answer in kind.features]
    return chosen if chosen else kinds


def _choose_memory(draft: Draft, kinds: list[NodeKind]) -> None:
    stated = {kind.gpu_memory_gb for kind in kinds}
    if len(stated) == 1 and None not in stated:
        draft.put("gpu.memory_gb", stated.pop(), f"Slurm states it: {', '.join(kinds[0].gpu_names)}.")
        return
    names_by_size: dict[int, list[str]] = {}
    for kind in kinds:
        sizes = [kind.gpu_memory_gb] if kind.gpu_memory_gb else possible_memory_gb(kind.card or "")
        for size in sizes:
            names_by_size.setdefault(size, []).append(kind.card or kind.gpu_names[0])
    candidates = {str(size): ", ".join(distinct(names_by_size[size])) for size in sorted(names_by_size)}
    reason = "Slurm does not state it. Left open, it is found by `s1hpc rehearse`."
    if differ(kinds):
        reason = "The nodes differ. Give the least that a job of yours can get."
    draft.settle(Question(key="gpu.memory_gb", reason=reason, candidates=candidates, numeric=True))


def _where(partitions: list[Partition], kinds: list[NodeKind]) -> str:
    return "in " + ", ".join(each.name for each in partitions if any(kind in each.kinds for kind in kinds))


def _set_host_share(draft: Draft, partitions: list[Partition], kinds: list[NodeKind]) -> None:
    """A GPU's share of the CPUs and memory, on the node that has least."""
    cpus = [MOST_CPUS_PER_GPU]
    memory_mb = []
    for partition in partitions:
        for kind in (kind for kind in kinds if kind in partition.kinds):
            node_cpus = min(kind.cpus, partition.limit("MaxCPUsPerNode") or kind.cpus)
            node_mb = min(USABLE_MEMORY_SHARE * kind.memory_mb, partition.limit("MaxMemPerNode") or kind.memory_mb)
            cpus.append(node_cpus // kind.gpus)
            memory_mb.append(node_mb / kind.gpus)
    draft.put("gpu.cpus_per_gpu", max(min(cpus), 1))
    if min(kind.memory_mb for kind in kinds) > UNCONFIGURED_MEMORY_MB:
        draft.put("gpu.host_gb_per_gpu", max(int(min(memory_mb) / 1024), 1))


def _choose_whole_nodes(draft: Draft, partitions: list[Partition]) -> None:
    whole = ", ".join(each.name for each in partitions if each.whole_nodes)
    shared = ", ".join(each.name for each in partitions if not each.whole_nodes)
    if whole and shared:
        candidates = {"true": f"in {whole}", "false": f"in {shared}"}
        answer = draft.settle(Question(key="gpu.whole_nodes", reason=DEPENDS_ON_PARTITION, candidates=candidates))
        if answer:
            draft.put("gpu.whole_nodes", answer == "true")
    elif whole:
        draft.put("gpu.whole_nodes", True, f"Slurm hands out whole nodes in {whole}.")


def _choose_gpus_held(draft: Draft, partitions: list[Partition]) -> None:
    """Where CPU steps can only go to whole nodes that have GPUs."""
    counts = [kind.gpus for partition in partitions for kind in partition.kinds]
    if all(counts) and all(partition.whole_nodes for partition in partitions):
        draft.put("cpu.gpus_held", max(counts), "These nodes have GPUs, and Slurm hands them out whole.")


def _set_partition_limits(draft: Draft, site: Site, sides: dict[str, list[Partition]]) -> None:
    for side, partitions in sides.items():
        names_by_limit: dict[str, list[str]] = {}
        for partition in partitions:
            minutes = site.limits_of(partition).max_time
            names_by_limit.setdefault(clock(minutes) if minutes else NULL, []).append(partition.name)
        candidates = {limit: f"in {', '.join(names)}" for limit, names in names_by_limit.items()}
        if len(candidates) > 1:
            draft.settle(Question(key=f"{side}.max_time", reason=DEPENDS_ON_PARTITION, candidates=candidates))
        elif NULL not in candidates:
            ((limit, where),) = candidates.items()
            draft.put(f"{side}.max_time", limit, f"The limit {where}.")

    max_queued = lowest(*(site.limits_of(partition).max_queued for partition in sides["cpu"] + sides["gpu"]))
    if max_queued:
        draft.put("max_queued", max_queued, "The partitions' own limit, under any QOS.")
