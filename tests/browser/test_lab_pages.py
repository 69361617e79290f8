"""The lab's pages in a browser. Its clock is wound on, so that no test waits for a page's next update."""

import re
import shutil
import zipfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

import graphs
from processes import until
from ridgeline import SweepSpec
from ridgeline.server.pages import overview

HOSTILE = "<img src=x onerror=alert(1)>|'*"


@pytest.fixture
def page(visit, served):
    """Signed in with the keyboard, on the overview of a lab whose one machine is paused."""
    served.join("desk")
    served.lab.pause("desk")
    page = visit.page
    page.clock.install()
    page.goto(served.url)
    page.get_by_label("User token").fill("user")
    page.keyboard.press("Enter")
    page.get_by_role("heading", name="Machines").wait_for()
    yield page
    assert all(url.startswith(served.url) for url in visit.requested)


def update(page):
    page.clock.fast_forward(3000)


def queue(served, name, **fields):
    return served.lab.submit(SweepSpec(models=[graphs.dense()], name=name, calibrate=False, **fields))


def measure(served, sweep=None):
    served.lab.pause("desk", paused=False)
    served.lab.wait(sweep)


def test_an_update_keeps_the_focus_and_the_ticks(page, served):
    queue(served, "first")
    page.reload()
    page.get_by_label("Tick first").check()
    page.keyboard.press("Tab")
    served.lab.cancel()
    queue(served, "second")
    update(page)
    expect(page.locator("tbody tr")).to_contain_text(["second", "cancelled"])
    expect(page.get_by_label("Tick first")).to_be_checked()
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("first")


def test_a_page_that_cannot_update_claims_no_state(page, home):
    machine = page.locator("#machines h3")
    page.route("**/*", lambda route: route.abort())
    update(page)
    expect(page.get_by_role("alert")).to_contain_text("has not answered since", use_inner_text=True)
    expect(machine).to_have_text("desk unknown", use_inner_text=True)
    page.unroute("**/*")
    update(page)
    expect(machine).to_have_text("desk paused", use_inner_text=True)
    shutil.rmtree(home / "sessions")
    update(page)
    expect(page.get_by_role("link", name="Sign in again")).to_be_visible()
    expect(machine).to_have_text("desk unknown", use_inner_text=True)


def test_a_form_outlasts_its_sign_in(page, served, home):
    page.get_by_role("link", name="New sweep").click()
    page.get_by_label("Model", exact=True).set_input_files(graphs.dense())
    shutil.rmtree(home / "sessions")
    page.get_by_role("button", name="Start the sweep").click()
    expect(page.get_by_role("link", name="Sign in again")).to_be_visible()
    page.request.post(f"{served.url}/login", form={"token": "user", "name": "again"})
    page.get_by_role("button", name="Start the sweep").click()
    expect(page.locator("#states")).to_contain_text("desk is paused")
    assert served.lab.status().owner == "again"


def test_a_model_goes_from_the_form_to_its_verdict_on_a_phone(page, served, visit):
    page.get_by_role("link", name="New sweep").click()
    page.get_by_label("Model", exact=True).set_input_files(graphs.dense(f"{HOSTILE}.onnx", inner=256, columns=256))
    page.get_by_text("Sizes, labels").click()
    for flag, text in (("--rounds", "1"), ("--name", HOSTILE), ("--batch", "1,8")):
        page.get_by_label(re.compile(f"{flag}$")).fill(text)
    page.keyboard.press("Enter")
    expect(page.locator("#estimate")).to_contain_text("2 points on desk")
    assert visit.out_of_sight() == []
    page.get_by_role("button", name="Start the sweep").click()
    expect(page.locator("#states")).to_contain_text("desk is paused")

    served.lab.pause("desk", paused=False)
    served.lab.wait()
    update(page)
    expect(page.locator(".choice")).to_have_text(served.lab.recommend().verdict.summary, timeout=30_000)
    expect(page.get_by_role("heading", level=1)).to_have_text(HOSTILE)
    assert visit.out_of_sight() == []
    page.locator("tr.chosen a").click()
    expect(page.locator("figure", has_text="Time by layer")).to_be_visible()
    page.go_back()
    page.get_by_role("link", name="over time").click()
    expect(page.get_by_text("No point has been measured twice")).to_be_visible()


def test_ticks_survive_older_and_find(page, served, monkeypatch):
    monkeypatch.setattr(overview, "SWEEPS_ON_A_PAGE", 1)
    for name in ("first", "second", "third"):
        queue(served, name)
    page.reload()
    page.get_by_label("Tick third").check()
    page.get_by_role("button", name="Older").click()
    page.get_by_label("Tick second").check()
    page.get_by_label("Find sweeps").fill("first")
    page.keyboard.press("Enter")
    page.get_by_label("Tick first").check()
    page.get_by_label("Tick second").uncheck()
    update(page)
    page.get_by_role("button", name="side by side").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(re.compile("^(first, third|third, first)$"))


def test_a_new_model_replaces_the_old_and_its_error_and_back_finds_the_form(page, served):
    Path("broken.onnx").write_text("not a graph")
    page.get_by_role("link", name="New sweep").click()
    model, start = page.get_by_label("Model", exact=True), page.get_by_role("button", name="Start the sweep")
    model.set_input_files("broken.onnx")
    page.get_by_label(re.compile("--batch$")).fill("1,8")
    start.click()
    expect(page.get_by_role("alert")).to_contain_text("broken.onnx")
    model.set_input_files(graphs.dense(external="w.bin"))
    expect(page.get_by_role("alert")).to_be_hidden()
    start.click()
    expect(page.get_by_role("alert")).to_contain_text("w.bin")
    model.set_input_files("w.bin")
    start.click()
    expect(page.locator("#states")).to_contain_text("desk is paused")
    assert served.lab.submission().spec.models == ["dense.onnx"]
    page.go_back()
    expect(page.get_by_label(re.compile("--batch$"))).to_have_value("1,8")
    assert len(served.lab.sweeps()) == 1


def test_a_cancelled_sweep_is_not_called_complete_and_its_page_keeps_typed_limits(page, served):
    sweep = queue(served, "long", rounds=1000)
    served.lab.pause("desk", paused=False)
    until(lambda: served.lab.status().ok)
    served.lab.pause("desk")
    page.goto(f"{served.url}/report?sweep={sweep.id}")
    expect(page.locator("#states")).to_contain_text("so far on 1 point")
    page.get_by_text("Set limits").click()
    page.get_by_label("--max-latency-ms").first.fill("50")
    page.get_by_role("heading", level=1).click()
    served.lab.cancel()
    update(page)
    expect(page.get_by_role("link", name="Show the newest results")).to_be_visible()
    expect(page.locator("#states")).to_contain_text("0 of 1 point (1 cut short)")
    expect(page.get_by_label("--max-latency-ms").first).to_have_value("50")


def test_named_uploads_have_one_verdict_and_one_history(page, served, visit):
    sweeps = []
    for seed in (1, 2, 3):
        content = Path(graphs.dense(seed=seed)).read_bytes()
        files = {"models": {"name": "model.onnx", "mimeType": "application/octet-stream", "buffer": content}}
        typed = {"model_name": "ranker", "tag": f"commit={seed}{HOSTILE}", "rounds": "1", "no_calibrate": "on"}
        key = page.locator("[name=form_key]").first.input_value()
        page.request.post(f"{served.url}/new", multipart=files | typed | {"form_key": key, "action": "start"})
        sweeps.append(served.lab.status().id)
        measure(served)
    page.goto(f"{served.url}/report?sweep={'&sweep='.join(sweeps)}")
    expect(page.locator("#states")).to_contain_text(f"By browser commit=1{HOSTILE}")
    expect(page.locator("figure", has_text="Over time")).to_have_count(1)
    page.get_by_role("link", name="over time").first.click()
    expect(page.locator("#versions tbody tr")).to_contain_text([f"commit={seed}" for seed in (3, 2, 1)])
    expect(page.locator("figure", has_text="Over time")).to_have_count(1)
    expect(page.locator(".choice")).to_have_count(1)
    assert visit.out_of_sight() == []


def test_an_optimization_goes_from_the_form_to_its_saved_folder(page, served, visit):
    page.get_by_role("link", name="New sweep").click()
    page.get_by_label("Model", exact=True).set_input_files(graphs.dense())
    page.get_by_label("Optimize for latency").check()
    page.get_by_text("Sizes, labels").click()
    page.get_by_label("--time-limit").fill("1s")
    page.get_by_label("Do not first measure").check()
    page.get_by_role("button", name="Start optimizing").click()
    expect(page.locator("#states")).to_contain_text("Optimizing")
    measure(served)
    page.reload()
    with page.expect_download() as download:
        page.locator(".build").get_by_role("button", name="Download this build").click()
    saved = served.lab.builds(save="saved").builds[0].folder
    with zipfile.ZipFile(download.value.path()) as archive:
        zipped = {Path(name).name: archive.read(name) for name in archive.namelist()}
    assert zipped.keys() == {path.name for path in saved.iterdir()}
    assert all(zipped[name] == (saved / name).read_bytes() for name in ("model.onnx", "run.py"))
    assert visit.out_of_sight() == []


def test_a_converted_build_is_fetched_from_its_machine_unless_that_is_paused(page, served):
    sweep = queue(served, "narrow", precision=["int8"], rounds=1, tolerance="1")
    measure(served)
    page.goto(f"{served.url}/report?sweep={sweep.id}")
    button = page.get_by_role("button", name="Download this build")
    with page.expect_download() as download:
        button.click()
    with zipfile.ZipFile(download.value.path()) as archive:
        (model,) = [archive.read(name) for name in archive.namelist() if name.endswith("/model.onnx")]
    assert model != Path(graphs.dense()).read_bytes()
    served.lab.pause("desk")
    button.click()
    expect(page.locator(".problem")).to_contain_text("desk, which is paused or away")
    assert all(status.ended for status in served.lab.sweeps())
