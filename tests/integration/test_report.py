"""Reports and the lab's pages, from one real sweep whose names are full of markup."""

import contextlib
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import sync_playwright

import graphs
import inprocess
from ridgeline import SweepSpec
from ridgeline.present.repeat_command import repeat_command
from ridgeline_agents.agent import Agent
from ridgeline_agents.protocol.measurements import Ceiling
from ridgeline_agents.protocol.tasks import PROBE, ProbeOutcome

HOSTILE = "<img src=x onerror=alert(1)>|'*"
PHONE = {"width": 390, "height": 800}
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
]


class QuickProbes(Agent):
    def run(self, task, request):
        if task != PROBE:
            return super().run(task, request)
        job = request.job
        ceilings = {
            "compute": [Ceiling("compute", 100, "GFLOP/s", job.settings.precision)],
            "memory": [Ceiling("memory", 20, "GB/s")],
        }
        return ProbeOutcome("ok", ceilings=ceilings.get(job.probe, []))


@dataclass
class Visit:
    """A browser's page, with what went wrong on it and what it asked for."""

    page: object
    trouble: list = field(default_factory=list)
    requested: list = field(default_factory=list)

    def __post_init__(self):
        self.page.on("console", self._on_console)
        self.page.on("pageerror", lambda error: self.trouble.append(error))
        self.page.on("dialog", lambda dialog: self.trouble.append(dialog.dismiss()))
        self.page.on("request", lambda request: self.requested.append(request.url))

    def _on_console(self, message):
        is_login_prompt = "401" in message.text
        if message.type == "error" and not is_login_prompt:
            self.trouble.append(message.text)


@pytest.fixture(scope="module")
def shared_lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RIDGELINE_DB", raising=False)
        patch.setenv("RIDGELINE_HOME", str(folder / "home"))
        patch.setenv("RIDGELINE_LOCK_DIR", str(folder))
        with inprocess.served() as served:
            served.join("private-host", QuickProbes)
            yield served


@pytest.fixture
def swept(shared_lab, cli, monkeypatch):
    """The served lab, to which commands go. The first test sweeps a good model and a broken one, and all only read."""
    monkeypatch.setenv("RIDGELINE_LAB", shared_lab.url)
    monkeypatch.setenv("RIDGELINE_TOKEN", "user")
    if not shared_lab.lab.sweeps(1):
        cli("calibrate")
        good = graphs.dense(f"{HOSTILE}.onnx", inner=256, columns=256)
        broken = graphs.save("bad.onnx", [graphs.node("Absent", ["x"], ["y"])], [graphs.port("x", ["N", 2])])
        cli("sweep", good, broken, "--batch", "1,8", "--rounds", "2", "--name", HOSTILE)
    return shared_lab


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)


@pytest.fixture(scope="module")
def report_tab(browser):
    return Visit(browser.new_page(viewport=PHONE))


@pytest.fixture
def report(report_tab, swept, cli):
    """The HTML report, open in the browser. Drawing it is slow, so the first test does that for all."""
    if not report_tab.requested:
        cli("report", "--output", "report.html")
        report_tab.page.goto(Path("report.html").absolute().as_uri())
    yield report_tab
    assert report_tab.trouble == []


@pytest.fixture
def logged_in(browser, swept):
    """The lab's first page, open in the browser."""
    with contextlib.closing(browser.new_page(viewport=PHONE)) as page:
        visit = Visit(page)
        page.goto(swept.url)
        page.fill("input", "user")
        page.click("button")
        page.get_by_text("private-host").wait_for()
        yield visit
    assert visit.trouble == []


def test_the_report_shows_names_and_failures_as_text(report):
    assert report.page.inner_text("h1") == HOSTILE
    assert "Absent" in report.page.inner_text("body")


def test_the_report_draws_every_chart_with_no_network(report):
    titles = report.page.locator("figure h3").all_inner_texts()
    assert len(titles) == report.page.locator(".js-plotly-plot").count() == 7, titles
    assert len(report.requested) == 1


def test_the_report_fits_a_phone(report):
    assert report.page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_a_column_sorts_both_ways_with_missing_figures_last(report):
    table = report.page.locator(".sortable").first
    column = table.locator("th").all_text_contents().index("Samples/s") + 1
    for descending in (False, True):
        table.get_by_role("button", name="Samples/s").click()
        cells = table.locator(f"tbody td:nth-child({column})").all_inner_texts()
        rates = [float(cell.replace(",", "")) for cell in cells[:2]]
        assert rates == sorted(rates, reverse=descending)
        assert cells[2:] == ["-", "-"]


def test_the_labs_pages_lead_to_a_models_history_and_load_nothing_from_elsewhere(logged_in, swept):
    logged_in.page.get_by_role("link", name=HOSTILE).click()
    logged_in.page.get_by_role("link", name="over time").click()
    logged_in.page.locator("figure:has-text('Over time') .js-plotly-plot").wait_for()
    assert all(url.startswith(swept.url) for url in logged_in.requested)


def test_the_login_cookie_opens_pages_but_not_the_api(logged_in, swept):
    cookies = {cookie["name"]: cookie["value"] for cookie in logged_in.page.context.cookies()}
    assert httpx.get(f"{swept.url}/", cookies=cookies).status_code == 200
    assert httpx.get(f"{swept.url}/v1/machines", cookies=cookies).status_code == 401


def test_a_page_needs_a_login(swept):
    assert httpx.get(f"{swept.url}/report?sweep=x").status_code == 401


def test_the_markdown_report_escapes_names(swept, cli):
    cli("report", "--output", "report.md")
    assert r"\<img src=x onerror=alert(1)\>\|" in Path("report.md").read_text()


def test_the_command_repeats_the_sweep():
    spec = SweepSpec(
        models=["a b.onnx"], batch=[1, 4], dim={"n": [8, 9]}, shape="x[1,3]", input="d.npy", calibrate=False
    )
    assert (
        repeat_command(spec)
        == "ridgeline sweep 'a b.onnx' --batch 1,4 --input d.npy --dim n=8,9 --shape 'x[1,3]' --no-calibrate"
    )
