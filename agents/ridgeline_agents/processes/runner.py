"""Runs job processes: each fresh, with a deadline and a process group, while the parent sleeps."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ridgeline_agents.errors import JobError
from ridgeline_agents.protocol.enums import Status
from ridgeline_agents.protocol.versions import PROTOCOL_VERSION

CHILD = Path(__file__).with_name("child.py")
LOG_TAIL_BYTES = 400


def kill_group(process: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)


def log_tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - LOG_TAIL_BYTES))
        return " ".join(file.read().decode(errors="replace").split())


def _oom_kills() -> int | None:
    with contextlib.suppress(OSError, KeyError):
        return int(dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines())["oom_kill"])
    return None


class Died(JobError):
    """The process ended without an answer."""


def _death(code: int, oom_kills_before: int | None, log: str) -> JobError:
    if code == -9 and _oom_kills() != oom_kills_before:
        return JobError(
            "The system ran out of memory and killed the process. Try a smaller batch.", Status.OUT_OF_MEMORY
        )
    how = f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
    return Died(f"The process {how}." + (f" Its last output: {log}" if log else ""))


class Runner:
    """Starts one child at a time, in exactly the environment given."""

    def __init__(self, environment: Mapping[str, str], scratch: Path) -> None:
        self.environment = dict(environment)
        self._scratch = scratch
        self._current: subprocess.Popen[bytes] | None = None
        self.aborted = False

    def scratch(self) -> Path:
        self._scratch.mkdir(parents=True, exist_ok=True)
        return self._scratch

    def abort(self) -> None:
        """Kill the running child, and refuse others until `aborted` is cleared."""
        self.aborted = True
        if current := self._current:
            kill_group(current)

    def run(self, module: str, request: Mapping[str, Any], timeout_s: float, python: str | None = None) -> Any:
        """Return what `module.run(request)` returned in a new process, or raise JobError."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch()))
        try:
            (folder / "request.json").write_text(json.dumps({"version": PROTOCOL_VERSION, "request": request}))
            with (folder / "log").open("wb") as log:
                process = subprocess.Popen(
                    [python or sys.executable, str(CHILD), module, str(folder)],
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    cwd=folder,
                    env=self.environment,
                    start_new_session=True,
                )
            with process:  # leaving closes the lifeline, so read the answer inside
                return self._collect(process, folder, timeout_s)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _collect(self, process: "subprocess.Popen[bytes]", folder: Path, timeout_s: float) -> Any:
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
        if process.returncode != 0 or not (folder / "result.json").exists():
            raise _death(process.returncode, oom_kills, log_tail(folder / "log"))
        answer = json.loads((folder / "result.json").read_bytes())
        if answer["status"] != Status.OK:
            raise JobError(answer["reason"], answer["status"])
        return answer["value"]
