"""Findings, and the figures behind them, as text and as the fields of `explain --json`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from ridgeline.analysis.breakdown import break_down
from ridgeline.analysis.details import ResultDetails
from ridgeline.analysis.explain import slower_first
from ridgeline.analysis.factors import factors
from ridgeline.analysis.gap import LayerChange, differences, gain, layer_changes
from ridgeline.analysis.layer_costs import LayerCost
from ridgeline.cli.terminal import print_grid, say
from ridgeline.present import labels
from ridgeline.present.breakdown import PART_NAMES
from ridgeline.present.figures import interval
from ridgeline.present.sentences import WordedFinding, list_differences
from ridgeline.text import number

LAYERS_SHOWN = 6
# The factors whose key does not say enough.
FACTOR_NAMES = {
    "fill": "how full the device is",
    "kernels": "kernel efficiency",
    "work": "amount of work",
    "rest": "the rest",
}


def print_findings(findings: Sequence[WordedFinding]) -> None:
    for place, finding in enumerate(findings, 1):
        heading = f"{place}. {finding.cause} ({finding.status.replace('_', ' ')})"
        if finding.about:
            heading += f": {finding.about}"
        say()
        say(heading, "bold")
        say(finding.summary, indent=3)
        say(f"Next: {finding.advice}", indent=3)


def _print_title(details: ResultDetails) -> None:
    result = details.result
    parts = [labels.model_title(result), labels.device_label(result), labels.describe(result)]
    say(f"{result.short_id}: {', '.join(filter(None, parts))}", "bold")


# One result


def _slowest_layers(details: ResultDetails) -> list[LayerCost]:
    return sorted(details.costs, key=lambda cost: cost.time_ms, reverse=True)[:LAYERS_SHOWN]


def _layer_fields(cost: LayerCost) -> dict[str, Any]:
    return {"name": cost.layer.name, "kernel": cost.kernel, "time_ms": cost.time_ms, "floor_ms": cost.floor_ms or None}


def result_details(details: ResultDetails) -> dict[str, Any]:
    """Where a call's time goes, for JSON."""
    return {
        "call_ms": details.call_ms or None,
        "first_ms": details.result.first_ms,
        "breakdown_ms": asdict(break_down(details)),
        "layers": [_layer_fields(cost) for cost in _slowest_layers(details)],
    }


def _print_breakdown(details: ResultDetails) -> None:
    parts = asdict(break_down(details))
    rows = [[PART_NAMES[part], number(ms), f"{details.share(ms):.0%}"] for part, ms in parts.items() if ms]
    say()
    print_grid(["where it goes", "ms", "share"], rows, ["where it goes"])


def _print_slowest_layers(details: ResultDetails) -> None:
    rows = [
        [cost.layer.name, cost.kernel, number(cost.time_ms), number(cost.floor_ms or None)]
        for cost in _slowest_layers(details)
    ]
    if rows:
        say()
        print_grid(["slowest layers", "kernel", "ms", "floor ms"], rows, ["slowest layers", "kernel"])


def print_result_details(details: ResultDetails) -> None:
    result = details.result
    _print_title(details)
    if not details.call_ms:
        say("Its latency includes waiting, and the time of a call alone was not recorded.")
        return
    times = f"A call takes {number(details.call_ms)} ms of the device's time."
    if result.first_ms:
        times += f" The first call takes {number(result.first_ms)} ms, after {number(result.load_ms)} ms of loading."
    say(times)
    _print_breakdown(details)
    _print_slowest_layers(details)


# Two results


def _layers_adding_time(first: ResultDetails, second: ResultDetails) -> list[LayerChange]:
    """Those that take longer in the slower of the two."""
    changes = layer_changes(*slower_first(first, second))
    return [change for change in changes[:LAYERS_SHOWN] if change.time_ms > change.base_ms]


def pair_details(first: ResultDetails, second: ResultDetails) -> dict[str, Any]:
    """How many times as fast the first is as the second, and what makes that up, for JSON."""
    ratio = gain(first, second)
    return {
        "ratio": ratio.value,
        "ratio_low": ratio.low,
        "ratio_high": ratio.high,
        "differences": differences(first.result, second.result),
        "factors": factors(first, second).by_name(),
        "layers": [asdict(change) for change in _layers_adding_time(first, second)],
    }


def _print_factors(first: ResultDetails, second: ResultDetails) -> None:
    rows = [
        [FACTOR_NAMES.get(name, name), "unknown" if value is None else f"{number(value)}x"]
        for name, value in factors(first, second).by_name().items()
    ]
    say()
    print_grid(["factor", "ratio"], rows, ["factor"])


def _print_layers_adding_time(first: ResultDetails, second: ResultDetails) -> None:
    rows = [
        [change.name, number(change.base_ms), number(change.time_ms), change.kernels]
        for change in _layers_adding_time(first, second)
    ]
    if rows:
        columns = ["time added by", "faster ms/sample", "slower ms/sample", "slower's kernel"]
        say()
        print_grid(columns, rows, ["time added by", "slower's kernel"])


def print_pair_details(first: ResultDetails, second: ResultDetails) -> None:
    ratio = gain(first, second)
    bounds = f" ({interval(ratio.low, ratio.high)})" if ratio.low else ""
    differing = list_differences(differences(first.result, second.result))
    _print_title(first)
    _print_title(second)
    say(f"The first is {number(ratio.value)}x{bounds} as fast as the second.")
    say(f"They differ in: {differing or 'no recorded setting'}.")
    _print_factors(first, second)
    _print_layers_adding_time(first, second)
