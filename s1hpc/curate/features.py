"""Joins a table of ready-made grades and domains, such as the one that the paper's authors published."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

from s1hpc.curate.pool import PoolRow
from s1hpc.data.traces import question_id, read_records
from s1hpc.errors import UserError
from s1hpc.settings.sources import Source
from s1hpc.store.run import Run

PUBLISHED_COLUMNS = {
    "question": "question",
    "domain": "domain",
    "correct": "isgeminicorrect",
    "solved": "isqwen7bcorrect,isqwen32bcorrect",
}
MISSPELT = {"isgeminicorrect": "isgenminicorrect"}  # Copies of the authors' code have both.
VERDICTS = {
    **dict.fromkeys(["true", "yes", "1", "1.0"], "correct"),
    **dict.fromkeys(["false", "no", "0", "0.0"], "wrong"),
}


@dataclass(frozen=True, kw_only=True)
class Features:
    """What the table says of one question."""

    domain: str
    trace_is_correct: bool
    attempts: list[str]
    """The verdict on each solver."""


def join_features(rows: Sequence[PoolRow], table: Source, run: Run) -> set[str]:
    """Give each row its domain and attempts, or drop it if one is missing. Returns the ids of the correct traces."""
    features = _read_features(table, run)
    for row in rows:
        if row.id in features:
            row.domain = features[row.id].domain
            row.attempts = list(features[row.id].attempts)
        else:
            row.drop("incomplete", f"no grades or domain in {table.name}")
    return {id for id, found in features.items() if found.trace_is_correct}


def _read_features(table: Source, run: Run) -> dict[str, Features]:
    """By question id, for the questions that have a domain and every grade."""
    unknown = table.columns.keys() - PUBLISHED_COLUMNS.keys()
    if unknown:
        raise UserError(f"curate.features.columns has {min(unknown)}; its keys are {', '.join(PUBLISHED_COLUMNS)}")
    columns = PUBLISHED_COLUMNS | table.columns
    solver_columns = [name.strip() for name in columns["solved"].split(",")]
    names = [columns["question"], columns["domain"], columns["correct"], *solver_columns]
    used = {*names, *MISSPELT.values()}
    features = {}
    for record in read_records(table, run, choose=used.intersection):
        names = [_as_spelt(name, record.fields) for name in names]
        for name in names:
            if name not in record.fields:
                raise UserError(f"{record.where} has no column {name}; name the right one in curate.features.columns")
        question, domain, *grades = (record.fields[name] for name in names)
        verdicts = [VERDICTS.get(str(grade).lower(), "") for grade in grades]
        if domain and all(verdicts):
            trace_verdict, *attempts = verdicts
            found = Features(domain=str(domain), trace_is_correct=trace_verdict == "correct", attempts=attempts)
            features[question_id(str(question))] = found
    return features


def _as_spelt(name: str, present: Container[str]) -> str:
    if name in MISSPELT and MISSPELT[name] in present:
        return MISSPELT[name]
    return name
