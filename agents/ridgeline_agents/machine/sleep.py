"""Notices that the machine slept, or was otherwise frozen, during a task.

It looks for a gap in the wall clock, since the systems' own clocks of time asleep miss Windows's modern standby and a
paused virtual machine.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

# Waking this often takes some microseconds from a trial.
TICK_S = 1.0
# A busy machine delays a tick by less than this, and no sleep is shorter.
LATE_S = 2.0


def _idle_clock_s() -> float:
    """It leaves out this process's own work, which can keep a thread waiting for Python's lock."""
    return time.time() - time.process_time()


class SleepWatch:
    def __init__(self, clock: Callable[[], float] = _idle_clock_s) -> None:
        self._clock = clock
        self._last_tick = clock()
        self.slept = False

    def _tick(self) -> None:
        now = self._clock()
        self.slept |= now - self._last_tick > TICK_S + LATE_S
        self._last_tick = now

    @contextlib.contextmanager
    def watching(self, on_waking: Callable[[], None]) -> Iterator[None]:
        """Afterwards, `slept` covers all of the block."""
        done = threading.Event()

        def keep_ticking() -> None:
            while not done.wait(TICK_S):
                self._tick()
                if self.slept:
                    on_waking()

        thread = threading.Thread(target=keep_ticking, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            self._tick()
