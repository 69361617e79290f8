"""Local sweeps on a real Ray node that are interrupted, or meet each other."""

import itertools
import signal

import psutil
import pytest

import graphs
from processes import ours, running_job, started, until

LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def _listening(process):
    try:
        return [socket for socket in process.net_connections() if socket.status == psutil.CONN_LISTEN]
    except psutil.Error:
        return []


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
