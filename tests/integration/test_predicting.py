from dataclasses import replace
from pathlib import Path

import decoders
import numpy as np
import pytest
import simulated_device as device

import graphs
import inprocess
from ridgeline import CalibrationSpec, RidgelineError, SweepSpec
from ridgeline.views.answers.predict import verdicts

SIDE = 512


def calibrate(lab, *probes):
    return lab.wait(lab.calibrate(CalibrationSpec(device="cpu", probe=list(probes))).id).id


@pytest.fixture(scope="module")
def probed(tmp_path_factory):
    """A served lab whose one machine has had its layers probed."""
    with pytest.MonkeyPatch.context() as patch:
        inprocess.isolate(patch, tmp_path_factory.mktemp("probed"))
        with inprocess.served() as served:
            served.join("desk", device.SimulatedProbes)
            calibrate(served.lab, "layers", "compute")
            served.lab.price("desk", per_hour=0.1234)
            yield served


@pytest.fixture
def desk(probed, quiet, monkeypatch):
    """That lab, to which commands go. It forgets what a test measures."""
    probed.log_in(monkeypatch)
    before = {sweep.id for sweep in probed.lab.sweeps()}
    yield probed.lab
    if added := [sweep.id for sweep in probed.lab.sweeps() if sweep.id not in before]:
        probed.lab.remove(added, apply=True)


def square():
    return graphs.dense(inner=SIDE, columns=SIDE)


def test_a_machine_known_only_from_a_bundle_is_predicted_and_nothing_is_stored(probed, lab):
    lab.restore(probed.lab.export())
    (row,) = lab.predict(square(), batch=256)
    assert lab.query("SELECT count(*) FROM results").rows == [[0]]
    assert (row.machine, row.runtime, row.precision, row.threads) == ("desk", "onnxruntime", "fp32", 1)
    assert row.basis == "prediction"
    assert row.latency_low_ms < device.CALL_MS + 256 * SIDE**2 / device.MACS_A_MS < row.latency_high_ms
    assert row.cost_per_million is None  # a price stays at home


def test_a_device_with_only_ceilings_gets_a_bound_and_one_with_none_gets_nothing(cli):
    Path("peak").write_text(f"Device: A\nSingle-precision compute (GFLOPS)\nfloat : {2 * device.MACS_A_MS / 1e6}\n")
    Path("bare").write_text("model,device,latency_ms\nnet,B,1\n")
    for machine in ("peak", "bare"):
        cli("import", machine, "--machine", machine)
    bare, peak = cli("predict", square(), "--batch", "256", "--json").json
    assert (peak["basis"], peak["latency_ms"], peak["latency_high_ms"]) == ("bound", None, None)
    assert peak["latency_low_ms"] == pytest.approx(256 * SIDE**2 / device.MACS_A_MS)
    assert (bare["basis"], bare["latency_low_ms"]) == ("none", None) and "ridgeline calibrate" in bare["reason"]
    assert "at least 1.3 bound" in cli("predict", square(), "--batch", "256").words
    assert "only measured" in cli("predict", square(), "--rate", "5").err


def test_the_verdict_names_the_highest_throughput_for_each_size_and_the_rows_that_may_match_it(desk):
    small, large = desk.predict(square(), device="cpu", batch=[1, 8])

    def timed(row, ms):
        ends = {"latency_low_ms": ms / 1.2, "latency_high_ms": ms * 1.2}
        return replace(row, latency_ms=ms, samples_per_s=1e3 * row.batch / ms, **ends)

    (clear,), (close,) = (verdicts([timed(small, 1), timed(large, ms)]) for ms in (2, 9))
    assert clear.endswith("with batch 8.") and close.endswith("with batch 1, but 1 other row may be as fast.")
    assert verdicts([small, replace(large, dims={"length": 9})]) == []


def test_more_streams_than_threads_get_no_time_since_a_sweep_refuses_them(desk):
    one, two = desk.predict(square(), device="cpu", threads=1, streams=[1, 2])
    assert (one.basis, two.basis, two.samples_per_s) == ("prediction", "none", None)


def test_a_measured_point_keeps_its_error_and_teaches_an_unknown_layer(desk, cli):

    def sorting(path, width):
        nodes = [graphs.node("Relu", ["x"], ["r"]), graphs.node("Hardmax", ["r"], ["y"], name="hard")]
        return graphs.save(path, nodes, [graphs.port("x", ["N", width])])

    first, second = sorting("first.onnx", 50_000), sorting("second.onnx", 100_000)
    (before,) = desk.predict(first, device="cpu")
    assert before.unknown_layers == ["Hardmax"] and before.track_record is None
    assert "Nothing is known of Hardmax" in cli("predict", first).words
    (result,) = desk.sweep(SweepSpec(models=[first], device="cpu", threads=1, rounds=1))
    (after,) = desk.predict(second, device="cpu")
    assert after.unknown_layers == [] and "Hardmax" in after.rests_on
    assert after.track_record.median_error == pytest.approx(abs(before.latency_ms / result.latency_ms - 1))
    assert "over 1 point of 1 model" in cli("predict", second, "--verbose").words


def test_a_decoder_gets_its_first_token_its_rate_and_whether_it_fits(desk, cli):
    (short, long) = desk.predict(decoders.fused(), device="cpu", prompt=[8, 100], generate=4)
    assert short.ttft_ms < long.ttft_ms and short.fits_in_memory and not short.unknown_layers
    assert short.decode_tokens_per_s == pytest.approx(1e3 / short.latency_ms)
    (huge,) = desk.predict(decoders.fused(), device="cpu", prompt=100, generate=4, batch=2**20)
    assert huge.fits_in_memory is False and huge.latency_ms is None and huge.memory_mb > short.memory_mb
    assert short.cost_per_million == pytest.approx(0.1234 * 1e6 / 3600 / short.samples_per_s)
    shown = cli("predict", decoders.fused(), "--device", "cpu", "--prompt", "8").words
    assert "first token ms range token ms range tokens/s fits cost a million" in shown


def test_a_dry_run_and_a_search_use_the_prediction(desk, cli):
    asked = [square(), "--device", "cpu", "--threads", "1", "--rounds", "1"]
    small, large = cli("sweep", *asked, "--batch", "1,65536", "--dry-run", "--json").json
    assert large["estimated_s"] > small["estimated_s"] + 3
    assert "It would take about" in cli("sweep", *asked, "--dry-run").words
    results = desk.sweep(SweepSpec(models=[square()], device="cpu", threads=1, rounds=1, batch=[1, 4], search=True))
    trials = desk.trials([result.result_id for result in results])
    first = min(trials, key=lambda trial: trial.measured_at)
    assert desk.result(first.result_id).batch == 4


def test_prices_rank_results_and_count_machines(url, cli):
    rates = {"cheap": 500, "dear": 1000, "unpriced": 800}
    lines = [f"m,{machine},A,cpu,1,1,{1e3 / rate},{rate}\n" for machine, rate in rates.items()]
    Path("t.csv").write_text("model,machine,device,device_kind,batch,streams,latency_ms,fps\n" + "".join(lines))
    cli("import", "t.csv")
    assert "No cost is known" in cli("compare", "--by", "cost").err
    cli("price", "dear", "--per-hour", "0.001")
    cli("price", "dear", "--device", "cpu", "--per-hour", "1000")
    cli("price", "cheap", "--purchase", "8766", "--years", "10", "--per-kwh", "0.5", "--watts", "200")
    cli("price", "unpriced", "--per-hour", "0.001", "--per-kwh", "0.5")  # with no power, its cost is still unknown
    rows = cli("query", "SELECT machine, cost_per_million FROM results", "--json").json
    costs = {row["machine"]: row["cost_per_million"] for row in rows}
    per_hour = {"cheap": 0.2, "dear": 1000}
    assert costs == {"unpriced": None} | {m: pytest.approx(x * 1e6 / 3600 / rates[m]) for m, x in per_hour.items()}
    assert [row["machine"] for row in cli("compare", "--by", "cost", "--json").json] == ["cheap", "dear"]
    assert "on unpriced is not ranked" in cli("recommend", "--by", "cost").words
    load = ["--by", "cost", "--rate", 2.5 * rates["cheap"], "--max-latency-ms", "100"]
    fleet = cli("recommend", *load, "--json").json["fleets"][0]
    assert (fleet["machine"], fleet["cost_per_hour"]) == ("cheap", pytest.approx(0.2 * fleet["count"]))
    assert fleet["count"] >= 3
    assert f"the cheapest is {fleet['count']} machines like" in cli("compare", *load).words
    unmet = cli("recommend", *load[:4], "--max-latency-ms", "0.0001")
    assert unmet.code == 1 and "its latency is" in unmet.words and "too few" not in unmet.words
    assert "is for generation" in cli("compare", "--by", "ttft").err
    cli("price", "dear", "--device", "cpu", "--clear")
    assert cli("recommend", "--by", "cost", "--json").json["best"]["machine"] == "dear"


def test_a_price_that_makes_no_sense_is_refused(desk):
    before = desk.known_devices()
    wrong = [{}, {"per_hour": 0}, {"per_hour": -1}, {"per_hour": np.nan}, {"purchase": 5}, {"per_hour": 1, "watts": 5}]
    for given in [*wrong, {"per_hour": 1, "clear": True}, {"per_hour": 1, "device": "npu"}]:
        with pytest.raises(RidgelineError):
            desk.price("desk", **given)
    assert [known.price for known in desk.known_devices()] == [known.price for known in before]


def test_the_real_probe_times_its_cases(served):
    class Brief(device.Agent):
        def run(self, task, request):
            return super().run(task, replace(request, job=replace(request.job, seconds=0.1)))

    served.join("desk", Brief)
    found = served.lab.ceilings(calibrate(served.lab, "layers"))
    assert {"fp32", "int8"} <= {row.precision for row in found}
    assert all(row.value == len(row.curve) and min(point["value"] for point in row.curve) > 0 for row in found)


def test_a_dry_run_lists_a_graph_whose_work_cannot_be_counted(desk, cli, monkeypatch):
    def fail(call):
        raise ValueError("no such shape")

    monkeypatch.setattr("ridgeline.measure.planning.binder.Call.work", property(fail))
    listed = cli("sweep", square(), "--device", "cpu", "--dry-run")
    assert listed.code == 0 and "the time of a call is not known for 1" in listed.words
