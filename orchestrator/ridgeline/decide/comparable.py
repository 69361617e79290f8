"""Which results may compete, in what order they then stand, and the ways in which that is still not fair."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from ridgeline.core.metrics import CALL_RATE, LATENCY, PREFILL, THROUGHPUT, Metric
from ridgeline.core.point_key import has_files_precision
from ridgeline.core.records import Result, Trial
from ridgeline.decide.judging import judging
from ridgeline.decide.remarks import Kind, Remark
from ridgeline.stats.compare import Standing, fastest_first, group, rank, that_took_turns
from ridgeline.stats.contention import Evidence, evidence_left, was_on_battery
from ridgeline.stats.gap import ranked_by
from ridgeline_agents.protocol.enums import Precision, Status

FORMAT = re.compile(r"\.(onnx|ort|xml|mnn|tflite|engine|plan|trt|cfg)$", re.IGNORECASE)

TrialsOf = Callable[[Sequence[Result]], list[Trial]]


def trials_by_result(trials: Sequence[Trial]) -> TrialsOf:
    """Setting two results against each other then goes through only their own."""
    by_id = group(trials, lambda trial: trial.result_id)
    return lambda results: [trial for result in results for trial in by_id.get(result.result_id, [])]


def _may_be_one_model(name: str | None, other: str | None) -> bool:
    """Each tool runs a model in its own format, so `det.xml` may be `det.onnx`. Any model may be called `model`."""
    if name is None or other is None or name == other:
        return name == other
    stem, other_stem = FORMAT.sub("", name), FORMAT.sub("", other)
    return stem == other_stem and stem != "model"


def _may_join(log: Result, members: Sequence[Result]) -> bool:
    """Only its model's name can tie a log to another result. One that names none joins only its own tool's."""
    named_alike = [member for member in members if _may_be_one_model(member.model, log.model)]
    if log.model is None:
        named_alike = [member for member in named_alike if member.source == log.source]
    if not named_alike or log.kind is not members[0].kind:
        return False
    return judging(log).may_be_like(log, named_alike)


def _says_as_little(log: Result, other: Result) -> bool:
    return not other.workload and bool(log.shapes) == bool(other.shapes)


def by_work(results: Sequence[Result]) -> list[list[Result]]:
    """A log has no workload. It joins the one group that it could belong to, and is not guessed into one of several."""
    measured = [result for result in results if result.workload]
    groups = list(group(measured, lambda result: result.workload).values())
    logs = [result for result in results if not result.workload]
    for log in sorted(logs, key=lambda log: not log.shapes):  # those that say most come first
        possible = [members for members in groups if _may_join(log, members)]
        if len(possible) > 1:
            possible = [members for members in possible if _says_as_little(log, members[0])]
        if possible:
            possible[0].append(log)
        else:
            groups.append([log])
    return groups


def pace(result: Result) -> tuple[float, float, str]:
    """All zero for calls that follow each other at once."""
    arrivals = result.arrivals if result.offered_rate else None
    return result.idle_ms or 0, result.offered_rate or 0, arrivals or ""


def like_for_like(results: Sequence[Result]) -> list[list[Result]]:
    """Groups whose members may be ranked against each other."""
    return [alike for members in by_work(results) for alike in group(members, pace).values()]


def worth_a_verdict(results: Sequence[Result]) -> list[list[Result]]:
    """As `like_for_like`. Where some work was measured at full speed, its results at a set pace only explain."""
    groups = []
    for members in by_work(results):
        unpaced = [result for result in members if not result.paced]
        if any(result.status == Status.OK for result in unpaced):
            groups.append(unpaced)
        else:
            groups += group(members, pace).values()
    return groups


def main_metric(results: Sequence[Result]) -> Metric:
    """That of their scenario. Where that is throughput, logs are ranked by the figure that most of them have."""
    if THROUGHPUT not in map(ranked_by, results):
        return ranked_by(results[0]) if results else LATENCY
    batches = {result.batch for result in results} - {None}
    if len(batches) > 1:  # by calls, the smallest batch would always win
        return THROUGHPUT if fastest_first(results, THROUGHPUT) else LATENCY
    return max((THROUGHPUT, CALL_RATE, LATENCY, PREFILL), key=lambda metric: len(fastest_first(results, metric)))


def _place_and_size(result: Result) -> tuple[object, ...]:
    return result.sweep_id, result.device_id, str(result.dims), *map(result.setting, result.kind.axes)


def model_standings(results: Sequence[Result], trials: Sequence[Trial]) -> list[list[Standing]]:
    """Each model at its best, fastest first. There is a list for each device and size on which several took turns."""
    sliced = that_took_turns(fastest_first(results, THROUGHPUT), trials)
    meetings = group(sliced, _place_and_size)
    found = []
    for members in meetings.values():
        models = list(group(members, lambda result: result.model).values())
        # A model that ran on inputs of several sizes would win with its smallest.
        one_size_each = all(len({result.workload for result in own}) == 1 for own in models)
        if len(models) > 1 and one_size_each:
            found.append(rank([own[0] for own in models], trials, THROUGHPUT))
    return found


class Unfairness(Kind):
    NOT_THE_SAME = "The {{ what }} differ, so the work is not the same."
    PRECISIONS = "The precisions that ran differ ({{ values | commas }})."
    RECIPES = "int8 was made by different recipes, so the files and their errors differ: {{ values | commas }}."
    VERSIONS = "The versions of {{ runtime }} differ ({{ values | commas }})."
    COPIES = "Some times include the copies to and from the device, and some do not."
    PACES = "The offered loads or idle gaps differ. They set the throughput, and can add to the latency."
    UNKNOWN_INPUTS = "A log does not show that it ran the same file on the same inputs."
    METHODS = "They were measured by different methods."
    METHOD_VERSIONS = (
        "They were measured by different methods (versions {{ values | commas }}): in 1, trials did not take turns."
    )
    OTHER_WORK = "Other work was running during {{ values | commas }}."
    ONLY_RATIOS = "Other work ran beside {{ values | commas }}. Times may be too long, but ratios allow for it."
    ON_BATTERY = "Some ran on battery, which can slow a machine: {{ values | commas }}."
    SEPARATE_SWEEPS = "Some come from separate sweeps on one machine; its drift between them is not in the intervals."


def _known(values: Iterable[object]) -> list[str]:
    return sorted({str(value) for value in values if value is not None})


def _differ(values: Iterable[object]) -> bool:
    return len(_known(values)) > 1


def _precision(result: Result) -> str | None:
    """What ran. For packed weights, it is they that count, and not the arithmetic."""
    return result.precision if result.accuracy_level is not None else result.executed_precision or result.precision


def _precision_was_swept(results: Sequence[Result]) -> bool:
    """Each ran in the precision that it asked for, and they were set side by side on purpose."""
    as_asked = all(_precision(result) == result.precision for result in results)
    in_one_place = not _differ(result.sweep_id for result in results) or not _differ(r.device_id for r in results)
    return as_asked and in_one_place


def recipe_caveat(results: Sequence[Result]) -> Remark[Unfairness] | None:
    """Each runtime gets the int8 that suits it, so rows that look alike can have run different files."""
    in_int8 = [result for result in results if result.precision in (Precision.INT8, Precision.MIXED) and result.recipe]
    made_by_us = [result for result in in_int8 if not has_files_precision(result)]
    places = []
    # A result stores its recipe only as text, which begins with the scheme, such as `static u8s8 QDQ`.
    for recipe, members in group(made_by_us, lambda result: (result.recipe or "").partition(",")[0]).items():
        runtimes = _known(result.provider or result.runtime for result in members)
        places.append(f"{recipe} on {' and '.join(runtimes)}")
    return Unfairness.RECIPES.of(values=places) if len(places) > 1 else None


def _about_what_ran(results: Sequence[Result]) -> Iterator[Remark[Unfairness]]:
    if _differ(result.workload for result in results):
        several_files = _differ(result.model_sha256 for result in results)
        yield Unfairness.NOT_THE_SAME.of(what="model files" if several_files else "inputs")
    precisions = _known(_precision(result) for result in results)
    if len(precisions) > 1 and not _precision_was_swept(results):
        yield Unfairness.PRECISIONS.of(values=precisions)
    if unlike_recipes := recipe_caveat(results):
        yield unlike_recipes
    for runtime, members in group(results, lambda result: result.runtime).items():
        versions = _known(result.runtime_version for result in members)
        if len(versions) > 1:
            yield Unfairness.VERSIONS.of(runtime=runtime, values=versions)


def _about_the_measuring(results: Sequence[Result], trials: Sequence[Trial]) -> Iterator[Remark[Unfairness]]:
    if _differ(result.io for result in results):
        yield Unfairness.COPIES.of()
    if len({(result.idle_ms or 0, result.offered_rate) for result in results}) > 1:
        yield Unfairness.PACES.of()
    if _differ(bool(result.workload) for result in results):
        yield Unfairness.UNKNOWN_INPUTS.of()
    if _differ(result.source for result in results):
        yield Unfairness.METHODS.of()
    versions = _known(result.method_version for result in results)
    if len(versions) > 1:
        yield Unfairness.METHOD_VERSIONS.of(values=versions)
    left = group(results, lambda result: evidence_left(result, trials))
    for evidence, kind in ((Evidence.STRUCTURE, Unfairness.OTHER_WORK), (Evidence.RATIOS, Unfairness.ONLY_RATIOS)):
        if evidence in left:
            yield kind.of(values=[result.short_id for result in left[evidence]])
    on_battery = [result.short_id for result in results if was_on_battery(result, trials)]
    if 0 < len(on_battery) < len(results):
        yield Unfairness.ON_BATTERY.of(values=on_battery)
    by_machine = group(results, lambda result: result.machine)
    if any(_differ(result.sweep_id for result in members) for members in by_machine.values()):
        yield Unfairness.SEPARATE_SWEEPS.of()


def caveats(results: Sequence[Result], trials: Sequence[Trial]) -> list[Remark[Unfairness]]:
    return [*_about_what_ran(results), *_about_the_measuring(results, trials)]
