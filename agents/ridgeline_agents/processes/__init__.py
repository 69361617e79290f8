"""Starts child processes, and makes sure that they end. `every` does the same for a thread."""

import contextlib
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def every(interval_s: float, act: Callable[[], object]) -> Iterator[None]:
    """Acts again and again while the block runs, and never after it."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(interval_s):
            act()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
