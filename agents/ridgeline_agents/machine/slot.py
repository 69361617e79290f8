"""Machine-wide locks. They ignore RIDGELINE_HOME, because every user of a machine shares its cores."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from ridgeline_agents.systems import control
from ridgeline_agents.systems.linux import read_text


def lock_folder() -> Path:
    return Path(os.environ.get("RIDGELINE_LOCK_DIR") or control.lock_folder()).absolute()


def machine_lock(
    name: str, on_wait: Callable[[], None] = lambda: None, shared: bool = False
) -> contextlib.AbstractContextManager[None]:
    """Hold the lock, calling `on_wait` first if another process has it. The system frees it if we die."""
    # Not filelock: it polls, which disturbs the holder's trial and lets the holder win every next turn.
    return control.locked(lock_folder() / f"ridgeline-{name}.lock", shared, on_wait)


def slot(on_wait: Callable[[], None] = lambda: None) -> contextlib.AbstractContextManager[None]:
    """The right to do anything heavy on this machine."""
    return machine_lock("slot", on_wait)


def refuse_to_wait() -> None:
    """An `on_wait` for whoever does without the lock."""
    raise BlockingIOError


def slot_for_transfer() -> contextlib.AbstractContextManager[None]:
    """Keeps trials out, but not other transfers, so that one slow link does not hold up the rest."""
    return machine_lock("slot", shared=True)


def slot_identity() -> str:
    """Equal for two processes that share the slot, and so must not wait for each other while holding it."""
    boot_id = read_text("/proc/sys/kernel/random/boot_id") or ""
    folder = lock_folder().stat()
    return f"{boot_id}:{folder.st_dev}:{folder.st_ino}"
