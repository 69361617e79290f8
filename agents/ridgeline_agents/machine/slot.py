"""Machine-wide locks. They ignore RIDGELINE_HOME, because every user of a machine shares its cores."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

if sys.platform == "win32":
    from filelock import FileLock, Timeout
else:
    import fcntl


def lock_folder() -> Path:
    shared = tempfile.gettempdir() if sys.platform == "win32" else "/tmp"  # TMPDIR differs between users
    return Path(os.environ.get("RIDGELINE_LOCK_DIR", shared)).absolute()


@contextlib.contextmanager
def machine_lock(name: str, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Hold the lock, calling `on_wait` first if another process has it. The system frees it if we die."""
    path = lock_folder() / f"ridgeline-{name}.lock"
    if sys.platform == "win32":
        lock = FileLock(path, poll_interval=0.5)
        try:
            held = lock.acquire(blocking=False)
        except Timeout:
            on_wait()
            held = lock.acquire()
        with held:
            yield
        return
    # Not filelock: it polls, which disturbs the holder's trial and lets the holder win every next turn.
    with contextlib.suppress(FileExistsError):
        path.touch(exist_ok=False)
        path.chmod(0o644)
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


class _Taken(Exception):
    """Another process has the lock."""


def take_if_free(name: str, stack: contextlib.ExitStack) -> bool:
    """Hold the lock for as long as `stack`, unless that would mean waiting."""

    def give_up() -> None:
        raise _Taken

    try:
        stack.enter_context(machine_lock(name, give_up))
    except _Taken:
        return False
    return True


def slot() -> contextlib.AbstractContextManager[None]:
    """The right to do anything heavy on this machine."""
    return machine_lock("slot")


def slot_identity() -> str:
    """Equal for two processes that share the slot, and so must not wait for each other while holding it."""
    boot_file = Path("/proc/sys/kernel/random/boot_id")
    boot_id = boot_file.read_text().strip() if boot_file.exists() else ""
    folder = lock_folder().stat()
    return f"{boot_id}:{folder.st_dev}:{folder.st_ino}"
