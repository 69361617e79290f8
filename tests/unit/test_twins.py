"""`check` against a baseline that ran again beside its replay."""

from dataclasses import replace

import pytest

import rows
from ridgeline.analysis.details import ResultDetails
from ridgeline.analysis.regression import judge
from ridgeline.experiments.checking import _Twins
from ridgeline.present.checks import word_judgement
from ridgeline.records import Machine
from ridgeline.sweeps.spec import SweepSpec
from ridgeline.sweeps.submission import Submission
from ridgeline_agents.protocol.devices import Device, RuntimeBinding


def measured(latency_ms, driver="1", **fields):
    row = rows.result(latency_ms, **{"model_sha256": "old", "method_version": 2} | fields)
    trials = [rows.sliced(row.result_id, number, [latency_ms] * 4) for number in range(6)]
    return ResultDetails(row, [replace(one, control_ms=1, environment={"driver": driver}) for one in trials])


def worded(before, after, twin):
    return word_judgement(judge(before, after, 0.03, twin))


def test_a_machine_at_half_its_speed_is_no_regression_though_the_control_missed_it():
    judgement = worded(measured(10), measured(20), measured(20))
    assert judgement.verdict == "pass"
    assert "The baseline itself takes 2.00x as long as it did" in judgement.reason


def test_a_faster_machine_does_not_hide_a_slower_model():
    judgement = worded(measured(10), measured(8.4, model_sha256="new"), measured(8))
    assert (judgement.verdict, judgement.slowdown.value) == ("regression", pytest.approx(1.05))


def test_a_twin_under_a_new_driver_does_not_speak_for_the_old_one():
    judgement = worded(measured(10), measured(12, driver="2"), measured(12, driver="2"))
    assert (judgement.verdict, judgement.twin_id) == ("regression", None)


def test_a_slower_file_is_caught_under_a_faster_driver():
    judgement = worded(measured(10), measured(8.4, driver="2", model_sha256="new"), measured(8, driver="2"))
    assert judgement.verdict == "regression"


def test_a_baseline_of_the_first_method_is_judged_without_a_twin_too():
    assert worded(measured(10, method_version=1), measured(10), None).verdict == "pass"


@pytest.mark.parametrize(
    ("installed", "models", "runtimes"),
    [
        ({None: "1"}, ["m.onnx", "m.onnx (baseline)"], []),
        ({None: "2"}, ["m.onnx"], []),
        ({None: "2", "old": "1"}, ["m.onnx"], ["onnxruntime", "onnxruntime@old"]),
    ],
)
def test_a_twin_runs_wherever_its_runtime_still_is(installed, models, runtimes):
    routes = tuple(RuntimeBinding("onnxruntime", version, "cpu", python=name) for name, version in installed.items())
    machine = Machine("id", "m", None, (Device("cpu", "Some CPU", "cpu", routes=routes),))
    baseline = [rows.result(10, runtime_version="1")]
    replay = Submission(spec=SweepSpec(models=["m.onnx"]), files={})
    spec = _Twins.of(baseline, [machine], has_new_model=False).added_to(replay, baseline, {"m.onnx": None}).spec
    assert (spec.models, spec.runtime) == (models, runtimes)
