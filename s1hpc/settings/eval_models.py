"""The models that a job evaluates, under their labels."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from s1hpc.errors import UserError
from s1hpc.settings.evaluate import Eval
from s1hpc.settings.job import Job


@dataclass(frozen=True, kw_only=True)
class EvalModel:
    model: str
    """A hub id or folder; for a model trained in this run, the one that it starts from."""
    format: str
    settings: tuple[str, ...]
    """The names of the budgets under which it is evaluated."""
    export: str | None = None
    """For a model trained in this run, its folder within the result of step `train`."""


def eval_models(job: Job, settings: Eval) -> dict[str, EvalModel]:
    """By label. A label is safe as part of a file's or a Slurm job's name."""
    budgets = tuple(settings.setting_names())
    base = EvalModel(model=job.model, format=job.format, settings=budgets)
    names = settings.models
    if not names:
        names = ["trained"] if job.train else ["base"]

    found: dict[str, EvalModel] = {}
    for name in dict.fromkeys(names):
        if name == "base":
            found[name] = base
        elif name not in ("trained", "epochs"):
            found[_label(name, found)] = replace(base, model=name)
        elif not job.train:
            raise UserError(f"eval.models has `{name}`, but the job has no train section; name `base` or a model")
        elif name == "trained":
            found[name] = replace(base, export="model")
        else:
            for epoch in range(1, job.train.epochs + 1):
                found[f"epoch{epoch}"] = replace(base, export=f"epoch{epoch}")

    if settings.baseline:
        # Nothing is forced on the baseline, so it need not fit the format that the job is going to teach it.
        baseline = found.get("base", EvalModel(model=job.model, format="auto", settings=()))
        plain_first = tuple(dict.fromkeys(["plain", *baseline.settings]))
        found["base"] = replace(baseline, settings=plain_first)
    return found


def _label(model: str, taken: dict[str, EvalModel]) -> str:
    """The last part of the model's name, numbered if that is taken or reserved."""
    if not Path(model).is_absolute():
        model, _, _revision = model.partition("@")
    stem = re.sub(r"[^A-Za-z0-9._-]+", "-", Path(model).name).strip("-") or "model"
    label = stem
    count = 1
    while label in taken or re.fullmatch(r"base|trained|epoch\d+", label):
        count += 1
        label = f"{stem}-{count}"
    return label
