"""Faults in a real lab. Each must end with every point stored once, no overlap on a machine, and no orphan.

Each strikes both links at once: that of the Ray agent `a`, and that of the guest.
"""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import time

import psutil
import pytest

import graphs
import testlab
from processes import running_job, until
from testlab import AGENTS

ROUNDS = 3
ASLEEP_S = 4
CUT_UPLOAD = """
import os, socket, sys
with socket.create_connection((sys.argv[1], int(sys.argv[2]))) as link:
    head = f"PUT /v1/files/{'a' * 64} HTTP/1.1\\r\\nHost: lab\\r\\nContent-Length: 9000000\\r\\n"
    link.sendall(f"{head}Authorization: Bearer {os.environ['RIDGELINE_TOKEN']}\\r\\n\\r\\n".encode() + bytes(5000000))
"""


def laptop(lab, *arguments):
    process = lab.popen("laptop", *arguments, "--json", stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    return json.loads(process.communicate()[0] or "[]")


@pytest.fixture(scope="module", params=[False, pytest.param(True, marks=pytest.mark.slow)], ids=["loopback", "netns"])
def cluster(request, tmp_path_factory, postgres):
    if request.param and os.geteuid():
        pytest.skip("namespaces need root")
    with contextlib.closing(testlab.Lab(tmp_path_factory.mktemp("lab"), postgres.new_database(), request.param)) as lab:
        for host in (*AGENTS, "head"):  # the agents first: they must wait for the head
            lab.start(host)
        yield lab
    until(lambda: not any(lab.processes_of(host) for host in testlab.HOSTS), 10)


def states(lab):
    return {row["machine"]: row["state"] for row in laptop(lab, "devices")}


def both_online(lab):
    until(lambda: states(lab) == dict.fromkeys(AGENTS, "online") or time.sleep(1))


@contextlib.contextmanager
def mid_trial(lab):
    """The body runs while both agents are in a trial. The laptop that follows the sweep must see it end whole."""
    both_online(lab)
    flags = ("--no-calibrate", "--batch", "1,2", "--rounds", ROUNDS, "--json")
    follower = lab.popen("laptop", "sweep", graphs.dense(), *flags, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    until(lambda: all(running_job(below=psutil.Process(lab.processes[host].pid)) for host in AGENTS))
    yield
    out, err = follower.communicate()
    assert follower.returncode == 0, err
    rows = json.loads(out)
    sweep = rows[0]["sweep_id"]
    assert sorted((row["machine"], row["batch"], row["status"], row["rounds"]) for row in rows) == [
        (machine, batch, "ok", ROUNDS) for machine in AGENTS for batch in (1, 2)
    ]
    done = laptop(
        lab,
        "query",
        "SELECT machine_id, group_id, started_at, ended_at FROM trials JOIN attempts USING (id) JOIN points p "
        f"ON p.id = trials.point_id WHERE sweep_id = '{sweep}' ORDER BY 1, 3",
    )
    assert len(done) == 4 * ROUNDS
    for earlier, later in itertools.pairwise(done):
        if earlier["machine_id"] == later["machine_id"] and earlier["group_id"] != later["group_id"]:
            assert earlier["ended_at"] <= later["started_at"]
    for host in AGENTS:
        alive = lab.processes_of(host)
        assert sum("raylet" in process.name() for process in alive) == (host == "a")
        assert not any("ridgeline_agents.trial.main" in process.cmdline() for process in alive)


def test_a_sweep_survives_a_killed_agent(cluster):
    with mid_trial(cluster):
        for host in AGENTS:
            cluster.kill(host)
        until(lambda: not any(cluster.processes_of(host) for host in AGENTS), 10)
        for host in AGENTS:
            cluster.start(host)


@pytest.mark.parametrize("how", ["SIGINT", "SIGTERM", "its Ray dies"])
def test_agents_and_a_laptop_outlast_a_coordinator_that_stops(cluster, how):
    with mid_trial(cluster):
        head, logged = cluster.processes.pop("head"), len(cluster.log("head"))
        if how.startswith("SIG"):
            head.send_signal(getattr(signal, how))
        else:
            next(process for process in cluster.processes_of("head") if process.name() == "raylet").kill()
        assert head.wait(20) == (0 if how.startswith("SIG") else 2)
        until(lambda: not cluster.processes_of("head"), 10)
        last_words = cluster.log("head")[logged:]
        cluster.start("head")
    assert "Traceback" not in last_words
    assert all(cluster.processes[host].poll() is None for host in AGENTS)


def test_a_trial_across_a_sleep_is_repeated(cluster):
    with mid_trial(cluster):
        asleep = [process for host in AGENTS for process in cluster.processes_of(host)]
        were_running = [process for process in asleep if _signalled(process, signal.SIGSTOP)]
        time.sleep(ASLEEP_S)
        for process in were_running:
            _signalled(process, signal.SIGCONT)
    slowest = "SELECT max(load_ms) AS load, max(first_ms) AS first, min(calls_per_s) AS rate FROM trials"
    (row,) = laptop(cluster, "query", slowest)
    assert max(row["load"], row["first"]) < ASLEEP_S * 1e3 and row["rate"] > 100


def _signalled(process, number):
    """False if it has ended, or was being held already."""
    with contextlib.suppress(psutil.Error):
        was_held = process.status() == psutil.STATUS_STOPPED
        process.send_signal(number)
        return not was_held
    return False


def test_a_sweep_survives_a_killed_coordinator(cluster):
    with mid_trial(cluster):
        cluster.kill("head")
        until(lambda: not cluster.processes_of("head"), 10)
        cluster.start("head")


def test_a_sweep_survives_a_partition(cluster):
    with mid_trial(cluster):
        cluster.partition(True)
        time.sleep(90 if cluster.namespaces else 3)
        assert states(cluster) == dict.fromkeys(AGENTS, "absent")
        cluster.partition(False)


def test_a_sweep_survives_a_database_outage(cluster, postgres):
    with mid_trial(cluster):
        postgres.stop()
        time.sleep(30 if cluster.namespaces else 3)
        postgres.start()


def test_an_upload_that_is_cut_off_leaves_nothing(cluster):
    with mid_trial(cluster):
        assert cluster.popen("laptop", cluster.head_ip, cluster.port, program=("-c", CUT_UPLOAD)).wait() == 0
    paths = (cluster.folder / "head").rglob("*")
    assert not [path for path in paths if path.suffix == ".partial" or "aaaaaaaa" in path.name]


@pytest.mark.parametrize("host", AGENTS)
def test_a_full_disk_on_an_agent_fails_only_the_model_that_does_not_fit(cluster, host):
    both_online(cluster)
    cache = cluster.folder / host / "cache"
    inside = ["nsenter", "-m", "-t", str(cluster.processes[host].pid)]
    if subprocess.run([*inside, "mount", "-t", "tmpfs", "-o", "size=1m", "full", cache]).returncode:
        pytest.skip("needs the right to mount")
    try:
        too_big = graphs.dense("big.onnx", inner=900, columns=900)
        rows = laptop(cluster, "sweep", "--no-calibrate", too_big, graphs.dense(), "--rounds", "1", "--machine", host)
    finally:
        subprocess.run([*inside, "umount", "-l", cache], check=True)
    assert [(row["status"], row["reason"]) for row in rows] == [
        ("failed", f"On {host}: No space left on device."),
        ("ok", None),
    ]
