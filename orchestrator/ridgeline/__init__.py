"""Benchmark ONNX models across a lab of machines.

import ridgeline

with ridgeline.connect() as lab:
    for result in lab.sweep(ridgeline.SweepSpec(models=["builtin:resnet18"], batch=[1, 4])):
        print(result.batch, result.latency_ms)
"""

import importlib
from typing import TYPE_CHECKING

import ridgeline_agents  # noqa: F401  (turns telemetry off before any runtime loads)
from ridgeline.errors import RidgelineError

if TYPE_CHECKING:
    from ridgeline.lab.connect import connect
    from ridgeline.lab.interface import Lab
    from ridgeline.records import Machine, Result, SweepStatus, Trial
    from ridgeline.sweeps.spec import SweepSpec

__all__ = ["Lab", "Machine", "Result", "RidgelineError", "SweepSpec", "SweepStatus", "Trial", "connect"]


def __getattr__(name: str) -> object:
    """Import on first use, which keeps `ridgeline --help` quick."""
    if name not in __all__:
        raise AttributeError(f"module 'ridgeline' has no attribute {name!r}")
    module = {"Lab": "lab.interface", "connect": "lab.connect", "SweepSpec": "sweeps.spec"}.get(name, "records")
    return getattr(importlib.import_module(f"ridgeline.{module}"), name)
