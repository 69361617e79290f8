"""Measures again what a lab has measured before, and copies the files that it ran to this computer."""

import contextlib
import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from ridgeline.core.axes import AXIS_NAMED, asking_for
from ridgeline.core.errors import RidgelineError
from ridgeline.core.limits import MEDIAN, Limits
from ridgeline.core.point_key import PointKey
from ridgeline.core.records import Result
from ridgeline.core.sweeps import SERVES_TAG
from ridgeline.decide.choice import Assessment, assess
from ridgeline.decide.judging import judging
from ridgeline.decide.ladder import ladders_in
from ridgeline.formats.sources import stays_inside
from ridgeline.measure.base_lab import BaseLab, OnProgress
from ridgeline.measure.planning.spec import HELD_OUT, Purpose, Submission, SweepSpec, parse_spec, sent_name
from ridgeline.stats.details import DetailsOf, ResultDetails
from ridgeline_agents.errors import JobError
from ridgeline_agents.file_cache import Arrival
from ridgeline_agents.protocol.decoders import ACCURACY_LEVEL
from ridgeline_agents.protocol.enums import Status, Wanted
from ridgeline_agents.protocol.files import ModelFiles
from ridgeline_agents.protocol.settings import Settings
from ridgeline_agents.scenarios.arrivals import sample_count

EXPERIMENT_ROUNDS = 5
# Each trial under an offered load lasts seconds, and times every sample.
LOADED_ROUNDS = 3
# Under a load, so many samples are expected above a percentile that is only just met. MLPerf's rule then passes one
# that is exceeded half as often as allowed.
SAMPLES_IN_LOADED_TAIL, MOST_LOADED_ROUNDS = 20, 30
# A percentile is trusted with this many calls above it. Getting them may take at most so many rounds.
CALLS_IN_TAIL, MOST_ROUNDS = 7, 60
# What an option of a runtime is taken to be when a sweep did not set it.
OPTION_OFF = "0"


def _only(values: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in names}


def asking_only_for(result: Result, spec: SweepSpec) -> dict[str, Any]:
    """The fields of a sweep that has this one point of `spec`, without what `spec` says of its other models."""
    asked = result.settings
    inputs = {"", *asked["shapes"]}  # "" is a model's only input
    dims = _only(asked["dims"], spec.dim) if judging(result).sweeps_dims else spec.dim
    has_parent = result.parent_sha256 not in (None, result.model_sha256)
    return asking_for(asked) | {
        "models": [result.model],
        "parent": spec.parent if has_parent else None,
        "machine": [result.machine],
        "device": [result.device_id],
        "option": asked.get("options") or {},
        "dim": dims,
        "shape": _only(spec.shape, inputs),
        "input": _only(spec.input, inputs),
        "fill": _only(spec.fill, inputs),
        "labels": spec.labels,
        "audio": spec.audio if result.audio_s else {},
        "tolerance": spec.tolerance,
        "timeout": spec.timeout,
        "time_limit": spec.time_limit,
        "output": spec.output,
    }


def submission_of(lab: BaseLab, result: Result) -> Submission:
    """With the share of an optimization's samples that the result ran on."""
    submission = lab.submission(result.sweep_id)
    ladders = ladders_in(lab.results(result.sweep_id)) if submission.spec.optimize else []
    is_fresh = any(result.result_id in ladder.fresh_ids for ladder in ladders)
    return submission.on_share(HELD_OUT) if is_fresh else submission


def _loaded_rounds(result: Result, limits: Limits) -> int:
    if not limits.has_tail_limit or not limits.rate:
        return LOADED_ROUNDS
    call_ms = result.service_ms or result.latency_ms or 0
    loaded = Settings(batch=result.batch or 1, offered_rate=limits.rate, batch_delay_ms=result.batch_delay_ms)
    each_round = sample_count(loaded, call_ms / 1e3)
    needed = SAMPLES_IN_LOADED_TAIL / (1 - limits.percentile / 100)
    return max(LOADED_ROUNDS, min(math.ceil(needed / each_round), MOST_LOADED_ROUNDS))


class Replays:
    def __init__(self, lab: BaseLab, on_progress: OnProgress, details_of: DetailsOf) -> None:
        self._lab = lab
        self._on_progress = on_progress
        self._details_of = details_of

    def _again(self, result: Result, wanted: Sequence[Wanted] = (), **changes: Any) -> list[Result]:
        """Measure one result afresh, with some fields of its sweep changed."""
        before = submission_of(self._lab, result)
        values = asking_only_for(result, before.spec) | {"rounds": EXPERIMENT_ROUNDS, "calibrate": False}
        spec = parse_spec(values | changes | {"tag": {SERVES_TAG: result.sweep_id}})
        again = before.model_copy(update={"spec": spec, "purpose": Purpose.EXPERIMENT, "wanted": list(wanted)})
        with self._lab.about_to_measure():
            queued = self._lab.enqueue(again)
            return self._lab.results(self._lab.wait(queued.id, self._on_progress).id)

    def measure_pair(self, result: Result, name: str, value: Any) -> tuple[ResultDetails, ResultDetails]:
        """The result as it was, and with one axis or option changed, in one interleaved sweep."""
        if name in AXIS_NAMED:
            arms = self._again(result, **{name: [result.settings.get(name, AXIS_NAMED[name].default), value]})
        else:
            options = result.options or {}
            unset = str(result.accuracy_level) if name == ACCURACY_LEVEL else OPTION_OFF
            arms = self._again(result, option=options | {name: [options.get(name, unset), value]})
        for arm in arms:
            if arm.status != Status.OK:
                raise RidgelineError(arm.reason or arm.status)
        if len(arms) != 2:
            raise RidgelineError(f"{name} is already {value}.")
        same, changed = sorted(arms, key=lambda arm: PointKey.asked(arm).traits()[name] == value)
        return self._details_of(same), self._details_of(changed)

    def measure_afresh(self, result: Result, limits: Limits) -> Assessment:
        """The best of many results is partly the luckiest. With a rate, the load is real and not modelled."""
        changes: dict[str, Any] = {}
        if limits.rate:
            rounds = _loaded_rounds(result, limits)
            changes = {"offered_rate": limits.rate, "arrivals": limits.arrivals, "rounds": rounds}
        elif limits.percentile > MEDIAN and result.calls and result.rounds:
            calls_needed = CALLS_IN_TAIL / (1 - limits.percentile / 100)
            rounds_needed = math.ceil(calls_needed / (result.calls / result.rounds))
            changes = {"rounds": max(EXPERIMENT_ROUNDS, min(rounds_needed, MOST_ROUNDS))}
        (fresh,) = self._again(result, **changes)
        if limits.rate and fresh.status == Status.UNSUPPORTED:  # which says nothing of whether it meets the limits
            raise RidgelineError(f"{result.short_id} cannot be measured at this rate as it was swept. {fresh.reason}")
        return assess(fresh, self._details_of(fresh).trials, limits)

    def have_sent(self, result: Result, wanted: Sequence[Wanted]) -> dict[Wanted, ModelFiles]:
        """Run it once more, and have its agent give the lab these files, as far as it made them."""
        unpaced: dict[str, Any] = {"offered_rate": None, "batch_delay_ms": [], "idle_ms": []}
        (again,) = self._again(result, wanted, rounds=1, **unpaced)
        if again.status not in (Status.OK, Status.WRONG_OUTPUT):
            raise RidgelineError(f"{result.short_id} could not be run again on {result.machine}: {again.reason}")
        if again.variant_sha256 != result.variant_sha256:
            raise RidgelineError(
                f"{result.machine} has lost the file that {result.short_id} ran, and now makes another. Sweep again."
            )
        sent = self._lab.submission(again.sweep_id).files
        return {kind: sent[sent_name(kind)] for kind in wanted if sent_name(kind) in sent}


def download(lab: BaseLab, files: ModelFiles, folder: Path, names: Sequence[str] = ()) -> Path:
    """Each is checked against its hash. `names` replace their own. Returns the path of the first."""
    names = names or [file.path for file in files.files]
    for file, name in zip(files.files, names, strict=True):
        if not stays_inside(name):
            raise RidgelineError("The lab names a file outside its model's folder.")
        try:
            with contextlib.closing(Arrival(folder / name, file)) as arrival:
                for chunk in lab.download(file):
                    arrival.write(chunk)
                arrival.finish()
        except JobError as error:
            raise RidgelineError(str(error)) from None
    return folder / names[0]
