"""A recommendation as text."""

from collections.abc import Sequence

from ridgeline.analysis.choice import Assessment, Recommendation
from ridgeline.cli.terminal import print_grid, say
from ridgeline.present import labels
from ridgeline.present.choices import word_misses, word_notes
from ridgeline.present.figures import error
from ridgeline.present.snippets import snippet
from ridgeline.sweeps.spec import Goal
from ridgeline.text import number, printable


def _latency_basis(found: Assessment) -> str:
    if found.modelled:
        return ", modelled with batch filling and queueing"
    if found.result.offered_rate:
        return f" under {found.result.arrivals} arrivals"
    return ""


def _figures(found: Assessment, goal: Goal) -> str:
    figures = [f"{number(found.result.samples_per_s)} samples/s"]
    if found.latency_ms:
        figures.append(f"p{goal.percentile:g} latency {number(found.latency_ms)} ms{_latency_basis(found)}")
    if found.result.output_error is not None:
        figures.append(f"output error {error(found.result.output_error)}")
    return "; ".join(figures)


def _print_choice(label: str, found: Assessment, goal: Goal) -> None:
    result = found.result
    say(f"{label}: {labels.model_title(result)}, {labels.device_label(result)} ({result.short_id})", "bold")
    say(labels.describe(result), indent=2)
    say(_figures(found, goal), indent=2)
    misses = [f"It misses: {sentence}." for sentence in word_misses(found)]
    for note in [*misses, *word_notes(found), *result.warnings]:
        say(note, "yellow", indent=2)


def _print_pareto_front(front: Sequence[Assessment]) -> None:
    axes = labels.varying([found.result for found in front])
    several_devices = len({found.result.device_id for found in front}) > 1
    rows = []
    for found in front:
        result = found.result
        settings = labels.describe(result, axes)
        if several_devices:
            settings = f"{labels.device_label(result)}: {settings}"
        fits = "yes" if found.fits else "no"
        rows.append([result.short_id, settings, number(found.latency_ms), number(result.samples_per_s), fits])
    say()
    columns = ["Pareto front", "settings", "latency ms", "samples/s", "fits"]
    print_grid(columns, rows, left=["Pareto front", "settings", "fits"])


def print_recommendation(chosen: Recommendation, goal: Goal, fresh: Assessment | None = None) -> None:
    if not chosen.best:
        say("Nothing fits." if chosen.nearest_miss else "There is no result with right outputs and a known capacity.")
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
    if len(chosen.pareto) > 1:
        _print_pareto_front(chosen.pareto)
    if chosen.best:
        print()
        for line in snippet(chosen.best.result):
            print(printable(line))
