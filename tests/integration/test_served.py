"""The coordinator and its API, with real agents and no Ray."""

import hashlib
import re
import socket
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import httpx
import invented
import pytest

import graphs
from processes import running_job, until
from ridgeline import SweepSpec
from ridgeline.lab.connect import Login, save_login
from ridgeline.measure.links import members

USER = {"Authorization": "Bearer user"}


def test_a_laptop_needs_no_ray_and_no_database(served, tmp_path, monkeypatch):
    served.join("a")
    served.join("b", labels={"rack": "2"})
    for name in ("RIDGELINE_LAB", "RIDGELINE_TOKEN"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("RIDGELINE_HOME", str(tmp_path / "laptop"))
    code = "import sys; sys.modules.update(ray=None, sqlalchemy=None, psycopg=None); import ridgeline.__main__"

    def laptop(*arguments):
        return subprocess.check_output([sys.executable, "-c", code, *arguments], text=True)

    assert "Online: a, b" in laptop("login", served.url, "--token", "user")
    laptop("sweep", graphs.dense("模型 1/model.onnx", external="w.bin"), "--label", "rack=2", "--rounds", "1")
    assert laptop("query", "SELECT machine, status FROM results", "--csv") == "machine,status\nb,ok\n"


def test_only_its_owner_can_read_a_saved_login(served, cli, home):
    cli("login", served.url, "--token", "user")
    assert (home / "login.json").stat().st_mode & 0o777 == 0o600


def test_a_saved_lab_that_is_away_says_how_to_leave_it(cli):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        save_login(Login(f"http://127.0.0.1:{deaf.getsockname()[1]}", "user"))
        ran = cli("results")
    assert ran.code == 2 and "Cannot reach" in ran.err and "`ridgeline logout`" in ran.err


@pytest.mark.parametrize(
    ("selector", "message"),
    [("--machine=alpah", "Did you mean alpha?"), ("--device=dgpu", "No device matches"), ("--label=rack=9", "rack=1")],
)
def test_a_selector_that_matches_nothing_says_so(served, cli, selector, message):
    served.join("alpha", labels={"rack": "1"})
    ran = cli("sweep", graphs.dense(), selector)
    assert ran.code == 2 and message in ran.err


@pytest.fixture
def in_endless_trial(spawned, served, cli):
    served.join("a")
    cli("sweep", graphs.endless(), "--detach", "--timeout", "3")
    until(running_job)


def test_cancel_stops_the_running_trial(in_endless_trial, cli):
    assert cli("cancel", "--json").json["state"] == "cancelled"
    until(lambda: not running_job(), 2)
    assert [row["status"] for row in cli("results", "--json").json] == ["cancelled"]


def test_resume_runs_what_was_cancelled(in_endless_trial, cli):
    cli("cancel")
    assert [row["status"] for row in cli("resume", "--json").json] == ["timeout"]


def test_a_sweep_waits_for_a_paused_machine(served, cli):
    served.join("a", invented.InventingAgent)
    cli("pause", "a")
    queued = cli("sweep", graphs.dense(), "--detach", "--rounds", "1", "--json").json
    assert (queued["state"], queued["waiting_for"]) == ("waiting", ["a is paused"])
    cli("unpause", "a")
    assert cli("watch", "--json").json[0]["status"] == "ok"


@pytest.fixture
def reviewed_often(monkeypatch):
    monkeypatch.setattr(members, "REVIEW_S", 0.1)


def test_a_sweep_gives_up_on_an_absent_machine(reviewed_often, served, cli):
    served.join("a")
    served.lab.members.find("a").leave()
    ran = cli("sweep", graphs.dense(), "--machine", "a", "--wait", "1", "--json")
    assert "a is absent; giving up in" in ran.err
    assert (ran.code, ran.json[0]["status"]) == (1, "cancelled")


def test_a_late_result_is_dropped(served):
    started, released = threading.Event(), threading.Event()

    class Late(invented.InventingAgent):
        def run(self, task, request):
            reply = super().run(task, request)
            if reply.outcomes and not started.is_set():
                started.set()
                released.wait()
                (outcome,) = reply.outcomes
                return replace(reply, outcomes=[replace(outcome, timing=replace(outcome.timing, load_ms=-1))])
            return reply

    served.join("a", Late)
    served.lab.submit(SweepSpec(models=[graphs.dense()], rounds=2))
    assert started.wait(60)
    served.lab.cancel()
    served.lab.resume()
    released.set()
    served.lab.wait()
    trials = served.lab.trials([served.lab.results()[0].result_id])
    assert [(trial.round, trial.load_ms > 0) for trial in trials] == [(1, True), (2, True)]


def test_the_cache_keeps_to_its_budget(served, tmp_path):
    served.join("a", cache_gb=0.0006)
    models = [graphs.dense(f"{seed}.onnx", inner=250, columns=250, seed=seed) for seed in range(3)]
    results = served.lab.sweep(SweepSpec(models=[*models, graphs.dense(inner=400, columns=400)], rounds=2))
    assert [result.status for result in results] == ["ok", "ok", "ok", "failed"]
    assert "--cache-gb" in results[3].reason
    assert sum(path.stat().st_size for path in (tmp_path / "a").rglob("*.onnx")) <= 600_000


def test_each_token_opens_only_its_own_routes(served):
    def status(path, token):
        return httpx.get(served.url + path, headers={"Authorization": f"Bearer {token}"}).status_code

    assert [status("/v1/machines", token) for token in ("user", "agent", "x")] == [200, 401, 401]
    assert [status("/v1/agent/invitation", token) for token in ("user", "agent")] == [401, 200]


def test_the_api_page_loads_nothing_from_outside(served):
    page = httpx.get(served.url + "/docs").text
    assert "POST /v1/sweeps" in page and not re.search(r"https?:|(src|href)=.//|url\(|@import", page)


def test_a_sweep_cannot_name_a_file_on_the_server(served):
    served.join("a")
    path = str(Path(graphs.dense()).absolute())
    content = Path(path).read_bytes()
    file = {"path": "../x.onnx", "sha256": hashlib.sha256(content).hexdigest(), "size": len(content)}
    assert httpx.put(f"{served.url}/v1/files/{file['sha256']}", content=content, headers=USER).is_success
    for files in ({}, {path: {"files": [file]}}, {path: {"files": [file | {"path": "x", "sha256": "../../x"}]}}):
        body = {"spec": {"models": [path]}, "files": files}
        assert httpx.post(f"{served.url}/v1/sweeps", json=body, headers=USER).status_code in (400, 422)
    assert served.lab.sweeps() == []


def test_an_upload_with_the_wrong_hash_is_not_kept(served):
    assert httpx.put(f"{served.url}/v1/files/{'0' * 64}", content=b"other", headers=USER).status_code == 400
    assert not served.lab.storage.models.has("0" * 64)


def test_a_file_over_the_limit_is_refused(served, cli):
    served.join("a")
    assert "over the lab's limit" in cli("sweep", graphs.dense(inner=600, columns=600)).err
