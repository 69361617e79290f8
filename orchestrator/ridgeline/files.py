"""Writes a file so that it is replaced whole or not at all, and keeps a folder for passing ones."""

import functools
import os
import secrets
import stat
import tempfile
from collections.abc import Iterable
from pathlib import Path

# Before the user's umask, as `open` has it.
USUAL_MODE = 0o666


def write_whole(path: Path, data: bytes, mode: int | None = None) -> None:
    """A file that is there keeps its mode, unless `mode` is given. A link stays, and its target is replaced."""
    write_chunks(path, [data], mode)


def write_chunks(path: Path, chunks: Iterable[bytes], mode: int | None = None) -> int:
    """As `write_whole`, for more than memory holds. Returns the size."""
    if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced, and a folder gives its own error
        with path.open("wb") as file:
            return sum(map(file.write, chunks))
    target = path.resolve()
    partial = target.with_name(f".ridgeline-{secrets.token_hex(4)}.partial")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode or USUAL_MODE)) as file:
            size = sum(map(file.write, chunks))
            file.flush()
            os.fsync(file.fileno())
        if mode is None and target.exists():
            partial.chmod(stat.S_IMODE(target.stat().st_mode))
        partial.replace(target)
        return size
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None  # the user knows nothing of the partial file
    finally:
        if partial.exists():
            partial.unlink()


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="ridgeline-samples-")


def scratch_folder() -> Path:
    """It is removed when the program ends. A lab keeps its own copy of what was submitted."""
    return Path(_scratch().name)
