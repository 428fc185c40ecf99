"""Writes a commented cluster profile from what Slurm says of the site."""

import json
import os
import textwrap

from s1hpc.errors import UserError
from s1hpc.launch import slurm
from s1hpc.launch.site_choices import check_partitions, choose
from s1hpc.launch.site_draft import Ask, Draft
from s1hpc.launch.site_facts import read_site, sbatch_refusal
from s1hpc.settings.base import Settings
from s1hpc.settings.cluster import Cluster
from s1hpc.slurm_client import CLUSTER_VARIABLES

COMMENT_WIDTH = 110
INDENT = "  "


def profile_text(ask: Ask | None) -> str:
    if not slurm.installed():
        raise UserError("Slurm is not installed here; run `s1hpc init` on the cluster's login node")
    draft = choose(read_site(), ask)
    check_partitions(draft, sbatch_refusal)
    for variable in CLUSTER_VARIABLES:
        if os.environ.get(variable):
            draft.put("sbatch.clusters", os.environ[variable], f"The cluster that {variable} named.")
            break
    return draft_text(draft)


def draft_text(draft: Draft) -> str:
    if draft.undecided:
        draft.put("undecided", draft.undecided, "Each is marked with ? below. The list can stay once they are set.")
    header = "# A cluster profile for s1hpc. Commented lines show the defaults."
    return "\n".join([header, *_section_lines(Cluster, draft, prefix=""), ""])


def _section_lines(section: type[Settings], draft: Draft, prefix: str) -> list[str]:
    """Each setting under its description."""
    lines = []
    for name, field in section.model_fields.items():
        key = prefix + name
        if not prefix:
            lines.append("")
        if isinstance(field.default, Settings):
            lines.append(f"{name}:")
            lines += [INDENT + line for line in _section_lines(type(field.default), draft, prefix=f"{key}.")]
            continue
        lines += _comment(field.description or "")
        options = [each for each in [*draft.values, *draft.undecided] if each.startswith(f"{key}.")]
        if options:
            lines += _option_lines(draft, name, options)
        else:
            lines += _value_lines(draft, key, field.default)
    return lines


def _option_lines(draft: Draft, name: str, keys: list[str]) -> list[str]:
    """A mapping, such as `sbatch`. Its heading cannot stand alone."""
    has_value = any(key in draft.values for key in keys)
    lines = [f"{name}:" if has_value else f"# {name}:"]
    for key in keys:
        lines += [INDENT + line for line in _value_lines(draft, key, default=None)]
    return lines


def _value_lines(draft: Draft, key: str, default: object) -> list[str]:
    """The value that was found, or else a comment."""
    name = key.rpartition(".")[2]
    lines = [line for remark in draft.remarks.get(key, []) for line in _comment(remark)]
    if key in draft.undecided:
        return [*lines, f"# {name}: ?"]
    if key not in draft.values:
        return [*lines, f"# {name}: {json.dumps(default)}"]
    value = draft.values[key]
    if isinstance(value, dict):
        entries = [f"{INDENT}{json.dumps(entry)}: {json.dumps(item)}" for entry, item in value.items()]
        return [*lines, f"{name}:", *entries]
    return [*lines, f"{name}: {json.dumps(value)}"]


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(text, COMMENT_WIDTH, break_on_hyphens=False)]
