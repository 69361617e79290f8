"""Say why the numbers are what they are."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer

from ridgeline.cli.options import Json, Verbose
from ridgeline.cli.results import print_verdicts, verdict_fields
from ridgeline.cli.terminal import notice, print_json, print_table, progress, say, say_all
from ridgeline.core.records import Result
from ridgeline.core.text import counted, number
from ridgeline.explain.engine import terms_of
from ridgeline.explain.findings import UNEXPLAINED, Kind
from ridgeline.explain.rules.machine import CONTENTION
from ridgeline.lab.connect import connect
from ridgeline.views import labels
from ridgeline.views.answers.explain import CallTimes, Explanation, Gap, SlowLayer
from ridgeline.views.choices import list_differences
from ridgeline.views.figures import times
from ridgeline.views.sentences import BEATS_ITS_FLOOR, HAS_NO_FLOOR, WordedFinding, visible_parts
from ridgeline.views.table import Cell, Column, Table, numbers, shares, words

FINDINGS_SHOWN = 3
# The factors whose key does not say enough.
FACTOR_NAMES = {
    "fill": "use of cores and caches",
    "kernels": "kernel efficiency",
    "work": "amount of work",
    "rest": "the rest",
}


def print_findings(findings: Sequence[WordedFinding]) -> None:
    for place, finding in enumerate(findings, 1):
        about = f": {finding.about}" if finding.kind == Kind.CAUSE else f" ({finding.about})"
        say()
        say(f"{place}. {finding.title}{about if finding.about else ''}", "bold")
        say(finding.summary, indent=3)
        say(f"Next: {finding.advice}", indent=3)


def _print_title(result: Result) -> None:
    parts = [labels.model_title(result), labels.device_label(result), labels.describe(result)]
    say(f"{result.short_id}: {', '.join(filter(None, parts))}", "bold")


def _print_columns(*columns: Column) -> None:
    if columns[0].cells:
        say()
        print_table(Table(columns))


def _floor(layer: SlowLayer) -> Cell:
    return Cell(f"{number(layer.floor_ms)} (beaten)" if layer.beats_floor else number(layer.floor_ms), layer.floor_ms)


def _print_layers(call: CallTimes) -> None:
    result, layers = call.result, call.layers
    names = words("slowest layers", [layer.label for layer in layers])
    kernels = words("kernel", [layer.kernel for layer in layers])
    floors = Column("floor ms", list(map(_floor, layers)), is_figure=True)
    _print_columns(names, kernels, numbers("ms", [layer.time_ms for layer in layers]), floors)
    if result.first_ms and not terms_of(result).has_phases:  # or else the first call was of another phase
        loading = f", after {number(result.load_ms)} ms of loading" if result.load_ms else ""
        say(f"The first call takes {number(result.first_ms)} ms{loading}.")


def print_call_times(call: CallTimes, verbose: bool) -> None:
    result = call.result
    _print_title(result)
    if not call.call_ms:
        say("Its latency includes waiting, and the time of a call alone was not recorded.")
        return
    mean, median = number(call.call_ms), number(result.latency_ms)
    is_one_at_a_time = (result.streams or 1) == 1 and not result.paced
    differs = is_one_at_a_time and result.latency_ms and mean != median
    on_average = f" on average, and {median} at the median" if differs else " of the device's time"
    say(f"A {result.kind.call} takes {mean} ms{on_average}.")
    parts_ms = visible_parts(call.breakdown_ms)
    _print_columns(
        words("where it goes", parts_ms),
        numbers("ms", parts_ms.values()),
        shares("share", [time_ms / call.call_ms for time_ms in parts_ms.values()]),
    )
    if verbose:
        _print_layers(call)
    if not call.floor_ms:
        say(HAS_NO_FLOOR, "dim")
    if (call.floor_ms or 0) > call.call_ms or (verbose and any(layer.beats_floor for layer in call.layers)):
        say(BEATS_ITS_FLOOR, "dim")


def _print_gap(gap: Gap, findings: Sequence[WordedFinding], verbose: bool) -> None:
    _print_title(gap.first)
    _print_title(gap.second)
    if verbose or not any("ratio" in finding.evidence for finding in findings[:FINDINGS_SHOWN]):
        say(f"The first is {times(gap.ratio)} as fast as the second.")
    if verbose:
        say(f"They differ in: {list_differences(gap.differences) or 'no recorded setting'}.")
    _print_columns(
        words("factor", [FACTOR_NAMES.get(name, name) for name in gap.explaining_factors]),
        numbers("first's speed over second's", gap.explaining_factors.values(), form="{}x"),
    )
    if verbose or not gap.explaining_factors:
        names, kernels = [layer.name for layer in gap.layers], [layer.kernels for layer in gap.layers]
        _print_columns(
            words("time added by", names),
            numbers("faster ms/sample", [layer.base_ms for layer in gap.layers]),
            numbers("slower ms/sample", [layer.time_ms for layer in gap.layers]),
            words("slower's kernel", kernels),
        )


def _is_in_the_breakdown(finding: WordedFinding) -> bool:
    return finding.cause == UNEXPLAINED and finding.evidence.keys() == {"share", "ceiling_share"}


def _print_briefly(explained: Explanation) -> None:
    """The first findings and any of other work, the verdicts, and the one thing most worth doing."""
    findings = explained.findings
    to_do = next((each for each in findings if each.adds_to_the_verdict), findings[0])
    shown = findings[:FINDINGS_SHOWN]
    shown += [each for each in findings[FINDINGS_SHOWN:] if each is to_do or each.cause == CONTENTION]
    titles = [f"{place}. {each.title}" for place, each in enumerate(shown, 1)]
    summaries = [f"For {each.about}: {each.summary}" if each.about else each.summary for each in shown]
    if not explained.call and not explained.gap:
        print_table(Table([words("finding", titles), words("evidence", summaries)]))
    elif len(findings) > 1 or not _is_in_the_breakdown(to_do):
        say_all(["", *map("{}: {}".format, titles, summaries)])
    if len(findings) > len(shown):
        say(f"--verbose has {counted(len(findings) - len(shown), 'more finding')}.", "dim")
    print_verdicts(explained.verdicts)
    which = f" (finding {shown.index(to_do) + 1})" if len(shown) > 1 else ""
    say()
    say(f"Next{which}: {to_do.advice}", "bold")


def _document(explained: Explanation) -> dict[str, Any]:
    verdicts = [verdict_fields(verdict) for verdict in explained.verdicts]
    document: dict[str, Any] = {"verdicts": verdicts, "findings": explained.findings}
    if call := explained.call:
        document |= {
            "call_ms": call.call_ms,
            "first_ms": call.result.first_ms,
            "breakdown_ms": call.breakdown_ms,
            "layers": call.layers,
        }
    if gap := explained.gap:
        document |= {
            "ratio": gap.ratio.value,
            "ratio_low": gap.ratio.low,
            "ratio_high": gap.ratio.high,
            "differences": gap.differences,
            "factors": gap.factors,
            "explaining_factors": gap.explaining_factors,
            "layers": gap.layers,
        }
    return document


def run(
    subject: Annotated[
        str | None, typer.Argument(metavar="SWEEP|RESULT_ID", help="Default: your latest sweep.")
    ] = None,
    vs: Annotated[str | None, typer.Option(metavar="RESULT_ID", help="Explain the gap to this result.")] = None,
    confirm: Annotated[
        bool, typer.Option("--confirm", help="Run the paired experiment behind each suspicion.")
    ] = False,
    verbose: Verbose = False,
    as_json: Json = False,
) -> None:
    with connect(notice) as lab, progress(quiet=not confirm) as update:
        explained = lab.explain(subject, vs=vs, confirm=confirm, on_progress=update)
    if as_json:
        print_json(_document(explained))
        return
    if explained.call:
        print_call_times(explained.call, verbose)
    if explained.gap:
        _print_gap(explained.gap, explained.findings, verbose)
    if not explained.findings:
        say("There is no successful result to explain.")
    elif not verbose and not confirm:  # what an experiment rules out comes last, and is news
        _print_briefly(explained)
        return
    print_findings(explained.findings)
    print_verdicts(explained.verdicts)
