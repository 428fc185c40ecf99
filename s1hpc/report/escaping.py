"""How a user's text stays text in the terminal, Markdown, LaTeX and CSV."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from s1hpc.store.files import replacing

LATEX = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row, these would be read as arguments of the line break before it.
        "[": "{[}",
        "*": "{*}",
    }
)
FORMULA_START = re.compile(r"\s*[=+@-]")
SIGNED_MATHS = re.compile(r"[+-][A-Za-z0-9 \\{}()^_.,/*+%-]*")
"""It lacks the characters with which a spreadsheet names another program, file or sheet."""
CALL = re.compile(r"[A-Za-z][\d._]* *\(")
INVISIBLE_CATEGORIES = ("Cc", "Cf", "Zl", "Zp")
"""Unicode's control and format characters, and its line and paragraph separators."""
CSV_DECIMALS = 6


def visible(text: str) -> str:
    """One line, in which control characters, and so terminal escapes, are spelled out."""
    return "".join(map(_visible_character, text))


def _visible_character(character: str) -> str:
    if unicodedata.category(character) in INVISIBLE_CATEGORIES:
        return character.encode("unicode_escape").decode()
    return character


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~#]", r"\\\g<0>", visible(text))


def latex_text(text: str) -> str:
    return visible(text).translate(LATEX)


def csv_text(text: str) -> str:
    """An apostrophe goes before a formula, unless it is a signed number or expression that calls nothing."""
    if not FORMULA_START.match(text):
        return text
    if SIGNED_MATHS.fullmatch(text) and not CALL.search(text):
        return text
    return f"'{text}"


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        for row in rows:
            writer.writerow([_csv_value(row[name]) for name in columns])


def _csv_value(value: object) -> object:
    if isinstance(value, str):
        return csv_text(value)
    if isinstance(value, float):
        return round(value, CSV_DECIMALS)
    return value
