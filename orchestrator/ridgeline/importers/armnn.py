"""Arm NN's profiler. Its times are the host's, so they include waking the device."""

import re
from collections.abc import Iterator

from ridgeline.importers.runs import Run
from ridgeline_agents.runtimes.armnn_profile import read_profile

OPENING = re.compile(r'\{\s{0,99}"ArmNN"')
BACKENDS = {
    "EthosN": ("EthosNAcc", "npu"),
    "Cl": ("GpuAcc", "gpu"),
    "Neon": ("CpuAcc", "cpu"),
    "Ref": ("CpuRef", "cpu"),
}


def read(text: str) -> Iterator[Run]:
    at = 0
    while found := OPENING.search(text, at):
        times, layers, at = read_profile(text, found.start())
        used = (named for prefix, named in BACKENDS.items() if any(layer.name.startswith(prefix) for layer in layers))
        provider, kind = next(used, (None, None))
        if times:
            columns = {
                "runtime": "armnn",
                "provider": provider,
                "streams": 1,
                "timer": "EnqueueWorkload(), with profiling on",
            }
            yield Run(columns, device_kind=kind, times_ms=times, layers=layers)
