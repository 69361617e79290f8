"""`check` against a baseline that ran again beside its replay."""

from dataclasses import replace

import pytest

import rows
from ridgeline.core.records import Machine
from ridgeline.decide.regression import judge
from ridgeline.measure.experiments.checking import Checked, Given, Twins
from ridgeline.measure.planning.spec import Submission, SweepSpec
from ridgeline.stats.details import ResultDetails
from ridgeline.views.answers.check import check, word_judgement
from ridgeline_agents.protocol.devices import Device, RuntimeBinding


def measured(latency_ms, driver="1", **fields):
    row = rows.result(latency_ms, **{"model_sha256": "old", "method_version": 2} | fields)
    trials = [rows.sliced(row.result_id, number, [latency_ms] * 4) for number in range(6)]
    return ResultDetails(row, [replace(one, control_ms=1, environment={"driver": driver}) for one in trials])


def worded(before, after, twin):
    return word_judgement(judge(before, after, 0.03, twin))


def checked(monkeypatch, *latencies_ms):
    """Each is that of a replay and its twin, whose baseline took 10 ms."""
    judgements = []
    for batch, (new_ms, twin_ms) in enumerate(latencies_ms, 1):
        replay = measured(new_ms, batch=batch, model_sha256="new")
        judgements.append(judge(measured(10, batch=batch), replay, 0.07, measured(twin_ms, batch=batch)))
    monkeypatch.setattr("ridgeline.views.answers.check.check_against", lambda *_: Checked("replay", judgements, []))
    return check(None, "s", Given(), 7, None)


def test_a_check_has_a_row_for_each_point_and_explains_only_the_gravest(monkeypatch):
    found = checked(monkeypatch, (10, 10), (12, 10))
    assert [(row.cells[1].text, row.cells[-1].text) for row in found.table.rows] == [
        ("1.00x", "pass"),
        ("1.20x", "regression"),
    ]
    why, changes, next_step = found.summary
    assert why.startswith("batch 2: It is slower") and "model file: old became new" in changes
    assert f"--vs {found.judgements[1].twin_id[:10]}" in next_step


def test_a_check_that_passes_adds_only_warnings(monkeypatch):
    assert checked(monkeypatch, (10, 10)).summary == []
    (warning,) = checked(monkeypatch, (10, 10), (20, 20)).summary
    assert warning.startswith("batch 2: The baseline itself takes 2.00x")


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


def test_on_another_device_a_twin_speaks_for_a_new_file():
    there = {"machine": "runner", "device": "Other CPU", "driver": "2"}
    judgement = worded(measured(10), measured(30, model_sha256="new", **there), measured(30, **there))
    assert (judgement.verdict, judgement.slowdown.value) == ("pass", pytest.approx(1))


@pytest.mark.parametrize("latency_ms", [5, 10, 30])
def test_stored_times_say_nothing_of_another_device(latency_ms):
    judgement = worded(measured(10), measured(latency_ms, machine="runner", device="Other CPU"), None)
    assert judgement.verdict == "cannot_tell" and "--baseline-model" in judgement.reason


def test_a_file_that_takes_its_batch_only_after_rewriting_is_a_regression():
    new = measured(10, batch=4, model_sha256="new", rebatched=True)
    judgement = worded(measured(10, batch=4), new, measured(10, batch=4))
    assert judgement.verdict == "regression" and "fixed at batch 1" in judgement.reason


def test_a_wider_file_is_a_regression_even_where_it_is_faster():
    old = {"precision": "int8"}
    judgement = worded(measured(10, **old), measured(8, model_sha256="new"), measured(10, **old))
    assert judgement.verdict == "regression"
    assert judgement.reason.startswith("The baseline's file is int8, and the new one is fp32.")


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
    spec = Twins.of(baseline, [machine], has_new_model=False).added_to(replay, baseline, {"m.onnx": None}).spec
    assert (spec.models, spec.runtime) == (models, runtimes)
