"""The database and the bundle that the release wrote open whole."""

import json
import re
from datetime import UTC, datetime
from pathlib import Path

import pytest
import released_pins as pins

import ridgeline
from ridgeline.experiments import Experiments

VIEWS = pins.pinned("views")
RESULTS = list(pins.rows_by_key(**VIEWS["results"]).values())
DENSE = {row["result_id"] for row in RESULTS if row["sweep"] == "dense"}


@pytest.fixture(params=["database", "bundle"])
def stored(request, home, cli):
    if request.param == "database":
        pins.load_database(home / "ridgeline.db")
    else:
        assert cli("import", pins.BUNDLE).code == 0


def decoded(row, like):
    """Plain SQL gives JSON as text, and times in the database's own spelling."""
    row = {name: json.loads(v) if isinstance(like.get(name), dict | list) else v for name, v in row.items()}
    if "measured_at" in row:
        row["measured_at"] = datetime.fromisoformat(row["measured_at"]).replace(tzinfo=UTC).isoformat()
    return row


def view_changes(lab):
    faults = []
    for name, table in VIEWS.items():
        view = lab.view(name)
        released, today = pins.rows_by_key(**table), pins.rows_by_key(view.columns, view.rows)
        faults += pins.changes(released, today, name) + [f"{name}/{key} is new" for key in today.keys() - released]
    return faults


def test_every_view_gives_the_values_that_it_gave(stored):
    with ridgeline.connect() as lab:
        assert view_changes(lab) == []


def test_plain_sql_gives_the_columns_and_values_that_it_gave(stored):
    with ridgeline.connect() as lab:
        for name, table in VIEWS.items():
            found, released = lab.query(f"SELECT * FROM {name}"), pins.rows_by_key(**table)
            rows = pins.rows_by_key(found.columns, found.rows)
            assert pins.changes(released, {key: decoded(rows[key], released[key]) for key in rows}, name) == []


def test_the_bundle_opens_in_every_kind_of_database(url, cli):
    assert cli("import", pins.BUNDLE).code == 0
    with ridgeline.connect() as lab:
        assert view_changes(lab) == []


def test_every_raw_time_is_kept(stored):
    with ridgeline.connect() as lab:
        assert pins.raw_times(lab) == pins.pinned("times")


def test_results_shows_every_result(stored, cli):
    for sweep in {row["sweep"] for row in RESULTS}:
        released = {row["result_id"]: row for row in RESULTS if row["sweep"] == sweep}
        assert pins.changes(released, {row["result_id"]: row for row in cli("results", sweep, "--json").json}) == []
        assert cli("results", sweep).code == 0


def test_explain_works_on_measured_failed_and_imported_sweeps(stored, cli):
    for subject in (["dense"], ["broken"], ["logs"], [min(DENSE), "--vs", max(DENSE)]):
        ran = cli("explain", *subject)
        assert ran.code == 0 and ran.out, ran.err


def test_compare_ranks_the_results(stored, cli):
    assert {row["result_id"] for row in cli("compare", "dense", "--json").json} == DENSE


def test_report_shows_the_results(stored, cli):
    assert cli("report", "dense", "broken", "logs", "--output", "report.html").code == 0
    page = Path("report.html").read_text(encoding="utf-8")
    assert all(result_id[:10] in page for result_id in DENSE)


def test_an_export_carries_everything_to_another_lab(stored, cli, monkeypatch, tmp_path):
    assert cli("export", "--output", "again.ridgeline").code == 0
    monkeypatch.setenv("RIDGELINE_HOME", str(tmp_path / "other"))
    assert cli("import", "again.ridgeline").code == 0
    with ridgeline.connect() as lab:
        assert view_changes(lab) == []
        assert pins.raw_times(lab) == pins.pinned("times")


@pytest.fixture
def upgraded_in_place(lab, home, monkeypatch):
    pins.copy_inputs()
    # The dump is made to name this machine, as a database that was upgraded in place would.
    spec = ridgeline.SweepSpec(models=["dense.onnx"], device=["cpu"], calibrate=False)
    lab.cancel(lab.submit(spec).id)
    dump = pins.DUMP.read_text()
    point = lab.plan(spec)[0]
    there = re.search(r"'(dev_\w+)','(mac_\w+)','(cpu:[^']+)'", dump).groups()
    for old, new in zip(there, (lab.results()[0].device_id, point.machine.id, point.device.key), strict=True):
        dump = dump.replace(old, new)
    pins.load_database(home / "old.db", dump)
    monkeypatch.setenv("RIDGELINE_DB", f"sqlite:///{home / 'old.db'}")


def test_a_sweep_that_the_release_queued_can_be_finished(upgraded_in_place):
    with ridgeline.connect() as upgraded:
        upgraded.wait("queued")
        assert [(result.status, result.batch) for result in upgraded.results("queued")] == [("ok", 2)]


def test_a_baseline_that_the_release_measured_gets_a_verdict(upgraded_in_place):
    with ridgeline.connect() as upgraded:
        upgraded.machines()  # which gives its rows this machine's names
        judgements = Experiments(upgraded).check("dense", rounds=2).judgements
    assert {(one.baseline.method_version, one.replay.method_version) for one in judgements} == {(1, 2)}
    assert all(one.slowdown and one.verdict != "not_comparable" for one in judgements)
