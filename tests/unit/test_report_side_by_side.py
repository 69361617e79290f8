"""How a report sets two sweeps side by side, on invented results."""

from dataclasses import replace
from datetime import timedelta

import pytest
from reports import curve

from generated import lab_of
from rows import WHEN, result


def test_two_sweeps_are_two_lines_and_stand_side_by_side():
    lab = lab_of(*curve([100, 200]), *curve([50, 190], sweep="t", sweep_id="swp_2"))
    report = lab.report("s", "t")
    (plot,) = [chart for chart in report.sections[0].charts if chart.subject.startswith("By batch")]
    assert list(plot.legend) == ["sweep s", "sweep t"]
    assert report.verdicts[0].summary.startswith("Choose batch 2, sweep s (")
    assert [row.cells[2].note.rpartition(": ")[2] for row in report.side_by_side.rows] == ["slower", "not settled"]


LATER = {"sweep": "t", "sweep_id": "swp_2"}


@pytest.mark.parametrize("asked", ["st", "ts"])
def test_the_older_sweep_is_the_baseline_in_whatever_order_they_are_given(asked):
    lab = lab_of(result(10), replace(result(20, **LATER), measured_at=WHEN + timedelta(days=1)))
    (row,) = lab.report(*asked).side_by_side.rows
    assert row.cells[2].note.startswith("0.500x") and row.cells[2].note.endswith(": slower")


@pytest.mark.parametrize(
    ("inputs", "said"),
    [
        ({"shapes": {"image": [1, 8]}}, "slower"),
        ({"shapes": {"x": [1, 9]}}, "on other inputs, x[1, 9]"),
        ({"shapes": {"x": [1, 9]}, "dims": {"length": 9}}, "on other inputs, x[1, 9]"),
        ({}, "the inputs may differ"),
    ],
)
def test_models_with_other_inputs_stand_side_by_side_and_are_not_called_slower(inputs, said):
    lab = lab_of(result(10, shapes={"x": [1, 8]}), result(20, model="b.onnx", workload="v", **LATER | inputs))
    (row,) = lab.report("s", "t").side_by_side.rows
    assert row.cells[2].note.endswith(f": {said}")


@pytest.mark.parametrize("sized", [lambda size: {"dims": {"length": size}}, lambda size: {"shapes": {"x": [size]}}])
def test_sizes_that_were_swept_are_matched_side_by_side(sized):
    old = [result(size, workload=f"w{size}", **sized(size)) for size in (8, 16)]
    new = [result(2 * size, workload=f"w{size}", **LATER | sized(size)) for size in (16, 32, 8)]
    rows = lab_of(*old, *new).report("s", "t").side_by_side.rows
    assert [row.cells[2].value / row.cells[1].value for row in rows] == [0.5, 0.5]
    assert len({row.cells[0].text for row in rows}) == 2
