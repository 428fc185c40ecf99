"""Mutual exclusion by renaming a folder, which is atomic on the cluster file systems where `flock` fails."""

import errno
import os
import shutil
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from s1hpc.errors import UserError
from s1hpc.store.files import read_json, unique_id, write_json

SILENCE_SECONDS = 90


def alive(host: str, pid: int, last_beat: float) -> bool:
    """Whether a process still runs: the kernel knows for this host, and the heartbeat tells for the others."""
    if host == socket.gethostname():
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            return False
        except PermissionError:
            pass
    return time.time() - last_beat < SILENCE_SECONDS


def is_elsewhere(recorded: str | None, here: Path) -> bool:
    """Whether a file that was written for the `recorded` path has been copied or moved to `here`."""
    if recorded is None or recorded == str(here):
        return False
    try:
        return not here.samefile(recorded)  # Hosts may mount one folder under different paths.
    except OSError:
        return True


def _beat(owner: Path) -> None:
    """Date the file by this host's clock. `touch` would take the file server's, which may be minutes off."""
    now = time.time()
    os.utime(owner, (now, now))


@contextmanager
def heartbeat(beat: Callable[[], object], seconds: float) -> Iterator[None]:
    """Call `beat` every so often while the block runs."""
    finished = threading.Event()

    def loop() -> None:
        while not finished.wait(seconds):
            with suppress(OSError):  # A missed beat must not end the later ones.
                beat()

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def holder(path: Path) -> dict[str, Any] | None:
    """The `host` and `pid` of the live process that holds a claim, if any does."""
    with suppress(FileNotFoundError):
        owner: dict[str, Any] = read_json(path / "owner")
        if is_elsewhere(owner.get("folder"), path.parent):  # A copy of a claim binds nobody.
            return None
        if alive(owner["host"], owner["pid"], (path / "owner").stat().st_mtime):
            return owner
    return None


@contextmanager
def claim(path: Path, patience_seconds: float) -> Iterator[None]:
    """Hold `path` alone. A dead holder's claim is broken; a live one is waited for, then named in the error."""
    mine = path.with_name(f"{path.name}.{unique_id()}")
    deadline = time.monotonic() + patience_seconds
    try:
        me = {"host": socket.gethostname(), "pid": os.getpid(), "name": mine.name, "folder": str(path.parent.resolve())}
        write_json(mine / "owner", me)
        _beat(mine / "owner")
        while not _move(mine, path):
            with suppress(FileNotFoundError):  # The holder has just let go.
                owner = read_json(path / "owner")
                if holder(path) is None and read_json(path / "owner") == owner:
                    # Back under the dead holder's own name, so that only one of several waiters can break it.
                    _move(path, path.with_name(owner["name"]))
                elif time.monotonic() > deadline:
                    raise UserError(
                        f"{path.parent} is in use by process {owner['pid']} on {owner['host']}; "
                        "wait for it, or end it, and try again"
                    )
            time.sleep(0.05)
            _beat(mine / "owner")
        try:
            with heartbeat(partial(_beat, path / "owner"), SILENCE_SECONDS / 10):
                yield
        finally:
            path.rename(mine)
    finally:
        shutil.rmtree(mine, ignore_errors=True)


def _move(source: Path, target: Path) -> bool:
    try:
        source.rename(target)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            return False
        raise
    return True
