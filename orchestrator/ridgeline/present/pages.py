"""Fills the templates."""

import functools
import re
from typing import Any

import jinja2

from ridgeline.present import labels
from ridgeline.text import duration, number, printable

MARKDOWN_MARKS = re.compile(r"[\\`*_\[\]<>|#@&~!$]")


def _markdown(value: object) -> object:
    return MARKDOWN_MARKS.sub(r"\\\g<0>", printable(value)) if isinstance(value, str) else value


def _environment(**options: Any) -> jinja2.Environment:
    found = jinja2.Environment(
        loader=jinja2.PackageLoader("ridgeline.present"), trim_blocks=True, lstrip_blocks=True, **options
    )
    found.filters |= {"number": number, "duration": duration, "place": labels.device_label, "settings": labels.describe}
    found.filters["model"] = labels.model_title
    return found


PAGES, MARKDOWN = _environment(autoescape=True), _environment(finalize=_markdown)


@functools.cache
def plotly_script() -> str:
    from plotly.offline import get_plotlyjs

    return str(get_plotlyjs())


def page(template: str, served: bool = False, **values: Any) -> str:
    """A served page links to the charting library. One that travels carries it."""
    return PAGES.get_template(template).render(served=served, plotly_script=plotly_script, **values)


def markdown(**values: Any) -> str:
    return MARKDOWN.get_template("report.md").render(**values)
