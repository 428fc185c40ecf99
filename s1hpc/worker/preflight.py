"""What a CPU step does for the GPU steps after it. It has their Python, and time to import their libraries."""

from pathlib import Path

from s1hpc.cards import Hardware
from s1hpc.engines.support import check_engine
from s1hpc.models.chat import Chat
from s1hpc.models.download import model_folder
from s1hpc.plan.models import StepModel, step_models
from s1hpc.settings.evaluate import DEFAULT_CONTEXT, Eval
from s1hpc.settings.job import Job
from s1hpc.store.run import Run
from s1hpc.store.steps import Step, ancestors
from s1hpc.worker.hub_files import downloads_of


def prepare_for_gpus(step: Step, job: Job, run: Run) -> None:
    """So that no GPU is held for a model that would be refused, or waits for a download."""
    next_on_gpus = [child for child in run.steps() if step.name in child.needs and child.allocation.gpus]
    if next_on_gpus and not step.allocation.gpus:
        _check_models_after(step, job, run)
        for download in downloads_of(next_on_gpus):
            download.fetch(run)


def _check_models_after(step: Step, job: Job, run: Run) -> None:
    """Every submitted GPU step that depends on `step`, however far ahead.

    So no solver runs for a model that cannot be trained, and nothing is trained that the engine would refuse.
    """
    record, steps = run.record(), run.steps()
    hardware = Hardware(**record.get("hardware", {}))
    models = step_models(job, find=lambda _: None)
    checked = []
    for later in steps:
        if later.name not in models or later.stage not in record["stages"]:
            continue
        model = models[later.name]
        if step.name in ancestors(steps, [later.name]) and model not in checked:
            hardware.check_card()
            _check_model(model, _folder(model, run), hardware)
            checked.append(model)


def _folder(model: StepModel, run: Run) -> Path:
    """Until a model is trained, its base stands for it."""
    training = run.results().get("train")
    if model.trained_here and training and training.done:
        return training.folder / "model"
    return model_folder(model.name, run, weights=False)


def _check_model(model: StepModel, folder: Path, hardware: Hardware) -> None:
    settings = model.decoding
    if settings is None:
        from s1hpc.train.architecture import checked_config

        checked_config(folder)
        return
    chat = Chat.load(folder, model.format, training=model.trained_here)
    context = min(chat.context, DEFAULT_CONTEXT)
    if isinstance(settings, Eval) and settings.context:
        context = settings.context
    check_engine(model.name, folder, hardware.device, settings.engine, context, settings.engine_arguments)
