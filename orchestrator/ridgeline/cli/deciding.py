"""Commands that say why, and what to do."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

from ridgeline.cli.options import Arrivals, Json, MaxError, MaxLatency, MaxMemory, Percentile, Rate, Sweep
from ridgeline.errors import RidgelineError

if TYPE_CHECKING:
    from ridgeline.analysis.choice import Assessment, Recommendation
    from ridgeline.analysis.details import ResultDetails
    from ridgeline.experiments import Experiments
    from ridgeline.lab.interface import Lab
    from ridgeline.sweeps.spec import Goal

EXIT_CODES = {"pass": 0, "regression": 1, "cannot_tell": 3, "not_comparable": 3}


def _timed(lab: Lab, experiments: Experiments, result_id: str) -> ResultDetails:
    subject = experiments.details_of(lab.result(result_id))
    if not subject.call_ms:
        raise RidgelineError(
            f"{result_id} has no times to explain. It is {subject.result.status}: {subject.result.reason}"
        )
    return subject


def explain(
    subject: Annotated[str | None, typer.Argument(metavar="SWEEP|RESULT_ID", help="Default: the latest sweep.")] = None,
    vs: Annotated[str | None, typer.Option(metavar="RESULT_ID", help="Explain the gap to this result.")] = None,
    confirm: Annotated[
        bool, typer.Option("--confirm", help="Run the paired experiment behind each suspicion.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Say why the numbers are what they are."""
    from ridgeline.analysis.causes import diagnose
    from ridgeline.analysis.explain import explain_pair, explain_sweep
    from ridgeline.analysis.gap import gain, metric_for
    from ridgeline.cli import findings as shown
    from ridgeline.cli.terminal import notice, print_json, progress, say
    from ridgeline.experiments import Experiments
    from ridgeline.lab.interface import connect

    sides: list[ResultDetails] = []
    with connect(notice) as lab, progress(quiet=not confirm) as update:
        experiments, faster = Experiments(lab, update), None
        if subject and subject.startswith("res_"):
            sides = [_timed(lab, experiments, result_id) for result_id in filter(None, (subject, vs))]
        elif vs:
            raise RidgelineError("--vs compares two results. Give an id from `ridgeline results` on each side.")
        if len(sides) == 2:
            if not metric_for(sides[0].result, sides[1].result):
                raise RidgelineError("One has only a latency and the other only a rate, so they cannot be compared.")
            found, faster = explain_pair(*sides), sides[gain(sides[0], sides[1]).value < 1]
        else:
            found = diagnose(sides[0]) if sides else explain_sweep(lab.results(subject), experiments.details_of)
        found = experiments.confirm(found, faster) if confirm else found
    if as_json:
        details = shown.pair_details(*sides) if len(sides) == 2 else shown.result_details(*sides) if sides else {}
        print_json({"findings": [shown.finding_fields(finding) for finding in found]} | details)
        return
    if sides:
        shown.print_pair_details(*sides) if len(sides) == 2 else shown.print_result_details(*sides)
    shown.print_findings(found)
    if not found:
        say("There is no successful result to explain.")


def _fields(found: Assessment | None) -> dict[str, Any] | None:
    if found is None:
        return None
    misses = [sentence for sentence, _ in found.misses.values()]
    judged = {"judged_latency_ms": found.latency_ms, "modelled": found.modelled, "misses": misses, "notes": found.notes}
    return vars(found.result) | judged


def _print_choice(label: str, found: Assessment, goal: Goal) -> None:
    from ridgeline.cli.tables import error
    from ridgeline.cli.terminal import say
    from ridgeline.present import labels
    from ridgeline.text import number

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
    for note in [*(f"It misses: {sentence}." for sentence, _ in found.misses.values()), *found.notes, *result.warnings]:
        say(note, "yellow", indent=2)


def print_recommendation(chosen: Recommendation, goal: Goal, fresh: Assessment | None = None) -> None:
    from ridgeline.cli.terminal import print_grid, say
    from ridgeline.present import labels
    from ridgeline.present.snippets import snippet
    from ridgeline.text import number, printable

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


def recommend(
    context: typer.Context,
    sweep: Sweep = None,
    max_latency_ms: MaxLatency = None,
    percentile: Percentile = None,
    max_memory_mb: MaxMemory = None,
    max_error: MaxError = None,
    rate: Rate = None,
    arrivals: Arrivals = None,
    confirm: Annotated[
        bool, typer.Option("--confirm", help="Measure the winner afresh, under real load if --rate is given.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Choose the best device and settings under limits."""
    from ridgeline.cli.terminal import notice, print_json, progress
    from ridgeline.experiments import Experiments
    from ridgeline.lab.interface import connect
    from ridgeline.present.snippets import snippet
    from ridgeline.sweeps.spec import Goal, parse

    goal = parse(Goal, {name: context.params[name] for name in Goal.model_fields if context.params[name] is not None})
    with connect(notice) as lab, progress(quiet=not confirm) as update:
        experiments, results = Experiments(lab, update), lab.results(sweep)
        chosen = experiments.recommend(results, goal)
        fresh = experiments.measure_afresh(chosen.best.result, goal) if confirm and chosen.best else None
    if len({result.workload for result in results}) > 1:
        notice("This sweep has several models or input sizes, and they compete here: the smallest will tend to win.")
    if as_json:
        named = {
            "best": chosen.best,
            "runner_up": chosen.runner_up,
            "nearest_miss": chosen.nearest_miss,
            "confirmed": fresh,
        }
        code = "\n".join(snippet(chosen.best.result)) if chosen.best else None
        print_json(
            {name: _fields(found) for name, found in named.items()}
            | {"pareto": [*map(_fields, chosen.pareto)], "tied": chosen.tied, "code": code}
        )
    else:
        print_recommendation(chosen, goal, fresh)
    raise typer.Exit(0 if chosen.best and (fresh is None or fresh.fits) else 1)


def check(
    baseline: Annotated[str, typer.Argument(metavar="BASELINE", help="A sweep's name or id.")],
    model: Annotated[
        str | None, typer.Option("--model", metavar="MODEL", help="Replay with this model in place of the baseline's.")
    ] = None,
    threshold: Annotated[float, typer.Option(min=0.1, max=1000, help="The slowdown that counts, in percent.")] = 7,
    rounds: Annotated[int | None, typer.Option(min=1, max=1000, help="Trials of each point. Default: 12.")] = None,
    as_json: Json = False,
) -> None:
    """Replay a sweep, and say whether it has become slower."""
    from ridgeline.cli.terminal import notice, print_json, progress, say
    from ridgeline.experiments import Experiments
    from ridgeline.lab.interface import connect
    from ridgeline.present import labels

    with connect(notice) as lab, progress() as update:
        old = {result.result_id: result for result in lab.results(baseline)}
        checked = Experiments(lab, update).check(baseline, model, threshold / 100, rounds)
    if as_json:
        print_json(checked)
    else:
        axes = labels.varying(list(old.values())) or ["batch"]
        for judgement in checked.judgements:
            result = old[judgement.baseline_id]
            say(
                f"{judgement.verdict.replace('_', ' ')}: {result.model}, {labels.device_label(result)}, "
                f"{labels.describe(result, axes)}",
                "bold",
            )
            say(judgement.reason, indent=2)
        changes = list(dict.fromkeys(change for judgement in checked.judgements for change in judgement.changes))
        say("Changed since the baseline:" if changes else "No driver, runtime, environment or kernel has changed.")
        for change in changes:
            say(change, indent=2)
        say(f"Verdict: {checked.verdict.replace('_', ' ')}. The replay is the sweep {checked.sweep}.", "bold")
    raise typer.Exit(EXIT_CODES[checked.verdict])
