"""The models that a job evaluates, under their labels."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from s1hpc.errors import UserError
from s1hpc.settings.evaluate import Eval
from s1hpc.settings.job import Job


@dataclass(frozen=True)
class EvalModel:
    model: str
    """A hub id or folder; for a model trained in this run, the one that it starts from."""
    format: str
    settings: tuple[str, ...]
    export: str | None = None
    """For a model trained in this run, its folder within the result of step `train`."""


def eval_models(job: Job, settings: Eval) -> dict[str, EvalModel]:
    """By label. A label is safe as part of a file's or a Slurm job's name."""
    base = EvalModel(job.model, job.format, tuple(budget.name for budget in settings.budgets()))
    found: dict[str, EvalModel] = {}
    for name in dict.fromkeys(settings.models or ["trained" if job.train else "base"]):
        if name == "base":
            found[name] = base
        elif name not in ("trained", "epochs"):
            found[_label(name, found)] = replace(base, model=name)
        elif not job.train:
            raise UserError(f"eval.models has `{name}`, but the job has no train section; name `base` or a model")
        elif name == "trained":
            found[name] = replace(base, export="model")
        else:
            found |= {f"epoch{n}": replace(base, export=f"epoch{n}") for n in range(1, job.train.epochs + 1)}
    if settings.baseline:
        # Nothing is forced on the baseline, so it need not fit the format that the job is going to teach it.
        baseline = found.get("base", EvalModel(job.model, "auto", ()))
        found["base"] = replace(baseline, settings=tuple(dict.fromkeys(("plain", *baseline.settings))))
    return found


def _label(model: str, taken: dict[str, EvalModel]) -> str:
    stem = Path(model if Path(model).is_absolute() else model.partition("@")[0]).name
    label = stem = re.sub(r"[^A-Za-z0-9._-]+", "-", stem).strip("-") or "model"
    count = 1
    while label in taken or re.fullmatch(r"base|trained|epoch\d+", label):
        count += 1
        label = f"{stem}-{count}"
    return label
