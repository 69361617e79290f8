"""Runs child processes: each fresh, with a deadline and a process group, while the parent sleeps."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path

from ridgeline_agents.errors import JobError
from ridgeline_agents.processes.program import (
    REQUEST_FILE,
    RESULT_FILE,
    Program,
    ProgramReply,
    ProgramRequest,
    RequestFile,
    ResultFile,
)
from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.enums import Status
from ridgeline_agents.protocol.versions import PROTOCOL_VERSION

CHILD = Path(__file__).with_name("child.py")
LOG_FILE = "log"
# Enough of a log for its last error, and little enough for a reason in a table.
LOG_TAIL_BYTES = 400
# The exit code of a process that was sent SIGKILL.
KILLED = -9


def kill_group(process: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)


def log_tail(log: Path) -> str:
    """The end of a log, on one line."""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - LOG_TAIL_BYTES))
        return " ".join(file.read().decode(errors="replace").split())


def _oom_kills() -> int | None:
    """How many processes Linux has killed for want of memory since it started."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/vmstat").read_text().splitlines():
            name, _, count = line.partition(" ")
            if name == "oom_kill":
                return int(count)
    return None


class Died(JobError):
    """The process ended without an answer."""


def _death(code: int, oom_kills_before: int | None, log: str) -> JobError:
    if code == KILLED and _oom_kills() != oom_kills_before:
        reason = "The system ran out of memory and killed the process. Try a smaller batch."
        return JobError(reason, Status.OUT_OF_MEMORY)
    how = f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
    last_output = f" Its last output: {log}" if log else ""
    return Died(f"The process {how}.{last_output}")


def _read_reply(folder: Path, reply_type: type[ProgramReply]) -> ProgramReply:
    try:
        result = codec.decode(ResultFile, (folder / RESULT_FILE).read_bytes())
        if result.status != Status.OK:
            raise JobError(result.reason, result.status)
        return codec.from_data(reply_type, result.reply)
    except codec.CodecError as error:
        raise JobError(f"The runtime's adapter gave an answer of the wrong form: {error}.") from None


class Runner:
    """Starts one child at a time, in exactly the environment given."""

    def __init__(self, environment: Mapping[str, str], scratch: Path) -> None:
        self._environment = dict(environment)
        self._scratch = scratch
        self._current: subprocess.Popen[bytes] | None = None
        self.aborted = False

    def scratch(self) -> Path:
        """The folder for temporary files."""
        self._scratch.mkdir(parents=True, exist_ok=True)
        return self._scratch

    def abort(self) -> None:
        """Kill the running child, and refuse others until `aborted` is cleared."""
        self.aborted = True
        current = self._current  # the thread that waits for it may clear this at any time
        if current:
            kill_group(current)

    def run(
        self,
        program: Program[ProgramRequest, ProgramReply],
        request: ProgramRequest,
        timeout_s: float,
        interpreter: str | None = None,
    ) -> ProgramReply:
        """Run the program in a new process, by default under this interpreter. Raises JobError if it fails."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch()))
        try:
            (folder / REQUEST_FILE).write_text(codec.encode(RequestFile(PROTOCOL_VERSION, request, program.failure)))
            # Leaving this block closes the lifeline, which removes the folder. So the reply is read inside it.
            with self._start(program.module, folder, interpreter or sys.executable) as process:
                self._wait(process, folder, timeout_s)
                return _read_reply(folder, program.reply)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _start(self, module: str, folder: Path, interpreter: str) -> "subprocess.Popen[bytes]":
        with (folder / LOG_FILE).open("wb") as log:
            return subprocess.Popen(
                [interpreter, str(CHILD), module, str(folder)],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=folder,
                env=self._environment,
                start_new_session=True,
            )

    def _wait(self, process: "subprocess.Popen[bytes]", folder: Path, timeout_s: float) -> None:
        """Sleep until the process has ended. Raises JobError unless it left a result."""
        oom_kills = _oom_kills()
        late = threading.Event()

        def expire() -> None:
            late.set()
            kill_group(process)

        deadline = threading.Timer(timeout_s, expire)  # wait(timeout) would poll beside the measurement
        deadline.daemon = True
        self._current = process
        try:
            deadline.start()
            if not self.aborted:
                process.wait()
        finally:
            deadline.cancel()
            self._current = None
            kill_group(process)
        if self.aborted:
            raise JobError("Cancelled.", Status.CANCELLED)
        if late.is_set():
            raise JobError(f"No answer in {timeout_s:g} s. If the model is this slow, raise --timeout.", Status.TIMEOUT)
        if process.returncode != 0 or not (folder / RESULT_FILE).exists():
            raise _death(process.returncode, oom_kills, log_tail(folder / LOG_FILE))
