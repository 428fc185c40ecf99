"""Joins a table of ready-made grades and domains, such as the one that the paper's authors published."""

from collections.abc import Sequence

from s1hpc.curate.pool import Row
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


def join_features(rows: Sequence[Row], table: Source, run: Run) -> set[str]:
    """Give each row its domain and attempts, or drop it if one is missing. Returns the ids of the correct traces."""
    if unknown := table.columns.keys() - PUBLISHED_COLUMNS.keys():
        raise UserError(f"curate.features.columns has {min(unknown)}; its keys are {', '.join(PUBLISHED_COLUMNS)}")
    columns = PUBLISHED_COLUMNS | table.columns
    names = [columns["question"], columns["domain"], columns["correct"], *map(str.strip, columns["solved"].split(","))]
    used = {*names, *MISSPELT.values()}
    complete = {}
    for record in read_records(table, run, choose=used.intersection):
        names = [MISSPELT[name] if MISSPELT.get(name) in record.fields else name for name in names]
        if missing := [name for name in names if name not in record.fields]:
            raise UserError(f"{record.where} has no column {missing[0]}; name the right one in curate.features.columns")
        question, domain, *grades = (record.fields[name] for name in names)
        verdicts = [VERDICTS.get(str(grade).lower(), "") for grade in grades]
        if domain and all(verdicts):
            complete[question_id(str(question))] = (str(domain), verdicts)
    for row in rows:
        if row.id in complete:
            row.domain, (_, *row.attempts) = complete[row.id]
        else:
            row.drop("incomplete", f"no grades or domain in {table.name}")
    return {id for id, (_, verdicts) in complete.items() if verdicts[0] == "correct"}
