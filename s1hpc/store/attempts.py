"""One try of one process at a shard: its progress while it runs, and afterwards how it ended and what it cost."""

import os
import socket
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from s1hpc.store.claim import alive
from s1hpc.store.files import json_line, replacing


@dataclass
class Attempt:
    shard: int
    shards: int
    start: str = ""
    """The same for all ranks that were started together."""
    rank: int = 0
    gpus: int = 0
    """Held by all ranks together."""
    job: str | None = None
    """The scheduler's id, if there is a scheduler."""
    by_hand: bool = False
    """Whether the job is a script of the user's, of which no submission knows."""
    run_path: str | None = None
    """Where the run lay. In a copy of the run, the attempt's process and job are not the copy's."""
    log: str | None = None
    """Relative to the run, unless it lies elsewhere."""
    state: Literal["running", "done", "failed", "stopped"] = "running"
    error: str | None = None
    done: int = 0
    total: int | None = None
    note: str = ""
    seconds_left: float | None = None
    host: str = field(default_factory=socket.gethostname)
    pid: int = field(default_factory=os.getpid)
    started: float = field(default_factory=time.time)
    updated: float = field(default_factory=time.time)

    @property
    def running(self) -> bool:
        return self.state == "running" and alive(self.host, self.pid, self.updated)

    @property
    def gpu_hours(self) -> float:
        if self.rank:  # The first rank counts for all.
            return 0.0
        return self.gpus * (self.updated - self.started) / 3600

    def file_in(self, folder: Path) -> Path:
        return folder / f"{self.shard}.{self.rank}.{self.started}.json"

    def save(self, folder: Path) -> None:
        self.updated = time.time()
        path = self.file_in(folder)
        try:
            with replacing(path) as temporary:
                temporary.write_bytes(json_line(self))
        except OSError:  # On a full disk, only the file's own block can still say so.
            with path.open("r+b") as file:
                file.write(json_line(self))
                file.truncate()
