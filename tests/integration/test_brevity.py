"""What `sweep` and `explain` print: one table, the verdict, and one thing to do."""

import contextlib

import pytest

import generated
import graphs
from ridgeline.stats import contention

FOUR_POINTS = ("--batch", "1,2", "--threads", "1,2", "--rounds", "2", "--device", "cpu")


def test_four_points_take_about_fifteen_lines_and_name_a_busy_machine_once(cli, monkeypatch):
    monkeypatch.setattr(contention, "BUSY_CORES", -1000)
    monkeypatch.setattr(contention, "BUSY_SHARE", -1000)
    swept = cli("sweep", graphs.dense(), *FOUR_POINTS, "--precision", "FP32")
    assert len(swept.out.splitlines()) <= 17 and swept.out.count("\u2500\n") == 1
    assert swept.words.lower().count("other work") == 1
    assert "io host" not in swept.words and "streams" not in swept.out.splitlines()[0]
    assert "Other work kept" in cli("results", "--verbose").words


@pytest.mark.parametrize("seed", range(12))
def test_explain_gives_one_table_and_one_thing_to_do_and_keeps_its_warnings(cli, monkeypatch, seed):
    lab = generated.sweep(seed)
    monkeypatch.setattr("ridgeline.cli.commands.explain.connect", lambda notice: contextlib.nullcontext(lab))
    timed = [row.result_id for row in lab.rows if row.latency_ms]
    for subject in ([], [timed[0]], [timed[0], "--vs", timed[-1]]):
        findings = cli("explain", *subject, "--json").json["findings"]
        brief, full = cli("explain", *subject), cli("explain", *subject, "--verbose")
        assert brief.out.count("\u2500\n") <= 1 and brief.out.count("\nNext") == bool(findings)
        assert ("contention" in brief.words) == any(finding["cause"] == "contention" for finding in findings)
        assert all(finding["advice"] in full.words for finding in findings)


def test_help_lists_each_command_once_under_a_heading(cli):
    said = cli("--help").out
    assert (
        said.index("Make a model faster:")
        < said.index("  optimize ")
        < said.index("Run a lab:")
        < said.index("  serve ")
    )


def test_a_dry_run_leaves_out_settings_that_go_without_saying(cli):
    title = cli("sweep", graphs.dense(), "--batch", "1,2", "--threads", "1", "--dry-run").words
    assert "onnxruntime, fp32, threads 1" in title
    assert not [word for word in ("io host", "streams", "idle_ms") if word in title]
