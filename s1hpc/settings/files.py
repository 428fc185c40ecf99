"""The YAML files that ship with the package, and reading YAML."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import YAMLError

from s1hpc.errors import UserError

PACKAGE = Path(__file__).parent.parent


def shipped(folder: str) -> dict[str, Path]:
    """The YAML files in one of the package's folders, such as `jobs` or `configs/formats`, by name."""
    return {path.stem: path for path in sorted((PACKAGE / folder).glob("*.yaml"))}


def parse_yaml(text: str | bytes, origin: str) -> Any:
    """YAML 1.2, in which `1e-5` is a number and `12:00:00` is text."""
    try:
        return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        if mark:
            origin += f", line {mark.line + 1}"
        problem = str(getattr(error, "problem", None) or error)
        raise UserError(f"{origin}: not valid YAML: {' '.join(problem.split())}") from error


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = parse_yaml(path.read_bytes(), str(path)) or {}
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}; check the path") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold `key: value` lines, not a {type(content).__name__}")
    return content


def line_of(path: Path, keys: Iterable[int | str], value: object) -> int | None:
    """The line at which a YAML file gives this value to a nested key."""
    node = YAML(pure=True).load(path.read_bytes())
    line = None
    for key in keys:
        if isinstance(node, CommentedMap) and key in node:
            line = node.lc.key(key)[0] + 1
            node = node[key]
        elif isinstance(node, CommentedSeq) and key in range(len(node)):
            line = node.lc.item(key)[0] + 1
            node = node[key]
    return line if node == value else None
