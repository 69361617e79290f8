"""Reports and the lab's pages."""

import shutil
from pathlib import Path

import httpx
import pytest

import graphs
from ridgeline import SweepSpec
from ridgeline.present.repeat_command import repeat_command
from ridgeline_agents.agent import Agent
from ridgeline_agents.protocol.measurements import Ceiling
from ridgeline_agents.protocol.tasks import PROBE, ProbeOutcome

HOSTILE = "<img src=x onerror=alert(1)>|'*"
needs_browser = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")


class QuickProbes(Agent):
    def run(self, task, request):
        if task != PROBE:
            return super().run(task, request)
        job = request.job
        found = {
            "compute": [Ceiling("compute", 100, "GFLOP/s", job.settings.precision)],
            "memory": [Ceiling("memory", 20, "GB/s")],
        }
        return ProbeOutcome("ok", ceilings=found.get(job.probe, []))


@pytest.fixture
def swept(served, cli):
    served.join("private-host", QuickProbes)
    cli("calibrate")
    models = [
        graphs.dense(f"{HOSTILE}.onnx", inner=256, columns=256),
        graphs.save("bad.onnx", [graphs.node("Absent", ["x"], ["y"])], [graphs.port("x", ["N", 2])]),
    ]
    cli("sweep", *models, "--batch", "1,8", "--rounds", "2", "--name", HOSTILE)
    return served


@pytest.fixture
def browser():
    from playwright.sync_api import sync_playwright

    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet).new_page(
            viewport={"width": 390, "height": 800}
        )
        page.trouble, page.requested = [], []
        page.on(
            "console",
            lambda message: message.type == "error" and "401" not in message.text and page.trouble.append(message.text),
        )
        page.on("pageerror", lambda error: page.trouble.append(error))
        page.on("dialog", lambda dialog: page.trouble.append(dialog.dismiss()))
        page.on("request", lambda request: page.requested.append(request.url))
        yield page


@needs_browser
def test_the_report_and_the_labs_pages(swept, cli, browser):
    cli("report", "--output", "report.html")
    browser.goto(Path("report.html").absolute().as_uri())
    assert browser.inner_text("h1") == HOSTILE and "Absent" in browser.inner_text("body")
    titles = browser.locator("figure h3").all_inner_texts()
    assert len(titles) == browser.locator(".js-plotly-plot").count() == 7, titles
    assert browser.evaluate("document.documentElement.scrollWidth") <= 390
    table = browser.locator(".sortable").first
    column = table.locator("th").all_text_contents().index("Samples/s") + 1
    for descending in (False, True):
        table.get_by_role("button", name="Samples/s").click()
        *measured, third, fourth = table.locator(f"tbody td:nth-child({column})").all_inner_texts()
        rates = [float(rate.replace(",", "")) for rate in measured]
        assert (rates, third, fourth) == (sorted(rates, reverse=descending), "-", "-") and len(rates) == 2
    assert len(browser.requested) == 1

    browser.goto(swept.url)
    browser.fill("input", "user")
    browser.click("button")
    browser.get_by_text("private-host").wait_for()
    browser.get_by_role("link", name=HOSTILE).click()
    browser.get_by_role("link", name="over time").click()
    browser.locator("figure:has-text('Over time') .js-plotly-plot").wait_for()
    assert browser.trouble == []
    assert all(url.startswith(swept.url) for url in browser.requested[1:])
    cookies = {cookie["name"]: cookie["value"] for cookie in browser.context.cookies()}
    assert [httpx.get(swept.url + path, cookies=cookies).status_code for path in ("/", "/v1/machines")] == [200, 401]
    assert httpx.get(swept.url + "/report?sweep=x").status_code == 401

    cli("report", "--output", "report.md")
    assert r"\<img src=x onerror=alert(1)\>\|" in Path("report.md").read_text()


def test_the_command_repeats_the_sweep():
    spec = SweepSpec(
        models=["a b.onnx"], batch=[1, 4], dim={"n": [8, 9]}, shape="x[1,3]", input="d.npy", calibrate=False
    )
    assert (
        repeat_command(spec)
        == "ridgeline sweep 'a b.onnx' --batch 1,4 --dim n=8,9 --shape 'x[1,3]' --input d.npy --no-calibrate"
    )
