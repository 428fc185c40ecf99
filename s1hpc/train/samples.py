"""Step `tokenize`: traces to token ids. Whatever is wrong with the data shows here, before GPUs are taken."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
from safetensors.numpy import save_file

from s1hpc.data.rows import Trace
from s1hpc.data.traces import read_traces
from s1hpc.errors import UserError
from s1hpc.models.chat import Chat
from s1hpc.models.download import model_folder
from s1hpc.settings.job import Job
from s1hpc.settings.train import Train
from s1hpc.store.files import read_whole_lines, replacing, write_lines
from s1hpc.store.task import Task

SAMPLES = "samples.safetensors"
THREADS = 8


def settings_and_chat(job: Job, task: Task) -> tuple[Train, Chat]:
    if job.train is None:
        raise UserError("the job has no train section; add one")
    folder = model_folder(job.model, task.run, weights=False)
    return job.train, Chat.load(folder, job.format, system=job.train.system, prompt=job.train.prompt, training=True)


def tokenize(job: Job, task: Task) -> None:
    settings, chat = settings_and_chat(job, task)
    limit = settings.max_length or chat.context
    if limit > chat.context:
        raise UserError(f"train.max_length is {limit}, but the model has {chat.context} positions; lower it")
    ids, first_targets, questions, too_long = [], [], [], []
    for done, (trace, (tokens, first_target)) in enumerate(_encoded(_traces(settings, task), chat), 1):
        task.check_stop()
        task.progress(done)
        if len(tokens) > limit:
            too_long.append(len(tokens))
            continue
        ids.append(np.array(tokens, np.int32))
        first_targets.append(first_target)
        questions.append({"id": trace.id, "question": trace.question})

    if too_long:
        found = (
            f"{len(too_long)} of {len(too_long) + len(ids)} samples have over {limit} tokens (up to {max(too_long)})"
        )
        if settings.too_long == "refuse" or not ids:
            fixes = ["set train.too_long=drop"] * bool(ids)
            fixes.append("raise train.max_length" if limit < chat.context else "use a model with a longer context")
            raise UserError(f"{found}, and a cut sample teaches the model never to answer; {', or '.join(fixes)}")
        print(f"{found}, and are dropped")
    if not ids:
        raise UserError("there are no rows to train on; check train.data or the curate section")
    lengths = np.array([len(sample) for sample in ids])
    write_lines(task.folder / "questions.jsonl", questions)
    with replacing(task.folder / SAMPLES) as path:
        save_file({"ids": np.concatenate(ids), "lengths": lengths, "first_targets": np.array(first_targets)}, path)
    print(f"{len(ids)} samples, {lengths.sum()} tokens, the longest {lengths.max()}")


def _encoded(traces: Iterator[Trace], chat: Chat) -> Iterator[tuple[Trace, tuple[list[int], int]]]:
    """In order, on several cores, with only a few traces in memory."""
    with ThreadPoolExecutor(THREADS) as pool:
        while batch := list(islice(traces, 32 * THREADS)):
            encoded = pool.map(lambda trace: chat.training_ids(trace.question, trace.thinking, trace.answer), batch)
            yield from zip(batch, encoded, strict=True)


def _traces(settings: Train, task: Task) -> Iterator[Trace]:
    if not settings.data:
        for row in read_whole_lines(task.inputs["select"].folder / "selected.jsonl"):
            yield Trace(row["id"], row["question"], row["thinking"], row["answer"])
    for source in (source.with_columns(settings.columns) for source in settings.data):
        for row, trace in enumerate(read_traces(source, task.run), 1):
            if lacking := [name for name in ("question", "thinking", "answer") if not getattr(trace, name).strip()]:
                raise UserError(
                    f"row {row} of {source.name} has no {' and no '.join(lacking)}; remove the row, or name the column "
                    f"as in `train.columns: {{{lacking[0]}: your_column}}`"
                )
            yield trace
