"""Tables, and what the terminal makes of invented results."""

import itertools
from dataclasses import replace

import pytest

from generated import lab_of
from ridgeline.cli.results import print_results
from ridgeline.cli.terminal import print_table
from ridgeline.core.metrics import LATENCY, METRICS
from ridgeline.core.workload import workloads
from ridgeline.views import pages
from ridgeline.views.figures import interval_note
from ridgeline.views.labels import among, work_titles
from ridgeline.views.results import full_tables, marks_of
from ridgeline.views.table import Table, columns_of
from rows import details, result

AXES = {
    "runtime": ("onnxruntime", "mnn"),
    "precision": ("fp32", "int8"),
    "batch": (1, 128),
    "threads": (2, 16),
    "streams": (1, 2),
    "io": ("host", "device"),
}
FIGURES = {"first_ms": 1234.5, "peak_memory_mb": 1500, "output_error": 0.0024, "ceiling_share": 1.05}


def test_any_mix_of_axes_fits_100_columns(capsys):
    for names in (mix for count in range(1, len(AXES) + 1) for mix in itertools.combinations(AXES, count)):
        rows = [result(123.4 * (1 + side), **{name: AXES[name][side] for name in names}, **FIGURES) for side in (0, 1)]
        print_results(rows, [])
        printed = capsys.readouterr().out
        assert max(map(len, printed.splitlines())) <= 100 and "122-125" in printed, printed


def test_each_sweep_is_credited_with_its_own_stop_reasons(capsys):
    rows = [result(1, stopped="tight"), result(2, stopped="rounds", sweep="later", sweep_id="swp_2")]
    print_results(rows, [], verbose=True)
    printed = capsys.readouterr().out
    assert "Sweep s: 1 point settled." in printed and "Sweep later: 1 point ran the rounds asked for." in printed


def test_a_rate_that_a_load_set_wins_no_mark(capsys):
    print_results([result(latency_ms, batch, offered_rate=50) for latency_ms, batch in ((1, 1), (2, 4))], [])
    rows = [line for line in capsys.readouterr().out.splitlines() if line.startswith("res_")]
    assert [row.count("*") for row in rows] == [1, 0]


def test_a_comparison_of_devices_says_when_it_leaves_out_the_copies():
    rows = [result(1, io="device", threads=2), result(2, io="device", device="Card", device_id="gpu")]
    assert "inputs on the device" in lab_of(*rows).compare("s")[0].table.shared


def test_a_comparison_of_devices_has_a_row_for_the_rival_that_its_verdict_names():
    rows = [result(1), result(4, 2), result(9, device="Card", device_id="gpu")]
    (comparison,) = lab_of(*rows).compare("s")
    assert [standing.result for standing in comparison.standings] == [rows[0], rows[2]]
    assert [row.cells[0].note for row in comparison.table.rows] == [row.short_id for row in rows]


def test_a_comparison_does_not_note_what_its_verdict_says():
    (comparison,) = lab_of(result(10), result(11, 1, threads=2, sweep="t", sweep_id="swp_2")).compare("m.onnx")
    assert (comparison.verdict.doubt, len(comparison.caveats), comparison.notes) == ("separate_sweeps", 1, [])


def test_other_work_is_told_of_once(capsys):
    lab = lab_of(details(result(1, other_load=0.9), other_load=0.9, environment={"logical_cpus": 2}))
    print_results(lab.rows, lab.all_trials)
    assert capsys.readouterr().out.count("Other work") == 1
    print_results(lab.rows, lab.all_trials, verdicts=lab.explain().verdicts)
    assert "Other work" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("rival_ms", "spread", "legend"),
    [
        (20, 0.01, "* best in its column"),
        (10.1, 0.02, "= tied for best, to within 10%"),
        (20, 0.9, "? may be the best in its column"),
    ],
)
def test_the_legend_has_only_the_marks_that_rows_have(rival_ms, spread, legend, capsys):
    print_results([result(10, threads=1, spread=spread), result(rival_ms, threads=2, spread=spread)], [])
    assert legend in capsys.readouterr().out.splitlines()


def test_a_users_text_stays_text_in_every_form(capsys):
    table = Table(columns_of([{"name": "=<b>[red]|\x1b", "ms": 1.2345, "count": 4}]))
    print_table(table)
    assert capsys.readouterr().out.splitlines()[-1].split() == ["=<b>[red]|\\x1b", "1.23", "4"]
    assert "<b>" not in pages.HTML.get_template("parts.html").module.table(table)
    assert r"| =\<b\>\[red\]\|\\x1b |" in pages.MARKDOWN.get_template("parts.md").module.table(table)


@pytest.mark.parametrize("workload", workloads(), ids=lambda workload: workload.name)
def test_no_two_figures_share_a_heading(workload):
    layout = workload.part("table").LAYOUT
    names = {}
    for metric in (*METRICS.values(), *layout.main, *layout.details, *layout.reported):
        assert names.setdefault(metric.heading, metric.name) == metric.name


def test_generation_is_marked_by_its_first_token_and_its_decoding():
    def generating(token_ms, first_ms, threads):
        first = {"ttft_ms": first_ms, "ttft_low_ms": 0.99 * first_ms, "ttft_high_ms": 1.01 * first_ms}
        row = result(token_ms, threads=threads, prompt_tokens=8, generated_tokens=4, **first)
        return replace(row, decode_tokens_per_s=row.samples_per_s)

    rows = [generating(10, 200, threads=1), generating(20, 100, threads=2)]
    main, _details = full_tables(rows, ["threads"], marks_of(rows, []))
    marked = {column.heading: ["*" in cell.text for cell in column.cells] for column in main.columns[2:]}
    assert marked == {"first token ms": [False, True], "decode tokens/s": [True, False]}


def test_a_sentence_tells_two_cards_of_one_name_apart():
    cards = [result(1, device="Card", device_id=device_id) for device_id in ("a", "b")]
    assert among(cards[1], cards) == f"Card on m (b) ({cards[1].short_id})"


def test_an_interval_that_says_nothing_is_called_too_noisy():
    noisy = replace(result(5), latency_low_ms=0.002, latency_high_ms=9000)
    assert (interval_note(LATENCY, noisy), interval_note(LATENCY, result(1))) == ("too noisy", "0.990-1.01")


def test_work_on_a_share_of_the_same_data_is_titled_by_its_samples():
    whole, share = (result(5, scored_samples=count, shapes={"x": [1, count // 50]}) for count in (1000, 500))
    assert work_titles([[whole], [share]]) == ["m.onnx, scored on 1,000 samples", "m.onnx, scored on 500 samples"]
