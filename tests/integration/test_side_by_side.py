"""Real trials that take turns."""

import os
import re
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import psutil
import pytest

import graphs
from processes import until
from ridgeline import SweepSpec
from ridgeline.explain.engine import diagnose
from ridgeline.measure import claiming
from ridgeline.measure.calibrating import CalibrationSpec
from ridgeline.measure.experiments import Experiments
from ridgeline.stats import contention
from ridgeline_agents import tasks
from ridgeline_agents.machine import host
from ridgeline_agents.processes import forks
from ridgeline_agents.tasks import group
from ridgeline_agents.trial.main import TRIAL

SLOW_MINUTE = """
UPDATE measured_ceilings SET value = value / 100, curve = (
    SELECT json_group_array(json_set(point.value, '$.value', json_extract(point.value, '$.value') / 100))
    FROM json_each(curve) AS point
) WHERE kind = 'compute'
"""


def trials_of(lab, models=None, rounds=1, **settings):
    results = lab.sweep(SweepSpec(models=models or [graphs.dense()], device=["cpu"], rounds=rounds, **settings))
    assert {result.status for result in results} == {"ok"}
    return lab.trials([result.result_id for result in results])


def group_sizes(trials):
    return sorted(Counter(trial.group_id for trial in trials).values())


def test_a_round_is_one_group_whose_trials_are_held_still_between_turns(lab, monkeypatch):
    """One-thread trials share a CPU, and every other round loads its trials backwards."""
    orders, seen, start_group = [], [], group.Group

    def noting_order(trials, starter):
        orders.append([trial.local.job.settings.threads for trial in trials])
        return start_group(trials, starter)

    def is_stopped():
        return any(child.status() == psutil.STATUS_STOPPED for child in psutil.Process().children(recursive=True))

    monkeypatch.setattr(group, "Group", noting_order)
    watcher = threading.Thread(target=lambda: seen.append(until(is_stopped, 30)))
    watcher.start()
    trials = trials_of(lab, batch=[1, 2], threads=[1, 2], rounds=2)
    watcher.join()
    assert seen == [True] and orders == [[1, 1, 2, 2], [2, 2, 1, 1]]
    first, second, two_threads, _ = sorted((t for t in trials if t.round == 1), key=lambda t: t.cpu is None)
    assert first.group_id == second.group_id == two_threads.group_id
    assert len(first.slices) == len(second.slices) >= 2
    assert first.cpu == second.cpu and first.cpu in os.sched_getaffinity(0)
    assert two_threads.cpu is None


def test_a_default_sweep_stops_by_itself_and_gives_the_ratio_that_compare_does(cli):
    models = [graphs.convolutions("short.onnx", 2), graphs.convolutions("long.onnx", 8)]
    swept = cli("sweep", *models, "--device", "cpu", "--threads", "1", "--budget", "1")
    assert all(row["rounds"] >= 3 and row["stopped"] in ("tight", "budget") for row in cli("results", "--json").json)
    assert "Absolute times are" in cli("results", "--verbose").words
    ratio = re.compile(r"long\.onnx \(\w+\) has (0\.\d+)x \S+ the throughput of short\.onnx")
    assert ratio.findall(swept.words) == ratio.findall(cli("compare").words) != []


def test_a_large_round_is_divided_into_groups_of_like_size(lab, monkeypatch):
    monkeypatch.setattr(claiming, "MOST_MEMBERS", 3)
    assert group_sizes(trials_of(lab, batch=[1, 2, 3, 4])) == [2, 2]


def test_trials_that_do_not_fit_in_memory_together_run_apart(lab, monkeypatch):
    monkeypatch.setattr(host, "free_memory_bytes", lambda: 0)
    assert group_sizes(trials_of(lab, batch=[1, 2])) == [1, 1]


def test_idle_gaps_get_an_unbroken_window_with_no_group_and_no_pinning(lab):
    (trial,) = trials_of(lab, idle_ms=[5], threads=[1])
    assert (trial.slices, trial.group_id, trial.cpu, trial.stopped) == (None, None, None, "window")
    assert trial.other_load is not None


def test_slices_that_share_their_cpu_with_another_process_are_marked(lab, monkeypatch):
    cpu = min(os.sched_getaffinity(0))
    monkeypatch.setattr(host, "cpu_for_round", lambda round_number: cpu)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
        try:
            os.sched_setaffinity(spinner.pid, [cpu])
            (trial,) = trials_of(lab, models=[graphs.dense(inner=512, columns=512)], batch=[64], threads=[1])
        finally:
            spinner.kill()
    assert sum(timed.disturbed for timed in trial.slices) > len(trial.slices) / 2


def test_a_ceiling_from_a_slow_minute_puts_nothing_above_the_roof(lab, monkeypatch):
    monkeypatch.setattr(contention, "BUSY_CORES", 1000)
    lab.wait(lab.calibrate(CalibrationSpec(device=["cpu"], probe=["compute", "memory"])).id)
    with lab.storage.database.write() as connection:
        connection.exec_driver_sql(SLOW_MINUTE)
    spec = SweepSpec(models=[graphs.dense(inner=512, columns=512)], batch=[256], threads=[1], rounds=4, device=["cpu"])

    def readings(result):
        return sum(bool(trial.figures) for trial in lab.trials([result.result_id]))

    # Another test's work can spoil a yardstick, which then gives no figure.
    result = until(lambda: next((row for row in lab.sweep(spec) if readings(row) > 1), None))
    assert readings(result) <= 3
    details = Experiments(lab).details_of(result)
    assert 0.2 < result.ceiling_share < 3
    assert details.share(details.compute_floor_ms) == pytest.approx(result.ceiling_share, rel=0.5)
    assert "unexplained" not in [finding.cause for finding in diagnose(details)]


@pytest.mark.calibrates
def test_a_sweep_runs_no_probe_on_a_busy_machine_and_says_so_in_a_pipe(cli, monkeypatch):
    monkeypatch.setattr(host, "other_load_now", lambda: 2000)
    ran = cli("sweep", graphs.dense(), "--device", "cpu", "--rounds", "1")
    assert (ran.code, cli("query", "SELECT * FROM ceilings", "--json").json) == (0, [])
    assert ran.err.count("too busy for a true ceiling") == 1
    assert [line for line in ran.err.splitlines() if "Calibrating" in line] == [
        f"Calibrating: {left} left" for left in ("3 probes", "2 probes", "1 probe")
    ]


def test_check_replays_the_baseline_beside_a_new_file(cli):
    cli(
        "sweep", graphs.dense(inner=256, columns=256), "--batch", "64", "--threads", "1", "--rounds", "1", "--name", "b"
    )
    slower = graphs.dense("slower.onnx", inner=256, columns=4096)
    checked = cli("check", "b", "--model", slower, "--rounds", "4", "--json")
    (judgement,) = checked.json["judgements"]
    assert (checked.code, judgement["verdict"]) == (1, "regression")
    assert judgement["twin_id"] not in (None, judgement["result_id"], judgement["baseline_id"])


def test_later_rounds_are_forks_and_only_the_first_tells_the_memory(lab, spawned, monkeypatch):
    forked, fork = [], forks.start
    monkeypatch.setattr(forks, "start", lambda *given, **named: forked.append(given[1][2]) or fork(*given, **named))
    trials = trials_of(lab, batch=[1, 2], threads=[1], rounds=2)
    assert forked.count(TRIAL.module) == 2
    assert {(trial.round, trial.peak_memory_mb is not None) for trial in trials} == {(1, True), (2, False)}
    assert all(result.peak_memory_mb for result in lab.results())


def test_a_template_that_cannot_start_or_is_killed_costs_no_trial(lab, home, spawned, monkeypatch):
    killed, fork = [], forks.start

    def kill_the_template_first(*given, **named):
        for child in psutil.Process().children():
            if child.status() != psutil.STATUS_ZOMBIE and Path(child.cwd()).is_relative_to(home):
                killed.append(child)
                child.kill()
                until(lambda child=child: child.status() == psutil.STATUS_ZOMBIE)
        return fork(*given, **named)

    monkeypatch.setattr(forks, "start", kill_the_template_first)
    assert len(trials_of(lab, threads=[1], rounds=2)) == 2 and killed
    monkeypatch.setattr(tasks, "IMPORTED_BY_TRIALS", ("no_such_module",))
    assert len(trials_of(lab, threads=[1], rounds=2)) == 2
