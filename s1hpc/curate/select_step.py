"""Step `select`: measure and label the survivors, draw from them, and account for every row."""

from collections.abc import Sequence
from dataclasses import asdict

from s1hpc.curate.account import domain_mix, dropped, length_histogram, require_enough
from s1hpc.curate.features import join_features
from s1hpc.curate.lengths import TokenCounter
from s1hpc.curate.pool import Row, kept, load_rows, traces_of
from s1hpc.curate.selection import Candidate, draw, preselectable
from s1hpc.curate.verdicts import grade
from s1hpc.models.download import model_folder
from s1hpc.settings.job import Job
from s1hpc.store.files import Journal, digest, write_json, write_lines
from s1hpc.store.fingerprints import fingerprint
from s1hpc.store.task import Task

STORED_TOGETHER = 256
NO_DOMAIN = "Unclassified"


def select(job: Job, task: Task) -> None:
    settings = job.curate
    assert settings
    rows = load_rows(task)
    published = join_features(kept(rows), settings.features, task.run) if settings.features else None
    for row in kept(rows):
        solved = [verdict == "correct" for verdict in row.attempts]
        if solved and (any(solved) if settings.too_easy_if == "any" else all(solved)):
            row.drop("too_easy")
    require_enough(rows, settings)

    tokens = thinking_tokens(kept(rows), job, task)
    two_stages = settings.selection == "s1" and settings.preselect
    favoured = {row.id for row in kept(rows) if two_stages and preselectable(row.source, tokens[row.id])}
    checked = [row for row in kept(rows) if settings.only_correct or row.id in favoured]
    correct = correct_traces(checked, job, task) if published is None else published
    if settings.only_correct:
        for row in checked:
            if row.id not in correct:
                row.drop("not_correct")
        require_enough(rows, settings)

    survivors = kept(rows)
    dollars = label_domains(survivors, job, task)
    candidates = [Candidate(row.id, row.domain or NO_DOMAIN, tokens[row.id]) for row in survivors]
    chosen = draw(candidates, settings.selection, settings.size, job.seed_of(settings), first=favoured & correct)
    for row in survivors:
        if row.id not in chosen:
            row.drop("not_drawn")

    write_rows(rows, tokens, task)
    funnel = {
        "pool": len(rows),
        "dropped": dropped(rows, settings),
        "selected": len(chosen),
        "preselected": len(favoured & correct & chosen),
        "too_easy_if": settings.too_easy_if if settings.solvers or settings.features else None,
        "undecided": sum("undecided" in row.attempts for row in survivors),
        "domains": domain_mix(candidates, chosen),
        "lengths": length_histogram(candidates, chosen),
        "dollars": dollars,
    }
    write_json(task.folder / "funnel.json", funnel)
    print(f"selected {len(chosen)} of {len(rows)} rows")


def thinking_tokens(rows: Sequence[Row], job: Job, task: Task) -> dict[str, int]:
    """Each row's length by id. Counts are stored by content, so that another draw tokenizes nothing."""
    count = TokenCounter(model_folder(job.model, task.run, weights=False))
    journal = Journal(task.cache / "lengths" / fingerprint(count.file))
    known: dict[str, int] = dict(journal)
    tokens: dict[str, int] = {}
    for start in range(0, len(rows), STORED_TOGETHER):
        task.check_stop()
        task.progress(start, len(rows), "lengths counted")
        new = {}
        for trace in traces_of(rows[start : start + STORED_TOGETHER], task):
            if (key := digest(trace.thinking)) not in known:
                known[key] = new[key] = count(trace.thinking)
            tokens[trace.id] = known[key]
        if new:
            journal.append(*new.items())
    return tokens


def correct_traces(rows: Sequence[Row], job: Job, task: Task) -> set[str]:
    verdicts = grade(rows, (trace.answer for trace in traces_of(rows, task)), job, task) if rows else []
    return {row.id for row, verdict in zip(rows, verdicts, strict=True) if verdict == "correct"}


def label_domains(rows: Sequence[Row], job: Job, task: Task) -> float:
    """Ask Claude for the domains, if the job wants that. Returns all that the run has spent on Claude."""
    assert job.curate
    if not job.curate.uses_claude:
        return 0.0
    from s1hpc.claude.client import spent
    from s1hpc.curate.domains import classify  # The SDK is slow to import.

    if job.curate.domains == "claude":
        for row, domain in zip(rows, classify([row.question for row in rows], job.claude, task), strict=True):
            row.domain = domain
    return spent(task)


def write_rows(rows: Sequence[Row], tokens: dict[str, int], task: Task) -> None:
    selected = (asdict(trace) | {"thinking_tokens": tokens[trace.id]} for trace in traces_of(kept(rows), task))
    write_lines(task.folder / "selected.jsonl", selected)
    public = ("id", "question", "reason", "detail", "source")
    write_lines(
        task.folder / "dropped.jsonl", ({name: getattr(row, name) for name in public} for row in rows if row.reason)
    )
