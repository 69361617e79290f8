"""Windows under Wine, and Arm under QEMU: as guests beside a Ray agent, and Windows as a laptop."""

import contextlib
import json
import subprocess
from pathlib import Path

import decoders
import psutil
import pytest

import graphs
import testlab
from processes import until
from ridgeline import SweepSpec
from ridgeline.lab.connect import Login
from ridgeline.lab.remote import RemoteLab

SYSTEMS = Path(__file__).parents[2] / "infra/systems"
WINDOWS, ARM = SYSTEMS / "windows", SYSTEMS / "arm"
MACHINES = {"a": ("Linux", "x86_64", "ray"), "guest-arm": ("Linux", "aarch64", "http")}
MACHINES["guest-windows"] = ("Windows", "x86_64", "http")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    with contextlib.closing(testlab.Lab(folder, f"sqlite:///{folder}/lab.db", namespaces=False)) as lab:
        lab.start("head")
        lab.start("a")
        lab.start("guest-windows", WINDOWS)
        lab.start("guest-arm", ARM)
        lab.wait_for(remote(lab), len(MACHINES))
        yield lab


def remote(cluster):
    return RemoteLab(Login(cluster.url, testlab.USER_TOKEN))


@pytest.fixture(scope="module")
def swept(cluster):
    model = graphs.convolutions(cluster.folder / "convolutions.onnx", 2)
    spec = SweepSpec(models=[model], device=["cpu"], batch=[1, 2], threads=[1], rounds=2, calibrate=False)
    return remote(cluster).sweep(spec)


def on_windows(*arguments):
    """What a command prints."""
    command = [WINDOWS, "-m", "ridgeline", *map(str, arguments)]
    ended = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def windows_trials():
    """Wine starts each process by itself, so they are nobody's children. Their folder gives them away."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if "ridgeline_agents.trial.main" in process.cmdline() and "guest-windows" in process.environ()["TEST_MARK"]:
                found.append(process)
    return found


def test_one_sweep_runs_on_three_systems_with_outputs_verified(swept):
    assert sorted((row.machine, row.batch, row.status) for row in swept) == [
        (machine, batch, "ok") for machine in MACHINES for batch in (1, 2)
    ]
    assert all(row.output_error < 1e-5 and row.peak_memory_mb > 10 for row in swept)
    assert len({row.workload for row in swept}) == 1


def test_trials_take_turns_on_every_system(cluster, swept):
    trials = remote(cluster).trials([row.result_id for row in swept])
    assert all(len(trial.slices) >= 2 for trial in trials)
    assert len({trial.group_id for trial in trials}) == len(trials) / 2


def test_a_windows_laptop_uses_the_lab(cluster, swept):
    on_windows("login", cluster.url, "--token", testlab.USER_TOKEN)
    cpus = [row for row in json.loads(on_windows("devices", "--json")) if row["device_kind"] == "cpu"]
    assert {row["machine"]: (row["system"], row["architecture"], row["transport"]) for row in cpus} == MACHINES
    flags = ("--machine", "a", "--device", "cpu", "--rounds", 1, "--no-calibrate", "--json")
    (row,) = json.loads(on_windows("sweep", graphs.dense("模型 1.onnx"), *flags))
    assert (row["model"], row["status"]) == ("模型 1.onnx", "ok")
    sweep = swept[0].sweep_id
    assert "Verdict" in on_windows("explain", sweep)
    on_windows("report", sweep, "--output", "report.html")
    assert "guest-windows" in Path("report.html").read_text()
    on_windows("export", sweep, "--output", "lab.ridgeline")
    on_windows("logout")
    on_windows("import", "lab.ridgeline")
    assert json.loads(on_windows("query", "SELECT count(*) AS n FROM results", "--json")) == [{"n": len(swept)}]


def test_guests_generate(cluster):
    model = decoders.fused(cluster.folder / "decoder.onnx")
    spec = SweepSpec(models=[model], device=["cpu"], threads=[1], prompt=[4], generate=[3], rounds=1, calibrate=False)
    rows = remote(cluster).sweep(spec)
    assert sorted((row.machine, row.status) for row in rows) == [(machine, "ok") for machine in MACHINES]
    assert all(row.kl_divergence < 1e-6 and row.ttft_ms for row in rows)


def test_a_local_sweep_on_windows_calibrates_quantizes_and_recommends():
    # A sweep leaves its probes out on a busy machine, and other tests run beside this one.
    on_windows("calibrate", "--device", "cpu", "--probe", "compute,memory")
    flags = ("--precision", "fp32,int8", "--rounds", 2, "--no-calibrate", "--json")
    rows = json.loads(on_windows("sweep", graphs.dense(), *flags))
    assert [(row["status"], row["executed_precision"]) for row in rows] == [("ok", "fp32"), ("ok", "int8")]
    assert all(row["ceiling_share"] > 0 for row in rows)
    assert "Choose" in on_windows("recommend", "--save", "ship")
    assert Path("ship/model.onnx").exists()


@pytest.mark.parametrize("how", ["cancelled", "its guest is killed"])
def test_a_hung_trial_on_windows_ends(cluster, how):
    lab = remote(cluster)
    sweep = lab.submit(SweepSpec(models=[graphs.endless()], machine=["guest-windows"], device=["cpu"], calibrate=False))
    until(lambda: len(windows_trials()) > 1)  # its launcher runs, and so is in its job
    if how != "cancelled":
        cluster.kill("guest-windows")
    else:
        lab.cancel(sweep.id)
    until(lambda: not windows_trials(), 20)
