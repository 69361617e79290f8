"""What the lab itself costs: the coordinator's time for each trial, and an idle agent's or guest's share of a core."""

import contextlib
import json
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
from harness import finish, report

import testlab

TRIALS = 40
IDLE_S = 30


def cpu_s(process):
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    return sum(thread_s(member) for member in family)


def thread_s(process):
    """From the scheduler's own account, which misses no short wake-up."""
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{process.pid}/task").glob("*/schedstat")) / 1e9


def ask(lab, *arguments):
    process = lab.popen("laptop", *arguments, "--json", stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    return json.loads(process.communicate()[0] or "[]")


def joined(lab, name):
    while not any(row["machine"] == name for row in ask(lab, "devices")):
        time.sleep(2)


def idle_share(process):
    before = cpu_s(process)
    time.sleep(IDLE_S)
    return (cpu_s(process) - before) / IDLE_S


with (
    tempfile.TemporaryDirectory() as folder,
    contextlib.closing(testlab.Lab(Path(folder), f"sqlite:///{folder}/lab.db", False)) as lab,
):
    lab.start("head")
    lab.start("a")
    joined(lab, "a")
    ask(lab, "sweep", "builtin:mobilenet", "--rounds", 1, "--no-calibrate")

    head = psutil.Process(lab.processes["head"].pid)
    before = thread_s(head)
    ask(lab, "sweep", "builtin:mobilenet", "--batch", "1,2,3,4", "--rounds", TRIALS // 4, "--detach", "--no-calibrate")
    while psutil.cpu_percent(2) > 20:  # asking the coordinator would add to its time
        pass
    each_ms = (thread_s(head) - before) / TRIALS * 1e3
    assert ask(lab, "status")[0]["trials"] == TRIALS
    report("Coordinator CPU time for each trial", f"{each_ms:.1f} ms", "under 20 ms", each_ms < 20)

    idle = idle_share(lab.processes["a"])
    report("An idle agent, Ray included", f"{idle:.2%} of a core", "under 1.5%", idle < 0.015)

    lab.start("guest")
    joined(lab, "guest")
    ask(lab, "sweep", "builtin:mobilenet", "--rounds", 1, "--no-calibrate", "--machine", "guest")
    idle = idle_share(lab.processes["guest"])
    report("An idle guest", f"{idle:.3%} of a core", "under 0.2%", idle < 0.002)
finish()
