"""Job files and profiles as layers of plain settings: finding and stacking them."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from s1hpc.errors import UserError
from s1hpc.settings.files import read_yaml, shipped

Layer = dict[str, Any]

CLUSTERS = "configs/clusters"
PLACE_KEYS = {"model", "format", "pool", "protect", "solvers", "teacher", "data", "models", "benchmarks", "features"}
PATH_KEYS = {"path", "grader"}
OPAQUE_KEYS = {"columns", "engine_arguments", "env", "sbatch"}
FILE_ENDINGS = (".jsonl", ".ndjson", ".json", ".parquet", ".csv", ".tsv", ".gz", ".txt", ".yaml", ".yml")


def user_profile() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "s1hpc", "cluster.yaml")


def default_profile() -> str | None:
    """The profile of a command that names none."""
    found = (str(path) for path in (Path("cluster.yaml"), user_profile()) if path.is_file())
    return os.environ.get("S1HPC_CLUSTER") or next(found, None)


def expanded(folder: str) -> Path:
    """A profile's folder, such as `$SCRATCH/runs`, with its variables filled in."""
    return Path(os.path.expandvars(folder)).expanduser()


def locate(name: str, kind: str, folder: Path) -> Path:
    """A file that ships in the package's folder `kind`, or else the user's."""
    named = shipped(kind)
    spellings = (named.get(name), *(folder / Path(name + ending).expanduser() for ending in ("", ".yaml")))
    if not (path := next((path for path in spellings if path and path.is_file()), None)):
        raise UserError(f"there is no file {name}; give a YAML file or one of {', '.join(named)}")
    return Path(os.path.abspath(path))  # noqa: PTH100 (the links of an editable install stay as they are)


def read_layers(path: Path, kind: str, children: tuple[Path, ...] = ()) -> Layer:
    """A file on top of those that it `extends`, with its paths made absolute."""
    if path in children:
        raise UserError(f"{path} extends itself; remove one `extends`")
    layer = read_yaml(path)
    for stage in ("curate", "train", "eval"):
        # A heading with nothing under it asks for the defaults; only a spelt-out null removes a section.
        if layer.get(stage, {}) is None and re.search(rf"(?m)^{stage}:[ \t]*(#.*)?\r?$".encode(), path.read_bytes()):
            layer[stage] = {}
    parent = layer.pop("extends", None)
    below = read_layers(locate(str(parent), kind, path.parent), kind, (*children, path)) if parent else {}
    return rebase(below, {}, anchor(layer, path.parent))


def anchor(value: Any, folder: Path, key: str = "") -> Any:
    """Make paths absolute. Hub ids stay, and so do our own names: a folder called `base` is `./base`."""
    if isinstance(value, dict) and key not in OPAQUE_KEYS:
        return {name: anchor(item, folder, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [anchor(item, folder, key) for item in value]
    if isinstance(value, Path):
        return os.path.normpath(folder / value.expanduser())
    if isinstance(value, str) and (key in PATH_KEYS or (key in PLACE_KEYS and _is_path(value, folder))):
        return os.path.normpath(folder / Path(value).expanduser())
    return value


def _is_path(value: str, folder: Path) -> bool:
    if value in {"auto", "base", "trained", "epochs", *shipped("configs/benchmarks"), *shipped("configs/formats")}:
        return False
    return (
        value.startswith((".", "~", "/"))
        or value.lower().endswith(FILE_ENDINGS)
        or value.partition("@")[0].count("/") > 1
        or (folder / value.partition("/")[0]).exists()
    )


def rebase(settings: Layer, old: Layer, new: Layer) -> Layer:
    """`settings` with the edits that turned `old` into `new`. Sections merge; lists and sources are replaced."""
    result = {key: value for key, value in settings.items() if key in new or key not in old}
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(result.get(key), dict) and key not in {*PLACE_KEYS, "columns"}:
            result[key] = rebase(result[key], old[key] if isinstance(old.get(key), dict) else {}, value)
        elif key not in old or old[key] != value:
            result[key] = value
    return result


def assign(settings: Layer, dotted: str, value: object) -> Layer:
    """`settings` with one dotted key replaced."""
    key, _, rest = dotted.partition(".")
    if not rest:
        return {**settings, key: value}
    section = settings.get(key) or {}
    if not isinstance(section, dict):
        raise UserError(f"cannot set {dotted}, because {key} has no keys; set {key} as a whole")
    return {**settings, key: assign(section, rest, value)}


def differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each dotted key whose value differs, with both values."""
    for key in {**old, **new}:
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from differences(before, after, f"{prefix}{key}.")
        elif before != after:
            yield f"{prefix}{key}", before, after
