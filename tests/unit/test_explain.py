"""The rules, on invented figures and on those of the public puzzles."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ridgeline.analysis.causes import diagnose
from ridgeline.analysis.explain import explain_pair, explain_sweep
from ridgeline.analysis.gap import factors, gain, layer_changes
from rows import ceiling, result, subject

CPU = [
    ceiling("compute", 112),
    ceiling("compute", 403, precision="int8"),
    ceiling("memory", 25),
    ceiling("launch", 5, variant="call"),
    ceiling("launch", 0.5, variant="operator"),
]
SMALL_PRODUCTS_CRAWL = [
    {"case": f"matmul {n}x{n}x{n}", "size": 2 * n**3, "value": v} for n, v in ((256, 900), (4096, 9000))
]
GPU = [
    ceiling("compute", 9000, "gpu", curve=SMALL_PRODUCTS_CRAWL),
    ceiling("memory", 400, "gpu"),
    *(ceiling(kind, 2, "gpu") for kind in ("to_device", "from_device")),
]
ON_GPU = {"device_id": "gpu", "device": "Some GPU", "device_kind": "dgpu"}
WORK = {"macs": 364_000_000, "weight_bytes": 4_000_000, "threads": 2}
PRODUCT = {"macs": WORK["macs"], "bytes": 4_000_000}
CORES = {"usable_cores": 2, "logical_cpus": 2}

PLANTED = {
    "compute_bound": subject(result(7, **WORK), CPU),
    "memory_bound": subject(result(11, macs=67_000_000, weight_bytes=268_000_000), CPU),
    "launch_bound": subject(result(0.3, macs=0, input_bytes=16), CPU, [("Abs", 0.001, {})] * 600),
    "transfer_bound": subject(result(12, **ON_GPU, macs=24e9, output_bytes=17_100_000), GPU),
    "underfilled": subject(result(0.4, **ON_GPU, io="device", macs=16e7), GPU, [("Conv", 0.04, {"macs": 16e6})] * 10),
    "no_fast_path": subject(
        result(30, **WORK, precision="int8"), CPU, [("MatMulInteger", 30, PRODUCT | {"precision": "int8"})]
    ),
    "conversion_overhead": subject(result(20, **WORK), CPU, [("MatMul", 9, PRODUCT), ("Cast", 11, {})]),
    "cpu_fallback": subject(result(9, **ON_GPU, fallback_share=0.6), GPU, [("Det", 5, {"on_host": True})]),
    "slow_kernel": subject(result(7800, **ON_GPU, io="device", macs=15e9), GPU),
    "cold_start": subject(result(1.9, first_ms=634)),
    "wake_up": subject(result(38, device_kind="npu", compute_ms=7.5)),
    "denormals": subject(result(2400, **WORK), CPU, [("MatMul", 2400, PRODUCT)], denormals=True),
    "oversubscribed": subject(result(20, **WORK | {"threads": 16}), CPU, environment=CORES),
    "throttled": subject(result(5, **ON_GPU, clock_mhz=600), sensors={"throttled": ["heat"]}),
    "contention": subject(result(14, **WORK, other_load=0.9), CPU, environment=CORES),
    "queueing": subject(result(128, streams=4, **ON_GPU, io="device")),
    "unexplained": subject(result(7, **WORK)),
}


@pytest.mark.parametrize("cause", PLANTED)
def test_the_planted_cause_comes_first_as_a_suspicion(cause):
    first = diagnose(PLANTED[cause])[0]
    assert (first.cause, first.status) == (cause, "suspected")
    assert any(character.isdigit() for character in first.summary) and first.advice
    assert sum(PLANTED[cause].breakdown.values()) == pytest.approx(PLANTED[cause].call_ms)


def test_a_healthy_result_gets_its_limit_and_no_problem():
    (only,) = diagnose(
        subject(result(7, **WORK, first_ms=9, other_load=0.1), CPU, [("MatMul", 7, PRODUCT)], denormals=True)
    )
    assert only.summary == "Batching cannot help here: batch 1 already reaches 104 of this device's 112 GFLOP/s."
    assert only.advice == "int8 raises that ceiling 3.6x: try --precision int8."


def test_a_rate_past_any_ceiling_is_a_timing_fault():
    (only,) = diagnose(subject(result(0.02, **WORK), CPU))
    assert "timing fault" in only.summary


def test_the_knee_and_what_sets_it():
    latencies = {1: 11, 4: 11.5, 16: 20, 64: 78}
    curve = [result(ms, batch, macs=67_000_000 * batch, weight_bytes=268_000_000) for batch, ms in latencies.items()]
    first = explain_sweep(curve, lambda found: subject(found, CPU))[0]
    assert (first.cause, first.status, first.evidence["knee"]) == ("memory_bound", "confirmed", 16)
    assert "the knee is at batch 16" in first.summary


@pytest.mark.parametrize(("single_ms", "cause"), [(7, "underfilled"), (8.5, "underfilled"), (13, "compute_bound")])
def test_a_measured_gain_is_never_called_impossible(single_ms, cause):
    curve = [result(single_ms, **WORK), result(single_ms * 4 / 1.4, 4, **WORK | {"macs": 4 * WORK["macs"]})]
    first = explain_sweep(curve, lambda found: subject(found, CPU))[0]
    assert first.cause == cause and first.summary.startswith("Batch 4 gives 1.40x")
    assert "cannot help" not in first.summary


@pytest.mark.parametrize(
    ("ceilings", "fields"),
    [((), {**ON_GPU, "input_bytes": 600_000}), (CPU, {"macs": 1, "input_bytes": 20_000_000})],
    ids=["copies", "activations"],
)
def test_a_cost_that_grows_with_the_batch_never_explains_its_gain(ceilings, fields):
    first = explain_pair(subject(result(0.9, **fields), ceilings), subject(result(5.6, 32, **fields), ceilings))[0]
    assert (first.cause, first.status) == ("underfilled", "confirmed")


@pytest.mark.parametrize(("ceilings", "status"), [((), "suspected"), (CPU, "confirmed")])
def test_a_precision_gain_confirms_only_a_limit_that_was_measured(ceilings, status):
    pair = (subject(result(ms, **WORK, precision=name), ceilings) for ms, name in ((7, "fp32"), (3, "int8")))
    first = explain_pair(*pair)[0]
    assert (first.cause, first.status) == ("compute_bound", status)


def test_a_cold_start_does_not_account_for_steady_time():
    found = diagnose(subject(result(40, **WORK, first_ms=800), CPU))
    assert {finding.cause for finding in found} == {"cold_start", "unexplained"}


def test_hardware_is_blamed_only_for_its_share():
    fast, slow = subject(result(0.1, **ON_GPU, **WORK, io="host", copy_ms=0), GPU), subject(result(7, **WORK), CPU)
    assert explain_pair(fast, slow)[0].cause == "slower_hardware"
    assert factors(fast, slow)["hardware"] == pytest.approx(9000 / 112)


def test_several_differences_are_all_listed_and_none_confirmed():
    found = explain_pair(subject(result(10, **ON_GPU)), subject(result(20, 16, **ON_GPU, io="device")))
    assert {finding.status for finding in found} == {"suspected"}
    assert [list(finding.evidence["also_differs"]) for finding in sorted(found, key=lambda f: f.cause)] == [
        ["batch"],
        ["io"],
    ]


@given(st.sampled_from(list(PLANTED)), st.sampled_from(list(PLANTED)))
def test_factors_multiply_to_the_measured_ratio(first, second):
    pair = PLANTED[first], PLANTED[second]
    assert math.prod(filter(None, factors(*pair).values())) == pytest.approx(gain(*pair).value)
    assert explain_pair(*pair)


def test_a_gain_within_the_noise_is_not_called_rising():
    for spread, rising in ((0.01, True), (0.3, False)):
        curve = [result(10, 1, spread=spread), result(32, 4, spread=spread)]
        assert any("still rising" in finding.summary for finding in explain_sweep(curve, subject)) == rising


def test_layers_are_matched_across_precisions():
    full = subject(result(10), layers=[("Conv", 8, {}), ("Gemm", 2, {})])
    low = subject(result(4), layers=[("QLinearConv", 2.5, {}), ("QGemm", 1, {}), ("QuantizeLinear", 0.5, {})])
    found = [(change.name, change.base_ms, change.time_ms) for change in layer_changes(full, low)]
    assert found == [("Conv", 2.5, 8), ("MatMul", 1, 2), ("conversions", 0.5, 0)]
