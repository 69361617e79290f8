"""What a trial process can say about itself."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import sys

import numpy as np

from ridgeline_agents.protocol.environment import ProcessConditions

if sys.platform == "darwin":
    import resource

# Variables that change how fast a runtime is.
TUNING_VARIABLES = re.compile(
    r"(OMP|GOMP|KMP|MKL|OPENBLAS|TBB|ONEDNN|DNNL|MLAS|ORT|OV|VK|OCL|CUDA|CUDNN|CUBLAS|NVIDIA_TF32|ZE|SYCL|MALLOC)_"
    r"(?!.*TELEMETRY)"
)
SECRET_VARIABLES = re.compile("TOKEN|SECRET|PASSWORD|KEY")


def peak_memory_mb() -> float | None:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # Linux's ru_maxrss starts from the parent's size, so it would report the agent for a small model.
    with contextlib.suppress(OSError), open("/proc/self/status") as status:
        for line in status:
            if line.startswith("VmHWM"):
                kibibytes = int(line.split()[1])
                return kibibytes * 1024 / 1e6
    return None


def _is_recorded(variable: str) -> bool:
    return bool(TUNING_VARIABLES.match(variable)) and not SECRET_VARIABLES.search(variable)


def conditions() -> ProcessConditions:
    return ProcessConditions(
        python=platform.python_version(),
        numpy=np.__version__,
        niceness=os.nice(0) if hasattr(os, "nice") else None,
        variables={name: value for name, value in os.environ.items() if _is_recorded(name)},
    )
