"""Work that goes on beside the caller's, in threads that do not keep the process from ending."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import TypeVar

Value = TypeVar("Value")
# Ctrl-C is seen within this time. On Windows it cannot end a wait for a socket, a lock or a process.
GLANCE_S = 1.0


def in_thread(work: Callable[[], Value]) -> "Future[Value]":
    future: Future[Value] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def result_of(future: "Future[Value]") -> Value:
    """Waits in a way that Ctrl-C can end."""
    while not future.done():
        wait([future], GLANCE_S)
    return future.result()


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
