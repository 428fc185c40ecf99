"""Runs symbolic.py in a process of its own, which may die of a hard comparison without harm to the caller."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from s1hpc.errors import WorkError
from s1hpc.grading.math.equality import Equality

# Slurm and the terminal signal every process of a task. What to do about it is the parent's decision.
_SHIELDED = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}


class LimitExceeded(Exception):
    """The child ran out of time or memory."""


class SympyProcess:
    """The child process. It starts at the first comparison, and again after each death. Threads take turns."""

    def __init__(self, cpu_seconds: float, memory_mb: int) -> None:
        self._limits = [str(cpu_seconds), str(memory_mb)]
        self._lock = threading.Lock()
        self._resources = ExitStack()
        self._process: subprocess.Popen[bytes] | None = None

    def compare(self, gold: str, answer: str, *, margin: float = 0, proportional: bool = False) -> Equality:
        """What `symbolic.compare` says."""
        question = {"gold": gold, "answer": answer, "margin": margin, "proportional": proportional}
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._start()
            try:
                reply = self._exchange(json.dumps(question).encode() + b"\n")
            except BaseException:  # the reply that is still to come would answer the next question
                self._stop()
                raise
            if not reply:
                self._stop()
                raise LimitExceeded
            return Equality(reply.decode().strip())

    def close(self) -> None:
        with self._lock:
            self._stop()

    def _start(self) -> None:
        self._stop()
        # The child dies when this pipe closes. PR_SET_PDEATHSIG would tie it to the starting thread instead.
        lifeline, held = os.pipe()
        self._resources.callback(os.close, held)
        script = Path(__file__).with_name("symbolic.py")
        command = [sys.executable, "-P", str(script), str(lifeline), *self._limits]
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SHIELDED)  # inherited, so it holds from the first instant
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[lifeline],
                env={**os.environ, "PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1"},
            )
            self._resources.enter_context(self._process)
            self._resources.callback(self._process.kill)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            os.close(lifeline)
        if self._exchange(b'{"gold": "1+1", "answer": "2"}\n') != b"equal\n":
            self._stop()
            raise WorkError("the process for symbolic grading did not start; check that math-verify is installed")

    def _exchange(self, line: bytes) -> bytes:
        """The child's reply to the line, or nothing if it has died."""
        assert self._process and self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            self._process.stdin.write(line)
            self._process.stdin.flush()
        return self._process.stdout.readline()

    def _stop(self) -> None:
        self._process = None
        with suppress(BrokenPipeError):
            self._resources.close()
