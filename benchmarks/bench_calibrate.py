"""Calibration beside release 7216adb's: its time, its ceilings, and what is predicted from it. Needs a quiet machine.

The targets were set on a host where that release took 119 s to calibrate and 6 s for a first sweep's probes, and are
scaled by what it takes here.
"""

import contextlib
import json
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from harness import finish, report

from graphs import convolutions

RELEASE = "7216adb"
ROOT = Path(__file__).parents[1]
PACKAGES = ("agents", "db", "orchestrator")
CALIBRATE_SHARE, SWEEP_SHARE = 45 / 119, 1.5 / 6
FIRST_SWEEPS = 3
# Bandwidth and launches move by more than arithmetic does from one minute to the next.
CEILING_TOLERANCES = {"compute": 0.05, "memory": 0.10, "launch": 0.10}
POINTS = ["builtin:resnet18", "builtin:mobilenet", "builtin:transformer", "--device", "cpu"]
POINTS += ["--threads", f"1,{len(os.sched_getaffinity(0))}"]
PROBES_S = """
SELECT (julianday(max(ended_at)) - julianday(min(started_at))) * 86400
FROM attempts JOIN points ON points.id = point_id WHERE probe IS NOT NULL
"""


class Home:
    """An empty lab, with the release whose source is under `tree`."""

    def __init__(self, tree):
        self.folder = Path(tempfile.mkdtemp(dir=".")).absolute()
        kept = {name: value for name, value in os.environ.items() if name not in ("RIDGELINE_DB", "RIDGELINE_LAB")}
        sources = os.pathsep.join(str(tree / name) for name in PACKAGES)
        self._environment = kept | {"PYTHONPATH": sources, "RIDGELINE_HOME": str(self.folder)}

    def run(self, *arguments):
        command = [sys.executable, "-m", "ridgeline", *map(str, arguments), "--json"]
        return json.loads(subprocess.run(command, env=self._environment, check=True, capture_output=True).stdout)

    def probes_s(self):
        with contextlib.closing(sqlite3.connect(self.folder / "ridgeline.db")) as database:
            return database.execute(PROBES_S).fetchone()[0]

    def ceilings(self):
        found = defaultdict(float)
        for row in self.run("query", "SELECT * FROM ceilings"):
            if row["kind"] in CEILING_TOLERANCES and row["variant"] != "operator":
                key = (row["kind"], row["precision"], row["threads"])
                found[key] = max(found[key], row["value"])
        return found


def released(folder):
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE, *PACKAGES])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    return folder


def report_time(what, now_s, then_s, share):
    figure = f"{now_s:.1f} s, or {now_s / then_s:.2f}x of {then_s:.1f} s"
    report(what, figure, f"{share:.2f}x", now_s <= share * then_s)


def report_ceilings(what, now, then):
    """Each is a list with the ceilings of several labs."""
    for key in then[0]:
        ours, theirs = (statistics.median(lab[key] for lab in labs) for labs in (now, then))
        tolerance = CEILING_TOLERANCES[key[0]]
        name = " ".join(map(str, filter(None, key)))
        figure = f"{ours:.1f} against {theirs:.1f}"
        report(f"{what}, {name}", figure, f"within {tolerance:.0%}", abs(ours / theirs - 1) <= tolerance)


def first_sweeps(trees):
    model = convolutions("small.onnx", 2)
    seconds, ceilings = ([], []), ([], [])
    for _ in range(FIRST_SWEEPS):
        for index, tree in enumerate(trees):
            home = Home(tree)
            home.run("sweep", model, "--device", "cpu", "--threads", 1, "--rounds", 1)
            seconds[index].append(home.probes_s())
            ceilings[index].append(home.ceilings())
    report_time("A first sweep's probes", *map(statistics.median, seconds), SWEEP_SHARE)
    report_ceilings("A first sweep", *ceilings)


def latencies_ms(rows):
    return {(row["model"], row["threads"]): row["latency_ms"] for row in rows}


def calibrations(trees):
    homes, seconds = [Home(tree) for tree in trees], []
    for home in homes:
        start = time.perf_counter()
        home.run("calibrate", "--device", "cpu")
        seconds.append(time.perf_counter() - start)
    report_time("A default calibration", *seconds, CALIBRATE_SHARE)
    report_ceilings("A calibration", *([home.ceilings()] for home in homes))
    predictions = [latencies_ms(home.run("predict", *POINTS)) for home in homes]
    measured = latencies_ms(homes[0].run("sweep", *POINTS, "--rounds", 2))
    for point, measured_ms in measured.items():
        now_ms, then_ms = (predicted[point] for predicted in predictions)
        print(f"       {point}: {measured_ms:.1f} ms; predicted {now_ms:.1f}, and by {RELEASE} {then_ms:.1f}")
    now, then = (statistics.median(abs(each[key] / measured[key] - 1) for key in measured) for each in predictions)
    report("Median error of predictions", f"{now:.1%}", f"{then:.1%}, as before", now <= then)


with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    now_and_then = (ROOT, released(Path(scratch)))
    first_sweeps(now_and_then)
    calibrations(now_and_then)
finish()
