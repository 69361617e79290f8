"""Starts children as forks of a template: a process that has done their imports, which take longer than a small trial.

It is for Linux. Each fork leads a process group and has its own files, as any child does.
"""

import contextlib
import ctypes
import importlib
import json
import os
import re
import runpy
import signal
import socket
import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

from ridgeline_agents.processes.program import Program, TurnChannel
from ridgeline_agents.systems import Family, control

assert sys.platform != "win32"

# A request holds two paths and a module's name. With it come a pipe to report on, and the child's four descriptors.
LONGEST_REQUEST, MOST_DESCRIPTORS = 2**14, 5
MADV_POPULATE_WRITE = 23
WRITABLE = re.compile(r"^(\w+)-(\w+) rw-p .*?^Rss: +(\d+)", re.MULTILINE | re.DOTALL)
# An address and a size.
Range = tuple[int, int]


@dataclass(frozen=True)
class TemplateRequest:
    modules: list[str]
    channel: int


TEMPLATE = Program(__name__, TemplateRequest, type(None))


class _Fork:
    """What a `Family` uses of a `Popen`. The fork's parent reports its id, and later its exit code."""

    def __init__(self, report: IO[str], lifeline: int) -> None:
        self._report, self._lifeline = report, lifeline
        self.pid = int(report.readline())
        self.returncode: int | None = None

    def wait(self) -> int:
        if self.returncode is None:
            self.returncode = int(self._report.readline() or -signal.SIGKILL)  # nothing, if its parent was killed too
        return self.returncode

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        os.close(self._lifeline)
        self.wait()
        self._report.close()


def start(
    template: control.Channel, command: Sequence[str], *, folder: Path, log: IO[bytes], shared: control.Channel
) -> Family:
    """As `control.start`, for a Python script. Raises OSError if the template has gone."""
    (stdin, lifeline), (heard, report) = os.pipe(), os.pipe()
    inherited = {0: stdin, 1: log.fileno(), 2: log.fileno(), shared.number: shared.number}
    request = json.dumps([command[1:], str(folder), list(inherited)])
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(os.close, lifeline)
        reports = on_failure.enter_context(open(heard))
        try:
            with socket.socket(fileno=os.dup(template.number)) as line:
                socket.send_fds(line, [request.encode()], [report, *inherited.values()])
        finally:
            _close([stdin, report])
        try:
            fork = _Fork(reports, lifeline)
        except ValueError:
            raise ChildProcessError from None
        on_failure.pop_all()
    return Family(cast(Any, fork))


def _close(descriptors: Sequence[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


def _ranges_in_use() -> list[Range]:
    """This process's writable memory, less what it has only reserved."""
    found = []
    for start, end, resident_kb in WRITABLE.findall(Path("/proc/self/smaps").read_text(errors="replace")):
        size = int(end, 16) - int(start, 16)
        if int(resident_kb) * 1024 >= size / 2:
            found.append((int(start, 16), size))
    return found


def _become_child(request: bytes, report: int, received: Sequence[int], in_use: Sequence[Range]) -> None:
    arguments, folder, numbers = json.loads(request)
    os.setsid()
    os.write(report, b"%d\n" % os.getpid())
    os.close(report)
    for number, descriptor in zip(numbers, received, strict=True):
        os.dup2(descriptor, number)
    _close([descriptor for descriptor in received if descriptor not in numbers])
    os.chdir(folder)
    control.die_with_parent(folder)
    madvise = ctypes.CDLL(None).madvise
    for address, size in in_use:  # or its first call would pay for copying the template's pages
        madvise(ctypes.c_void_p(address), ctypes.c_size_t(size), MADV_POPULATE_WRITE)
    runpy.run_path(arguments[0])["main"](*arguments[1:])


def _fork_and_wait(request: bytes, report: int, received: Sequence[int], in_use: Sequence[Range]) -> None:
    """Only a parent can learn how a process ended, so each fork has one of its own."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    child = os.fork()
    if child == 0:
        _become_child(request, report, received, in_use)
    _close(received)
    os.write(report, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def run(request: TemplateRequest) -> None:
    for name in request.modules:
        importlib.import_module(name)
    in_use = _ranges_in_use()
    TurnChannel(request.channel).wait_for_turn()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    line = socket.socket(fileno=request.channel)
    while True:
        asked, descriptors, *_ = socket.recv_fds(line, LONGEST_REQUEST, MOST_DESCRIPTORS)
        if not asked:
            return
        if os.fork() == 0:
            try:
                line.close()
                _fork_and_wait(asked, descriptors[0], descriptors[1:], in_use)
            except BaseException:
                traceback.print_exc()
            os._exit(1)
        _close(descriptors)
