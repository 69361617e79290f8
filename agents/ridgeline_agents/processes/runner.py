"""Starts child processes: each fresh, with a deadline, while the parent sleeps."""

import contextlib
import re
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from ridgeline_agents.errors import DISK_FULL, DISK_FULL_EXIT, Cancelled, JobError, code_of_message
from ridgeline_agents.processes.program import (
    DONE,
    FINISH,
    GO,
    PROTOCOL_VERSION,
    REQUEST_FILE,
    RESULT_FILE,
    Program,
    ProgramReply,
    ProgramRequest,
    RequestFile,
    ResultFile,
)
from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.enums import FailureCode, Status
from ridgeline_agents.systems import Family, control
from ridgeline_agents.systems.linux import read_text

if sys.platform == "linux":
    from ridgeline_agents.processes import forks

Reply = TypeVar("Reply", covariant=True)
# The names of modules.
Imports = tuple[str, ...]

LOG_FILE = "log"
# Enough of a log for its last error, and little enough for a reason in a table.
LOG_TAIL_BYTES = 400
# The exit code of a process that was sent SIGKILL.
KILLED = -9
# On Windows a crash exits with a status from this one up, which is known by its hexadecimal form.
FIRST_WINDOWS_CRASH = 0xC000_0000

CHILD = Path(__file__).with_name("child.py")


def log_tail(log: Path) -> str:
    """The end of a log, on one line."""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - LOG_TAIL_BYTES))
        return " ".join(file.read().decode(errors="replace").split())


def _oom_kills() -> list[str]:
    """Holds Linux's count of the processes that it has killed for want of memory."""
    return re.findall(r"^oom_kill (\d+)", read_text("/proc/vmstat") or "", re.MULTILINE)


def _how_it_ended(code: int) -> str:
    if code < 0:
        return f"was ended by signal {-code} ({signal.strsignal(-code)})"
    return f"crashed with status 0x{code:X}" if code >= FIRST_WINDOWS_CRASH else f"exited with code {code}"


class Died(JobError):
    """The process ended without an answer."""


class Child(Generic[Reply]):
    """A process that has been started. It may be waited for `timeout_s` in all, so time held still does not count.

    One that takes turns hears of them on its `channel`. Between them it is stopped, since thread pools spin.
    """

    def __init__(
        self, family: Family, folder: Path, reply_type: type[Reply], timeout_s: float, channel: control.Channel
    ) -> None:
        self._family = family
        self.channel = channel
        self._folder = folder
        self._reply_type = reply_type
        self._timeout_s = timeout_s
        self._oom_kills_before = _oom_kills()
        self._cancelled = False
        self._late = False
        self.waited_s = 0.0

    def cancel(self) -> None:
        self._cancelled = True
        self._family.kill()

    def _expire(self) -> None:
        self._late = True
        self._family.kill()

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[float]:
        """Counts the block against the timeout, and gives the seconds that are left of it."""
        start = time.monotonic()
        try:
            yield max(self._timeout_s - self.waited_s, 0.0)
        finally:
            self.waited_s += time.monotonic() - start

    def reply(self) -> Reply:
        """Sleep until the process has ended. Raises JobError unless it succeeded."""
        with self._waiting() as left_s:
            deadline = threading.Timer(left_s, self._expire)  # wait(timeout) would poll beside the measurement
            deadline.daemon = True
            deadline.start()
            try:
                self._family.process.wait()
            finally:
                deadline.cancel()
                self._family.kill()
        if self._cancelled:
            raise Cancelled
        if self._late:
            reason = f"No answer in {self._timeout_s:g} s. If the model is this slow, raise --timeout."
            raise JobError(reason, Status.TIMEOUT)
        if self._family.process.returncode != 0 or not (self._folder / RESULT_FILE).exists():
            raise self._death()
        try:
            result = codec.decode(ResultFile, (self._folder / RESULT_FILE).read_bytes())
            if result.status != Status.OK:
                raise JobError(result.reason, result.status, result.failure_code)
            return codec.from_data(self._reply_type, result.reply)
        except codec.CodecError as error:
            raise JobError(f"The runtime's adapter gave an answer of the wrong form: {error}.") from None

    def wait_until_done(self, at_once: int = 1) -> None:
        """Sleep until its present step has ended, then stop it. Raises JobError if it ends instead.

        With several processes working `at_once`, it is allowed that many times as long.
        """
        answer = b""
        with self._waiting() as left_s:
            try:
                answer = self.channel.receive(left_s * at_once)
            except TimeoutError:
                self._expire()
        if answer != DONE:
            self.reply()
            raise JobError("The process ended before its last turn.")
        self._family.hold()

    def release(self, message: bytes = FINISH) -> None:
        """By default it then runs to its end, after which it has its `reply`."""
        self.channel.send(message)  # if it has died, waiting for it will say how
        self._family.release()

    def give_turn(self) -> None:
        self.release(GO)
        self.wait_until_done()

    def _death(self) -> JobError:
        code = self._family.process.returncode
        if code == DISK_FULL_EXIT:
            reason = f"{DISK_FULL}, for temporary files. Free some, then run `ridgeline resume`."
            return JobError(reason, code=FailureCode.DISK_FULL)
        if code == KILLED and _oom_kills() != self._oom_kills_before:
            reason = "The system ran out of memory and killed the process. Try a smaller batch."
            return JobError(reason, Status.OUT_OF_MEMORY)
        log = log_tail(self._folder / LOG_FILE)
        last_output = f" Its last output: {log}" if log else ""
        return Died(f"The process {_how_it_ended(code)}.{last_output}", code=code_of_message(log))


class Runner:
    """Starts children in exactly the environment given."""

    def __init__(self, environment: Mapping[str, str], scratch: Path) -> None:
        self._environment = dict(environment)
        self._scratch = scratch
        self._running: list[Child[object]] = []
        self.aborted = False
        # The line to each template, by its interpreter and its modules. None for one that failed.
        self._templates: dict[tuple[str | None, Imports], control.Channel | None] = {}
        self._template_processes = contextlib.ExitStack()

    def scratch(self) -> Path:
        """The folder for temporary files."""
        self._scratch.mkdir(parents=True, exist_ok=True)
        return self._scratch

    def clear_scratch(self) -> None:
        """Remove what a killed agent left. The caller holds the slot, so nothing there is in use."""
        shutil.rmtree(self._scratch, ignore_errors=True)

    def abort(self) -> None:
        """Kill the running children, and refuse others until `aborted` is cleared."""
        self.aborted = True
        for child in list(self._running):  # the thread that waits for them may change the list at any time
            child.cancel()

    def _template(self, interpreter: str | None, modules: Imports, timeout_s: float) -> control.Channel | None:
        """None where there are no forks, or the imports fail, which a child of its own will then tell of."""
        if sys.platform == "linux" and (interpreter, modules) not in self._templates:
            self._templates[interpreter, modules] = None
            request = partial(forks.TemplateRequest, list(modules))
            starting = self.start(forks.TEMPLATE, request, timeout_s, interpreter)
            template = self._template_processes.enter_context(starting)
            with contextlib.suppress(JobError):
                template.wait_until_done()
                template.release()
                self._templates[interpreter, modules] = template.channel
        return self._templates.get((interpreter, modules))

    def end_templates(self) -> None:
        """After each task. Forks share a memory layout, which is one of the things that rounds are there to vary."""
        self._templates.clear()
        self._template_processes.close()

    def run(
        self,
        program: Program[ProgramRequest, ProgramReply],
        request: ProgramRequest,
        timeout_s: float,
        interpreter: str | None = None,
        fork_after: Imports = (),
    ) -> ProgramReply:
        """Run the program in a new process, by default under this interpreter. Raises JobError if it fails."""
        with self.start(program, lambda channel: request, timeout_s, interpreter, fork_after) as child:
            return child.reply()

    @contextlib.contextmanager
    def start(
        self,
        program: Program[ProgramRequest, ProgramReply],
        request: Callable[[int], ProgramRequest],
        timeout_s: float,
        interpreter: str | None = None,
        fork_after: Imports = (),
    ) -> Iterator[Child[ProgramReply]]:
        """The child lives no longer than the block. Its `request` is made from the number of its end of the channel.

        With `fork_after`, it may be a fork of a process that has imported those modules.
        """
        template = self._template(interpreter, fork_after, timeout_s) if fork_after else None
        with contextlib.ExitStack() as stack:
            folder = Path(tempfile.mkdtemp(dir=self.scratch()))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            command = [interpreter or sys.executable, str(CHILD), program.module, str(folder)]
            ours, theirs = control.channel_ends()
            stack.callback(ours.close)
            with contextlib.closing(theirs), (folder / LOG_FILE).open("wb") as log:
                asked = RequestFile(PROTOCOL_VERSION, request(theirs.number), program.failure)
                (folder / REQUEST_FILE).write_text(codec.encode(asked))
                family = None
                if template and sys.platform == "linux":
                    with contextlib.suppress(ConnectionError, ChildProcessError):  # the template was killed
                        family = forks.start(template, command, folder=folder, log=log, shared=theirs)
                if family is None:
                    family = control.start(command, folder=folder, log=log, variables=self._environment, shared=theirs)
            stack.callback(family.close)
            child = Child(family, folder, program.reply, timeout_s, ours)
            self._running.append(child)
            stack.callback(self._running.remove, child)
            if self.aborted:
                raise Cancelled
            yield child
