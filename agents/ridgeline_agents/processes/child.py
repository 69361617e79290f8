"""Entry point of every child process: `python child.py PROGRAM FOLDER`.

It reads the request in FOLDER, hands it to the program, and writes the result there. It runs by path, so that any
interpreter with numpy can use it without Ridgeline installed. So it loads the package before importing from it.
"""

import contextlib
import errno
import gc
import importlib
import importlib.util
import os
import sys
import typing

BLAS_SPIN = "OPENBLAS_THREAD_TIMEOUT"


def _load_package() -> None:
    """Import this package alone; its parent folder may hold another interpreter's libraries."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.normcase(entry) != os.path.normcase(here)]
    package_file = os.path.join(os.path.dirname(here), "__init__.py")
    spec = importlib.util.spec_from_file_location("ridgeline_agents", package_file)
    assert spec and spec.loader
    package = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = package
    spec.loader.exec_module(package)


def _load_numpy() -> None:
    """OpenBLAS starts a thread for each core, and left alone they spin for longer than the whole import takes."""
    if BLAS_SPIN in os.environ:
        return
    os.environ[BLAS_SPIN] = "16"  # as a power of two, in cycles
    with contextlib.suppress(ImportError):  # the program that needs it will say so
        importlib.import_module("numpy")
    del os.environ[BLAS_SPIN]


if __name__ == "__main__":
    gc.set_threshold(50_000)  # collecting during imports finds nothing
    _load_package()

from ridgeline_agents.errors import DISK_FULL_EXIT, JobError, failing_as
from ridgeline_agents.processes.program import PROTOCOL_VERSION, REQUEST_FILE, RESULT_FILE, RequestFile, ResultFile
from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.enums import Status
from ridgeline_agents.systems import control


def _result(program: str, folder: str) -> str:
    """The text of the result file."""
    with open(os.path.join(folder, REQUEST_FILE), encoding="utf-8") as file:
        asked = codec.decode(RequestFile, file.read())
    try:
        if asked.version != PROTOCOL_VERSION:
            raise JobError("Ridgeline was upgraded under a running agent. Restart the agent.")
        with failing_as(asked.failure):
            module, _, function = program.partition(":")
            run = getattr(importlib.import_module(module), function or "run")
            request = codec.from_data(typing.get_type_hints(run)["request"], asked.request)
            return codec.encode(ResultFile(Status.OK, reply=run(request)))
    except JobError as error:
        return codec.encode(ResultFile(error.status, str(error), failure_code=error.code))


def main(program: str, folder: str) -> None:
    control.prepare_to_measure()
    _load_numpy()
    try:
        result = _result(program, folder)
        with open(os.path.join(folder, RESULT_FILE), "w", encoding="utf-8") as file:
            file.write(result)
    except OSError as error:
        if error.errno == errno.ENOSPC:  # so the log cannot say it either
            os._exit(DISK_FULL_EXIT)
        raise
    os._exit(0)  # tearing a runtime down takes time, and some crash doing it


if __name__ == "__main__":
    control.die_with_parent(sys.argv[2])
    main(*sys.argv[1:])
