"""Tables of results: what is read from them, what is asked for, and what is named as left out."""

import random
from dataclasses import asdict

import pytest

from logs import SAMPLES
from ridgeline import RidgelineError
from ridgeline.core.metrics import Summary
from ridgeline.core.records import Result
from ridgeline.core.rows import as_table, table_as_text
from ridgeline.importers import read_log
from ridgeline.importers.results_table import EXPORTED, TableHints
from ridgeline.importers.runs import Why
from ridgeline.importers.storing import by_key, run_key
from ridgeline.importers.summaries import Labels, summary_columns
from rows import result

TABLE = "| Runtime | Mean (ms) |\n|---|---|\n| onnx | {} |\n"


def read(text, **hints):
    return read_log(text.encode(), "file", TableHints(**hints))


def rows(text, **hints):
    return [summary_columns(run, Labels()) for run in read(text, **hints).runs]


def left_out(log):
    return [(one.part, one.why) for one in log.left_out]


def exported(results):
    return table_as_text(as_table(Result, results), "csv")


def test_a_name_is_one_name_however_its_accents_are_stored():
    log = read("model,latency ms\ncaf\u00e9,5\ncafe\u0301,6\n")
    assert [run.model for run in log.runs] == ["caf\u00e9"] * 2


def test_a_status_is_believed():
    statuses = ["ok", "✅", "Passed", "", "wrong_output", "Out of memory", "❌", "ERROR 3", "stale"]
    text = "model,Status,latency_ms\n" + "".join(f"net,{status},{ms}\n" for ms, status in enumerate(statuses, 1))
    assert [row["status"] for row in rows(text)] == ["ok"] * 4 + ["wrong_output", "out_of_memory"]
    assert left_out(read(text)) == [("row", Why.FAILED), ("row", Why.FAILED), ("row", Why.NOT_UNDERSTOOD)]


def test_our_own_export_comes_back_true():
    no_speed = dict.fromkeys(["latency_ms", "calls_per_s", "samples_per_s"])
    measured = [
        result(2, precision="int8", status="wrong_output", reason='"y" is off,\nby 1e30', output_error=1e30),
        result(2, precision="int8", accuracy=0.75, accuracy_drop=-1.25, cosine=-0.5, warnings=["Hot; 1,5 GHz."]),
        result(3, offered_rate=50.0, arrivals="poisson", options={"a": "b|c"}, shapes={"x": [1, 8]}),
        result(4, prompt_tokens=16, generated_tokens=4, depth=0, ttft_ms=1.125, kl_divergence=1e-05),
    ]
    unmeasured = [
        {"status": "failed", "reason": "-1 is no size"},
        {"status": "unsupported", "reason": "No kernel", "provider": "cuda"},
        {"prompt_tokens": 512, "generated_tokens": 0, "prefill_tokens_per_s": 900.5},
    ]
    results = measured + [result(1).with_fields(no_speed | fields) for fields in unmeasured]
    runs, repeats = by_key(read(exported(results)).runs)
    assert repeats == []
    for run, original in zip(runs.values(), results, strict=True):
        back, expected = asdict(Summary.from_row(summary_columns(run, Labels()))), asdict(original)
        expected["reason"] = original.reason and original.reason.replace("\n", " ")
        for name in back.keys() & EXPORTED.keys():
            assert back[name] == expected[name], name


def test_an_export_of_two_files_of_one_name_is_refused():
    with pytest.raises(RidgelineError, match="bundle"):
        read(exported([result(1, model_sha256="aa"), result(2, model_sha256="bb")]))


def test_a_word_that_is_a_column_of_ours_is_not_read_from_another_table():
    log = read("model,depth,accuracy,latency_ms\nnet,50,76.1,4\n")
    assert [one.name for one in log.left_out] == ["depth", "accuracy"] and "accuracy" not in log.runs[0].extras


@pytest.mark.parametrize(
    ("table", "decimal", "rates"),
    [
        ("model;fps\na;12,5\nb;1.280", "comma", [12.5, 1280]),
        ("model;fps\na;12\nb;1.280", "point", [12, 1.28]),
        ("model\tfps\na\t12,5\nb\t1.280", "comma", [12.5, 1280]),
        ("| model | fps |\n|-|-|\n| a | 1,280 |", "point", [1280]),
        ("model;fps\na;1,280", "comma", [1.28]),
    ],
)
def test_a_figure_with_two_readings_asks_for_the_decimal_mark(table, decimal, rates):
    with pytest.raises(RidgelineError, match="--decimal"):
        read(table)
    assert [row["samples_per_s"] for row in rows(table, decimal=decimal)] == rates


@pytest.mark.parametrize(
    ("cells", "rates"),
    [("12.5\nb;1.280", [12.5, 1.28]), ("1.280,5\nb;1 280\nc;0,125", [1280.5, 1280, 0.125]), ("1'280.5", [1280.5])],
)
def test_a_figure_with_one_reading_needs_no_flag(cells, rates):
    assert [row["samples_per_s"] for row in rows(f"model;fps\na;{cells}")] == rates


def test_a_figure_that_belies_the_decimal_mark_is_refused():
    with pytest.raises(RidgelineError, match="line 2"):
        read("model;fps\na;12.5", decimal="comma")


def test_names_under_no_heading_are_asked_about_and_an_index_is_not():
    text = "| | FPS |\n|-|-|\n| a | 1 |\n| b | 2 |\n"
    with pytest.raises(RidgelineError, match="column 1=NAME"):
        read(text)
    assert [run.model for run in read(text, columns={"column 1": "model"}).runs] == ["a", "b"]
    assert [one.name for one in read(",model,fps\n0,a,1\n").left_out] == ["column 1"]


def test_a_detectors_precision_is_not_taken_for_a_type():
    with pytest.raises(RidgelineError, match="Precision=ignore"):
        read("Model,Precision,FPS\nnet,0.91,30\n")


@pytest.mark.parametrize(
    "text",
    ["model,latency\ncafé,5 µs\n", "model,fps\nnet,5 ± 1\nother,6\n", SAMPLES["mnn"][0].replace(".mnn", "é.mnn")],
)
def test_text_that_is_not_unicode_asks_for_its_encoding(text):
    with pytest.raises(RidgelineError, match="--encoding"):
        read_log(text.encode("cp1252"), "file")
    assert read_log(text.encode("cp1252"), "file", encoding="cp1252") == read(text)


def test_a_stray_byte_in_what_is_not_read_does_no_harm():
    text = SAMPLES["mnn"][0]
    assert read_log(b"Voil\xe0:\n" + text.encode(), "file") == read(text)


@pytest.mark.parametrize("encoding", ["klingon", "hex", "undefined"])
def test_an_encoding_that_is_none_is_refused(encoding):
    with pytest.raises(RidgelineError, match="--encoding"):
        read_log(b"model,fps\n\xe9,1", "file", encoding=encoding)


@pytest.mark.parametrize(
    "title",
    [
        "## {}",
        "{}\n-----",
        '=== "{}"',
        '!!! tip "Speed"\n\n    === "{}"',
        '<TabItem value="x" label="{}">',
        '{{% tab title="{}" %}}',
        ":::{{tab-item}} {}",
        "<details>\n<summary><b>{}</b></summary>",
        "<h3>{}</h3>",
        "**{}**",
        "{}:",
        "### {}\nResults:",
    ],
)
def test_tables_under_titles_are_of_different_models(title):
    text = "# Speed\n" + "".join(f"{title.format(name)}\n\n{TABLE.format(40)}\n" for name in ("net-n", "net-s"))
    assert [run.model for run in read(text).runs] == ["net-n", "net-s"]


@pytest.mark.parametrize(
    ("text", "models"),
    [
        ("a;;\nruntime;batch;fps\nx;1;1\n;;\nb;;\nruntime;batch;fps\nx;1;1\n", ["a", "b"]),
        ("| Runtime | FPS |\n|-|-|\n| **a** | |\n| x | 1 |\n| **b** | |\n| x | 2 |\n", ["a", "b"]),
        (f"# a\n## CPU\n{TABLE}# b\n## CPU\n{TABLE}".format(1, 2), ["a", "b"]),
        (f"# a\n## CPU\n{TABLE}## GPU\n{TABLE}# b\n## CPU\n{TABLE}".format(1, 2, 3), ["a / CPU", "a / GPU", "b / CPU"]),
        (f'=== "a"\n{TABLE}\nAnd another model.\n\n{TABLE}'.format(1, 2), ["a", None]),
    ],
)
def test_no_table_takes_anothers_title(text, models):
    assert [run.model for run in read(text).runs] == models


def test_tables_that_nothing_tells_apart_ask_for_their_model():
    text = f"{TABLE}\nAnd then we tried this.\n\n{TABLE}".format(1, 2)
    with pytest.raises(RidgelineError, match="--model"):
        read(text)
    assert len(read(text, are_of_one_model=True).runs) == 2


def test_a_title_that_is_not_the_model_is_kept():
    text = "".join(f"## {device}\n| Model | FPS |\n|-|-|\n| net | 5 |\n" for device in ("Pi", "Orin"))
    assert [row["options"] for row in rows(text)] == [{"table": "Pi"}, {"table": "Orin"}]
    assert [run.device for run in read(text, titles="device").runs] == ["Pi", "Orin"]


@pytest.mark.parametrize("name", SAMPLES)
def test_a_table_beside_a_log_is_named_and_the_tools_own_is_not(name):
    alone = read(SAMPLES[name][0])
    both = read(f"{SAMPLES[name][0]}\n\n{TABLE.format(40)}")
    assert ("table", Why.NOT_USED) not in left_out(alone)
    assert (both.runs, left_out(both)) == (alone.runs, [*left_out(alone), ("table", Why.NOT_USED)])


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("model,device,status,batch,latency_ms,fps\nnet,X,ok,4,12.5,320\n", ["cbf2311300f4e2a44d2c"]),
        (f"# a\n{TABLE}## b\n{TABLE}".format(1, 2), ["31b3e754f9827d217c1d", "18acd31103c60f2e3cdc"]),
    ],
)
def test_a_table_keeps_the_ids_that_a_release_gave_it(text, keys):
    assert [run_key(run) for run in read(text).runs] == keys


def _drawn_table(draw, number):
    """Its lines, and the names of its rows and unread columns. Each name occurs once in the file."""
    delimiter = draw.choice(["|", ",", ";", "\t"])
    figure = draw.choice(["latency_ms", "FPS", "Mean (us)", "Size"])
    unread = [f"note{number}x"] * draw.randint(0, 1)
    lines, names = [["model", *unread, "status", figure]], []
    if delimiter == "|":
        lines.append(["---"] * len(lines[0]))
    for place in range(draw.randint(1, 6)):
        names.append(f"row{number}x{place}")
        cell = draw.choice(["5", "12.5", "7 ± 1", "0", "-3", "OOM", "CUDA OOM (24 GB)", "-", "", "TBD", "~5", "❌"])
        status = draw.choice(["ok", "ok", "ok", "", "failed", "❌", "stale"])
        lines.append([names[-1], *["text"] * len(unread), status, cell][: draw.choice([2, 9, 9, 9, 9])])
    written = [f"| {' | '.join(line)} |" if delimiter == "|" else delimiter.join(line) for line in lines]
    if draw.random() < 0.3:
        written.insert(draw.randint(3, 9), draw.choice(["", "# a remark", "We ran the rest later."]))
    return written, names + unread


@pytest.mark.parametrize("seed", range(5))
def test_no_row_or_column_is_dropped_unsaid(seed):
    draw = random.Random(seed)
    for _ in range(60):
        lines, tables = ["model,fps", "first,1"], []
        for number in range(draw.randint(1, 3)):
            written, names = _drawn_table(draw, number)
            lines += [*["Some prose."] * draw.choice([0, 1, 1, 250]), *draw.choice([[], [""], ["## Title"]])]
            tables.append((len(lines) + 1, written, names))
            lines += written
        text = "\n".join(lines)
        log = read(text, columns={f"note{number}x": "ignore" for number in range(3)} | {"Size": "ignore"})
        said = [run.model for run in log.runs] + [one.name for one in log.left_out]
        lost_tables = [one.name.partition(":")[0] for one in log.left_out if one.part == "table"]
        for first_line, written, names in tables:
            is_lost_whole = False
            for number, line in enumerate(written, first_line):
                is_lost_whole |= f"line {number}" in lost_tables
                for name in filter(line.__contains__, names):
                    times_said = sum(name in one for one in said)
                    assert times_said == 1 or (is_lost_whole and not times_said), (name, text)
