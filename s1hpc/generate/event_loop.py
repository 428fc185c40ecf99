"""An asyncio event loop that its owner advances by hand, between the steps of an engine."""

import asyncio
from typing import Any

MOST_ROUNDS = 100
"""A coroutine that polls with `asyncio.sleep(0)` is never idle, and must not keep the engine waiting."""
BRIEF_SECONDS = 0.002


class SteppedLoop(asyncio.SelectorEventLoop):
    _has_work = False

    def call_soon(self, *arguments: Any, **options: Any) -> asyncio.Handle:  # type: ignore[override]
        self._has_work = True
        return super().call_soon(*arguments, **options)

    def run_until_idle(self) -> None:
        """Until every coroutine waits for something."""
        for _ in range(MOST_ROUNDS):
            self._has_work = False
            self.stop()  # Called first, it makes `run_forever` do one round.
            self._run()
            if not self._has_work:
                return

    def wait_briefly(self) -> None:
        """For timers, threads and sockets."""
        self.call_later(BRIEF_SECONDS, self.stop)
        self._run()

    def shut_down(self) -> None:
        """End what is still running. Its errors are of no interest any more."""
        self.set_exception_handler(lambda loop, context: None)
        for task in asyncio.all_tasks(self):
            task.cancel()
        self.run_until_idle()
        self.close()

    def _run(self) -> None:
        """A notebook runs a loop of its own in this thread, beside which asyncio would start no other."""
        outer = asyncio._get_running_loop()
        asyncio._set_running_loop(None)
        try:
            self.run_forever()
        except SystemExit:  # A method's task has called `sys.exit`. Whoever awaits that task gets it too.
            self._has_work = True
        finally:
            asyncio._set_running_loop(outer)
