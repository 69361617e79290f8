"""What a report's charts show, on invented results."""

from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from reports import LOG, chart, curve

import generated
from generated import lab_of
from ridgeline.views.charts import log_ticks
from rows import WHEN, ceiling, result


def test_twelve_devices_each_have_a_bar_and_dropped_lines_are_counted():
    lab = generated.of_devices(12)
    assert [bar.label for bar in chart(lab, "Throughput").bars] == [f"server-{n}, int8, batch 16" for n in range(1, 13)]
    assert "It shows 6 of 24 lines. The table has every result." in chart(lab, "By batch").notes


@pytest.mark.parametrize(
    ("rates", "spread", "title", "rings"),
    [
        ([100, 200, 205], 0.01, "Throughput levels off at batch 2, at 2.00x batch 1", [2]),
        ([100, 200, 300], 0.01, "Throughput is still rising at batch 4, at 3.00x batch 1", []),
        ([100, 102, 99], 0.01, "From batch 1 to 4, throughput gains 4% at most", []),
        ([100, 90, 80], 0.01, "From batch 1 to 4, throughput falls by 20%", []),
        ([100, 96, 95], 0.01, "From batch 1 to 4, throughput gains nothing", []),
        ([100, 200, 205], 0.25, "Batch 2 gives 2.00x batch 1, and it is not settled what larger ones do", []),
        ([100, 120, 121], 0.25, "It is not settled what a larger batch gains", []),
    ],
)
def test_a_knee_is_claimed_only_where_the_line_is_shown_to_be_level(rates, spread, title, rings):
    lab = lab_of(*curve(rates, spread))
    plot = chart(lab, "By batch")
    assert (plot.title, [x for trace in plot.figure["data"][1:] for x in trace["x"]]) == (title, rings)
    assert any("the knee is" in finding.summary for finding in lab.explain().findings) == bool(rings)


@pytest.mark.parametrize(
    ("rates", "title"),
    [
        ([100, 400, 700, 705], "In one run, batch 4 gave 7.00x the throughput of batch 1"),
        ([100, 80, 50], "In one run, batch 4 gave 0.500x the throughput of batch 1"),
        ([100, 110, 120], "It is not settled what a larger batch gains"),
    ],
)
def test_an_imported_curve_is_unsettled_only_within_the_noise_of_one_run(rates, title):
    assert chart(lab_of(*curve(rates, source="trtexec", **LOG)), "By batch").title == title


@given(st.lists(st.floats(1e-6, 1e9), min_size=1))
def test_a_log_axis_has_several_ticks_and_holds_every_value(values):
    ticks = log_ticks(values)
    assert len(ticks) > 1 and ticks[0] <= min(values) and max(values) <= ticks[-1]


def test_ceilings_from_a_busy_machine_come_with_a_warning():
    lab = generated.of_devices(1)
    lab.all_ceilings = [ceiling("memory", 200, device_id="dev_0", under_load=True)]
    assert "under load" in chart(lab, "Against the ceilings").notes[0]
    assert "under load" in lab.report().sections[0].caveats[-1]


def test_the_choices_history_is_shown_with_its_step():
    runs = [result(ms, sweep=f"s{day}", sweep_id=f"swp_{day}") for day, ms in enumerate([10, 10, 10, 20, 20, 20])]
    lab = lab_of(*(replace(run, measured_at=WHEN + timedelta(days=day)) for day, run in enumerate(runs)))
    assert lab.report("s5").sections[0].charts[-1].title == "From s3 on, it is 2.00x slower"
