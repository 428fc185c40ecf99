"""What a report says in sentences."""

from collections.abc import Iterator

from s1hpc.report.summary import Report


def plateau_notes(report: Report) -> Iterator[str]:
    """For each curve, the budget past which more thinking brings no measurable gain."""
    for plateau in report.plateaus:
        cell = plateau.cell
        name = report.curve_name(cell.curve)
        if not cell.complete:
            name += " (incomplete)"
        later = plateau.best_later
        if later:
            change = f"{later.change.low:+z.1f} to {later.change.high:+z.1f} points"
            yield f"{name}: no measurable gain past {cell.setting} ({later.cell.setting}: {change})."
        else:
            yield f"{name}: still rising at {cell.setting}."


def overlap_notes(report: Report, only_found: bool = False) -> Iterator[str]:
    """What is known, for each model, of test problems in its training data."""
    for run in report.runs:
        if not run.benchmarks:
            continue
        for model in run.models:
            name = model.label
            if report.compares_runs:
                name += f" ({run.name})"
            found = _problems_trained_on(report, run.name, model.label)
            if found:
                yield f"The fine-tuning data of {name} holds these test problems. {found}."
            elif only_found:
                continue
            elif model.overlap is None:
                yield f"The training data of {name} could not be checked for test problems."
            else:
                yield f"No test problem was found in the fine-tuning data of {name}."


def _problems_trained_on(report: Report, run: str, model: str) -> str:
    """Their ids, as in "aime24: 3, 17; gpqa: 40"."""
    ids_by_benchmark = {}
    for overlap in report.overlaps:
        if overlap.cell.run == run and overlap.cell.model == model:
            ids_by_benchmark[overlap.cell.benchmark] = ", ".join(overlap.trained_on)
    return "; ".join(f"{benchmark}: {ids}" for benchmark, ids in ids_by_benchmark.items())
