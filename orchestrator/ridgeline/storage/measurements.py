"""Results, trials and ceilings: how they are stored, and read back. Each function is part of one transaction."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel, Field, ValidationError

from ridgeline.core.metrics import Summary
from ridgeline.core.records import CeilingRow, LayerRow, ProbeFailure, Result, Trial
from ridgeline.core.values import Positive
from ridgeline.predict.samples import TrainingSample
from ridgeline.stats.contention import is_busy
from ridgeline.stats.roofline import Roof, against_ceilings
from ridgeline_agents.protocol.enums import FailureCode, IoMode, Status
from ridgeline_db import views
from ridgeline_db.database import inserting, upsert, where_in
from ridgeline_db.schema import (
    devices,
    environments,
    layers,
    measured_ceilings,
    new_id,
    now,
    pack,
    points,
    summaries,
    trials,
    unpack,
)

Values = Mapping[str, Any]
ceiling = measured_ceilings.c

# The fields of a Summary that have no column in the tables. They are numbers, and lie in one JSON column, so that a new
# one needs no migration. The `results` view gives each a column all the same.
FIGURES_IN_JSON = tuple(field.name for field in fields(Summary) if field.name not in views.results.selected_columns)
WHOLE_FIGURES = tuple(field.name for field in fields(Summary) if field.type == int | None)
# A point's stored examination holds the fields of a Summary, and under these keys its sketch and its training sample.
SKETCH_KEY, SAMPLE_KEY = "sketch", "lesson"
# Calibrating sets at most this many of a device's older results against the new ceilings, which keeps it quick.
MOST_PLACED = 2000
# Samples that were stored under another edition are not used. Raise it when a measure in `amounts_of` changes.
EDITION = 1
# Of the newest, for one device.
MOST_SAMPLES = 500

_SUMMARY_COLUMNS = summaries.c.keys()
_ENVIRONMENT = sa.select(environments.c.id).where(environments.c.id == sa.bindparam("id"))
_TRIALS = views.result_trials.order_by(trials.c.point_id, trials.c.round)
_RAW_TRIALS = _TRIALS.add_columns(trials.c.times_ms, trials.c.warmup_ms)
_CEILINGS = views.ceilings.order_by("machine", "device", ceiling.kind, ceiling.precision, ceiling.value.desc())


def save_result(connection: sa.Connection, result: Result) -> None:
    row = {name: getattr(result, name, None) for name in _SUMMARY_COLUMNS}
    figures = {name: value for name, value in result.known().items() if name in FIGURES_IN_JSON}
    upsert(connection, summaries, row | {"point_id": result.result_id, "figures": figures or None})


def read_results(connection: sa.Connection, query: sa.Select[Any]) -> list[Result]:
    """`query` narrows `views.results`."""
    return [Result.from_row(row) for row in connection.execute(query).mappings()]


def results_of_sweep(connection: sa.Connection, sweep_id: str) -> list[Result]:
    return read_results(connection, views.results.where(points.c.sweep_id == sweep_id).order_by(points.c.position))


def results_with_ids(connection: sa.Connection, ids: Sequence[str]) -> list[Result]:
    return [Result.from_row(row) for row in where_in(connection, views.results, points.c.id, ids)]


def _trial_row(trial_id: str, trial: Trial) -> dict[str, Any]:
    environment_id = "env_" + hashlib.sha256(json.dumps(trial.environment, sort_keys=True).encode()).hexdigest()[:20]
    row = {name: value for name, value in vars(trial).items() if name in trials.c}
    row |= {"id": trial_id, "point_id": trial.result_id, "environment_id": environment_id}
    row |= {name: pack(row[name]) if trial.times_ms else None for name in ("times_ms", "warmup_ms")}
    row["slices"] = list(map(vars, trial.slices)) if trial.slices else None
    return row


def add_trials(connection: sa.Connection, by_id: Mapping[str, Trial]) -> None:
    """Trials that ran in the same environment share one copy of it."""
    rows = [_trial_row(trial_id, trial) for trial_id, trial in by_id.items()]
    used = {row["environment_id"]: by_id[row["id"]].environment for row in rows}
    for environment_id, details in used.items():
        if not connection.scalar(_ENVIRONMENT, {"id": environment_id}):
            connection.execute(inserting(environments), {"id": environment_id, "details": details})
    connection.execute(inserting(trials), rows)


def add_layers(connection: sa.Connection, point_id: str, profile: Sequence[LayerRow]) -> None:
    rows = [{name: value for name, value in vars(layer).items() if name in layers.c} for layer in profile]
    connection.execute(layers.insert().values(point_id=point_id), rows)


def layers_of(connection: sa.Connection, result_id: str) -> list[LayerRow]:
    query = views.result_layers.where(layers.c.point_id == result_id).order_by(layers.c.position)
    return [LayerRow(**row) for row in connection.execute(query).mappings()]


def trials_of(connection: sa.Connection, result_ids: Sequence[str], raw: bool) -> list[Trial]:
    """With `raw`, each has its call times too."""
    rows = [dict(row) for row in where_in(connection, _RAW_TRIALS if raw else _TRIALS, trials.c.point_id, result_ids)]
    for row in rows if raw else ():
        row |= {name: unpack(row[name]) for name in ("times_ms", "warmup_ms")}
    return [Trial(**row) for row in rows]


# Ceilings


def current_ceilings(connection: sa.Connection, *device_ids: str) -> list[CeilingRow]:
    """Of these devices, or with none named, of all."""
    if device_ids:
        return [CeilingRow(**row) for row in where_in(connection, _CEILINGS, ceiling.device_id, device_ids)]
    return [CeilingRow(**row) for row in connection.execute(_CEILINGS).mappings()]


def roof(connection: sa.Connection, device_id: str) -> Roof:
    return Roof(current_ceilings(connection, device_id), device_id)


def probes_done(connection: sa.Connection) -> set[tuple[str, str, str]]:
    """The device, binding and probe of every current ceiling that was not taken under load."""
    query = sa.select(ceiling.device_id, ceiling.route, ceiling.probe).distinct()
    query = query.where(ceiling.current, ceiling.under_load.is_not(True))
    return {(row.device_id, row.route, row.probe) for row in connection.execute(query)}


def current_from_same_probe(row: Values) -> sa.ColumnElement[bool]:
    """Matches the current ceilings that the probe of `row` measured, on its device and with its runtime."""
    return sa.and_(ceiling.current, *(ceiling[name] == row[name] for name in ("device_id", "route", "probe")))


def retire(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> None:
    """The matching ceilings stay stored, and stop being current."""
    connection.execute(measured_ceilings.update().where(condition), {"current": False})


def retire_stale(connection: sa.Connection, device_id: str, conditions: Mapping[str, str]) -> None:
    """Retire a device's ceilings that were measured under other conditions. `conditions` has today's, by binding."""
    for binding, today in conditions.items():
        of_binding = sa.and_(ceiling.current, ceiling.device_id == device_id, ceiling.route == binding)
        retire(connection, of_binding & (ceiling.conditions != today))


def add_ceilings(connection: sa.Connection, rows: Sequence[Values]) -> None:
    """Store one probe's. They replace its earlier ones, unless those were taken quietly and these under load."""
    first = rows[0]
    earlier = current_from_same_probe(first)
    were_quiet = sa.exists().where(earlier, ceiling.conditions == first["conditions"], sa.not_(ceiling.under_load))
    keeps_earlier = first["under_load"] and connection.scalar(sa.select(were_quiet))
    if not keeps_earlier:
        retire(connection, earlier)
    common = {"measured_at": now(), "current": not keeps_earlier}
    connection.execute(measured_ceilings.insert(), [{"id": new_id("cei"), **common, **row} for row in rows])
    _place_older_results(connection, first["device_id"])


def _place_older_results(connection: sa.Connection, device_id: str) -> None:
    """A device's latest whose work is known, and that lacked a ceiling to set it against."""
    lacking = summaries.c.ceiling_gflops.is_(None) | summaries.c.ceiling_gb_per_s.is_(None)
    query = views.results.where(points.c.device_id == device_id, summaries.c.macs.is_not(None), lacking)
    ceilings = roof(connection, device_id)
    for result in read_results(connection, query.order_by(summaries.c.measured_at.desc()).limit(MOST_PLACED)):
        save_result(connection, against_ceilings(result, ceilings))


# How probes ended

_PROBES = (
    sa.select(*points.c["device_id", "probe", "settings"], *summaries.c["status", "reason", "failure_code"])
    .add_columns(devices.c.name.label("device"))
    .select_from(summaries.join(points).join(devices, points.c.device_id == devices.c.id))
    .where(points.c.probe.is_not(None))
    .order_by(summaries.c.measured_at)
)


def _failure(row: sa.RowMapping) -> ProbeFailure:
    return ProbeFailure(
        device_id=row["device_id"],
        device=row["device"],
        runtime=row["settings"].get("runtime"),
        probe=row["probe"],
        reason=row["reason"] or row["status"],
        code=FailureCode(row["failure_code"]) if row["failure_code"] else None,
    )


def probe_troubles(connection: sa.Connection, sweep_id: str) -> list[ProbeFailure]:
    """The sweep's probes that failed, or that ran under load."""
    rows = connection.execute(_PROBES.where(points.c.sweep_id == sweep_id)).mappings()
    return [_failure(row) for row in rows if row["reason"]]


def latest_probe_failures(connection: sa.Connection) -> list[ProbeFailure]:
    """The probes that failed the last time that they ran."""
    latest = {}
    for row in connection.execute(_PROBES.where(points.c.rounds > 0)).mappings():
        latest[row["device_id"], row["settings"].get("runtime"), row["probe"]] = row
    return [_failure(row) for row in latest.values() if row["status"] != Status.OK]


# The samples that predictions learn from. Each lies in its point's examination, so it travels in bundles.


class StoredSample(BaseModel):
    """The fields are a TrainingSample's."""

    edition: int = EDITION
    table_precision: str
    amounts: dict[str, Positive] = Field(min_length=1)
    profiled_ms: dict[str, Positive]
    predicted_ms: Positive | None


def _sample(row: sa.RowMapping) -> TrainingSample | None:
    """A bundle may hold anything there."""
    try:
        stored = StoredSample.model_validate(row[SAMPLE_KEY])
    except ValidationError:
        return None
    if stored.edition != EDITION or not stored.profiled_ms.keys() <= stored.amounts.keys():
        return None
    columns = ("model", "model_sha256", "device_id", "runtime", "provider", "python", "precision", "latency_ms")
    return TrainingSample(
        **{name: row[name] for name in columns},
        **stored.model_dump(exclude={"edition"}),
        result_id=row["point_id"],
        threads=row["settings"].get("threads"),
        has_copies=row["io"] == IoMode.HOST,
        input_bytes=row["input_bytes"] or 0,
        output_bytes=row["output_bytes"] or 0,
    )


def samples_of(connection: sa.Connection, device_id: str) -> list[TrainingSample]:
    """From its right results that had the machine to themselves, the newest first."""
    stored = points.c.examination[SAMPLE_KEY]
    query = (
        sa.select(points.c.model, points.c.model_sha256, points.c.device_id, points.c.settings, summaries)
        .add_columns(stored.label(SAMPLE_KEY))
        .join(summaries)
        .where(points.c.device_id == device_id, summaries.c.status == Status.OK, summaries.c.latency_ms > 0)
        .where(points.c.examination[(SAMPLE_KEY, "table_precision")].as_string().is_not(None))
        .order_by(summaries.c.measured_at.desc())
        .limit(MOST_SAMPLES)
    )
    quiet = [row for row in connection.execute(query).mappings() if not is_busy(row["other_load"], None)]
    return list(filter(None, map(_sample, quiet)))
