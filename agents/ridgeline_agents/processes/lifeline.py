"""Ties a process to its parent: when the pipe on its standard input closes, it dies with all that it started."""

import os
import shutil
import signal
import sys
import threading
import time

# Lets killed processes finish their last writes, before their folder is removed.
LAST_WRITES_S = 0.05
# After standard input, output and error.
FIRST_OTHER_DESCRIPTOR = 3


def _wait_for_parent_to_go() -> None:
    os.read(0, 1)  # the parent never writes, so this returns only when the pipe closes


def _exit_with_parent() -> None:
    _wait_for_parent_to_go()
    os._exit(1)


def hold(scratch: str) -> None:
    """Start watching, and remove the folder `scratch` at the end. Call first, in a process that leads its group."""
    if sys.platform == "win32":
        threading.Thread(target=_exit_with_parent, daemon=True).start()
        return
    # A process, because a hung native call can keep a thread from running. It sits one level down, because Ray
    # kills a worker's direct children first.
    group = os.getpgrp()
    if os.fork() == 0:
        try:
            os.setsid()
            os.closerange(FIRST_OTHER_DESCRIPTOR, os.sysconf("SC_OPEN_MAX"))  # or its sockets would outlive it
            _wait_for_parent_to_go()
            os.killpg(group, signal.SIGKILL)
            time.sleep(LAST_WRITES_S)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            os._exit(0)
