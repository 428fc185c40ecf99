"""A profile's account and QOS, and the limits that go with each QOS."""

from s1hpc.launch.site_draft import Draft, Question, clock, distinct
from s1hpc.launch.site_facts import Association, Partition, Site, sounds_preemptible, sounds_special
from s1hpc.settings.cluster import QosLimits, lowest

BySide = dict[str, list[str]]
"""Names for `cpu`, and for `gpu`."""


def choose_account_and_qos(draft: Draft, site: Site, sides: dict[str, list[Partition]]) -> None:
    admitted = {
        side: [each for each in site.associations if any(partition.admitted_qos(each) for partition in partitions)]
        for side, partitions in sides.items()
    }
    accounts = {side: distinct(each.account for each in admitted[side]) for side in sides}
    for key, candidates in _by_key("account", accounts).items():
        _choose_account(draft, key, candidates, site.default_account)

    qos: BySide = {}
    for side, partitions in sides.items():
        account = draft.values.get(f"{side}.sbatch.account", draft.values.get("account"))
        admitted[side] = [each for each in admitted[side] if account in (None, each.account)]
        names = (name for each in admitted[side] for partition in partitions for name in partition.admitted_qos(each))
        qos[side] = _everyday_qos(site, distinct(names))
    limits = _qos_limits(site, admitted["cpu"] + admitted["gpu"])
    for key, candidates in _by_key("qos", qos).items():
        own_sides = [side for side in sides if key in ("qos", f"{side}.sbatch.qos")]
        defaults = {each.default_qos for side in own_sides for each in admitted[side]}
        _choose_qos(draft, key, candidates, defaults, limits)
    if limits:
        draft.put("qos_limits", limits)


def _by_key(option: str, names: BySide) -> dict[str, list[str]]:
    """The candidates for one key of the profile, or for one of each side if no name suits both."""
    common = [name for name in names["gpu"] if name in names["cpu"]]
    if common:
        return {option: common}
    return {f"{side}.sbatch.{option}": own for side, own in names.items()}


def _choose_account(draft: Draft, key: str, accounts: list[str], default: str | None) -> None:
    if len(accounts) == 1:
        draft.put(key, accounts[0], "Your only account for these partitions.")
    elif default in accounts:
        draft.put(key, default, f"Your default, of {', '.join(accounts)}.")
    else:
        reason = "You have several for these partitions, and none is your default."
        draft.settle(Question(key=key, reason=reason, candidates=dict.fromkeys(accounts, "")))


def _everyday_qos(site: Site, names: list[str]) -> list[str]:
    def drawbacks(name: str) -> list[bool]:
        preemptible = name in site.qos and site.qos[name].preemptible
        return [sounds_special(name), preemptible or sounds_preemptible(name)]

    least = min(map(drawbacks, names))
    return [name for name in names if drawbacks(name) == least]


def _choose_qos(
    draft: Draft, key: str, names: list[str], defaults: set[str], limits: dict[str, dict[str, str | int]]
) -> None:
    usual = [name for name in names if name in defaults]
    if len(usual) == 1:
        if usual[0] in limits or len(defaults) > 1:  # Otherwise Slurm takes it unasked.
            draft.put(key, usual[0], "Your default.")
    elif len(names) == 1:
        draft.put(key, names[0], "Your only QOS for everyday work in these partitions.")
    else:
        candidates = {name: ", ".join(f"{k} {v}" for k, v in limits.get(name, {}).items()) for name in names}
        reason = f"Your default is {' or '.join(sorted(defaults))}. These are for everyday work in the partitions."
        draft.settle(Question(key=key, reason=reason, candidates=candidates))


def _qos_limits(site: Site, associations: list[Association]) -> dict[str, dict[str, str | int]]:
    """Of each QOS that has any. The association's limit holds where the QOS sets none."""
    by_qos = {}
    for name in distinct(name for each in associations for name in each.qos):
        own = site.qos[name].limits if name in site.qos else QosLimits()
        fallbacks = [each.limits for each in associations if name in each.qos]
        max_time, max_queued = own.max_time, own.max_queued
        if max_time is None:
            max_time = lowest(*(limits.max_time for limits in fallbacks))
        if max_queued is None:
            max_queued = lowest(*(limits.max_queued for limits in fallbacks))
        written: dict[str, str | int] = {}
        if max_time:
            written["max_time"] = clock(max_time)
        if max_queued:
            written["max_queued"] = max_queued
        if written:
            by_qos[name] = written
    return by_qos
