"""A call up close: where its time goes, and how its time settles."""

from collections.abc import Sequence
from dataclasses import asdict

from ridgeline.analysis.breakdown import break_down
from ridgeline.analysis.details import ResultDetails
from ridgeline.present.breakdown import PART_NAMES
from ridgeline.present.charts.names import Names
from ridgeline.present.charts.plotting import COLOURS, Chart, Options, chart, linear_axis, style, tooltips
from ridgeline.records import Trial
from ridgeline.text import number

# A part of a call that is smaller than this in every bar could not be seen.
VISIBLE_SHARE = 0.005
UNEXPLAINED_COLOUR = "#c9ced6"
# More lines or calls than these hide the warm-up, which is what the chart is for.
MOST_LINES, MOST_CALLS = 4, 300


def where_time_goes(results: Sequence[ResultDetails], names: Names) -> Chart | None:
    shown = [details for details in results if break_down(details).unexplained < details.call_ms]
    if not shown:
        return None
    breakdowns = [asdict(break_down(details)) for details in shown]
    traces = []
    for index, (part, name) in enumerate(PART_NAMES.items()):
        times_ms = [breakdown[part] for breakdown in breakdowns]
        shares = [details.share(time_ms) for details, time_ms in zip(shown, times_ms, strict=True)]
        if max(shares) <= VISIBLE_SHARE:
            continue
        bars = {
            "type": "bar",
            "orientation": "h",
            "name": name,
            "x": [100 * share for share in shares],
            "marker": {"color": UNEXPLAINED_COLOUR if part == "unexplained" else COLOURS[index]},
        }
        traces.append(bars | tooltips([f"{name}: {number(time_ms)} ms" for time_ms in times_ms]))
    of_steps = shown[0].result.generates
    return chart(
        "Where a step of decoding goes" if of_steps else "Where the time goes",
        note="A floor is the least that the device's ceilings allow.",
        traces=traces,
        x=linear_axis("Share of a step (%)" if of_steps else "Share of a call (%)"),
        y=names.bar_axis([details.result for details in shown]),
        barmode="stack",
    )


def _earliest_calls_ms(trial: Trial) -> list[float]:
    first = [trial.first_ms] if trial.first_ms else []
    return [*first, *trial.warmup_ms, *trial.times_ms][:MOST_CALLS]


def call_times(results: Sequence[ResultDetails], names: Names) -> Chart | None:
    shown = [details for details in results if details.trials][:MOST_LINES]
    traces: list[Options] = []
    for index, details in enumerate(shown):
        times_ms = _earliest_calls_ms(details.trials[0])
        line = {
            "name": names.of(details.result),
            "x": list(range(1, len(times_ms) + 1)),
            "y": times_ms,
            "mode": "lines+markers",
            "hovertemplate": "call %{x}: %{y:.3g} ms<extra></extra>",
        }
        traces.append(line | style(index, marker_size=5))
    if not any(len(trace["y"]) > 1 for trace in traces):
        return None
    return chart(
        "Call times from the first call on",
        note="One trial of each, warm-up included.",
        traces=traces,
        x=linear_axis("Call (number)"),
        y=linear_axis("Time (ms)"),
    )
