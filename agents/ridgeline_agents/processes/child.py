"""Entry point of every job process: `python child.py MODULE FOLDER`.

It runs by path, so that any interpreter with numpy can use it without Ridgeline installed. It hands FOLDER/request.json
to MODULE's `run` and writes the answer to FOLDER/result.json, because native runtimes write to standard output.
"""

import contextlib
import importlib
import importlib.util
import json
import os
import signal
import sys
from typing import Any

# How a reason begins, for each kind of job, when no step inside it has given a closer one.
FAILURES = {
    "ridgeline_agents.machine.ask_runtime": "Looking for devices failed",
    "ridgeline_agents.machine.ask_drivers": "Looking for devices failed",
    "ridgeline_agents.prepare.precision": "The converter failed",
    "ridgeline_agents.prepare.rebatch": "The file is fixed at batch 1, and rewriting it failed",
    "ridgeline_agents.probes.runner": "It could not be measured",
}


def _load_package() -> None:
    """Import this package alone; its parent folder may hold another interpreter's libraries."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != here]
    package_file = os.path.join(os.path.dirname(here), "__init__.py")
    spec = importlib.util.spec_from_file_location("ridgeline_agents", package_file)
    assert spec and spec.loader
    sys.modules[spec.name] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)


def _answer(module: str, folder: str) -> dict[str, Any]:
    from ridgeline_agents.errors import JobError, failing_as
    from ridgeline_agents.protocol.versions import PROTOCOL_VERSION

    try:
        with failing_as(FAILURES.get(module, "The model could not be run")):
            with open(os.path.join(folder, "request.json"), encoding="utf-8") as file:
                envelope = json.load(file)
            if envelope["version"] != PROTOCOL_VERSION:
                raise JobError("Ridgeline was upgraded under a running agent. Restart the agent.")
            return {"status": "ok", "value": importlib.import_module(module).run(envelope["request"])}
    except JobError as error:
        return {"status": error.status, "reason": str(error)}


def main(module: str, folder: str) -> None:
    _load_package()
    from ridgeline_agents.processes import lifeline

    lifeline.hold(folder)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_SETMASK, [])  # Ray's workers block SIGINT
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")  # when memory runs out, the kernel should pick this process and not the agent
    answer = _answer(module, folder)
    with open(os.path.join(folder, "result.json"), "w", encoding="utf-8") as file:
        json.dump(answer, file)
    os._exit(0)  # tearing a runtime down takes time, and some crash doing it


if __name__ == "__main__":
    main(*sys.argv[1:])
