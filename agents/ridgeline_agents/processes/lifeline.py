"""Ties a process to its parent: when the pipe on its standard input closes, it dies with all that it started."""

import os
import shutil
import signal
import sys
import threading
import time


def hold(scratch: str) -> None:
    """Start watching, and remove the folder `scratch` at the end. Call first, in a process that leads its group."""
    if sys.platform == "win32":
        threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()
        return
    # A process, because a hung native call can keep a thread from running. It sits one level down, because Ray
    # kills a worker's direct children first.
    group = os.getpgrp()
    if os.fork() == 0:
        try:
            os.setsid()
            os.read(0, 1)
            os.killpg(group, signal.SIGKILL)
            time.sleep(0.05)  # lets the dying finish their last writes
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            os._exit(0)
