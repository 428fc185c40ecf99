"""Which column of a record holds each field, and its value as text."""

from __future__ import annotations

import math
import re
from ast import literal_eval
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

from s1hpc.data.formats import Record, is_blank, plain
from s1hpc.data.markup import split_worked
from s1hpc.errors import UserError

if TYPE_CHECKING:
    from s1hpc.settings.sources import Source

SPELLINGS = {
    "question": "question problem prompt query question_text problem_text problem_statement input instruction",
    "context": "context body passage table instruction",
    "choices": "choices options",
    "thinking": "thinking deepseek_thinking_trajectory thinking_trajectories thinking_trajectory "
    "gemini_thinking_trajectory reasoning reasoning_content deepseek_reasoning reasoning_trace trace",
    "answer": "answer_number answer final_answer short_answer correct_answer expected_answer gold gold_answer "
    "ground_truth reward_model.ground_truth answer_key target label",
    "response": "attempt response model_answer completion output",
    "messages": "messages conversations conversation",
    "solution": "solution ground_truth_solution reference_solution",
    "source": "source source_type",
    "domain": "domain subject high_level_domain discipline subfield topic category problem_type type",
    "id": "id unique_id question_id problem_id record_id problem_idx idx",
}
"""Each field's usual column names, best first."""
RESPONSE_BESIDE = {
    "deepseekthinkingtrajectory": "deepseek_attempt",
    "geminithinkingtrajectory": "gemini_attempt",
    "deepseekreasoning": "deepseek_solution",
}
"""A row with several teachers' traces must not pair one's thinking with another's answer."""
CHOICE_KEYS = ("label", "correct", "correctoption", "answerindex")
"""Where a row with choices has no other answer. In any other row, `correct` would be a grade."""
HEADINGS = {plain(name) for names in SPELLINGS.values() for name in names.split()}
ROWS_TO_FIND_A_COLUMN = 1000
KEPT_LAYOUTS = 256


class MappedRecord:
    """A record's values by field. `found` has the column of each field that it has."""

    def __init__(self, record: Record, found: dict[str, str]) -> None:
        self.record = record
        self.found = found

    def error(self, cause: str) -> UserError:
        return UserError(f"{self.record.where}: {cause}")

    def value(self, field: str) -> Any:
        column = self.found.get(field)
        return None if column is None else _look_up(self.record.fields, column)

    def text(self, field: str) -> str:
        value = self.value(field)
        if value is None or isinstance(value, str):
            return value if value and not value.isspace() else ""
        if field == "solution" and isinstance(value, list):  # OlympiadBench gives several
            return "\n\n".join(self.as_text(part, field) for part in value)
        return self.as_text(value, field)

    def label(self, field: str) -> str:
        """A field that only describes the row, and so may have any type."""
        value = self.value(field)
        if isinstance(value, str) and ".0" not in value:
            return value.strip()
        parts = [part for part in (value if isinstance(value, list) else [value]) if not is_blank(part)]
        return "; ".join(re.sub(r"^([0-9]+)\.0$", r"\1", str(part).strip()) for part in parts)

    def as_text(self, value: object, field: str) -> str:
        while isinstance(value, list) and len(value) == 1:
            value = value[0]
        if is_blank(value):
            return ""
        if isinstance(value, str | int):
            return str(value)
        if isinstance(value, Decimal) or (isinstance(value, float) and abs(value) < 2**53):
            return bare(f"{Decimal(str(value)):f}")
        held = f"{len(value)} values" if isinstance(value, list) else f"{value!r:.40}"
        held += ", which has lost its last digits" * (isinstance(value, float) and math.isfinite(value))
        raise self.error(
            f"column {self.found.get(field, field)!r} holds {held}; save one text there, or name another column "
            f"with `columns: {{{field}: ...}}`"
        )

    def structure(self, field: str) -> Any:
        """A list or mapping, which a CSV cell holds as JSON or as Python prints it."""
        value = self.value(field)
        return unquoted(value) if isinstance(value, str) else value


def unquoted(text: str) -> Any:
    """The list or mapping that a text spells, or else the text."""
    if text.lstrip().startswith(("[", "{")):
        with suppress(ValueError):
            return from_json(text)
        # NumPy prints no commas, and Python would join such neighbours into one string.
        if not re.search(r"""['"]\s+['"]""", text):
            with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                return literal_eval(text.strip())
    return text


def bare(answer: str) -> str:
    """A final answer without what saving it may have added: `27.0`, `027`, `2.7E+01` and `['27']` are `27`."""
    answer = answer.strip()
    if answer[:1] not in "[-0123456789":
        return answer
    if listed := re.fullmatch(r"""\[(['"])([^'"\\]*)\1\]""", answer):
        answer = listed[2]
    if re.fullmatch(r"-?[0-9]\.[0-9]+[eE](\+0[0-9]|-[0-9]{2})", answer):
        answer = f"{Decimal(answer).normalize():f}"
    whole = re.fullmatch(r"(-?)([0-9]+)(?:\.0+)?", answer)
    return whole[1] + (whole[2].lstrip("0") or "0") if whole else answer


def map_records(
    source: Source, records: Iterable[Record], read_all: Callable[[], Iterable[Record]]
) -> Iterator[MappedRecord]:
    """Find each record's fields. A row may lack a column, but the source, which `read_all` reads anew, may not."""
    if unknown := [field for field in source.columns if field not in SPELLINGS]:
        raise UserError(f"`columns` has no field {unknown[0]}; the fields are {', '.join(SPELLINGS)}")
    mapped = tuple(source.columns.items())
    unseen = {"question", *source.columns}
    for record in records:
        row = map_record(record, mapped)
        if unseen and (unseen := unseen - _present(row)):
            for other in islice(read_all(), ROWS_TO_FIND_A_COLUMN):
                if not (unseen := unseen - _present(map_record(other, mapped))):
                    break
            else:
                field = min(unseen)
                wanted = f"column {source.columns[field]!r}" if field in source.columns else "question column"
                names = ", ".join(map(repr, record.fields))
                raise row.error(f"no {wanted} among {names:.300}; give this file its own `columns: {{{field}: ...}}`")
        yield row


def _present(row: MappedRecord) -> set[str]:
    return {*row.found, *(["question"] if "messages" in row.found else [])}


def map_record(record: Record, mapped: tuple[tuple[str, str], ...]) -> MappedRecord:
    try:
        row = MappedRecord(record, layout(tuple(record.fields), mapped))
    except ValueError as error:
        raise UserError(f"{record.where}: {error}") from error
    # GSM8K keeps its worked solution in `answer`, so that is what a map for several files means by `solution`.
    missing = [field for field, name in mapped if field not in row.found and plain(name) == "solution"]
    if missing and split_worked(row.text("answer"))[1]:
        row.found = row.found | dict.fromkeys(missing, row.found["answer"])
    if "choices" in row.found and "answer" not in dict(mapped) and is_blank(row.value("answer")):
        keys = [name for name, value in record.fields.items() if plain(name) in CHOICE_KEYS and not is_blank(value)]
        row.found = row.found | ({"answer": keys[0]} if keys and not is_blank(row.value("choices")) else {})
    return row


@lru_cache(maxsize=KEPT_LAYOUTS)
def layout(columns: tuple[str, ...], column_map: tuple[tuple[str, str], ...]) -> dict[str, str]:
    """The column of each field: first those that the map names, then those with a usual name."""
    mapped, alike = dict(column_map), defaultdict(list)
    for name in columns:
        alike[plain(name)].append(name)

    def column(name: str) -> str | None:
        if (name in mapped.values() and name in columns) or ("." in name and name.partition(".")[0] in columns):
            return name
        spelled = alike[plain(name)]
        if len(spelled) > 1:
            raise ValueError(f"the columns {spelled[0]!r} and {spelled[1]!r} are spelled alike; pick one in `columns`")
        return spelled[0] if spelled else None

    found = {field: there for field, name in mapped.items() if (there := column(name))}
    for field, names in SPELLINGS.items():
        if field in mapped or (field == "response" and "answer" in mapped and "thinking" in found):
            continue
        spellings = names.split()
        if field == "response" and (beside := RESPONSE_BESIDE.get(plain(found.get("thinking", "")))):
            spellings = [beside]
        # A reference that is also mapped to the thinking is still the reference.
        taken = {name for other, name in found.items() if other != "thinking" or field not in ("answer", "solution")}
        if there := next((name for name in map(column, spellings) if name and name not in taken), None):
            found[field] = there
    return found


def _look_up(fields: dict[str, Any], column: str) -> Any:
    if column in fields:
        return fields[column]
    value: Any = fields
    for name in column.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value
