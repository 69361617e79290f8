"""The whole local path, through a real Ray node."""

import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import graphs
import inprocess
from processes import ours, running_job, started, until
from ridgeline import connect
from ridgeline_agents.transports.ray import RAY_SETTINGS

LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
NO_TRAFFIC = {name: value for name, value in RAY_SETTINGS.items() if name != "RAY_ENABLE_AUTO_CONNECT"}


def _listening(process):
    try:
        return [socket for socket in process.net_connections() if socket.status == psutil.CONN_LISTEN]
    except psutil.Error:
        return []


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    """The network calls of a whole sweep, and its one trial."""
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmsg,sendmmsg", "-o", "trace"]
    with pytest.MonkeyPatch.context() as patch:
        inprocess.isolate(patch, tmp_path_factory.mktemp("traced"))
        with started("sweep", "--no-calibrate", graphs.dense(), "--rounds", "1", "--json", prefix=trace) as process:
            out, err = process.communicate()
        assert process.returncode == 0, err
        with connect() as lab:
            (trial,) = lab.trials([json.loads(out)[0]["result_id"]])
        return SimpleNamespace(calls=Path("trace").read_text(), trial=trial)


def test_a_sweep_contacts_only_loopback(traced):
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', traced.calls))
    assert addresses and addresses <= LOOPBACK
    assert "htons(53)" not in traced.calls


def test_ray_changes_neither_a_trials_priority_nor_its_threads(traced):
    assert traced.trial.environment["niceness"] == psutil.Process().nice()
    assert "OMP_NUM_THREADS" not in traced.trial.environment["variables"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_sweep_leaves_nothing_running_and_resumes(lab, how):
    with started("sweep", "--no-calibrate", graphs.dense(), "--batch", "1,2", "--rounds", "4") as process:
        until(lambda: lab.sweeps() and lab.status().trials >= 2)
        until(lambda: running_job(below=psutil.Process(process.pid)))
        family = psutil.Process(process.pid).children(recursive=True)
        listeners = {c.laddr.ip for p in family for c in _listening(p)}
        assert listeners and listeners <= LOOPBACK
        process.send_signal(how)
        assert process.wait() == (130 if how == signal.SIGINT else -9)
    until(lambda: not ours() and not any(p.is_running() and p.status() != "zombie" for p in family), 10)
    assert lab.status().state == "interrupted" and lab.status().trials >= 2
    lab.wait()
    assert [(result.status, result.rounds) for result in lab.results()] == [("ok", 4)] * 2


def test_two_sweeps_take_turns(lab):
    arguments = ("sweep", "--no-calibrate", graphs.dense(), "--rounds", "3")
    with started(*arguments) as first, started(*arguments) as second:
        assert (first.wait(), second.wait()) == (0, 0)
    spans = lab.query("SELECT started_at, ended_at FROM attempts ORDER BY 1").rows
    assert len(spans) >= 6
    assert all(earlier[1] <= later[0] for earlier, later in itertools.pairwise(spans))


def test_a_sweep_whose_raylet_is_killed_says_how_to_go_on():
    with started("sweep", "--no-calibrate", graphs.dense(), "--rounds", "50") as process:
        until(lambda: running_job(below=psutil.Process(process.pid)))
        next(child for child in ours() if child.name() == "raylet").kill()
        assert process.communicate(timeout=20)[1].strip().endswith("To go on: ridgeline resume")


def test_ray_cannot_start_by_itself():
    code = (
        "import ray; from ridgeline_agents.transports.ray_start import pin_address; pin_address('127.0.0.1');"
        "ray.init = lambda: exit('started'); ray.put(1)"
    )
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | NO_TRAFFIC)
    assert "Ray has not been started yet" in ended.stderr
