"""An Operation answers the same from the lab that holds the database and over HTTP."""

import subprocess
import sys
from pathlib import Path

import httpx
import pytest

import graphs
import inprocess
from ridgeline import RidgelineError, SweepSpec, connect
from ridgeline.measure.operations import OPERATIONS

RELEASED = Path(__file__).parents[1] / "released/data/bundle_1.ridgeline"
RESULT = "res_61acc5edf71a49cd600c"
READS = {
    "status": {},
    "sweeps": {"limit": 2},
    "submission": {"sweep": "dense"},
    "results": {"sweep": "dense"},
    "result": {"result_id": RESULT[:10]},
    "model_results": {"model": "dense.onnx"},
    "trials": {"result_ids": (RESULT,), "raw": True},
    "layers": {"result_id": RESULT},
    "ceilings": {},
    "view": {"name": "results"},
    "query": {"sql": "SELECT model, latency_ms FROM results"},
    "export": {"sweeps": ["dense"]},
}


@pytest.fixture(scope="module")
def restored(tmp_path_factory):
    """A served lab that holds the released bundle. No test changes it."""
    with pytest.MonkeyPatch.context() as patch:
        inprocess.isolate(patch, tmp_path_factory.mktemp("restored"))
        with inprocess.served() as served, RELEASED.open("rb") as bundle:
            served.lab.restore_file(bundle)
            yield served


@pytest.fixture
def laptop(restored, monkeypatch):
    restored.log_in(monkeypatch)
    with connect() as lab:
        yield lab


@pytest.mark.parametrize("name", READS)
def test_a_read_answers_the_same_over_http(restored, laptop, name):
    direct = getattr(restored.lab, name)(**READS[name])
    assert direct
    assert getattr(laptop, name)(**READS[name]) == direct


def test_every_operation_has_a_described_route(restored):
    paths = httpx.get(f"{restored.url}/openapi.json", trust_env=False).json()["paths"]
    for operation in OPERATIONS:
        assert paths[f"/v1{operation.path}"][operation.method.lower()]["description"]


def test_a_labs_refusal_reaches_the_laptop(laptop):
    with pytest.raises(RidgelineError, match="There is no sweep absent"):
        laptop.results("absent")


def test_the_server_checks_an_operations_limits(laptop):
    with pytest.raises(RidgelineError, match="limit"):
        laptop.sweeps(0)


def test_a_sweep_belongs_to_the_laptops_user(served, monkeypatch):
    served.join("a")
    served.lab.pause("a")
    monkeypatch.setenv("LOGNAME", "on-the-laptop")
    with connect() as laptop:
        laptop.submit(SweepSpec(models=[graphs.dense()]))
        submission = laptop.submission()
        send = httpx.Client.request

        def send_to_another_user(*arguments, **options):
            monkeypatch.setenv("LOGNAME", "on-the-server")
            return send(*arguments, **options)

        monkeypatch.setattr(httpx.Client, "request", send_to_another_user)
        assert laptop.enqueue(submission).owner == "on-the-laptop"


def test_reading_a_local_lab_loads_nothing_slow(restored, monkeypatch):
    monkeypatch.setenv("RIDGELINE_HOME", str(restored.lab.storage.home))
    slow = {"onnx", "numpy", "ray", "fastapi", "httpx", "ridgeline.measure.planning.spec"}
    code = f"import sys, ridgeline; assert ridgeline.connect().results('dense'); print(sys.modules.keys() & {slow})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_comparing_results_loads_nothing_that_runs_a_model(restored, monkeypatch):
    monkeypatch.setenv("RIDGELINE_HOME", str(restored.lab.storage.home))
    slow = {"onnx", "numpy", "ray", "ridgeline_agents.runtimes"}
    code = f"import sys, ridgeline; assert ridgeline.connect().compare('dense'); print(sys.modules.keys() & {slow})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
