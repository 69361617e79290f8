"""Findings, and the figures behind them, as text."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from ridgeline.analysis.details import ResultDetails
from ridgeline.analysis.findings import Finding
from ridgeline.analysis.gap import differences, factors, gain, layer_changes
from ridgeline.cli.terminal import print_grid, say
from ridgeline.present import labels
from ridgeline.present.figures import interval
from ridgeline.text import number

LAYERS_SHOWN = 6
PARTS = {"compute": "compute floor", "memory": "memory floor", "fallback": "CPU fallback"}
FACTORS = {
    "fill": "how full the device is",
    "kernels": "kernel efficiency",
    "work": "amount of work",
    "rest": "the rest",
}


def finding_fields(finding: Finding) -> dict[str, Any]:
    names = ("cause", "status", "summary", "evidence", "advice", "about", "result_ids")
    return {name: getattr(finding, name) for name in names}


def print_findings(findings: Sequence[Finding]) -> None:
    for index, finding in enumerate(findings, 1):
        say()
        say(
            f"{index}. {finding.cause} ({finding.status.replace('_', ' ')})"
            + (f": {finding.about}" if finding.about else ""),
            "bold",
        )
        say(finding.summary, indent=3)
        say(f"Next: {finding.advice}", indent=3)


def title(subject: ResultDetails) -> str:
    result = subject.result
    parts = [labels.model_title(result), labels.device_label(result), labels.describe(result)]
    return f"{result.short_id}: {', '.join(filter(None, parts))}"


def result_details(subject: ResultDetails) -> dict[str, Any]:
    slowest = sorted(subject.costs, key=lambda cost: -cost.time_ms)[:LAYERS_SHOWN]
    return {
        "call_ms": subject.call_ms,
        "first_ms": subject.result.first_ms,
        "breakdown_ms": subject.breakdown,
        "layers": [
            {
                "name": c.layer.name,
                "kernel": c.layer.kernel or c.layer.op,
                "time_ms": c.time_ms,
                "floor_ms": c.floor_ms or None,
            }
            for c in slowest
        ],
    }


def print_result_details(subject: ResultDetails) -> None:
    details, result = result_details(subject), subject.result
    first = (
        f" The first call takes {number(result.first_ms)} ms, after {number(result.load_ms)} ms of loading."
        if result.first_ms
        else ""
    )
    say(title(subject), "bold")
    say(f"A call takes {number(subject.call_ms)} ms of the device's time.{first}")
    say()
    parts = [
        [PARTS.get(name, name), number(ms), f"{subject.share(ms):.0%}"] for name, ms in subject.breakdown.items() if ms
    ]
    print_grid(["where it goes", "ms", "share"], parts, ["where it goes"])
    if details["layers"]:
        say()
        rows = [
            [row["name"], row["kernel"], number(row["time_ms"]), number(row["floor_ms"])] for row in details["layers"]
        ]
        print_grid(["slowest layers", "kernel", "ms", "floor ms"], rows, ["slowest layers", "kernel"])


def pair_details(subject: ResultDetails, other: ResultDetails) -> dict[str, Any]:
    ratio = gain(subject, other)
    slow, fast = (subject, other) if ratio.value < 1 else (other, subject)
    return {
        "ratio": ratio.value,
        "ratio_low": ratio.low,
        "ratio_high": ratio.high,
        "differences": differences(subject.result, other.result),
        "factors": factors(subject, other),
        "layers": [
            asdict(change) for change in layer_changes(slow, fast)[:LAYERS_SHOWN] if change.time_ms > change.base_ms
        ],
    }


def print_pair_details(subject: ResultDetails, other: ResultDetails) -> None:
    details = pair_details(subject, other)
    for side in (subject, other):
        say(title(side), "bold")
    bounds = f" ({interval(details['ratio_low'], details['ratio_high'])})" if details["ratio_low"] else ""
    say(f"The first is {number(details['ratio'])}x{bounds} as fast as the second.")
    listed = "; ".join(f"{name} ({first} against {second})" for name, (first, second) in details["differences"].items())
    say(f"They differ in: {listed or 'no recorded setting'}.")
    say()
    rows = [
        [FACTORS.get(name, name), "unknown" if value is None else f"{number(value)}x"]
        for name, value in details["factors"].items()
    ]
    print_grid(["factor", "ratio"], rows, ["factor"])
    if details["layers"]:
        say()
        added = [[c["name"], number(c["base_ms"]), number(c["time_ms"]), c["kernels"]] for c in details["layers"]]
        print_grid(
            ["time added by", "faster ms", "slower ms", "slower's kernel"], added, ["time added by", "slower's kernel"]
        )
