"""Step `train`: the loop, from the base model or the last checkpoint to the exported folder. Every rank runs it."""

import math
import time
from contextlib import ExitStack, closing
from pathlib import Path

from safetensors.torch import load_file

from s1hpc.errors import Interrupted, WorkError
from s1hpc.models.download import model_folder
from s1hpc.models.identity import note_export
from s1hpc.settings.job import Job
from s1hpc.store.files import replacing, write_text
from s1hpc.store.task import Task
from s1hpc.train.architecture import checked_config
from s1hpc.train.batches import Sample, order
from s1hpc.train.checkpoints import Checkpoints, publishing
from s1hpc.train.export import model_card, write_configs, write_weights
from s1hpc.train.layout import choose_layout, keep_freed_memory
from s1hpc.train.memory import GIB, flops
from s1hpc.train.metrics import Metrics, peak_flops, peak_memory_bytes
from s1hpc.train.ranks import Ranks, joined
from s1hpc.train.samples import SAMPLES, settings_and_chat
from s1hpc.train.trainer import Objective, Trainer, schedule


def train(job: Job, task: Task) -> None:
    if task.device == "cpu":
        keep_freed_memory()
    with joined(task.device) as ranks:
        Training(job, task, ranks).run()


def read_samples(path: Path) -> list[Sample]:
    stored = load_file(path)
    return list(map(Sample, stored["ids"].split(stored["lengths"].tolist()), stored["first_targets"].tolist()))


class Training:
    def __init__(self, job: Job, task: Task, ranks: Ranks) -> None:
        self.job, self.task, self.ranks = job, task, ranks
        settings, self.chat = settings_and_chat(job, task)
        self.settings = settings
        self.samples = read_samples(task.inputs["tokenize"].folder / SAMPLES)
        self.batches = order(len(self.samples), settings.batch_size, settings.epochs, job.seed_of(settings))
        self.batches = self.batches[: settings.max_steps]
        self.epoch_steps = math.ceil(len(self.samples) / settings.batch_size)
        self.exports = {len(self.batches): "model"}
        """The folder that is written after a step."""
        self.each_epoch = job.eval is not None and "epochs" in job.eval.models
        if self.each_epoch:
            self.exports |= {epoch * self.epoch_steps: f"epoch{epoch}" for epoch in range(1, settings.epochs)}

        self.base = model_folder(job.model, task.run)
        config = checked_config(self.base)
        layout = choose_layout(settings, config, max(map(len, self.samples)), ranks)
        objective = Objective(settings.weighting, settings.betas, settings.weight_decay, settings.max_grad_norm)
        self.trainer = Trainer(config, ranks, layout, objective)
        self.checkpoints = Checkpoints(task.folder / "checkpoints", self.trainer)
        self.save_seconds: float | None = None
        """How long the last checkpoint took to write."""

    def run(self) -> None:
        done, steps = self._resume(), len(self.batches)
        with ExitStack() as stack:
            metrics = None
            if self.ranks.first:
                metrics = stack.enter_context(closing(Metrics(self.task, done, steps, self.settings.trackers)))
            saved_at = time.monotonic()
            for step in range(done + 1, steps + 1):
                seconds, figures = self._step(step)
                if metrics:
                    metrics.record(step, seconds, figures)
                if step in self.exports:
                    self._export(step, figures["loss"])
                # Signals and clocks differ between ranks, and a sharded save needs them all.
                overdue = time.monotonic() - saved_at > 60 * self.settings.checkpoint_minutes
                stop, due = self.ranks.most(self.task.stop.is_set(), overdue)
                if (stop or due) and step < steps:
                    start = time.monotonic()
                    self.checkpoints.save(step)
                    saved_at = time.monotonic()
                    self.save_seconds = saved_at - start
                    self.ranks.say(f"saved a checkpoint of step {step} in {self.save_seconds:.0f} s")
                    if stop:
                        raise Interrupted
        if self.each_epoch and self.ranks.first:
            with replacing(self.task.folder / f"epoch{self.settings.epochs}") as link:
                link.symlink_to("model")
        self.checkpoints.remove()

    def _resume(self) -> int:
        """Fill the weights, and return the number of steps that they have behind them."""
        done = self.checkpoints.latest()
        passed = (self.task.folder / name / "config.json" for step, name in self.exports.items() if step <= done)
        if self.ranks.most(not all(path.exists() for path in passed))[0]:
            self.ranks.say("starting over: the checkpoint is past an epoch whose model is wanted and was not kept")
            self.checkpoints.remove()
            done = 0
        if done:
            self.checkpoints.load(done)
            self.ranks.say(f"resuming after step {done}")
        else:
            self.trainer.model.load(self.base)
        return done

    def _step(self, step: int) -> tuple[float, dict[str, float]]:
        settings, device = self.settings, self.ranks.device
        batch = [self.samples[index] for index in self.batches[step - 1]]
        learning_rate = settings.learning_rate * schedule(step - 1, len(self.batches), settings.warmup)
        start = time.perf_counter()
        loss, norm = self.trainer.step(batch, learning_rate)
        if not math.isfinite(loss + norm):
            kept = f"; the checkpoint of step {saved} is kept" if (saved := self.checkpoints.latest()) else ""
            raise WorkError(
                f"step {step} has loss {loss:.4g} and gradient norm {norm:.4g}{kept}; try a lower train.learning_rate"
            )
        (peak_bytes,) = self.ranks.most(peak_memory_bytes(device))  # This also waits for the GPU.
        seconds = time.perf_counter() - start
        figures = {
            "epoch": round(step / self.epoch_steps, 4),
            "loss": loss,
            "grad_norm": norm,
            "learning_rate": learning_rate,
            "tokens": sum(map(len, batch)),
            "peak_memory_gb": round(peak_bytes / GIB, 2),
        }
        if peak := peak_flops(device):
            work = sum(flops(self.trainer.layout.memory.shape, len(sample)) for sample in batch)
            figures["mfu"] = round(work / seconds / (peak * self.ranks.size), 4)
        return seconds, figures

    def _export(self, step: int, loss: float) -> None:
        settings = self.settings
        with publishing(self.task.folder / self.exports[step], self.ranks) as folder:
            write_weights(self.trainer.model.weights(), folder, self.ranks)
            if self.ranks.first:
                write_configs(self.base, folder, end_of_turn=int(self.samples[0].ids[-1]))
                self.chat.save(folder)
                facts = {
                    "Data": ", ".join(source.hub or source.name for source in settings.data) or "curated with s1hpc",
                    "Samples": f"{len(self.samples):,} ({sum(map(len, self.samples)):,} tokens)",
                    "Steps": f"{step} of {settings.batch_size} samples ({step / self.epoch_steps:.3g} epochs)",
                    "Peak learning rate": f"{settings.learning_rate:g}",
                    "Equal weight for": f"each {settings.weighting}",
                    "Last loss": f"{loss:.4f}",
                }
                write_text(folder / "README.md", model_card(self.job.model, facts))
        if self.ranks.first:
            note_export(self.task.folder / self.exports[step])
        self.ranks.say(f"exported {self.exports[step]}")
