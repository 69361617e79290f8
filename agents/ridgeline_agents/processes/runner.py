"""Starts child processes: each fresh, with a deadline, while the parent sleeps."""

import contextlib
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from ridgeline_agents.errors import JobError
from ridgeline_agents.processes.program import REQUEST_FILE, Program, ProgramReply, ProgramRequest, RequestFile
from ridgeline_agents.processes.running import LOG_FILE, Running
from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.enums import Status
from ridgeline_agents.protocol.versions import PROTOCOL_VERSION
from ridgeline_agents.systems import control
from ridgeline_agents.systems.interface import Channel

CHILD = Path(__file__).with_name("child.py")


class Runner:
    """Starts children in exactly the environment given."""

    def __init__(self, environment: Mapping[str, str], scratch: Path) -> None:
        self._environment = dict(environment)
        self._scratch = scratch
        self._running: list[Running[object]] = []
        self.aborted = False

    def scratch(self) -> Path:
        """The folder for temporary files."""
        self._scratch.mkdir(parents=True, exist_ok=True)
        return self._scratch

    def temporary_folder(self) -> tempfile.TemporaryDirectory[str]:
        """On Windows, a virus scanner or a process that is still ending can keep a file from being deleted."""
        return tempfile.TemporaryDirectory(dir=self.scratch(), ignore_cleanup_errors=True)

    def clear_scratch(self) -> None:
        """Remove what a killed agent left. The caller holds the slot, so nothing there is in use."""
        shutil.rmtree(self._scratch, ignore_errors=True)

    def abort(self) -> None:
        """Kill the running children, and refuse others until `aborted` is cleared."""
        self.aborted = True
        for child in list(self._running):  # the thread that waits for them may change the list at any time
            child.cancel()

    def run(
        self,
        program: Program[ProgramRequest, ProgramReply],
        request: ProgramRequest,
        timeout_s: float,
        interpreter: str | None = None,
    ) -> ProgramReply:
        """Run the program in a new process, by default under this interpreter. Raises JobError if it fails."""
        with self.start(program, request, timeout_s, interpreter) as child:
            return child.reply()

    @contextlib.contextmanager
    def start(
        self,
        program: Program[ProgramRequest, ProgramReply],
        request: ProgramRequest,
        timeout_s: float,
        interpreter: str | None = None,
        shared: Channel | None = None,
    ) -> Iterator[Running[ProgramReply]]:
        """The child lives no longer than the block. It inherits `shared`, under the same number."""
        with contextlib.ExitStack() as stack:
            folder = Path(tempfile.mkdtemp(dir=self.scratch()))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            (folder / REQUEST_FILE).write_text(codec.encode(RequestFile(PROTOCOL_VERSION, request, program.failure)))
            command = [interpreter or sys.executable, str(CHILD), program.module, str(folder)]
            with (folder / LOG_FILE).open("wb") as log:
                family = control.start(command, folder=folder, log=log, variables=self._environment, shared=shared)
            stack.callback(family.close)
            child = Running(family, folder, program.reply, timeout_s)
            self._running.append(child)
            stack.callback(self._running.remove, child)
            if self.aborted:
                raise JobError("Cancelled.", Status.CANCELLED)
            yield child
