"""Fills the templates of web pages and of Markdown."""

import functools
import re
from typing import Any

import jinja2

from ridgeline.present import labels
from ridgeline.present.figures import quality, times
from ridgeline.text import duration, number, printable

MARKDOWN_MARKS = re.compile(r"[\\`*_\[\]<>|#@&~!$]")
FILTERS = {
    "number": number,
    "duration": duration,
    "times": times,
    "scores": lambda result: ", ".join(quality(result)),
    "device": labels.device_label,
    "model": labels.model_title,
    "settings": labels.describe,
}


def _escape_markdown(value: object) -> object:
    if not isinstance(value, str):
        return value
    return MARKDOWN_MARKS.sub(r"\\\g<0>", printable(value))


def _environment(**options: Any) -> jinja2.Environment:
    loader = jinja2.PackageLoader("ridgeline.present")
    environment = jinja2.Environment(loader=loader, trim_blocks=True, lstrip_blocks=True, **options)
    environment.filters.update(FILTERS)
    return environment


HTML = _environment(autoescape=True)
MARKDOWN = _environment(finalize=_escape_markdown)


@functools.cache
def plotly_script() -> str:
    """The source of the charting library."""
    # Plotly is slow to import, and the server's other pages have no need of it.
    from plotly.offline import get_plotlyjs

    return str(get_plotlyjs())


def page(template: str, served: bool = False, **values: Any) -> str:
    """A web page. If `served`, it links to the charting library; otherwise it contains it, and so works offline."""
    return HTML.get_template(template).render(served=served, plotly_script=plotly_script, **values)


def markdown(template: str, **values: Any) -> str:
    """For an issue or a pull request."""
    return MARKDOWN.get_template(template).render(**values)
