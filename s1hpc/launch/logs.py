"""Where the steps' logs are, and reading them."""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from s1hpc.errors import UserError
from s1hpc.launch.queue_state import read_queue
from s1hpc.store.run import Run
from s1hpc.store.steps import Step
from s1hpc.worker.slurm_job import job_log

TAIL_LINES = 12
TAIL_BYTES = 16384


def tail(log: Path) -> list[str]:
    try:
        with log.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - TAIL_BYTES, 0))
            return file.read().decode(errors="replace").splitlines()[-TAIL_LINES:]
    except OSError:
        return []


def named_steps(steps: list[Step], name: str) -> list[Step]:
    """The step of that name, or else the steps of that stage."""
    found = [step for step in steps if step.name == name] or [step for step in steps if step.stage == name]
    if not found:
        raise UserError(f"there is no step {name}; choose from {', '.join(step.name for step in steps)}")
    return found


def log_files(run: Run, name: str, shard: int | None, rank: int) -> list[Path]:
    """The latest log of each shard of a step or stage."""
    found = read_queue(run)
    logs: dict[tuple[str, int], Path] = {}
    for step in named_steps(run.steps(), name):
        started = [
            (job.submitted, job.shards or [0], job_log(run, step.name, job.id, rank))
            for job in found.of(step)
            if job.id
        ]
        started += [
            (a.started, [a.shard], run.path / a.log) for a in found.attempts[step.key] if a.log and a.rank == rank
        ]
        for _, shards, log in sorted(started):
            logs |= {(step.name, each): log for each in shards if shard in (None, each) and log.is_file()}
    return list(dict.fromkeys(logs.values()))


def read_logs(find: Callable[[], list[Path]], more_to_come: Callable[[], bool]) -> Iterator[tuple[Path, bytes]]:
    """What the logs hold, and then what they gain for as long as there is `more_to_come`."""
    offsets: dict[Path, int] = {}
    while True:
        going_on = more_to_come()
        for log in find():
            with log.open("rb") as file:
                file.seek(offsets.get(log, 0))
                if text := file.read():
                    yield log, text
                offsets[log] = file.tell()
        if not going_on:
            return
        time.sleep(5)
