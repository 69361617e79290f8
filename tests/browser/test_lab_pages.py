"""The lab's pages in a browser. Its clock is wound on, so that no test waits for a page's next update."""

import re
import shutil

import pytest
from playwright.sync_api import expect

import graphs
from ridgeline import SweepSpec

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


def queue(served, name):
    return served.lab.submit(SweepSpec(models=[graphs.dense()], name=name))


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
