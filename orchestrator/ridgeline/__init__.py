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
    from ridgeline.analysis.compare import Standing
    from ridgeline.analysis.cost import Fleet
    from ridgeline.analysis.highest_rate import HighestRate
    from ridgeline.analysis.prediction.track_record import TrackRecord
    from ridgeline.analysis.statistics import Estimate
    from ridgeline.answers.check import Check
    from ridgeline.answers.compare import Comparison
    from ridgeline.answers.duration import DryRun
    from ridgeline.answers.explain import CallTimes, Explanation, Gap
    from ridgeline.answers.history import ChangePoint, Series
    from ridgeline.answers.predict import Prediction
    from ridgeline.answers.recommend import Recommendation
    from ridgeline.answers.report import Report
    from ridgeline.lab.connect import connect
    from ridgeline.lab.interface import Lab
    from ridgeline.present.checks import WordedJudgement
    from ridgeline.present.choices import WordedAssessment
    from ridgeline.present.sentences import WordedFinding
    from ridgeline.present.verdicts import WordedVerdict
    from ridgeline.records import KnownDevice, ListedSweep, Machine, Price, Result, SweepStatus, Trial
    from ridgeline.sweeps.calibration import CalibrationSpec
    from ridgeline.sweeps.spec import SweepSpec

# The public names, by the module that has them. The reference lists them in this order.
_NAMES_IN = {
    "lab.connect": ["connect"],
    "lab.interface": ["Lab"],
    "sweeps.spec": ["SweepSpec"],
    "sweeps.calibration": ["CalibrationSpec"],
    "present.verdicts": ["WordedVerdict"],
    "answers.compare": ["Comparison"],
    "analysis.compare": ["Standing"],
    "analysis.statistics": ["Estimate"],
    "answers.explain": ["Explanation", "CallTimes", "Gap"],
    "present.sentences": ["WordedFinding"],
    "answers.recommend": ["Recommendation"],
    "analysis.highest_rate": ["HighestRate"],
    "present.choices": ["WordedAssessment"],
    "analysis.cost": ["Fleet"],
    "answers.predict": ["Prediction"],
    "analysis.prediction.track_record": ["TrackRecord"],
    "answers.duration": ["DryRun"],
    "answers.check": ["Check"],
    "present.checks": ["WordedJudgement"],
    "answers.history": ["Series", "ChangePoint"],
    "answers.report": ["Report"],
    "records": ["Result", "Trial", "Machine", "SweepStatus", "ListedSweep", "KnownDevice", "Price"],
    "errors": ["RidgelineError"],
}

__all__ = [
    "CalibrationSpec", "CallTimes", "ChangePoint", "Check", "Comparison", "DryRun", "Estimate", "Explanation", "Fleet",
    "Gap", "HighestRate", "KnownDevice", "Lab", "ListedSweep", "Machine", "Prediction", "Price", "Recommendation",
    "Report", "Result", "RidgelineError", "Series", "Standing", "SweepSpec", "SweepStatus", "TrackRecord", "Trial",
    "WordedAssessment", "WordedFinding", "WordedJudgement", "WordedVerdict", "connect",
]  # fmt: skip


def __getattr__(name: str) -> object:
    """Import on first use, which keeps `ridgeline --help` quick."""
    for module, names in _NAMES_IN.items():
        if name in names:
            return getattr(importlib.import_module(f"ridgeline.{module}"), name)
    raise AttributeError(f"module 'ridgeline' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
