"""Fills the templates of web pages and of Markdown."""

import functools
import re
from typing import Any

import jinja2
from markupsafe import Markup, escape

from ridgeline.core.sweeps import SweepState, SweepStatus
from ridgeline.core.text import capital, counted, duration, number, printable
from ridgeline.views import labels
from ridgeline.views.charts import Plot
from ridgeline.views.choices import describe_limits, word_price
from ridgeline.views.figures import times

MARKDOWN_MARKS = re.compile(r"[\\`*_\[\]<>|#@&~!$]")
RESULT_ID = re.compile(r"\bres_[0-9a-f]{6}\b")
COMMAND = re.compile(r"`((?:ridgeline|recommend|pip) [^`]*)`")


def _linked(text: str) -> Markup:
    """A sentence in which each result's id leads to its row, and commands look like code."""
    escaped = str(escape(printable(text)))
    with_code = COMMAND.sub(r"<code>\1</code>", escaped)
    return Markup(RESULT_ID.sub(r'<a href="#\g<0>">\g<0></a>', with_code))


def state_word(sweep: SweepStatus) -> str:
    """A word that does not mislead: `done` alone says only that nothing is left to run."""
    if sweep.state != SweepState.DONE or not sweep.not_ok:
        return sweep.state
    if sweep.not_ok.keys() == {"cancelled"}:
        return "given up" if not sweep.ok else "partly done"
    return "partly failed" if sweep.ok else "failed"


FILTERS = {
    "number": number,
    "counted": counted,
    "duration": duration,
    "times": times,
    "capital": capital,
    "device": labels.device_label,
    "model": labels.model_title,
    "settings": labels.describe,
    "limits": describe_limits,
    "price": word_price,
    "state": state_word,
    "linked": _linked,
    # For what a macro has made, whose values are escaped already.
    "laid_out": Markup,
}


def _escape_markdown(value: object) -> object:
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    return MARKDOWN_MARKS.sub(r"\\\g<0>", printable(value))


def _environment(**options: Any) -> jinja2.Environment:
    loader = jinja2.PackageLoader("ridgeline.views")
    environment = jinja2.Environment(loader=loader, trim_blocks=True, lstrip_blocks=True, **options)
    environment.filters.update(FILTERS)
    environment.tests["plot"] = lambda chart: isinstance(chart, Plot)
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
