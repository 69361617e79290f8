import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logs import SAMPLES, benchmark_app
from ridgeline import RidgelineError, importers
from ridgeline.importers import read_log
from ridgeline.importers.storing import log_tables, place, run_key, sweep_for
from ridgeline.importers.summaries import Labels, join_parts

WAYS = {
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "coloured": lambda text: "".join(f"\x1b[32m{line}\x1b[0m\n" for line in text.splitlines()).encode(),
    "forum": lambda text: f"Hi, is this normal? 3 runs:\n```\n{text}\n```\nThanks!".replace("  ", " \xa0").encode(),
    "quoted": lambda text: "".join(f"> {line}\n" for line in text.splitlines()).encode(),
}
# With no latency, with no batch, and with only a ceiling.
SPARSEST = ("benchmark_app json at p90", "trtexec 7", "clpeak")


@pytest.mark.parametrize("name", SAMPLES)
def test_a_log_is_read_alike_however_it_was_saved(name):
    text = SAMPLES[name][0]
    plain = [run_key(run) for run in read_log(text.encode(), "log").runs]
    for way, save in WAYS.items():
        assert [run_key(run) for run in read_log(save(text), "log").runs] == plain, way


def test_each_log_gives_its_row_once_and_it_can_be_reported_and_exported(cli):
    for name, (text, expected) in SAMPLES.items():
        Path(name).write_text(text)
        (row,) = cli("import", name, "--json").json
        assert {key: row[key] for key in expected} == {
            key: pytest.approx(value) if isinstance(value, float | int) else value for key, value in expected.items()
        }, name
        if name in SPARSEST:
            Path(name).write_bytes(WAYS["forum"](text))
            again = cli("import", name, "--json")
            assert (again.json, "Nothing is new" in again.err, cli("report").code) == ([row], True, 0)
    commands = [["import", *SAMPLES], ["report"], ["export", "-o", "all.bundle"], ["import", "all.bundle"]]
    assert [cli(*command).code for command in commands] == [0] * 4


def test_several_tools_and_runs_in_one_file():
    text = "\n".join(
        SAMPLES[name][0] for name in ("benchmark_app", "trtexec 11", "benchmark_app fragment", "perf_test")
    )
    assert [run.columns["latency_ms"] for run in read_log(text.encode(), "log").runs] == [382.74, 148, 6.7, 39]


def test_flags_supply_what_a_log_lacks_and_a_profile_joins_its_run(cli):
    Path("log").write_text(SAMPLES["trtexec 7"][0])
    Path("profile.json").write_text('[{"count": 9}, {"name": "a "b" + c", "timeMs": 36, "averageMs": 4}]')
    assert "together with" in cli("import", "profile.json").err
    cli("import", "log")
    (row,) = cli(
        "import", "log", "profile.json", "--batch", "8", "--precision", "int8", "--machine", "rig", "--json"
    ).json
    assert (row["samples_per_s"], row["precision"], row["machine"], row["source"]) == (1600, "int8", "rig", "trtexec")
    assert cli("query", "SELECT name, time_ms FROM result_layers", "--json").json == [
        {"name": 'a "b" + c', "time_ms": 4}
    ]


def test_the_story_of_the_gpu_that_lost(cli):
    runs = [
        benchmark_app("Iris Xe", "iGPU", 104, 38.4),
        benchmark_app("Arc A380", "dGPU", 128.64, 30.94),
        benchmark_app("Arc A380", "dGPU", 80.51, 49.59, flags="-use_device_mem -pc"),
        benchmark_app("Arc A380", "dGPU", 382.74, 166.96, 16, "-use_device_mem"),
    ]
    Path("thread.txt").write_text("And then:\n".join(runs))
    cli("import", "thread.txt")
    found = {
        setting: finding
        for finding in cli("explain", "--json").json["findings"]
        for setting in ("device", "io", "batch")
        if setting in finding["evidence"]
    }
    assert {(finding["cause"], finding["status"]) for finding in found.values()} == {
        ("transfer_bound", "suspected"),
        ("underfilled", "suspected"),
    }
    assert "Copies are the suspect: 17.1 MB of output" in found["device"]["summary"]
    assert "1.60x" in found["io"]["summary"] and "3.37x" in found["batch"]["summary"]
    assert found["batch"]["evidence"]["also_differs"] == {"counters": ["on", "off"]}
    assert "from benchmark_app" in cli("compare").words


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"hello", "benchmark_app, trtexec"),
        (b"Latency: 12,5 ms\nThroughput: 80,0 FPS", "has a comma"),
        (json.dumps({"ArmNN": {"a": {"b": 1}}}).encode()[:-2], "cut short"),
        (bytes(importers.MAX_BYTES + 1), "over the limit"),
    ],
    ids=["unknown", "comma", "cut", "huge"],
)
def test_what_cannot_be_read_is_refused_and_nothing_is_kept(cli, content, message):
    Path("good").write_text(SAMPLES["mnn"][0])
    Path("bad").write_bytes(content)
    ran = cli("import", "good", "bad")
    assert (ran.code, message in ran.err, cli("status", "--json").json) == (2, True, [])


@settings(max_examples=400)
@given(
    st.sampled_from(list(SAMPLES)),
    st.floats(0, 1),
    st.integers(0, 12),
    st.sampled_from(["", "0", "-1", "1e99", "9" * 30, "nan", "\n", '"', "null", "[]", ";", ":", "é"]),
)
def test_a_damaged_log_is_read_or_refused(name, where, length, junk):
    text = SAMPLES[name][0]
    at = int(where * len(text))
    try:
        runs = join_parts(read_log((text[:at] + junk + text[at + length :]).encode(), "log").runs).runs
        by_key = {run_key(run): run for run in runs}
        sweep = sweep_for(by_key, None, [], "pat", owners_of=lambda _: [])
        copies, _ = place(by_key, Labels(), sweep, [])
        tables = log_tables(sweep, copies, [])
    except RidgelineError as error:
        assert "\n" not in str(error)
    else:
        assert json.dumps(tables, allow_nan=False)
