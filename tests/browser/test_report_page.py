"""The offline report in a browser, on invented results."""

from pathlib import Path

import pytest

import generated
from rows import result

HOSTILE = "<img src=x onerror=alert(1)>|'*"
# What A4 leaves between the page's margins.
A4_WIDTH = 688


def show(visit, lab):
    lab.report().save("report.html")
    visit.page.goto(Path("report.html").absolute().as_uri())
    return visit.page


@pytest.fixture
def plain(visit):
    """With no plot, which is quick to load."""
    lab = generated.of_devices(3, gflops=None)
    lab.rows = [row for row in lab.rows if row.batch == (16 if row.machine == "server-1" else 1)]
    return show(visit, lab)


@pytest.mark.parametrize("devices", [1, 3, 12])
def test_all_of_a_report_is_in_sight_on_a_phone_and_on_paper(visit, devices):
    page = show(visit, generated.of_devices(devices, name=HOSTILE, model=HOSTILE))
    assert page.locator(".js-plotly-plot").count() == page.locator(".plotted").count() == 2
    assert page.locator(".verdict .choice").bounding_box()["y"] < 400
    assert HOSTILE in page.inner_text("h2") and len(visit.requested) == 1
    assert visit.out_of_sight() == []
    page.set_viewport_size({"width": A4_WIDTH, "height": 1000})
    page.emulate_media(media="print")
    assert page.locator(".results thead").bounding_box()["height"] < 100
    assert visit.out_of_sight() == []


def test_a_column_sorts_both_ways_from_the_keyboard(plain):
    plain.locator(".results").get_by_role("button", name="Latency ms").focus()
    for descending in (False, True):
        plain.keyboard.press("Enter")
        times = [float(cell.get_attribute("data-value")) for cell in plain.locator("[data-label='Latency ms']").all()]
        assert len(times) == 6 and times == sorted(times, reverse=descending)


def test_the_filter_takes_a_number_whole_and_a_link_to_a_hidden_row_clears_it(plain):
    plain.get_by_label("Filter the rows").fill("batch 1 FP32")
    assert plain.locator(".results tbody tr:visible").count() == 2
    plain.locator(".choice a").click()
    plain.locator("tr.chosen").wait_for()


@pytest.mark.parametrize(
    ("typed", "rows"),
    [("int8 16", 1), ("16 int8", 1), ("batch=1", 4), ("threads 96", 6), ("runtime epyc", 6), ("batch 96", 0), ("6", 0)],
)
def test_the_filter_finds_what_all_rows_share_and_a_number_with_no_name(plain, typed, rows):
    plain.get_by_label("Filter the rows").fill(typed)
    assert plain.locator(".results tbody tr:visible").count() == rows


def test_standings_sort_as_numbers_and_the_last_batch_has_its_label(visit):
    page = show(visit, generated.lab_of(*(result(1, batch) for batch in (500, 3555, 4915, 16384))))
    page.get_by_role("button", name="Standing").click()
    shown = [text.split("x")[0] for text in page.locator("[data-label=Standing]").all_inner_texts()]
    assert shown == ["slower, 0.0305", "slower, 0.217", "slower, 0.300", "the choice"]
    plot = page.locator(".plotted").first
    label, edge = plot.locator(".xtick text").last.bounding_box(), plot.bounding_box()
    assert label["x"] + label["width"] <= edge["x"] + edge["width"] + 1


def test_the_verdict_is_copied_and_the_theme_switches(plain):
    plain.locator(".verdict").get_by_role("button", name="Copy").first.click()
    plain.get_by_label("Filter the rows").press("Control+v")
    assert plain.get_by_label("Filter the rows").input_value().startswith("m.onnx: Choose ")

    def is_dark():
        return plain.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 128")

    plain.emulate_media(color_scheme="dark")
    assert is_dark()
    plain.get_by_role("button", name="Light or dark").click()
    assert not is_dark()
