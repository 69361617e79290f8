"""The commands that take limits: `recommend`, `check` and `report`."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ridgeline.cli.options import (
    By,
    Column,
    Json,
    Preprocess,
    Sweep,
    Tokenizer,
    Verbose,
    WithSamples,
    given,
    with_flags,
)
from ridgeline.cli.results import doubted_for_other_work, fields_but, fleet_fields, print_verdict, verdict_fields
from ridgeline.cli.terminal import notice, print_json, print_table, progress, say, say_all, write_output
from ridgeline.core.errors import RidgelineError
from ridgeline.core.files import OutputKind, check_output
from ridgeline.core.limits import LIMIT_FLAGS, QUALITY_LIMITS, RATE, Limits
from ridgeline.core.metrics import LATENCY
from ridgeline.core.records import Trial
from ridgeline.core.text import number
from ridgeline.decide.capacity import HighestRate
from ridgeline.decide.remarks import CheckStatus
from ridgeline.lab.connect import connect
from ridgeline.lab.interface import HIGHEST
from ridgeline.stats.gap import ranked_by
from ridgeline.views import labels
from ridgeline.views.answers.recommend import Recommendation
from ridgeline.views.choices import WordedAssessment, word_cost, word_figures
from ridgeline.views.results import about_other_work
from ridgeline.views.standings import fleet_table, pareto_table

if TYPE_CHECKING:
    from ridgeline.views.answers.check import Check

CANNOT_TELL = 3
EXIT_CODES = {CheckStatus.PASS: 0, CheckStatus.REGRESSION: 1}
RATE_OR_HIGHEST = replace(RATE, help=f"{RATE.help} `{HIGHEST}` finds and measures the highest.")


def _print_choice(label: str, found: WordedAssessment, limits: Limits) -> None:
    result = found.result
    say(f"{label}: {labels.model_title(result)}, {labels.device_label(result)} ({result.short_id})", "bold")
    say(labels.describe(result), indent=2)
    is_at_capacity = not limits.rate and not result.paced
    cost = f", {word_cost(result)}" if result.cost_per_million and is_at_capacity else ""
    say(word_figures(result, found, limits, in_full=True) + cost, indent=2)
    misses = [f"It misses: {sentence}." for sentence in found.misses]
    say_all([*misses, *found.notes, *result.warnings], "yellow", indent=2)


def _word_rate(found: HighestRate) -> str:
    rate = f"{number(found.rate)} samples/s"
    if not found.measured:
        return f"Modelled, {found.result.short_id} meets the latency limit up to {rate}. --rate max measures that."
    above = f"{number(found.failed_at)} did not" if found.failed_at else "no higher one was tried"
    return f"The highest rate that {found.result.short_id} passed under a real load is {rate}; {above}."


def _print_recommendation(chosen: Recommendation, trials: Sequence[Trial], named: bool, verbose: bool) -> None:
    """With `named`, its verdict says which work it is for."""
    shown = {
        "Best": chosen.best,
        "Measured afresh": chosen.confirmed,
        "Runner-up": chosen.runner_up,
        "Nearest miss": chosen.nearest_miss,
    }
    print_verdict(chosen.verdict, named)
    say_all(chosen.left_out, "yellow")
    if chosen.fleets:
        say()
        print_table(fleet_table(chosen.fleets))
    for label, found in shown.items():
        if found and (verbose or found is chosen.confirmed):
            say()
            _print_choice(label, found, chosen.limits)
    if chosen.best and not verbose and not chosen.confirmed:
        best = chosen.best.result
        if not chosen.fleets:  # whose table has said it
            say(f"{labels.model_title(best)}: {labels.device_label(best)}; {labels.describe(best)}", "dim")
        of_other_work = about_other_work(trials) if doubted_for_other_work([chosen.verdict]) else ()
        say_all([warning for warning in best.warnings if warning not in of_other_work], "yellow")
    if chosen.highest_rate:
        say()
        say(_word_rate(chosen.highest_rate))
    if verbose and len(chosen.pareto) > 1:
        say()
        print_table(pareto_table(chosen.pareto, chosen.best))
    if chosen.saved and chosen.best:
        from ridgeline.deploy.runtimes import right_on

        say()
        if cpus := right_on(chosen.best.result):
            say(f"Its file is right on {cpus}.")
        say(f"Saved in {chosen.saved}. To run it: python {shlex.quote(str(chosen.saved / 'run.py'))}")
    elif verbose and chosen.code and chosen.fits:
        print(f"\n{chosen.code}")


def _fields(found: WordedAssessment | None) -> dict[str, Any] | None:
    if found is None:
        return None
    return vars(found.result) | {"judged_latency_ms": found.latency_ms} | fields_but(found, "result", "latency_ms")


def _exit_code(chosen: Recommendation) -> int:
    """The gravest, over all the models and sizes."""
    every = [chosen, *chosen.others]
    if not all(each.fits for each in every):
        return 1
    return CANNOT_TELL if any(each.confirmed and each.confirmed.tail_passes is False for each in every) else 0


def _document(chosen: Recommendation) -> dict[str, Any]:
    document = fields_but(chosen, "limits", "fits")
    for name in ("best", "runner_up", "nearest_miss", "confirmed"):
        document[name] = _fields(document[name])
    if rate := chosen.highest_rate:
        document["highest_rate"] = {"result_id": rate.result.result_id} | fields_but(rate, "result")
    return document | {
        "verdict": verdict_fields(chosen.verdict),
        "pareto": list(map(_fields, chosen.pareto)),
        "saved": chosen.saved and str(chosen.saved),
        "fleets": list(map(fleet_fields, chosen.fleets)),
        "others": list(map(_document, chosen.others)),
    }


@with_flags((LIMIT_FLAGS | {RATE.name: RATE_OR_HIGHEST}).values())
def recommend(
    sweep: Sweep = None,
    *,
    by: By = "speed",
    confirm: Annotated[
        bool, typer.Option("--confirm", help="Measure the winner afresh, under real load if --rate is given.")
    ] = False,
    save: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Write the winner's file, its settings and a run.py.")
    ] = None,
    with_samples: WithSamples = False,
    verbose: Verbose = False,
    as_json: Json = False,
    **limits: Any,
) -> None:
    """Choose the best device and settings under limits."""
    measures = confirm or save is not None or limits["rate"] == HIGHEST
    with connect(notice) as lab, progress(quiet=not measures) as update:
        chosen = lab.recommend(
            sweep, by=by, confirm=confirm, save=save, with_samples=with_samples, on_progress=update, **limits
        )
        results = lab.results(sweep)
        trials = lab.trials([each.best.result.result_id for each in (chosen, *chosen.others) if each.best])
    if all(ranked_by(result) == LATENCY for result in results):
        notice("A sweep with --rate or --idle-ms does not measure capacity, so its results compete in latency alone.")
    if as_json:
        print_json(_document(chosen))
    else:
        for place, each in enumerate([chosen, *chosen.others]):
            say_all([""] * bool(place))
            _print_recommendation(each, trials, bool(chosen.others), verbose)
    if chosen.saved and chosen.best and chosen.others:
        notice(f"Only {chosen.best.result.short_id} was saved. To save another model or size, sweep it alone.")
    if save and not chosen.saved:
        notice("Nothing fits, so nothing was saved.")
    raise typer.Exit(_exit_code(chosen))


def _print_check(checked: "Check", verbose: bool) -> None:
    title = f"{checked.model or 'The replay'} against {checked.baseline}"
    say(": ".join(filter(None, [title, checked.table.shared])), "bold")
    print_table(checked.table)
    say_all(checked.notes, "yellow")
    if verbose:
        for judgement in checked.judgements:
            say(judgement.point)
            say(judgement.reason, indent=2)
        say(f"Changed since the baseline: {'; '.join(checked.changes) or 'nothing that is recorded'}.")
        say(f"The replay is the sweep {checked.sweep}.")
    say()
    passed = f" No point is over {checked.threshold:g}% slower." if checked.passed else ""
    say(f"Verdict: {checked.verdict.replace('_', ' ')}.{passed}", "bold")
    say_all(checked.summary)


@with_flags(QUALITY_LIMITS.values())
def check(
    baseline: Annotated[str, typer.Argument(metavar="BASELINE", help="A sweep's name or id.")],
    model: Annotated[
        str | None, typer.Option("--model", metavar="MODEL", help="Replay with this model in place of the baseline's.")
    ] = None,
    baseline_model: Annotated[
        str | None,
        typer.Option("--baseline-model", metavar="MODEL", help="The baseline's own file, for a lab that imported it."),
    ] = None,
    input: Annotated[
        list[str] | None, typer.Option(metavar="[NAME=]FILE", help="Samples in place of the baseline's. Repeatable.")
    ] = None,
    tokenizer: Tokenizer = None,
    preprocess: Preprocess = None,
    column: Column = None,
    labels: Annotated[
        str | None, typer.Option(metavar="FILE", help="The class or the transcript of each sample.")
    ] = None,
    *,
    new_outputs: Annotated[
        bool, typer.Option("--new-outputs", help="The outputs are meant to differ, as after retraining.")
    ] = False,
    threshold: Annotated[float, typer.Option(min=0.1, max=1000, help="The slowdown that counts, in percent.")] = 7,
    rounds: Annotated[int | None, typer.Option(min=1, max=1000, help="Trials of each point. Default: 12.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Also write Markdown, for a pull request.")
    ] = None,
    verbose: Verbose = False,
    as_json: Json = False,
    **limits: Any,
) -> None:
    """Replay a sweep, and say whether it has become slower or its outputs have changed."""
    to_stdout = str(output) == "-"
    if to_stdout and as_json:
        raise RidgelineError("--json and --output - both want standard output. Give --output a file.")
    if output and (output.is_dir() or not output.parent.is_dir()):  # better now than after minutes of measuring
        raise RidgelineError(f"{output}, given with --output, is not a file in a folder that exists.")
    if output and not to_stdout:
        check_output(output, OutputKind.CHECK)
    with connect(notice) as lab, progress() as update:
        checked = lab.check(
            baseline,
            model,
            baseline_model=baseline_model,
            **given({"input": input, "column": column}),
            tokenizer=tokenizer,
            preprocess=preprocess,
            labels=labels,
            new_outputs=new_outputs,
            threshold=threshold,
            rounds=rounds,
            on_progress=update,
            **limits,
        )
    if as_json:
        print_json(fields_but(checked, "summary", "table"))
    elif not to_stdout:
        _print_check(checked, verbose)
    if output:
        write_output(output, [checked.markdown().encode()])
    raise typer.Exit(EXIT_CODES.get(checked.verdict, CANNOT_TELL))


@with_flags(LIMIT_FLAGS.values())
def report(
    sweeps: Annotated[list[str] | None, typer.Argument(metavar="[SWEEP]...", help="Default: your latest.")] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="FILE.html, or a short FILE.md.")
    ] = Path("report.html"),
    *,
    by: By = "speed",
    **limits: str | None,
) -> None:
    """Write one offline page: the verdict under your limits, findings, charts and every result."""
    from ridgeline.views.answers.report import is_markdown

    as_markdown = is_markdown(output)
    with connect() as lab:
        built = lab.report(*sweeps or [], by=by, **limits)
    write_output(output, [(built.markdown() if as_markdown else built.html()).encode()])
