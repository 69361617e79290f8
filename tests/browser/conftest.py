import contextlib
import shutil
from dataclasses import dataclass, field

import pytest
from playwright.sync_api import sync_playwright

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
]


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
        if message.type == "error" and "Failed to load resource" not in message.text:
            self.trouble.append(message.text)

    def out_of_sight(self):
        """The text of each cell, label and legend that reaches past the page's edge."""
        return self.page.evaluate(
            """[...document.querySelectorAll("th, td, li, p, input, button, .main-svg")]
            .filter(node => node.checkVisibility() && node.getBoundingClientRect().right > innerWidth + 1)
            .map(node => node.textContent)"""
        )


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)


@pytest.fixture
def visit(browser):
    """A new tab, as wide as a phone."""
    with contextlib.closing(browser.new_context(viewport={"width": 390, "height": 800})) as context:
        context.set_default_timeout(30_000)
        visit = Visit(context.new_page())
        yield visit
    assert visit.trouble == []
