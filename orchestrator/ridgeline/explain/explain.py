"""Findings for the gap between two results, and for a sweep: which results and pairs are put to the rules."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ridgeline.core.point_key import MEASURED
from ridgeline.core.records import Result
from ridgeline.explain.engine import contrast, diagnose, findings_about, found_among, rule_along
from ridgeline.explain.findings import UNEXPLAINED, Advice, Cause, Fact, Finding, Impact, Kind, Severity, ordered
from ridgeline.explain.pair import INTERLEAVE_THEM, MEASURE_AGAIN, MOST_DIAGNOSED, Series, device_bests, speed_score
from ridgeline.explain.rules.machine import disturbance
from ridgeline.explain.rules.precision import SATURATION, WRONG_OUTPUT
from ridgeline.stats.compare import group
from ridgeline.stats.contention import Evidence
from ridgeline.stats.details import DetailsOf, ResultDetails
from ridgeline.stats.gap import differences, gain, metric_for, settings_of_work, traits
from ridgeline_agents.protocol.enums import Status

# Imported results are compared in every pair.
MOST_IMPORTS = 100
# Logs nearly always state these, so a difference in one counts even where a log omits something else.
WELL_LOGGED = ("device", "io", "batch", "precision", "threads")
# Each wrong result that is explained has its trials and layers fetched, and the table names them all anyway.
MOST_WRONG_EXPLAINED = 6

UNEXPLAINED_GAP = Fact(
    "{{ fast.short_id }} is {{ ratio | number }}x as fast as {{ slow.short_id }}, "
    "{{ 'which is within their noise' if within_noise else 'and nothing that was recorded accounts for it' }}.",
    evidence=["ratio"],
)
MEASURE_MORE = Advice("If a difference of this size matters, sweep both with more --rounds.")


def is_imported(result: Result) -> bool:
    return result.source != MEASURED


def _is_invalid(finding: Finding) -> bool:
    return finding.impact.severity == Severity.INVALID


# Two results


def _unexplained_gap(slow: ResultDetails, fast: ResultDetails) -> Finding:
    ratio = gain(fast, slow)
    fact = UNEXPLAINED_GAP.of(fast=fast.result, slow=slow.result, ratio=ratio.value, within_noise=ratio.covers(1))
    in_one_sweep = slow.result.sweep_id == fast.result.sweep_id and not is_imported(slow.result)
    remedy = MEASURE_MORE if in_one_sweep else INTERLEAVE_THEM
    if min(slow.evidence, fast.evidence) < Evidence.TIMES:
        remedy = MEASURE_AGAIN
    result_ids = (slow.result.result_id, fast.result.result_id)
    return Finding(UNEXPLAINED, [fact], [remedy], Impact(Severity.NOTE), result_ids=result_ids)


def slower_first(first: ResultDetails, second: ResultDetails) -> tuple[ResultDetails, ResultDetails]:
    return (first, second) if gain(first, second).value < 1 else (second, first)


def _settings_to_contrast(slow: Result, fast: Result) -> list[str]:
    """Where the work or the device differs, a ratio says nothing of any setting, so only that is named."""
    differing = list(differences(slow, fast))
    if slow.workload and fast.workload and slow.workload != fast.workload:
        of_work = {"inputs", *settings_of_work(slow, fast), *(slow.dims or ())}
        return [name for name in differing if name in of_work] or differing
    return ["device"] if "device" in differing else differing


def explain_pair(first: ResultDetails, second: ResultDetails) -> list[Finding]:
    """Why one is slower: the settings in which they differ, and the faults that only the slower one has."""
    slow, fast = slower_first(first, second)
    of_slow, of_fast = diagnose(slow), diagnose(fast)
    wrong = [finding for finding in of_slow + of_fast if finding.cause in (WRONG_OUTPUT, SATURATION)]
    by_cause: dict[Cause, Finding] = {}
    # Of two settings with one cause, the later is kept. The model is listed first, and says the least.
    for setting in _settings_to_contrast(slow.result, fast.result):
        by_cause |= {finding.cause: finding for finding in contrast(slow, fast, setting)}
    if other_work := disturbance(slow, fast):
        by_cause = {other_work.cause: other_work}
    findings = list(by_cause.values())

    covered = by_cause.keys() | {finding.cause for finding in of_fast + wrong}
    for finding in of_slow:
        is_costly_fault = finding.impact.rank > (Severity.FAULT, 0.0)
        if (is_costly_fault and finding.cause not in covered) or _is_invalid(finding):
            findings.append(finding)
    findings += filter(_is_invalid, of_fast)
    return wrong + (ordered(findings) or [_unexplained_gap(slow, fast)])


# A sweep that Ridgeline measured


def _series_through(anchor: Result, results: Sequence[Result]) -> dict[str, list[Result]]:
    """For each setting, the anchor and the results that differ from it in that alone."""
    series: dict[str, list[Result]] = {}
    for result in results:
        differing = list(differences(anchor, result))
        if len(differing) == 1:
            series.setdefault(differing[0], [anchor]).append(result)
    return series


def _along(
    setting: str, members: Sequence[Result], elsewhere: Sequence[Result], details_of: DetailsOf
) -> Iterator[Finding]:
    rule = rule_along(setting, members[0])
    in_order = sorted(members, key=rule.order_by)
    for pair in rule.pick(Series(setting=setting, results=in_order, elsewhere=elsewhere, details_of=details_of)):
        yield from findings_about(pair)


def _measured(results: Sequence[Result], details_of: DetailsOf, preferred: Sequence[Result]) -> Iterator[Finding]:
    """Of one workload. Each setting is followed from each device's best result, and the devices' bests are compared."""
    for device_id, on_device in group(results, lambda result: result.device_id).items():
        (best,) = device_bests(on_device, preferred)
        elsewhere = [result for result in results if result.device_id != device_id]
        for setting, members in _series_through(best, on_device).items():
            yield from _along(setting, members, elsewhere, details_of)
        yield from diagnose(details_of(best))
        for slow in sorted(on_device, key=speed_score)[:MOST_DIAGNOSED]:
            yield from (finding for finding in diagnose(details_of(slow)) if finding.impact.is_fault)
    fastest, *others = device_bests(results, preferred)[:MOST_DIAGNOSED]
    for other in others:
        yield from contrast(details_of(other), details_of(fastest), "device")


# Imported logs


def _unknowns(first: Result, second: Result) -> int:
    """How many settings one log states and the other does not."""
    theirs = traits(second)
    return sum((value is None) != (theirs.get(name) is None) for name, value in traits(first).items())


def _distance(pair: tuple[Result, Result]) -> tuple[int, int, float]:
    """How poorly two logs isolate one setting. Of pairs that do so equally well, the faster is the nearer."""
    return len(differences(*pair)), _unknowns(*pair), -min(map(speed_score, pair))


def _settings_shown_by(first: Result, second: Result) -> list[str]:
    """The settings whose effect this pair of logs could show."""
    if first.source != second.source or not metric_for(first, second):
        return []
    differing = differences(first, second)
    if differing.keys() & settings_of_work(first, second):
        return []
    if "device" in differing:  # each device has defaults of its own, and none of them is what the pair shows
        return ["device"]
    well_logged = [name for name in differing if name in WELL_LOGGED]
    if well_logged or _unknowns(first, second):
        return well_logged
    return list(differing)


def _imported(results: Sequence[Result], details_of: DetailsOf) -> Iterator[Finding]:
    """Logs form no grid, so each setting is judged by the pair that differs least in anything else.

    Where that pair is part of a curve, the whole curve is judged, as in a sweep.
    """
    candidates: dict[str, list[tuple[Result, Result]]] = {}
    for pair in itertools.combinations(results[:MOST_IMPORTS], 2):
        for setting in _settings_shown_by(*pair):
            candidates.setdefault(setting, []).append(pair)
    for setting, pairs in candidates.items():
        first, second = min(pairs, key=_distance)
        as_well_known = [log for log in results if _settings_shown_by(log, first) and not _unknowns(log, first)]
        curve = _series_through(first, as_well_known).get(setting, [])
        if second in curve and len({traits(log)[setting] for log in curve}) == len(curve) > 2:
            yield from _along(setting, curve, [], details_of)
        else:
            yield from contrast(details_of(first), details_of(second), setting)
    for result in results[:MOST_DIAGNOSED]:
        yield from diagnose(details_of(result))


# Results with wrong outputs


def _with_its_speed(fault: Finding, wrong: Result, results: Sequence[Result], details_of: DetailsOf) -> Finding:
    """Adds whether it would have beaten a result with right outputs that differs in one setting, best in precision."""
    alike = [result for result in results if (result.workload, result.device_id) == (wrong.workload, wrong.device_id)]
    neighbours = []
    for result in alike:
        if result.status == Status.OK and len(differing := differences(wrong, result)) == 1:
            neighbours.append((result, next(iter(differing))))
    if not neighbours or not wrong.latency_ms:
        return fault
    right, setting = max(neighbours, key=lambda found: (found[1] == "precision", speed_score(found[0])))
    for on_speed in contrast(details_of(right), details_of(wrong), setting):
        if on_speed.pair:
            result_ids = (wrong.result_id, right.result_id)
            return replace(fault.adding(*on_speed.facts), pair=on_speed.pair, result_ids=result_ids)
    return fault


def _wrong_results(results: Sequence[Result], details_of: DetailsOf) -> Iterator[Finding]:
    """A finding for each workload, device, runtime and precision with wrong outputs, from its fastest result."""
    wrong = [result for result in results if result.status == Status.WRONG_OUTPUT]
    kinds = group(wrong, lambda result: (result.workload, result.device_id, result.runtime, result.precision))
    for members in list(kinds.values())[:MOST_WRONG_EXPLAINED]:
        fastest = max(members, key=speed_score)
        if fault := found_among([WRONG_OUTPUT], details_of(fastest)):
            yield _with_its_speed(fault, fastest, results, details_of)


# Any sweep


def _without_repeats(findings: Iterable[Finding], results: Sequence[Result]) -> Iterator[Finding]:
    """Keeps every finding about a pair. Drops one about a result if its cause was already given for that device."""
    device_of = {result.result_id: None if is_imported(result) else result.device_id for result in results}
    pairs_first = sorted(ordered(findings), key=lambda finding: finding.pair is None)
    given = set()
    for finding in pairs_first:
        # Only `unexplained` has several meanings: a pair's says nothing of what evidence one result lacks.
        of_one_result = finding.cause == UNEXPLAINED and finding.pair is None
        cause_on_device = (finding.cause, of_one_result, finding.phase, device_of[finding.result_ids[0]])
        if finding.pair or _is_invalid(finding) or cause_on_device not in given:
            yield finding
        # Of gains, only a batch's says what limit it eased.
        if finding.kind != Kind.GAIN or (finding.pair and finding.pair.setting == "batch"):
            given.add(cause_on_device)


def explain_sweep(results: Sequence[Result], details_of: DetailsOf, preferred: Sequence[Result] = ()) -> list[Finding]:
    """The most important finding first. Each workload is explained apart, and all imported logs together.

    A device's best result is its first in `preferred`, which is a verdict's order. With none there, it is its fastest.
    """
    timed = [result for result in results if result.status == Status.OK and (result.latency_ms or result.calls_per_s)]
    workloads = group(timed, lambda result: None if is_imported(result) else result.workload)
    findings: list[Finding] = []
    for members in workloads.values():
        are_logs = is_imported(members[0])
        found = _imported(members, details_of) if are_logs else _measured(members, details_of, preferred)
        findings += _without_repeats(found, members)
    return ordered(findings + list(_wrong_results(results, details_of)))
