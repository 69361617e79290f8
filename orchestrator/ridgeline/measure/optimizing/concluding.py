"""Measures the best build afresh beside the model as given, on the held-out samples, and undoes what that refutes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ridgeline.core.axes import joined
from ridgeline.decide.choice import LEAST_GAIN, Assessment
from ridgeline.decide.ladder import Fate, Rung, is_lossy, keeps_quality
from ridgeline.measure.optimizing.points import DeviceSearch, Rounds, build_of
from ridgeline.stats.compare import MIN_SLICED_PAIRS
from ridgeline_agents.protocol.decoders import ACCURACY_LEVEL, CACHE_TYPE
from ridgeline_agents.protocol.enums import Feeding, Status
from ridgeline_agents.protocol.settings import parts_of
from ridgeline_agents.runtimes.ort_options import EXACT_INT8

# It has the first of these rounds, and up to the second until its ratio is this tight.
ROUNDS, MOST_ROUNDS, TIGHT = 3, 6, 0.01
# What that costs in trials, with the checks of its two points.
TRIALS = 2 * (ROUNDS + 1)
# They go with a narrower precision.
LOSSY_OPTIONS = (EXACT_INT8, ACCURACY_LEVEL, CACHE_TYPE)

Stored = Mapping[str, Any]


def _end_with(on: DeviceSearch, chosen_id: str) -> Rounds:
    on.ladder = replace(on.ladder, chosen_id=chosen_id)
    return {}


def _add_fresh(on: DeviceSearch, settings: Stored) -> str | None:
    """None if it cannot run."""
    point = on.planner.point(on.device_id, settings, held_out=True)
    if point is None:
        return None
    if on.spec.calibrate and build_of(settings) != build_of(on.given):
        on.calibrate_for(point)
    (added,) = on.hold([point])
    on.ladder = replace(on.ladder, fresh_ids=(*on.ladder.fresh_ids, added))
    return added


def _kept(on: DeviceSearch) -> list[Rung]:
    return [rung for rung in on.ladder.rungs if rung.fate == Fate.KEPT]


def _undo(on: DeviceSearch, undone: Sequence[Rung], fate: Fate) -> None:
    rungs = [replace(rung, fate=fate) if rung in undone else rung for rung in on.ladder.rungs]
    on.ladder = replace(on.ladder, rungs=tuple(rungs))


def _measure(on: DeviceSearch, settings: Stored) -> Rounds:
    """Beside the model as given. That is handed over if the build is the same, or no longer runs."""
    baseline_id = on.ladder.fresh_ids[0]
    if build_of(settings) != build_of(on.given) and (build_id := _add_fresh(on, settings)):
        return on.again(baseline_id, build_id)
    _undo(on, _kept(on), Fate.UNDONE_FOR_SPEED)
    return _end_with(on, baseline_id) if baseline_id in on.results else on.again(baseline_id)


def begin(on: DeviceSearch) -> Rounds:
    if not _add_fresh(on, on.given):
        on.ladder = replace(on.ladder, fresh_ids=(on.ladder.first_id,))
    return _measure(on, on.points[on.ladder.best_id]["settings"])


def _exact_part(settings: Stored, given: Stored) -> dict[str, Any]:
    requests = joined(Feeding, set(parts_of(settings["requests"])) - {Feeding.JPEG})
    options = {name: value for name, value in settings["options"].items() if name not in LOSSY_OPTIONS}
    options |= {name: value for name, value in given["options"].items() if name == CACHE_TYPE}
    return {**settings, "precision": given["precision"], "quantize": None, "requests": requests, "options": options}


def _is_exact(on: DeviceSearch, rung: Rung) -> bool:
    return not is_lossy(on.points[rung.result_id]["settings"], on.points[rung.against_id]["settings"])


def _needs_another_round(on: DeviceSearch, build: Assessment, baseline: Assessment) -> bool:
    rounds = build.result.rounds or MOST_ROUNDS  # one that failed has none
    gain = on.judge.gain(build, baseline) if build is not baseline else None
    if on.left_s <= 0:  # a gain is not thrown away for want of the few rounds that would show it
        is_unproven = gain is not None and gain.value >= LEAST_GAIN and (gain.low or 0) <= 1
        return rounds < (MOST_ROUNDS if is_unproven else MIN_SLICED_PAIRS)
    is_loose = gain is not None and (gain.half_width or math.inf) > TIGHT
    return rounds < (MOST_ROUNDS if is_loose else ROUNDS)


def _is_better(on: DeviceSearch, build: Assessment, baseline: Assessment) -> bool:
    """A step with an aim of its own need only leave the speed as it was."""
    if build.result.status != Status.OK:
        return False
    gain = on.judge.gain(build, baseline)
    if gain is None or (build.fits and not baseline.fits):
        return True
    return (gain.high or 0) >= 1 if any(rung.aim for rung in _kept(on)) else (gain.low or 0) > 1


def conclude(on: DeviceSearch) -> Rounds:
    baseline_id, build_id = on.ladder.fresh_ids[0], on.ladder.fresh_ids[-1]
    baseline, build = on.assessed[baseline_id], on.assessed[build_id]
    settings, kept = build.result.settings, _kept(on)
    if is_lossy(settings, on.given) and not keeps_quality(build.result, on.spec.limits):
        _undo(on, [rung for rung in kept if not _is_exact(on, rung)], Fate.UNDONE_FOR_QUALITY)
        return _measure(on, _exact_part(settings, on.given))
    if _needs_another_round(on, build, baseline):
        return on.again(baseline_id, build_id)
    if build.misses and kept and on.assessed[kept[-1].against_id].fits:  # such as a batch that was near the limit
        _undo(on, kept[-1:], Fate.UNDONE_FOR_LIMIT)
        before = on.points[kept[-1].against_id]["settings"]
        return _measure(on, before if is_lossy(settings, on.given) else _exact_part(before, on.given))
    if build is baseline or not _is_better(on, build, baseline):
        return _measure(on, on.given)
    return _end_with(on, build_id)
