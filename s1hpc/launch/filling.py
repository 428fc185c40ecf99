"""Adds settings to a YAML file that a user has written, and leaves every other byte of it as it is."""

import json
import re
import shutil
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from s1hpc.errors import UserError
from s1hpc.settings.files import parse_yaml
from s1hpc.settings.layers import assign
from s1hpc.store.files import replacing


def fill_in(path: Path, section: str, values: dict[str, str | int]) -> bool:
    """Add those keys that the section lacks. Returns `False`, and changes nothing, if the layout does not allow it."""
    path = path.resolve()  # A link stays a link.
    text = path.read_bytes().decode()
    expected = parse_yaml(text, str(path)) or {}
    try:
        for key, value in values.items():
            if key not in (expected.get(section) or {}):
                expected = assign(expected, f"{section}.{key}", value)
                text = _with_entry(text, section, key, json.dumps(value))
                if parse_yaml(text, str(path)) != expected:
                    return False
    except UserError:  # The edit made it invalid.
        return False
    with replacing(path) as temporary:
        temporary.write_bytes(text.encode())
        shutil.copymode(path, temporary)
    return True


def _with_entry(text: str, section: str, key: str, value: str) -> str:
    """Edited as text, because a YAML writer would lay the user's lines out anew."""
    newline = "\r\n" if "\r\n" in text else "\n"
    lines = text.removesuffix(newline).split(newline)
    document = YAML(pure=True).load(text) or CommentedMap()
    entries = document.get(section)
    if section not in document:
        lines += [f"{section}:", f"  {key}: {value}"]
    elif entries == {} or (entries and entries.fa.flow_style()):
        number, column = document.lc.value(section)
        line = lines[number]
        after_brace = line.find("{", column) + 1
        separator = ", " if entries else ""
        lines[number] = f'{line[:after_brace]}"{key}": {value}{separator}{line[after_brace:]}'
    else:
        heading = document.lc.key(section)[0]
        indent = " " * entries.lc.key(next(iter(entries)))[1] if entries else "  "
        _put_in_block(lines, heading, f"{indent}{key}: {value}", key)
    return newline.join([*lines, ""])


def _put_in_block(lines: list[str], heading: int, entry: str, key: str) -> None:
    """In the place of the line that `init` wrote for an open key, or else first under the heading."""
    for number in range(heading + 1, len(lines)):
        if re.match(r"[^\s#]", lines[number]):  # The next section.
            break
        if lines[number].strip() in (f"# {key}: ?", f"# {key}: null"):
            lines[number] = entry
            return
    lines.insert(heading + 1, entry)
