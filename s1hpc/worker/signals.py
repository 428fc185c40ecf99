"""Why a worker is asked to stop."""

import signal
import threading
import time


class Signals:
    """Turns signals into a flag that work looks at when it can save. Make it before any thread or slow import."""

    def __init__(self) -> None:
        self.stop = threading.Event()
        self.warned_at: float | None = None
        """When Slurm said that the time limit is near."""
        self.terminated = False
        """Cancelled, preempted, interrupted or requeued. Slurm sends the same signal for each."""
        # Slurm warns every process of the job, and that would kill an engine's children. They inherit this mask.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        threading.Thread(target=self._await_warning, daemon=True).start()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self.terminate())

    def _await_warning(self) -> None:
        signal.sigwait([signal.SIGUSR2])
        self.warned_at = time.monotonic()
        self.stop.set()

    def terminate(self) -> None:
        self.terminated = True
        self.stop.set()
