"""A search holds its points back in the queue, and opens them a few at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from ridgeline.core.limits import Limits
from ridgeline.core.point_key import PointKey
from ridgeline.core.records import Result, Trial
from ridgeline.decide.choice import Assessment, assess, pass_over
from ridgeline.measure import search
from ridgeline.measure.claiming import predictor_of
from ridgeline.measure.planning.binder import work_of
from ridgeline.measure.planning.plan import Point
from ridgeline.measure.planning.spec import SweepSpec
from ridgeline.predict.predictor import Predictor
from ridgeline.stats.compare import group
from ridgeline.stats.roofline import Roof
from ridgeline.storage import measurements, queue
from ridgeline.storage.model_store import ModelStore
from ridgeline_agents.protocol.devices import device_id


def assessed(connection: sa.Connection, result: Result, limits: Limits) -> Assessment:
    trials = measurements.trials_of(connection, [result.result_id], raw=True) if limits.needs_each_call else []
    return assess(result, trials, limits)


def _assessments(connection: sa.Connection, results: list[Result], spec: SweepSpec) -> dict[str, Assessment]:
    """By id. Gains are left to the verdict, since single trials cannot show them to be sure."""
    judged = []
    for alike in group(results, lambda result: result.workload).values():
        each_one = [assessed(connection, result, spec.limits) for result in alike]
        judged += pass_over(sorted(each_one, key=lambda each: each.merit, reverse=True), spec.limits, lead_of=None)
    return {assessment.result.result_id: assessment for assessment in judged}


def candidate(
    point: Mapping[Any, Any], spec: SweepSpec, ceilings: Roof, assessment: Assessment | None, trials: Sequence[Trial]
) -> search.Candidate:
    asked = point["settings"]
    key = PointKey(
        model_sha256=point["model_sha256"], workload=point["workload"], device_id=point["device_id"], settings=asked
    )
    return search.Candidate(
        id=point["id"],
        workload=point["workload"],
        family=key.identity(apart_from=("batch", "shapes")),
        batch=asked["batch"],
        listed=asked["batch"] in (spec.batch or search.DEFAULT_BATCHES),
        ceiling_gflops=ceilings.gflops(asked["precision"], asked["threads"]),
        assessment=assessment,
        predicted_ms=None if spec.rate else point["predicted_ms"],  # under a load, throughput is not what wins
        groups=frozenset(trial.group_id for trial in trials if trial.group_id),
    )


def advance_search(connection: sa.Connection, sweep_id: str, machine_id: str, spec: SweepSpec) -> None:
    """When the open points have all ended, choose the next."""
    points = queue.searched(connection, sweep_id, machine_id)
    if not points:
        return
    results = {result.result_id: result for result in measurements.results_of_sweep(connection, sweep_id)}
    roofs = {device: measurements.roof(connection, device) for device in {point["device_id"] for point in points}}
    assessments = _assessments(connection, [results[point["id"]] for point in points if point["id"] in results], spec)
    trials = group(measurements.trials_of(connection, list(assessments), raw=False), lambda trial: trial.result_id)
    candidates = [
        candidate(point, spec, roofs[point["device_id"]], assessments.get(point["id"]), trials.get(point["id"], []))
        for point in points
    ]
    proposal = search.propose(candidates, spec.max_latency_ms, spec.rounds)
    queue.apply_search_step(connection, proposal.wanted, proposal.skipped)


def with_predictions(
    connection: sa.Connection, store: ModelStore, points: Sequence[Point], spec: SweepSpec
) -> list[Point]:
    """For a search to start from. Only the listed batches are predicted, since each takes a pass over the graph."""
    predictors: dict[str, Predictor] = {}
    predicted = []
    for point in points:
        device = device_id(point.machine.id, point.device.key)
        if device not in predictors:
            predictors[device] = predictor_of(connection, device, measurements.roof(connection, device).rows)
        predictor, settings = predictors[device], point.job.settings
        is_listed = settings.batch in (spec.batch or search.DEFAULT_BATCHES)
        work = work_of(store, point.job) if is_listed and predictor.bindings and not point.refusal else None
        forecast = predictor.forecast(settings, work) if work else None
        predicted_ms = forecast.time_ms if forecast and not forecast.unknown else None
        predicted.append(replace(point, job=replace(point.job, predicted_ms=predicted_ms)))
    return predicted
