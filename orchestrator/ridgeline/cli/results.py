"""Prints what a sweep measured, its results or its ceilings, and the verdicts on them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ridgeline.cli.terminal import print_data, print_json, print_table, say, say_all
from ridgeline.core.records import CeilingRow, Result, Trial
from ridgeline.core.rows import as_table
from ridgeline.decide.capacity import Fleet
from ridgeline.decide.comparable import by_work, recipe_caveat
from ridgeline.decide.remarks import Doubt
from ridgeline.lab.interface import Lab
from ridgeline.stats.compare import group
from ridgeline.stats.roofline import Roof
from ridgeline.views import labels
from ridgeline.views.ceilings import best_ceilings, ceiling_table, throttling
from ridgeline.views.choices import word
from ridgeline.views.results import (
    about_other_work,
    brief_table,
    full_tables,
    legends,
    marks_legend,
    marks_of,
    notes,
    stop_reasons,
)
from ridgeline.views.table import Table
from ridgeline.views.verdicts import WordedVerdict, between_models, how_sure

if TYPE_CHECKING:
    from ridgeline.views.answers.optimize import Build, Optimization


def _block_of(result: Result) -> tuple[object, ...]:
    return result.model, result.model_sha256, result.device_id, result.source, result.kind


def doubted_for_other_work(verdicts: Sequence[WordedVerdict]) -> bool:
    return any(verdict.doubt == Doubt.OTHER_WORK.name.lower() for verdict in verdicts)


def print_results(
    results: Sequence[Result], trials: Sequence[Trial], verbose: bool = False, verdicts: Sequence[WordedVerdict] = ()
) -> None:
    """Unless `verbose`, other work is told of once: here, or by one of the `verdicts` that will follow."""
    marks = marks_of(results, trials)
    for place, block in enumerate(group(results, _block_of).values()):
        first, axes = block[0], labels.varying(block) or ["batch"]
        shared = labels.describe(first, labels.telling(first, axes))
        say_all([""] * bool(place))
        say("; ".join(filter(None, [f"{labels.model_title(first)}: {labels.device_label(first)}", shared])), "bold")
        for table in full_tables(block, axes, marks) if verbose else [brief_table(block, axes, marks)]:
            print_table(table)
    say_all(marks_legend(marks), "dim")
    if verbose:
        say_all([*legends(results), *stop_reasons(results), *how_sure(results, trials)], "dim")
    say_all(between_models(results, trials))
    left_out = set() if verbose else about_other_work(trials)
    say_all([*map(word, filter(None, map(recipe_caveat, by_work(results)))), *notes(results, left_out)], "yellow")
    if left_out and not doubted_for_other_work(verdicts):
        say("Other work was running, so these times may be longer than on a quiet machine.", "yellow")


def show_results(
    lab: Lab,
    sweep: str | None,
    as_json: bool,
    as_csv: bool = False,
    verbose: bool = False,
    verdicts: Sequence[WordedVerdict] = (),
) -> None:
    found = lab.results(sweep)
    if print_data(as_table(Result, found), as_json, as_csv):
        return
    if not found:
        say("No trial of this sweep has finished.")
    print_results(found, lab.trials([result.result_id for result in found]), verbose, verdicts)
    if any(result.ladder for result in found):
        say("An optimization's last rows are its fresh measurement. For its ladder: ridgeline watch", "dim")


def print_ceilings(measured: Sequence[CeilingRow], current: Sequence[CeilingRow]) -> None:
    for device_id, ceilings in group(measured, lambda ceiling: ceiling.device_id).items():
        device, *columns = ceiling_table(ceilings, current).columns
        say(device.cells[0].text, "bold")
        print_table(Table(columns))
        say_all(throttling(ceilings))
        if best := best_ceilings(Roof(current, device_id)):
            say(f"Device's best: {best}.")
    if any(ceiling.under_load and not ceiling.current for ceiling in measured):
        say("The machine was busy or on battery, so earlier quiet ceilings were kept.", "yellow")


def show_ceilings(lab: Lab, sweep: str | None, as_json: bool) -> None:
    if as_json:
        print_json(lab.ceilings(sweep))
    else:
        print_ceilings(lab.ceilings(sweep), lab.ceilings())


def print_verdict(verdict: WordedVerdict, named: bool = False) -> None:
    """With `named`, it says which work it is for."""
    if named:
        say(verdict.about)
    say(f"Verdict: {verdict.summary}", "bold")
    say(" ".join(filter(None, [verdict.confidence, verdict.next_step])), "yellow" if verdict.next_step else "")


def print_verdicts(verdicts: Sequence[WordedVerdict]) -> None:
    for verdict in verdicts:
        say()
        print_verdict(verdict, named=len(verdicts) > 1)


def verdict_fields(verdict: WordedVerdict) -> dict[str, Any]:
    """Results are given by their ids."""
    fields = vars(verdict) | {"choice": verdict.choice.result_id if verdict.choice else None}
    for name in ("ties", "unsettled", "passed_over", "lost"):
        fields[name] = [result.result_id for result in getattr(verdict, name)]
    return fields


def fields_but(record: object, *names: str) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if name not in names}


def fleet_fields(fleet: Fleet) -> dict[str, Any]:
    where = {name: getattr(fleet.result, name) for name in ("result_id", "machine", "device")}
    return where | fields_but(fleet, "result", "considered")


def _build_fields(build: "Build") -> dict[str, Any]:
    speedup = build.speedup
    return {
        "machine": build.machine,
        "device": build.device,
        "result_id": build.result.result_id,
        "baseline_result_id": build.baseline.result_id,
        "speedup": speedup and speedup.value,
        "speedup_low": speedup and speedup.low,
        "speedup_high": speedup and speedup.high,
        "folder": build.folder and str(build.folder),
        "steps": [vars(step) for step in build.steps],
        **{name: getattr(build, name) for name in ("fits", "finished", "summary")},
    }


def show_builds(found: "Optimization", as_json: bool) -> None:
    if as_json:
        print_json({"sweep": found.sweep, "builds": list(map(_build_fields, found.builds))})
        return
    if not found.builds:
        say("No trial has finished.")
    for place, build in enumerate(found.builds):
        say_all([""] * bool(place))
        say(build.title, "bold")
        print_table(build.table)
        total, *rest = build.summary
        say()
        say(total, "bold")
        say(" ".join(rest))
        say_all(build.result.warnings, "yellow")
        if build.lost:
            say("Not kept:", "dim")
            say_all(build.lost, "dim", indent=2)
        if build.folder:
            say(f"Saved in {build.folder}. Its run.py has predict(requests).")
