"""Benchmark ONNX models across a lab of machines.

import ridgeline

with ridgeline.connect() as lab:
    for result in lab.sweep(ridgeline.SweepSpec(models=["builtin:resnet18"], batch=[1, 4])):
        print(result.batch, result.latency_ms)
"""

import importlib
from typing import TYPE_CHECKING

import ridgeline_agents  # noqa: F401  (turns telemetry off before any runtime loads)
from ridgeline.core.errors import RidgelineError

if TYPE_CHECKING:
    from ridgeline.core.records import KnownDevice, Machine, Price, Result, Trial
    from ridgeline.core.sweeps import ListedSweep, SweepStatus
    from ridgeline.decide.capacity import Fleet, HighestRate
    from ridgeline.decide.history import ChangePoint, Series
    from ridgeline.formats.checkpoint.tracing import export
    from ridgeline.lab.connect import connect
    from ridgeline.lab.interface import Lab
    from ridgeline.measure.calibrating import CalibrationSpec
    from ridgeline.measure.planning.spec import SweepSpec
    from ridgeline.predict.samples import TrackRecord
    from ridgeline.stats.compare import Standing
    from ridgeline.stats.statistics import Estimate
    from ridgeline.views.answers.check import Check, WordedJudgement
    from ridgeline.views.answers.compare import Comparison
    from ridgeline.views.answers.dry_run import DryRun
    from ridgeline.views.answers.explain import CallTimes, Explanation, Gap
    from ridgeline.views.answers.optimize import Build, Optimization, TriedStep
    from ridgeline.views.answers.predict import Prediction
    from ridgeline.views.answers.recommend import Recommendation
    from ridgeline.views.answers.report import Report
    from ridgeline.views.choices import WordedAssessment
    from ridgeline.views.sentences import WordedFinding
    from ridgeline.views.verdicts import WordedVerdict

# The public names, by the module that has them. The reference lists them in this order.
_NAMES_IN = {
    "lab.connect": ["connect"],
    "lab.interface": ["Lab"],
    "measure.planning.spec": ["SweepSpec"],
    "formats.checkpoint.tracing": ["export"],
    "measure.calibrating": ["CalibrationSpec"],
    "views.verdicts": ["WordedVerdict"],
    "views.answers.compare": ["Comparison"],
    "stats.compare": ["Standing"],
    "stats.statistics": ["Estimate"],
    "views.answers.explain": ["Explanation", "CallTimes", "Gap"],
    "views.sentences": ["WordedFinding"],
    "views.answers.recommend": ["Recommendation"],
    "decide.capacity": ["HighestRate", "Fleet"],
    "views.choices": ["WordedAssessment"],
    "views.answers.optimize": ["Optimization", "Build", "TriedStep"],
    "views.answers.predict": ["Prediction"],
    "predict.samples": ["TrackRecord"],
    "views.answers.dry_run": ["DryRun"],
    "views.answers.check": ["Check", "WordedJudgement"],
    "decide.history": ["Series", "ChangePoint"],
    "views.answers.report": ["Report"],
    "core.records": ["Result", "Trial", "Machine", "KnownDevice", "Price"],
    "core.sweeps": ["SweepStatus", "ListedSweep"],
    "core.errors": ["RidgelineError"],
}

__all__ = [
    "Build", "CalibrationSpec", "CallTimes", "ChangePoint", "Check", "Comparison", "DryRun", "Estimate", "Explanation",
    "Fleet", "Gap", "HighestRate", "KnownDevice", "Lab", "ListedSweep", "Machine", "Optimization", "Prediction",
    "Price", "Recommendation", "Report", "Result", "RidgelineError", "Series", "Standing", "SweepSpec", "SweepStatus",
    "TrackRecord", "Trial", "TriedStep", "WordedAssessment", "WordedFinding", "WordedJudgement", "WordedVerdict",
    "connect", "export",
]  # fmt: skip


def __getattr__(name: str) -> object:
    """Import on first use, which keeps `ridgeline --help` quick."""
    for module, names in _NAMES_IN.items():
        if name in names:
            found = getattr(importlib.import_module(f"ridgeline.{module}"), name)
            if hasattr(found, "model_rebuild"):  # until it is built, a spec has its base's signature
                found.model_rebuild()
            return found
    raise AttributeError(f"module 'ridgeline' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
