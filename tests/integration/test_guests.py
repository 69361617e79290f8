"""Guests: the file that the lab serves, what its token allows, and what the lab believes of it."""

import contextlib
import json
import os
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import httpx
import pytest

import graphs
from processes import running_job, until
from ridgeline import RidgelineError, SweepSpec
from ridgeline.core.errors import Unreachable
from ridgeline.lab.connect import Login
from ridgeline.lab.remote import Client
from ridgeline.measure.calibrating import CalibrationSpec
from ridgeline_agents.protocol import codec, guests
from ridgeline_agents.protocol.devices import Device, Host, RuntimeBinding
from ridgeline_agents.protocol.measurements import Executed, Timing
from ridgeline_agents.protocol.tasks import GroupOutcome, Outcome

CPU = Device("cpu:x", "x", "cpu", cores=1, routes=(RuntimeBinding("onnxruntime", "1", "CPUExecutionProvider"),))
LINKED = ("numpy", "numpy.libs", "psutil", "onnxruntime")


@pytest.fixture
def bare_python(tmp_path):
    """An environment with numpy, psutil and onnxruntime, and nothing else."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    (site,) = (tmp_path / "bare").glob("lib/*/site-packages")
    ours = Path(httpx.__file__).parents[1]
    for path in [*(ours / name for name in LINKED), *ours.glob("numpy-*-info")]:
        (site / path.name).symlink_to(path)
    return tmp_path / "bare/bin/python"


@contextlib.contextmanager
def running_guest(served, python=sys.executable, token="guest"):
    Path("agent.pyz").write_bytes(httpx.get(f"{served.url}/agent.pyz", trust_env=False).content)
    variables = os.environ | {"RIDGELINE_GUEST_TOKEN": token, "RIDGELINE_HOME": os.path.abspath("guest home")}
    command = [python, "agent.pyz", "--lab", served.url, "--name", "laptop"]
    with subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def online(served):
    return until(lambda: [machine for machine in served.lab.machines() if machine.state == "online"])


def test_a_guest_with_three_packages_measures_calibrates_names_what_it_lacks_and_tidies(served, bare_python, cli):
    with running_guest(served, bare_python):
        online(served)
        assert served.lab.wait(served.lab.calibrate(CalibrationSpec(probe=["launch"])).id).ok == 1
        kept_for_probes = os.listdir("guest home/cache/files")
        fp32, int8 = served.lab.sweep(SweepSpec(models=[graphs.dense()], precision=["fp32", "int8"], rounds=1))
        (device,) = [row for row in cli("devices", "--json").json if row["device_kind"] == "cpu"]
        (cache,) = served.lab.remove([fp32.sweep_id], apply=True).caches
    assert cache.bytes and os.listdir("guest home/cache/files") == kept_for_probes
    assert fp32.status == "ok" and fp32.output_error < 1e-5
    assert int8.status == "unsupported" and "pip install onnx onnx-ir" in int8.reason
    assert int8.failure_code == "lacks_packages"
    assert (device["system"], device["transport"], device["architecture"]) == ("Linux", "http", os.uname().machine)


def test_pause_stops_a_guests_trial(served, bare_python):
    with running_guest(served, bare_python):
        online(served)
        served.lab.submit(SweepSpec(models=[graphs.endless()]))
        until(running_job)
        served.lab.pause("laptop")
        until(lambda: not running_job() and not served.lab.machines()[0].running, 5)


def test_a_wrong_token_ends_a_guest_with_one_message(served):
    with running_guest(served, token="user") as guest:
        (line,) = guest.communicate()[1].splitlines()
    assert guest.returncode == 2 and "Set RIDGELINE_GUEST_TOKEN" in line


def test_a_guest_with_other_code_is_refused_once_and_stops(served, monkeypatch):
    monkeypatch.setattr(guests, "build", lambda: "the lab's own")
    with running_guest(served) as guest:
        (line,) = guest.communicate()[1].splitlines()
    assert guest.returncode == 2 and version("ridgeline") in line
    assert served.lab.machines() == []


@pytest.mark.parametrize("build", [{}, {"build": "other"}], ids=["a release that sends none", "another"])
def test_a_ray_node_with_other_code_is_refused_for_good(served, build):
    node = {"machine_id": "mac_1", "name": "old", "label": "old", "ray_token": "ray-secret"} | build
    with contextlib.closing(Client(Login(served.url, "agent"))) as client, pytest.raises(RidgelineError) as refusal:
        client.post("/agent/join", type(None), body=node)
    assert not isinstance(refusal.value, Unreachable) and version("ridgeline") in str(refusal.value)
    assert served.lab.members.find("old") is None


def test_a_python_without_psutil_is_told_what_to_install(served, bare_python):
    next(bare_python.parents[1].glob("lib/*/site-packages/psutil")).unlink()
    with running_guest(served, bare_python) as guest:
        assert guest.communicate()[1].endswith("pip install psutil\n")


class ByHand:
    """A guest whose every request the test makes."""

    def __init__(self, served, name="laptop", key="k" * 32, **fields):
        self.http = httpx.Client(base_url=served.url, headers={"Authorization": "Bearer guest"}, trust_env=False)
        self.joined = self.post("join", json.dumps({"build": guests.build(), "name": name, "key": key, **fields}))
        self.http.headers[guests.SESSION_HEADER] = self.joined.json().get("session", "")

    def post(self, route, body=""):
        return self.http.post(f"{guests.ROUTES}/{route}", content=body, timeout=20)

    def answer(self, reply):
        number = self.post("order").json()["number"]
        self.post(f"reply/{number}", reply if isinstance(reply, str) else codec.encode(reply))
        return number

    def describe(self, **changes):
        self.answer(replace(Host("mac_1", "laptop", "Windows-11", (CPU,)), **changes))
        return self


@pytest.mark.parametrize("path", ["/v1/agent/invitation", "/v1/results", "/v1/machines", f"/v1/files/{'0' * 64}", "/"])
def test_a_guests_token_opens_nothing_else(served, path):
    assert ByHand(served).http.get(path).status_code == 401


def test_a_guest_cannot_take_another_machines_id(served):
    served.join("a")
    (real,) = served.lab.machines()
    ByHand(served, machine_id=real.id).describe(id=real.id, name="a")
    until(lambda: len(served.lab.machines()) == 2)
    assert served.lab.machines()[0] == real and served.lab.machines()[1].name == "laptop"


@pytest.mark.parametrize("name", ["laptop", "LAPTOP"])
def test_a_name_stays_its_machines_until_it_is_forgotten(served, cli, name):
    ByHand(served).describe()
    online(served)
    assert "Stop its agent first" in cli("forget", "laptop").err
    for member in served.lab.members._everyone():
        member.leave()
    assert "belongs to another machine" in ByHand(served, name, key="o" * 32).joined.json()["detail"]
    assert cli("forget", "laptop").code == 0
    assert ByHand(served, name, key="o" * 32).joined.is_success


def test_no_sweep_waits_for_a_machine_that_was_forgotten(served):
    ByHand(served).describe()
    online(served)
    served.lab.pause("laptop")
    served.lab.submit(SweepSpec(models=[graphs.dense()], machine=["laptop"]))
    for member in served.lab.members._everyone():
        member.leave()
    served.lab.forget("laptop")
    assert [(row.status, row.reason) for row in served.lab.results()] == [
        ("cancelled", "laptop was forgotten. Sweep again.")
    ]


def test_a_guest_that_joins_again_takes_the_place_of_its_old_session(served):
    old = ByHand(served).describe()
    (machine,) = online(served)
    ByHand(served).describe()
    assert "Another agent has joined" in old.post("order").json()["detail"]
    assert [again.id for again in online(served)] == [machine.id]


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"build": "old", "new_field": 1}, "agent.pyz again"),
        ({"name": "a\x1b[2J"}, "control character"),
        ({"key": 7}, "not a guest"),
    ],
)
def test_a_bad_request_to_join_is_refused(served, fields, said):
    refused = ByHand(served, **fields).joined
    assert refused.status_code == 400 and said in refused.json()["detail"]


@pytest.mark.parametrize(
    "changes", [{"devices": ()}, {"devices": (CPU, CPU)}, {"devices": (replace(CPU, cores=10**9),)}, {"system": "a\0"}]
)
def test_a_description_that_no_machine_has_is_refused(served, changes):
    guest = ByHand(served).describe(**changes)
    assert "refused this machine's description" in guest.post("order").json()["detail"]
    assert served.lab.machines() == []


def outcome_text(**changes):
    timing = Timing(1, 1, [1.0], True, [2.0], 500, "window")
    data = codec.to_data(GroupOutcome("ok", outcomes=[Outcome("ok", timing=timing, executed=Executed("1", 1, "t"))]))
    data["outcomes"][0]["timing"] = data["outcomes"][0]["timing"] | changes if changes else None
    return json.dumps(data)


@pytest.mark.parametrize(
    "reply", ["\x80 not JSON", outcome_text(), outcome_text(times_ms=[-2.0]), outcome_text(times_ms=[1e300])], ids=len
)
def test_an_impossible_reply_is_a_failure_and_no_number(served, reply):
    guest = ByHand(served).describe()
    online(served)
    served.lab.submit(SweepSpec(models=[graphs.dense()], rounds=1))
    number = guest.answer(reply)
    served.lab.wait()
    assert [(result.status, result.latency_ms) for result in served.lab.results()] == [("failed", None)]
    assert guest.post(f"reply/{number}", reply).status_code == 503


def test_a_guest_gets_only_the_chunk_of_its_open_order(served):
    assert ByHand(served).describe().post("chunk/7").status_code == 503


def test_a_reply_over_the_limit_is_refused(served, monkeypatch):
    monkeypatch.setattr(guests, "MAX_REPLY_BYTES", 100)
    assert ByHand(served).post("reply/1", "x" * 101).status_code == 413


def test_a_local_lab_forgets_no_machine(lab):
    with pytest.raises(RidgelineError, match="served lab"):
        lab.forget("any")
