import contextlib
import itertools
from dataclasses import replace

import invented
import numpy as np
import onnxruntime
import pytest

import graphs
import rows
from ridgeline.core.metrics import Summary
from ridgeline.measure.calibrating import CalibrationSpec
from ridgeline.stats.roofline import Roof, against_ceilings
from ridgeline_agents.agent import Agent
from ridgeline_agents.probes import cases, compute, runner
from ridgeline_agents.probes.cases import build
from ridgeline_agents.probes.runner import ProbeRunner
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.measurements import Ceiling
from ridgeline_agents.protocol.settings import Settings
from ridgeline_agents.protocol.tasks import PROBE, ProbeJob, ProbeOutcome

FORMS = ("read", "add", "upload", "download", "chain", "rotations")
PRODUCTS = [
    cases.Case(form, sizes, numbers, integer)
    for form, sizes in (("matmul", (8, 64, 32)), ("conv", (2, 16, 6)))
    for numbers, integer in (("fp32", False), ("fp16", False), ("u8s8", False), ("s8s8", False), ("s8s8", True))
]


@pytest.mark.parametrize("case", [*PRODUCTS, *(cases.Case(form, (3,)) for form in FORMS)], ids=str)
def test_a_case_knows_its_right_answer(case):
    feed = cases.feed(case)
    (output,) = onnxruntime.InferenceSession(build(case)).run(None, feed)
    assert cases.error(case, feed, output) < 0.05 < 0.5 < cases.error(case, feed, np.zeros_like(output))


@pytest.mark.calibrates
def test_a_sweep_calibrates_once_and_is_placed(cli, monkeypatch):
    invented.use_locally(monkeypatch)
    model = graphs.dense(inner=256, columns=256)
    (early,) = cli("sweep", model, "--rounds", "1", "--no-calibrate", "--json").json
    assert (early["ceiling_share"], cli("query", "SELECT * FROM ceilings", "--json").json) == (None, [])
    (row,) = cli("sweep", model, "--rounds", "1", "--threads", "1", "--batch", "64", "--json").json
    found = cli("query", "SELECT * FROM ceilings", "--json").json
    assert {c["kind"] for c in found} == {"compute", "memory", "launch"}
    assert {c["precision"] for c in found} == {"fp32", None}
    assert row["ceiling_gflops"] > 0
    assert row["gflops"] == pytest.approx(2 * 64 * 256**2 * row["calls_per_s"] / 1e9)
    assert row["intensity"] == pytest.approx(2 * 64 * 256**2 / 4 / (256**2 + 2 * 64 * 256))
    assert cli("results", early["sweep"], "--json").json[0]["ceiling_share"] > 0
    cli("sweep", model, "--rounds", "1")
    assert cli("query", "SELECT * FROM ceilings", "--json").json == found
    assert "ridge" in cli("devices").out and "ridge" in cli("compare", "--ceilings").out


def test_opencl_and_the_probes_on_request(cli):
    pytest.importorskip("pyopencl")
    found = cli("calibrate", "--device", "cpu", "--probe", "opencl,wake", "--sustained", "0.5", "--json").json
    assert {(row["runtime"], row["kind"]) for row in found} == {
        *(("opencl", kind) for kind in ("compute", "memory", "launch")),
        ("onnxruntime", "wake"),
        ("onnxruntime", "sustained"),
    }
    assert all(row["value"] >= 0 for row in found)


def test_load_never_replaces_quiet_and_a_new_runtime_makes_stale(url, served):
    answers, versions = [(5, 0.0), (9, 1.5), (6, 0.0)], ["1"]

    class Scripted(Agent):
        def describe(self):
            host = super().describe(["onnxruntime"])
            routes = (replace(host.devices[0].bindings[0], version=versions[0]),)
            return replace(host, devices=(replace(host.devices[0], routes=routes),))

        def run(self, task, request):
            value, load = answers.pop(0)
            return ProbeOutcome("ok", ceilings=[Ceiling("launch", value, "µs", variant="call")], other_load=load)

    served.join("a", Scripted)
    seen = []
    for _ in range(3):
        sweep = served.lab.wait(served.lab.calibrate(CalibrationSpec(probe=["launch"])).id).id
        seen.append((served.lab.ceilings(sweep)[0].under_load, [row.value for row in served.lab.ceilings()]))
    assert [bool(status.probe_failures) for status in served.lab.sweeps()] == [False, True, False]
    assert seen == [(False, [5]), (True, [5]), (False, [6])]
    versions[0] = "2"
    served.lab.members.find("a").leave()
    served.join("a", Scripted)
    assert served.lab.ceilings() == []


def test_the_roof_follows_threads_working_set_and_the_best_runtime():
    curve = [{"size": 1e6, "value": 90}, {"size": 1e9, "value": 20}]
    roof = Roof(
        [
            rows.ceiling("compute", 100, threads=1),
            rows.ceiling("compute", 600, threads=8),
            rows.ceiling("compute", 700, threads=8, runtime="openvino"),
            rows.ceiling("memory", 20, threads=8, curve=curve),
        ],
        "cpu",
    )
    assert [roof.gflops("fp32", threads) for threads in (1, 4, 8, 16)] == [100, 400, 700, 700]
    assert (roof.gb_per_s(8, 2e6), roof.gb_per_s(8, 2e9), roof.ridge()) == (90, 20, 35)
    summary = Summary(status="ok", macs=1e9, calls_per_s=5, weight_bytes=2e9, precision="fp32", threads=8)
    placed = against_ceilings(summary, roof)
    assert (placed.bound, placed.ceiling_share, placed.intensity) == ("memory", 0.5, 1)


@pytest.mark.parametrize("most_other_load", [None, 0.5], ids=["calibrate", "sweep"])
@pytest.mark.parametrize("burst", [range(0), range(5, 12), range(12, 20), range(18, 22), range(30)], ids=str)
def test_a_burst_of_other_work_does_not_halve_a_ceiling(burst, most_other_load, monkeypatch):
    job = ProbeJob("cpu", Settings(threads=2), "compute", "cpu", None, 60, most_other_load=most_other_load)
    sessions = itertools.count()

    class Disturbed(ProbeRunner):
        """100 GFLOP/s a thread. During the burst, counted in sessions, one core is taken."""

        @contextlib.contextmanager
        def ready_streams(self, case, threads, stream_count, io=None):
            yield [[(1 if next(sessions) in burst else threads) * 100e9 / case.flops]]

        def executed_precision(self, case):
            return "fp32"

    monkeypatch.setattr(runner, "window_rates", lambda rate, seconds: [rate] * 20)
    binding = RuntimeBinding("onnxruntime", "1", "cpu", {}, on_cpu=True)
    found = compute.measure(Disturbed(job, binding, "math", ""), compute.cases(job, binding))
    assert [row.value for row in found] == pytest.approx([100, 200])


@pytest.mark.calibrates
def test_a_device_whose_probes_failed_is_told_why_and_not_to_calibrate(served, cli):
    broken = [True]

    class BadDriver(invented.InventingAgent):
        def run(self, task, request):
            if task != PROBE:
                return super().run(task, request)
            return ProbeOutcome("failed", "The driver hung.") if broken[0] else ProbeOutcome("ok")

    served.join("a", BadDriver)
    swept = cli("sweep", graphs.dense(), "--rounds", "1")
    said = [swept.out + swept.err, cli("explain").out, cli("devices").out, cli("compare", "--ceilings").err]
    assert all("The driver hung." in " ".join(text.split()) and "ridgeline calibrate" not in text for text in said)
    assert swept.err.count("The driver hung.") == 1
    broken[0] = False
    cli("calibrate")
    assert served.lab.probe_failures() == []


def test_runtimes_that_reach_no_device_share_a_line(cli):
    (cpu,) = (row for row in cli("devices", "--json").json if row["device_kind"] == "cpu")
    absent = [name for name in ("armnn", "llamacpp", "torch") if name in cpu["runtime_problems"]]
    (line,) = (line for line in cli("devices").out.splitlines() if any(name in line for name in absent))
    assert all(name in line for name in absent) and "onnxruntime" not in line
    in_full = cli("devices", "--verbose").words
    assert all(cpu["runtime_problems"][name] in in_full for name in absent)


def test_a_sweep_with_no_probes_says_in_a_pipe_that_it_has_begun(cli):
    ran = cli("sweep", graphs.dense(), "--device", "cpu", "--rounds", "1", "--no-calibrate")
    assert ran.err.splitlines()[0] == "0 trials so far on 1 point"
