"""The whole local path, through a real Ray node."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import graphs
import inprocess
from processes import started
from ridgeline import connect
from ridgeline_agents.transports.ray import RAY_SETTINGS

LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
NO_TRAFFIC = {name: value for name, value in RAY_SETTINGS.items() if name != "RAY_ENABLE_AUTO_CONNECT"}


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


def test_ray_cannot_start_by_itself():
    code = (
        "import ray; from ridgeline_agents.transports.ray_start import pin_address; pin_address('127.0.0.1');"
        "ray.init = lambda: exit('started'); ray.put(1)"
    )
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | NO_TRAFFIC)
    assert "Ray has not been started yet" in ended.stderr
