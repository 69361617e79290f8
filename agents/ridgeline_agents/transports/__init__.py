"""How tasks reach an agent."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

Value = TypeVar("Value")
# Ctrl-C is seen within this time. On Windows it cannot end a wait for a socket, a lock or a process.
GLANCE_S = 1.0


def in_thread(work: Callable[[], Value]) -> "Future[Value]":
    """Unlike a pool's thread, it does not keep the process from ending."""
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
