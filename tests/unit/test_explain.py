"""Findings for two results and for a sweep, on invented figures."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from planted import CPU, GPU, ON_GPU, PLANTED, WORK
from ridgeline.explain import confirmation
from ridgeline.explain.breakdown import factors, that_explain
from ridgeline.explain.engine import diagnose
from ridgeline.explain.explain import explain_pair, explain_sweep
from ridgeline.stats.gap import gain, layer_changes
from ridgeline.views.sentences import word, word_sweep
from rows import details, result

any_planted = st.sampled_from(list(PLANTED))


def of_pair(first, second):
    return [word(finding) for finding in explain_pair(first, second)]


def of_sweep(results, ceilings=()):
    findings = explain_sweep(results, lambda row: details(row, ceilings))
    return word_sweep(findings, results)


def test_the_knee_and_what_sets_it():
    latencies = {1: 11, 4: 11.5, 16: 20, 64: 78}
    curve = [result(ms, batch, macs=67_000_000 * batch, weight_bytes=268_000_000) for batch, ms in latencies.items()]
    first = of_sweep(curve, CPU)[0]
    assert (first.cause, first.status, first.evidence["knee"]) == ("memory_bound", "confirmed", 16)
    assert first.evidence["shape"] == "knee"


@pytest.mark.parametrize(("single_ms", "cause"), [(7, "underfilled"), (8.5, "underfilled"), (13, "compute_bound")])
def test_a_measured_gain_is_never_called_impossible(single_ms, cause):
    curve = [result(single_ms, **WORK), result(single_ms * 4 / 1.4, 4, **WORK | {"macs": 4 * WORK["macs"]})]
    first = of_sweep(curve, CPU)[0]
    assert first.cause == cause
    assert (first.kind, first.evidence["ratio"]) == ("gain", pytest.approx(1.4))


@pytest.mark.parametrize(("spread", "rising"), [(0.01, True), (0.3, False)])
def test_a_gain_is_called_rising_only_beyond_the_noise(spread, rising):
    curve = [result(10, 1, spread=spread), result(32, 4, spread=spread)]
    assert any(finding.evidence.get("shape") == "rising" for finding in of_sweep(curve)) == rising


def test_a_small_rise_with_no_reason_is_one_sentence():
    summaries = [finding.summary for finding in of_sweep([result(10, 1), result(35.4, 4)])]
    assert "Batch 4 gives 1.13x (1.11-1.15) the throughput of batch 1, and it is still rising there." in summaries


def test_a_finding_is_labelled_by_the_settings_that_it_does_not_compare():
    grid = [
        result(ms, batch, threads=threads) for ms, batch, threads in [(10, 1, 1), (20, 4, 1), (6, 1, 2), (11, 4, 2)]
    ]
    labels = [finding.about for finding in of_sweep(grid) if len(finding.result_ids) == 2]
    assert labels == ["threads 2", "batch 4"]


@pytest.mark.parametrize(
    ("ceilings", "fields"),
    [((), {**ON_GPU, "input_bytes": 600_000}), (CPU, {"macs": 1, "input_bytes": 20_000_000})],
    ids=["copies", "activations"],
)
def test_a_cost_that_grows_with_the_batch_never_explains_its_gain(ceilings, fields):
    single = details(result(0.9, **fields), ceilings)
    batched = details(result(5.6, 32, **fields), ceilings)
    first = of_pair(single, batched)[0]
    assert (first.cause, first.status) == ("underfilled", "confirmed")


@pytest.mark.parametrize(
    ("ceilings", "cause", "status"), [((), "unexplained", "suspected"), (CPU, "compute_bound", "confirmed")]
)
@pytest.mark.parametrize("change", [{"precision": "int8"}, {"threads": 4}])
def test_a_gain_names_only_a_limit_that_was_measured(change, ceilings, cause, status):
    wide = details(result(7, **WORK, precision="fp32"), ceilings)
    narrow = details(result(3, **WORK | change), ceilings)
    first = of_pair(wide, narrow)[0]
    assert (first.cause, first.status) == (cause, status)
    assert first.title in ("A gain from int8", "A gain from threads 4")


def test_hardware_is_blamed_only_for_its_share():
    fast = details(result(0.1, **ON_GPU, **WORK, io="host", copy_ms=0), GPU)
    slow = details(result(7, **WORK), CPU)
    assert of_pair(fast, slow)[0].cause == "slower_hardware"
    assert factors(fast, slow)["hardware"] == pytest.approx(9000 / 112)


def test_several_differences_are_all_listed_and_none_confirmed():
    findings = of_pair(details(result(10, **ON_GPU)), details(result(20, 16, **ON_GPU, io="device")))
    assert {finding.status for finding in findings} == {"suspected"}
    also_differs = {finding.cause: list(finding.evidence["also_differs"]) for finding in findings}
    assert also_differs == {"transfer_bound": ["batch"], "underfilled": ["io"]}


def test_saturation_in_the_slower_of_two_is_told_once():
    findings = of_pair(details(result(10, saturation_error=0.1)), details(result(5, runtime="openvino")))
    assert [finding.cause for finding in findings].count("saturation") == 1


@given(any_planted, any_planted)
def test_factors_multiply_to_the_measured_ratio(first, second):
    pair = PLANTED[first], PLANTED[second]
    assert math.prod(filter(None, factors(*pair).values())) == pytest.approx(gain(*pair).value)


@given(any_planted, any_planted)
def test_any_two_results_get_a_finding(first, second):
    assert of_pair(PLANTED[first], PLANTED[second])


def test_a_factor_that_points_the_wrong_way_is_not_shown():
    assert that_explain({"hardware": 1.0, "fill": 1.06, "kernels": 1.78}, 0.82) == {}


def test_a_gain_from_precision_is_not_put_down_to_a_better_share_of_the_ceiling():
    assert list(that_explain({"precision": 0.52, "fill": 0.772}, 0.668)) == ["precision", "rest"]


def test_the_factors_that_are_shown_still_multiply_to_the_ratio():
    shown = that_explain({"precision": 3.8, "fill": 1.01, "copies": 1.0, "kernels": 0.6, "work": None}, 2.2)
    assert list(shown) == ["precision", "kernels", "rest"]
    assert math.prod(shown.values()) == pytest.approx(2.2)


def test_layers_are_matched_across_precisions():
    wide = details(result(10), layers=[("Conv", 8, {}), ("Gemm", 2, {})])
    narrow = details(result(4), layers=[("QLinearConv", 2.5, {}), ("QGemm", 1, {}), ("QuantizeLinear", 0.5, {})])
    changes = [(change.name, change.base_ms, change.time_ms) for change in layer_changes(wide, narrow)]
    assert changes == [("Conv", 2.5, 8), ("MatMul", 1, 2), ("conversions", 0.5, 0)]


def test_a_layer_that_was_only_renamed_does_not_add_its_whole_time():
    small = [("Add", 0.1, {})] * 10
    old = details(result(10), layers=[*small, ("MatMul", 9, {"name": "dense"})])
    new = details(result(11), layers=[*small, ("MatMul", 10, {"name": "dense_fused"})])
    first = layer_changes(new, old)[0]
    assert (first.name, first.base_ms, first.time_ms) == ("MatMul", pytest.approx(9), pytest.approx(10))


def test_a_difference_in_interpreter_names_both():
    first = of_pair(details(result(10)), details(result(20, python="old")))[0]
    assert first.summary == (
        "In the agent's own Python environment, it runs 2.00x (1.97-2.03) as fast as in the Python environment old."
    )
    assert first.advice == "Run it in the agent's own Python environment, or compare the packages in the two."


@pytest.mark.parametrize(("changed_ms", "status"), [(10, "confirmed"), (20, "ruled_out"), (17.45, "suspected")])
def test_an_experiment_settles_a_suspicion_only_if_its_interval_does(changed_ms, status):
    crowded = PLANTED["oversubscribed"]
    changed = details(result(changed_ms, **WORK), CPU)
    finding = confirmation.tested(diagnose(crowded)[0], same=crowded, changed=changed, target=None)
    assert finding.certainty == status


def test_an_experiment_says_how_much_of_the_gap_to_the_floor_it_closed():
    crowded = PLANTED["oversubscribed"]
    changed = details(result(10, **WORK), CPU)
    finding = word(confirmation.tested(diagnose(crowded)[0], same=crowded, changed=changed, target=None))
    assert finding.summary.endswith("is 2.00x (1.97-2.03) as fast as threads 16, which closes 74% of the gap.")
    assert finding.evidence["gap_closed"] == pytest.approx((20 - 10) / (20 - 6.5))
