"""A recommendation as text."""

from ridgeline.analysis.choice import Assessment, Recommendation
from ridgeline.cli.terminal import print_grid, say
from ridgeline.present import labels
from ridgeline.present.choices import word_misses, word_notes
from ridgeline.present.figures import error
from ridgeline.present.snippets import snippet
from ridgeline.sweeps.spec import Goal
from ridgeline.text import number, printable


def _print_choice(label: str, found: Assessment, goal: Goal) -> None:
    result = found.result
    say(f"{label}: {labels.model_title(result)}, {labels.device_label(result)} ({result.short_id})", "bold")
    how = (
        ", modelled with batch filling and queueing"
        if found.modelled
        else f" under {result.arrivals} arrivals"
        if result.offered_rate
        else ""
    )
    latency = f"; p{goal.percentile:g} latency {number(found.latency_ms)} ms{how}" if found.latency_ms else ""
    say(labels.describe(result), indent=2)
    checked = "" if result.output_error is None else f"; output error {error(result.output_error)}"
    say(f"{number(result.samples_per_s)} samples/s{latency}{checked}", indent=2)
    for note in [*(f"It misses: {sentence}." for sentence in word_misses(found)), *word_notes(found), *result.warnings]:
        say(note, "yellow", indent=2)


def print_recommendation(chosen: Recommendation, goal: Goal, fresh: Assessment | None = None) -> None:
    if not chosen.best:
        say("Nothing fits." if chosen.nearest_miss else "There is no result with right outputs and a known throughput.")
    shown = {
        "Best": chosen.best,
        "Measured afresh": fresh,
        "Runner-up": chosen.runner_up,
        "Nearest miss": chosen.nearest_miss,
    }
    for label, found in shown.items():
        if found:
            _print_choice(label, found, goal)
    if chosen.tied:
        say("The two are tied within their intervals.", indent=2)
    if len(front := [found.result for found in chosen.pareto]) > 1:
        axes, several = labels.varying(front), len({result.device_id for result in front}) > 1
        rows = [
            [
                r.short_id,
                (f"{labels.device_label(r)}: " if several else "") + labels.describe(r, axes),
                number(f.latency_ms),
                number(r.samples_per_s),
                "yes" if f.fits else "no",
            ]
            for f, r in zip(chosen.pareto, front, strict=True)
        ]
        say()
        print_grid(
            ["Pareto front", "settings", "latency ms", "samples/s", "fits"], rows, ["Pareto front", "settings", "fits"]
        )
    if chosen.best:
        print("", *map(printable, snippet(chosen.best.result)), sep="\n")
