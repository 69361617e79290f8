"""A workload takes a folder in each package, and the two files that declare its axis."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import graphs
import ridgeline
import ridgeline_agents
from processes import COMMAND

NEW_FILES = {
    "ridgeline/workloads/chain/__init__.py": """
from ridgeline.core.workload import Workload

WORKLOAD = Workload(name="chain", axes={"chain": 2}, sample="chain", call="chain of calls")
""",
    "ridgeline/workloads/chain/binding.py": """
from dataclasses import replace

from ridgeline.workloads.calls import binding as calls
from ridgeline.workloads.calls.binding import *


def bind(start, spec, files):
    return [
        replace(call, job=replace(call.job, settings=replace(call.job.settings, chain=length)))
        for length in spec.chain
        for call in calls.bind(start, spec, files)
    ]
""",
    "ridgeline_agents/workloads/chain/__init__.py": """
from ridgeline_agents.protocol.workload import Workload

WORKLOAD = Workload(name="chain", axis="chain")
""",
    "ridgeline_agents/workloads/chain/trial.py": """
from ridgeline_agents.workloads.calls import trial as calls
from ridgeline_agents.workloads.calls.trial import profile


class Trial(calls.Trial):
    def warm_up(self):
        warm, length = super().warm_up(), self._model.settings.chain
        self._streams = [[lambda: [stream[0]() for _ in range(length)]] for stream in self._streams]
        return warm
""",
}
# Each line goes before the one that begins so.
NEW_LINES = {
    "ridgeline/core/axes.py": (
        "    depth: ",
        '    chain: Listed[int] = _axis("", sizes_the_call=True)\n',
    ),
    "ridgeline_agents/protocol/settings.py": ("    depth: ", "    chain: int | None = None\n"),
}


def test_it_is_swept_told_apart_and_refused_beside_another():
    for package in (ridgeline, ridgeline_agents):
        shutil.copytree(Path(package.__file__).parent, Path("copy", package.__name__))
    for name, text in NEW_FILES.items():
        Path("copy", name).parent.mkdir(exist_ok=True)
        Path("copy", name).write_text(text)
    for name, (before, line) in NEW_LINES.items():
        Path("copy", name).write_text(Path("copy", name).read_text().replace(before, line + before, 1))

    def run(*arguments):
        variables = os.environ | {"PYTHONPATH": os.pathsep.join([os.path.abspath("copy"), os.getenv("PYTHONPATH", "")])}
        return subprocess.run([*COMMAND, *arguments], env=variables, capture_output=True, text=True)

    sweep = ["sweep", graphs.dense(), "--device", "cpu", "--threads", "1", "--rounds", "1", "--no-calibrate"]
    short, long = json.loads(run(*sweep, "--chain", "1,30", "--json").stdout)
    assert long["latency_ms"] > 5 * short["latency_ms"]
    gap = json.loads(run("explain", long["result_id"], "--vs", short["result_id"], "--json").stdout)
    assert list(gap["differences"]) == ["chain"]
    refused = run(*sweep, "--chain", "2", "--prompt", "8")
    assert refused.returncode == 2 and "both chain and generation" in refused.stderr
