"""What a chart calls each result: in its legend, its tooltips and beside its bars."""

import html
import re
import textwrap
from collections.abc import Sequence

from ridgeline.present import labels
from ridgeline.present.charts.plotting import Options, tooltips
from ridgeline.records import Result
from ridgeline.text import number

# A bar's label is wrapped to this size, so that it fits a phone.
LABEL_WIDTH, LABEL_LINES = 24, 3
SPACE_BEFORE_NUMBER = re.compile(r" (?=\d)")


def escaped(text: str) -> str:
    """Plotly reads tags in labels."""
    return html.escape(text, quote=False)


def _wrapped(label: str) -> str:
    joined = SPACE_BEFORE_NUMBER.sub("\N{NO-BREAK SPACE}", label)  # a number stays with its name
    return "<br>".join(textwrap.wrap(joined, LABEL_WIDTH, max_lines=LABEL_LINES, break_long_words=False))


class Names:
    """Names each of a set of results by what tells it from the others."""

    def __init__(self, results: Sequence[Result]) -> None:
        self._axes = labels.varying(results)
        self._several_devices = len({labels.device_label(result) for result in results}) > 1

    def of(self, result: Result, without: str | None = None) -> str:
        """`without` is a setting that the chart shows in another way."""
        device = labels.device_label(result)
        settings = labels.describe(result, [name for name in self._axes if name != without])
        if not settings:
            return escaped(device)
        return escaped(f"{device}, {settings}" if self._several_devices else settings)

    def tooltips(self, results: Sequence[Result]) -> Options:
        return tooltips([self._tooltip(result) for result in results])

    def _tooltip(self, result: Result) -> str:
        figures = f"{number(result.latency_ms)} ms, {number(result.samples_per_s)} samples/s"
        if result.generates:
            figures = f"{number(result.decode_tokens_per_s)} tokens/s, first token {number(result.ttft_ms)} ms"
        return f"{self.of(result)}<br>{figures}<br>{result.short_id}"

    def bar_axis(self, results: Sequence[Result]) -> Options:
        """A y axis with a label for each bar, the first at the top."""
        return {
            "tickvals": list(range(len(results))),
            "ticktext": [_wrapped(self.of(result)) for result in results],
            "autorange": "reversed",
            "automargin": True,
            "tickfont": {"size": 11},
        }
