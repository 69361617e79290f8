"""An optimization's record on one device, and the rules by which a change is kept."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ridgeline.core.limits import RATE, About, Limits
from ridgeline.core.metrics import FIRST_TOKEN, LATENCY, METRICS, THROUGHPUT, Metric
from ridgeline.core.records import Result, Trial
from ridgeline.decide.choice import LEAST_GAIN, Assessment, Reading, readings, usual_bounds
from ridgeline.decide.judging import judging
from ridgeline.stats.compare import quiet_ratio
from ridgeline.stats.statistics import Estimate
from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.decoders import CACHE_TYPE
from ridgeline_agents.protocol.enums import Feeding, Status, TextEnum
from ridgeline_agents.protocol.settings import parts_of

# An exact change that gains less is not worth the rounds that would show it.
LEAST_EXACT_GAIN = 1.015
# After so many rounds beside the best, a gain that is still not sure is given up.
MOST_ROUNDS = 4
PREPROCESSING = METRICS["preprocess_ms"]
# What a step may aim at in place of the optimization's own aim.
OWN_AIMS = {metric.name: metric for metric in (FIRST_TOKEN, PREPROCESSING)}


class Fate(TextEnum):
    """Of a change that was tried, or of a step that was not."""

    KEPT = "kept"
    NO_GAIN = "no_gain"
    UNSURE = "unsure"
    # It would have been kept, had another change of its step not gained more.
    BEATEN = "beaten"
    LOSES_QUALITY = "loses_quality"
    MISSES_LIMIT = "misses_limit"
    FAILED = "failed"
    # These were kept, until the last measurement did not bear them out.
    UNDONE_FOR_QUALITY = "undone_for_quality"
    UNDONE_FOR_LIMIT = "undone_for_limit"
    UNDONE_FOR_SPEED = "undone_for_speed"
    NO_SAMPLES = "no_samples"
    LITTLE_TO_GAIN = "little_to_gain"
    OUT_OF_TIME = "out_of_time"


@dataclass(frozen=True, kw_only=True)
class Rung:
    """One change to the build `against_id`. It has no `fate` while it is being tried, and no result if it was not."""

    step: str
    against_id: str
    result_id: str | None = None
    fate: Fate | None = None
    gain: Estimate | None = None
    # The name of one of OWN_AIMS.
    aim: str | None = None


@dataclass(frozen=True, kw_only=True)
class Ladder:
    """It starts from `first_id`, the model as given. Only the `fresh_ids` run on the held-out samples."""

    first_id: str
    best_id: str
    steps_taken: int = 0
    rungs: tuple[Rung, ...] = ()
    # The model as given, then the best build, and then any that had to take its place.
    fresh_ids: tuple[str, ...] = ()
    # The one of them that is handed over, once all has ended.
    chosen_id: str | None = None

    @property
    def open_rungs(self) -> list[Rung]:
        return [rung for rung in self.rungs if rung.fate is None]

    @property
    def baseline_and_build(self) -> tuple[str, str]:
        """Their ids. Until it has ended, they are the search's own."""
        return (self.fresh_ids[0], self.chosen_id) if self.chosen_id else (self.first_id, self.best_id)


def ladders_in(results: Sequence[Result]) -> list[Ladder]:
    return [codec.from_data(Ladder, result.ladder) for result in results if result.ladder]


def tried_by_ladders(results: Sequence[Result]) -> list[Result]:
    """The changes that an optimization among them has measured and judged."""
    rungs = [rung for ladder in ladders_in(results) for rung in ladder.rungs]
    ids = {rung.result_id for rung in rungs if rung.fate not in (None, Fate.OUT_OF_TIME)}
    return [result for result in results if result.result_id in ids]


def concluded(results: Sequence[Result], with_baselines: bool = True) -> list[Result]:
    """Of an optimization, only the builds that it hands over. Any other sweep's results all stay."""
    optimizations = {result.sweep_id for result in results if result.ladder}
    ids = {each for ladder in ladders_in(results) for each in ladder.baseline_and_build[not with_baselines :]}
    return [result for result in results if result.sweep_id not in optimizations or result.result_id in ids]


def losses(settings: Mapping[str, Any]) -> tuple[object, ...]:
    """The settings that change a build's answers."""
    decodes_small = Feeding.JPEG in parts_of(settings.get("requests"))
    return settings["precision"], settings.get("quantize"), decodes_small, settings["options"].get(CACHE_TYPE)


def is_lossy(settings: Mapping[str, Any], given: Mapping[str, Any]) -> bool:
    """Whether its answers may differ from those of the `given` settings by more than rounding."""
    return losses(settings) != losses(given)


def quality_readings(result: Result, limits: Limits) -> list[Reading]:
    """Against the limits on quality, or else the usual ones. Empty if real samples gave no measure."""
    given = {limit: bound for limit, bound in limits.bounds.items() if limit.about == About.QUALITY}
    return readings(result, given or usual_bounds(result))


def keeps_quality(result: Result, limits: Limits) -> bool:
    found = quality_readings(result, limits)
    return result.status == Status.OK and bool(found) and all(reading.is_met for reading in found)


def without_quality(limits: Limits) -> Limits:
    unset = {limit.name: None for limit in limits.bounds if limit.about == About.QUALITY}
    return limits.limits.model_copy(update=unset)


@dataclass(frozen=True, kw_only=True)
class Judge:
    """Sets a change against the build that it would replace. Both are assessed without the limits on quality."""

    # The value of --by.
    by: str
    limits: Limits
    # The settings of the model as given.
    given: Mapping[str, Any]
    trials: Sequence[Trial]

    def metric(self, best: Assessment) -> Metric:
        """Under a rate, latency counts once there is the capacity for it."""
        keeps_up = self.limits.rate and self.by != "cost" and all(miss.limit is not RATE for miss in best.misses)
        return LATENCY if self.by == "latency" or keeps_up else THROUGHPUT

    def gain(self, new: Assessment, best: Assessment, aim: str | None = None) -> Estimate | None:
        metric = OWN_AIMS[aim] if aim else self.metric(best)
        ours, theirs = metric.of(new.result), metric.of(best.result)
        if not (ours and theirs):
            return None
        if metric is PREPROCESSING:  # it is offered only where packing found it to be sure
            return Estimate(theirs / ours)
        ratio = quiet_ratio(new.result, best.result, self.trials, metric)
        if metric is LATENCY and new.modelled and new.latency_ms and best.latency_ms:  # with the wait in the queue
            return ratio.times(best.latency_ms / new.latency_ms / ratio.value)
        return ratio

    def _flaw(self, new: Assessment, best: Assessment) -> Fate | None:
        result = new.result
        if result.status != Status.OK:
            return Fate.LOSES_QUALITY if result.status == Status.WRONG_OUTPUT else Fate.FAILED
        if is_lossy(result.settings, self.given) and not keeps_quality(result, self.limits):
            return Fate.LOSES_QUALITY
        return Fate.MISSES_LIMIT if new.misses and new.distance >= best.distance else None

    def _takes_longer(self, new: Result, best: Result) -> bool:
        """A quicker decoding may come with a slower first token."""
        ours, theirs = (judging(each).request_ms(each) for each in (new, best))
        if not (ours and theirs):
            return False
        return ours > theirs * (1 if self.by == "latency" else (new.batch or 1) / (best.batch or 1))

    def fate(self, new: Assessment, best: Assessment, rung: Rung) -> Rung:
        """With its gain. It has no fate yet if another round may still show that to be sure."""
        gain = self.gain(new, best, rung.aim)
        rung = replace(rung, gain=gain)
        if flaw := self._flaw(new, best):
            return replace(rung, fate=flaw)
        if gain is None or (new.fits and not best.fits) or OWN_AIMS.get(rung.aim or "") is PREPROCESSING:
            return replace(rung, fate=Fate.KEPT)
        changes_answers = new.result.precision != best.result.precision and is_lossy(new.result.settings, self.given)
        if gain.value < (LEAST_GAIN if changes_answers else LEAST_EXACT_GAIN) or self._takes_longer(
            new.result, best.result
        ):
            return replace(rung, fate=Fate.NO_GAIN)
        if (gain.low or -math.inf) > 1:
            return replace(rung, fate=Fate.KEPT)
        return replace(rung, fate=Fate.UNSURE if (new.result.rounds or 0) >= MOST_ROUNDS else None)
