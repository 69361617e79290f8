"""Findings for one result, for two, and for a sweep."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ridgeline.analysis.causes import diagnose
from ridgeline.analysis.compare import group
from ridgeline.analysis.contrasts import Contrast, contrast, rank_of
from ridgeline.analysis.copies import with_lost_race
from ridgeline.analysis.details import ResultDetails
from ridgeline.analysis.findings import FAULT, Finding, ordered
from ridgeline.analysis.gap import differences, gain, metric_for, traits
from ridgeline.present import labels
from ridgeline.records import Result
from ridgeline.text import number

# Fetches what else is known about a result. A large sweep is explained from a few of its results.
DetailsOf = Callable[[Result], ResultDetails]
# The knee is the smallest batch that reaches this share of the best throughput.
KNEE = 0.9
MOST_DIAGNOSED, MOST_IMPORTS = 12, 100


def _speed(result: Result) -> float:
    return (not result.paced and result.samples_per_s) or 1e-9 / (result.latency_ms or 1e9)


def knee(curve: Sequence[Result]) -> Result:
    """Of results that differ only in batch."""
    best = max(map(_speed, curve))
    return min((result for result in curve if _speed(result) >= KNEE * best), key=lambda result: result.batch or 0)


def explain_pair(subject: ResultDetails, other: ResultDetails) -> list[Finding]:
    slow, fast = (subject, other) if gain(subject, other).value < 1 else (other, subject)
    found = [finding for setting in differences(slow.result, fast.result) if (finding := contrast(slow, fast, setting))]
    found = list({finding.cause: finding for finding in found}.values())  # the model comes first, and yields
    known = {finding.cause for finding in found} | {finding.cause for finding in diagnose(fast)}
    found += [
        f for f in diagnose(slow) if f.weight > FAULT and (f.cause not in known or f.evidence.get("timing_fault"))
    ]
    found += [finding for finding in diagnose(fast) if finding.evidence.get("timing_fault")]
    if not found:
        ratio = gain(fast, slow)
        verdict = "which is within their noise" if ratio.covers(1) else "and nothing that was recorded accounts for it"
        summary = f"{fast.result.short_id} is {number(ratio.value)}x as fast as {slow.result.short_id}, {verdict}."
        found = [
            Finding(
                "unexplained",
                summary,
                "Measure both in one sweep, so that they are interleaved.",
                {"ratio": ratio.value},
                0,
            )
        ]
    return ordered(found)


def _series(results: Sequence[Result], anchor: Result) -> Iterator[tuple[str, list[Result]]]:
    """For each setting, the results that differ from the anchor in that alone."""
    single = [(names[0], result) for result in results if len(names := list(differences(anchor, result))) == 1]
    for setting, members in group(single, lambda pair: pair[0]).items():
        yield setting, [anchor, *(result for _, result in members)]


def _along(setting: str, series: list[Result], details_of: DetailsOf) -> Iterator[Finding | None]:
    first, *rest = sorted(series, key=lambda result: rank_of(ResultDetails(result), setting))
    if setting == "batch":
        bend = knee(series)
        found = contrast(details_of(first), details_of(rest[-1] if bend is first else bend), setting)
        if found and bend is not first and not gain(details_of(bend), details_of(first)).covers(1):
            beyond = f"the knee is at batch {bend.batch}" if bend is not rest[-1] else "it is still rising there"
            lead, _, reason = found.summary.partition(". ")
            found = replace(found, summary=f"{lead}, and {beyond}. {reason}".strip())
        yield found and replace(found, evidence=found.evidence | {"knee": bend.batch})
    elif setting == "precision":
        yield from (contrast(details_of(first), details_of(other), setting) for other in rest)
    else:
        base = max(series, key=_speed) if setting == "threads" and max(series, key=_speed) is not rest[-1] else first
        yield contrast(details_of(base), details_of(rest[-1]), setting)


def _copies(series: list[Result], results: Sequence[Result], details_of: DetailsOf) -> Finding | None:
    """From one GPU's two results that differ in IO, and the other devices' results with host IO."""
    host, on_device = (details_of(result) for result in sorted(series[:2], key=lambda result: result.io == "device"))
    found = contrast(host, on_device, "io")
    alike = [
        result
        for result in results
        if result.device_id != host.result.device_id
        and (result.io, result.batch, result.precision) == ("host", host.result.batch, host.result.precision)
    ]
    bests = [max(members, key=_speed) for members in group(alike, lambda result: result.device_id).values()]
    rivals = [details_of(result) for result in sorted(bests, key=_speed, reverse=True)[:MOST_DIAGNOSED]]
    return found and with_lost_race(found, Contrast(host, on_device, "io"), rivals)


def _measured(results: Sequence[Result], details_of: DetailsOf) -> Iterator[Finding | None]:
    """Of one workload. Each setting is followed from each device's best result, and the devices' bests are compared."""
    bests = []
    for members in group(results, lambda result: result.device_id).values():
        bests.append(best := max(members, key=lambda result: (result.status == "ok", _speed(result))))
        for setting, series in _series(members, best):
            if setting == "io" and best.device_kind != "cpu":
                yield _copies(series, results, details_of)
            else:
                yield from _along(setting, series, details_of)
        slowest = sorted(members, key=_speed)[:MOST_DIAGNOSED]
        yield from diagnose(details_of(best))
        yield from (
            finding for result in slowest for finding in diagnose(details_of(result)) if finding.weight >= FAULT
        )
    bests.sort(key=_speed, reverse=True)
    yield from (contrast(details_of(other), details_of(bests[0]), "device") for other in bests[1:MOST_DIAGNOSED])


def _imported(results: Sequence[Result], details_of: DetailsOf) -> Iterator[Finding | None]:
    """Logs form no grid, so each setting is judged by the pair that differs least in anything else."""
    closest: dict[str, tuple[tuple[int, int, float], Result, Result]] = {}
    for first, second in itertools.combinations(results[:MOST_IMPORTS], 2):
        if (
            metric_for(first, second)
            and first.source == second.source
            and "model" not in (found := differences(first, second))
        ):
            unknown = sum(
                (value is None) != (traits(second).get(name) is None) for name, value in traits(first).items()
            )
            score = (len(found), unknown, -min(_speed(first), _speed(second)))
            for setting in found.keys() & {"device", "io", "batch", "precision", "threads"} or (
                [] if unknown else found
            ):
                closest[setting] = min(
                    closest.get(setting, (score, first, second)), (score, first, second), key=lambda item: item[0]
                )
    yield from (
        contrast(details_of(first), details_of(second), setting) for setting, (_, first, second) in closest.items()
    )
    yield from (finding for result in results[:MOST_DIAGNOSED] for finding in diagnose(details_of(result)))


def explain_sweep(results: Sequence[Result], details_of: DetailsOf) -> list[Finding]:
    timed = [result for result in results if result.status == "ok" and (result.latency_ms or result.calls_per_s)]
    by_id, axes = {result.result_id: result for result in timed}, labels.varying(timed)
    several_models, several_devices = (len({getattr(r, name) for r in timed}) > 1 for name in ("model", "device_id"))
    kept: list[Finding] = []
    for members in group(timed, lambda result: result.workload if result.source == "ridgeline" else None).values():
        found = ordered(
            filter(None, (_measured if members[0].source == "ridgeline" else _imported)(members, details_of))
        )
        seen = set()
        # A cause that a pair shows need not be said again of each result.
        for finding in sorted(found, key=lambda finding: -len(finding.result_ids)):
            first, paired = by_id[finding.result_ids[0]], len(finding.result_ids) > 1
            key = (finding.cause, first.device_id if first.source == "ridgeline" else None)
            if paired or key not in seen or finding.evidence.get("timing_fault"):
                where = [
                    first.model if several_models else None,
                    labels.device_label(first) if several_devices else None,
                ]
                varied = [name for name in axes if name not in finding.evidence or not paired]
                if paired and first.source != "ridgeline":
                    where, varied = [" against ".join(by_id[key].short_id for key in finding.result_ids)], []
                kept.append(
                    replace(finding, about=", ".join(filter(None, [*where, labels.describe(first, varied)])) or None)
                )
            seen.add(key)
    return ordered(kept)
