"""Results as tables."""

from collections import Counter
from collections.abc import Sequence

from ridgeline.analysis.compare import Metric, Standing, group, hardware_ratio, rank
from ridgeline.cli.terminal import print_grid, say
from ridgeline.present import labels
from ridgeline.records import Result, Trial
from ridgeline.sweeps.stopping import TIGHT
from ridgeline.text import counted, number

STOPS = {
    "tight": f"reached ±{TIGHT:.0%}",
    "budget": f"used up --budget before reaching ±{TIGHT:.0%}",
    "rounds": "ran the rounds asked for",
    "unfinished": "unfinished",
    "cancelled": "cut short",
    "search": "ran as often as the search needed",
}
# What the figures leave of 100 columns. Axes that need more share one column, which wraps.
AXES_WIDTH = 29


def interval(low: float | None, high: float | None, digits: int = 3) -> str:
    return "-" if low is None else f"{number(low, digits)}-{number(high, digits)}"


def error(value: float | None) -> str:
    return "-" if value is None else f"{value:.0e}".replace("e-0", "e-") if 0 < value < 0.001 else f"{value:.2g}"


def _marks(results: Sequence[Result], trials: Sequence[Trial], by: Metric) -> dict[str, str]:
    """`*` for a clear best, `=` for all that tie for it. Only results of one workload compete."""
    marks: dict[str, str] = {}
    for members in group((result for result in results if result.workload), lambda result: result.workload).values():
        standings = rank(members, trials, by)
        verdicts = {standing.verdict for standing in standings}
        if len(standings) > 1 and "unknown" not in verdicts:
            leaders = [standing.result.result_id for standing in standings if standing.verdict != "slower"]
            marks |= dict.fromkeys(leaders, "=" if "tie" in verdicts else "*")
    return marks


def _print_block(results: Sequence[Result], quickest: dict[str, str], busiest: dict[str, str]) -> None:
    axes = labels.varying(results) or ["batch"]
    first = results[0]
    shared = labels.describe(first, [name for name in labels.axes_of(first) if name not in axes])
    say(f"{labels.model_title(first)}: {labels.device_label(first)}", "bold")
    say(shared)
    values = [labels.axes_of(result) for result in results]
    merged = sum(1 + max(len(name), *(len(row.get(name, "")) for row in values)) for name in axes) > AXES_WIDTH
    rows = [
        [
            result.short_id,
            *([labels.describe(result, axes)] if merged else [labels.axes_of(result).get(name, "-") for name in axes]),
            f"{number(result.latency_ms)} {quickest.get(result.result_id, ' ')}",
            interval(result.latency_low_ms, result.latency_high_ms) if result.status == "ok" else result.status,
            f"{number(result.samples_per_s)} {busiest.get(result.result_id, ' ')}",
            number(result.first_ms),
            number(result.peak_memory_mb, 2),
            error(result.output_error),
            "-" if result.ceiling_share is None else f"{result.ceiling_share:.0%}",
        ]
        for result in results
    ]
    columns = ["latency ms", "95% interval", "samples/s", "first ms", "MB", "error", "roof"]
    print_grid(["result", *(["settings"] if merged else axes), *columns], rows, left=["result", "settings"])
    say()


def print_notes(results: Sequence[Result]) -> None:
    """Reasons and warnings, each said once, with the results that it applies to."""
    notes = [(f"{r.status}: {r.reason}", r) for r in results if r.reason]
    notes += [(warning, result) for result in results for warning in result.warnings]
    for text, members in group(notes, lambda note: note[0]).items():
        ids = [result.short_id for _, result in members]
        named = ", ".join(ids[:3]) + (f" and {len(ids) - 3} more" if len(ids) > 3 else "")
        say(f"{'All' if len(ids) == len(results) > 1 else named}: {text}", "yellow")


def print_results(results: Sequence[Result], trials: Sequence[Trial]) -> None:
    quickest, busiest = _marks(results, trials, "latency"), _marks(results, trials, "throughput")
    for members in group(
        results, lambda result: (result.model, result.model_sha256, result.device_id, result.source)
    ).values():
        _print_block(members, quickest, busiest)
    if quickest or busiest:
        say("* best   = tied for best: the interval of their ratio includes 1", "dim")
    if shares := [result.ceiling_share for result in results if result.ceiling_share is not None]:
        excess = " Over 100% means Winograd's method, or a machine that was slower when calibrated."
        beyond = excess if max(shares) > 1 else ""
        say(f"roof: the share reached of the ceiling that binds, compute or memory.{beyond}", "dim")
    if stops := Counter(result.stopped for result in results if result.stopped):
        told = "; ".join(f"{counted(count, 'point')} {STOPS.get(why, why)}" for why, count in stops.items())
        say(f"Sweep {results[0].sweep}: {told}.", "dim")
    print_notes(results)


def print_standings(standings: Sequence[Standing], by: Metric) -> None:
    results = [standing.result for standing in standings]
    axes = labels.varying(results) or ["batch", "threads"]
    several = len({result.device_id for result in results}) > 1
    say(
        f"{labels.model_title(results[0])}, by {by}" + ("" if several else f": {labels.device_label(results[0])}"),
        "bold",
    )
    rows = [
        [
            row.result.short_id,
            (f"{labels.device_label(row.result)}: " if several else "") + labels.describe(row.result, axes),
            number(row.result.latency_ms),
            number(row.result.samples_per_s),
            f"{number(row.speed.value)}x",
            interval(row.speed.low, row.speed.high),
            row.verdict,
        ]
        for row in standings
    ]
    what = "device at its best" if several else "settings"
    columns = ["result", what, "latency ms", "samples/s", "speed", "95% interval", "verdict"]
    print_grid(columns, rows, left=["result", what, "verdict"])
    best = results[0]
    for other in results[1:] if several else []:
        if (hardware := hardware_ratio(best, other)) and best.samples_per_s and other.samples_per_s:
            gap = best.samples_per_s / other.samples_per_s
            say(
                f"{best.short_id} has {number(gap)}x the throughput of {other.short_id}: their ceilings account for "
                f"{number(hardware)}x, and how well each is used for {number(gap / hardware)}x."
            )
