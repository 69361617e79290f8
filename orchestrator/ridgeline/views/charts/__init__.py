"""Charts, as plain data. Each has its conclusion as its title, and one with nothing to show is left out.

Bars are drawn by the page itself, so that their labels wrap and print whole. Lines and dots are drawn by Plotly, and
the style sheet colours their text and grids, for either theme.
"""

import html
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ridgeline.stats.statistics import Estimate

# A whisker is cut off at this many times the longest bar, or one wide interval would shrink them all.
WHISKER_ROOM = 1.5


@dataclass(frozen=True, kw_only=True)
class Bar:
    label: str
    size: Estimate
    # The size as it is written, with its unit.
    text: str
    note: str = ""
    # It misses a limit.
    is_faint: bool = False
    # The part of the size that cannot be avoided.
    floor: float | None = None


@dataclass(frozen=True, kw_only=True)
class Bars:
    subject: str
    title: str
    bars: list[Bar]
    notes: Sequence[str] = ()

    @property
    def full_width(self) -> float:
        longest = max(bar.size.value for bar in self.bars)
        furthest = max(bar.size.high or bar.size.value for bar in self.bars)
        return min(furthest, WHISKER_ROOM * longest)

    def percent(self, size: float) -> float:
        """Of the chart's width."""
        return round(100 * min(size / self.full_width, 1), 2)


# A trace, an axis or a part of one, as Plotly reads it.
Options = dict[str, Any]


@dataclass(frozen=True)
class Style:
    """`glyph` stands for the symbol in a legend."""

    colour: str
    symbol: str
    glyph: str


# After Okabe and Ito's colours, which stay apart for the colour-blind. Symbols repeat the distinction.
STYLES = (
    Style("#1f86c9", "circle", "●"),
    Style("#e69f00", "square", "■"),
    Style("#009e73", "diamond", "◆"),
    Style("#cc79a7", "triangle-up", "▲"),
    Style("#d55e00", "triangle-down", "▼"),
    Style("#8a94a3", "star", "★"),
)
GREY = "#8a94a3"
CLEAR = "rgba(0,0,0,0)"
LAYOUT = {
    "margin": {"t": 12, "r": 16, "l": 48, "b": 44},
    "height": 280,
    "dragmode": False,
    "showlegend": False,
    "paper_bgcolor": CLEAR,
    "plot_bgcolor": CLEAR,
}
# Over more powers of ten than this, a log axis has ticks only at those.
MOST_FINE_DECADES = 2
# The room beyond a log axis's outer ticks, in powers of ten.
LOG_MARGIN = 0.04


@dataclass(frozen=True)
class Dot:
    # A number, or a time in ISO's form.
    x: Any
    y: Estimate
    tooltip: str
    is_hollow: bool = False


@dataclass(frozen=True, kw_only=True)
class Plot:
    subject: str
    title: str
    figure: Options
    # The page draws it, since Plotly's own cannot wrap.
    legend: Mapping[str, Style] = field(default_factory=dict)
    notes: Sequence[str] = ()


def figure(traces: Sequence[Options], *, x: Options, y: Options, **layout: Any) -> Options:
    return {"data": list(traces), "layout": {**LAYOUT, "xaxis": x, "yaxis": y, **layout}}


def axis(title: str) -> Options:
    return {"title": {"text": title}, "automargin": True, "zeroline": False, "fixedrange": True}


def linear_axis(title: str) -> Options:
    return axis(title) | {"rangemode": "tozero"}


def log_ticks(values: Sequence[float]) -> list[float]:
    """Round numbers that enclose the values. There are always at least two."""
    low, high = min(values), max(values)
    steps = (1,) if math.log10(high / low) > MOST_FINE_DECADES else (1, 2, 5)
    powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 2)
    rounds = [float(f"{step}e{power}") for power in powers for step in steps]
    first = max(tick for tick in rounds if tick <= low)
    last = min(tick for tick in rounds if tick >= high and tick > first)
    return [tick for tick in rounds if first <= tick <= last]


def log_axis(title: str, ticks: Sequence[float]) -> Options:
    ends = [math.log10(ticks[0]) - LOG_MARGIN, math.log10(ticks[-1]) + LOG_MARGIN]
    texts = [f"{tick:,.10g}" for tick in ticks]
    # Plotly would otherwise hide a last label that reaches past the edge, and not make room for it.
    labelled = {"tickvals": list(ticks), "ticktext": texts, "ticklabeloverflow": "allow"}
    return axis(title) | {"type": "log", "range": ends, **labelled}


def trace(dots: Sequence[Dot], style: Style, mode: str = "lines+markers", size: int = 9) -> Options:
    symbols = [f"{style.symbol}-open" if dot.is_hollow else style.symbol for dot in dots]
    tooltips = [html.escape(dot.tooltip, quote=False) for dot in dots]  # Plotly would read tags in them
    estimates = [dot.y for dot in dots]
    return {
        "x": [dot.x for dot in dots],
        "y": [estimate.value for estimate in estimates],
        "error_y": _whiskers(estimates),
        "mode": mode,
        "marker": {"color": style.colour, "symbol": symbols, "size": size},
        "line": {"color": style.colour},
        "hovertext": tooltips,
        "hoverinfo": "text",
    }


def _whiskers(estimates: Sequence[Estimate]) -> Options:
    """One with no interval has no length."""
    above = [abs((estimate.high or estimate.value) - estimate.value) for estimate in estimates]
    below = [abs(estimate.value - (estimate.low or estimate.value)) for estimate in estimates]
    return {"type": "data", "array": above, "arrayminus": below, "thickness": 1.2, "visible": any(above + below)}
