"""The public views. They are made anew after a migration, and when `results` lacks a figure's column.

Any other change here needs a revision.
"""

from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from ridgeline_db.schema import (
    devices,
    environments,
    layers,
    machines,
    measured_ceilings,
    points,
    prices,
    summaries,
    sweeps,
    trials,
)

# An imported point names its tool, and its machine may have no name.
_SOURCE = sa.func.coalesce(points.c.source, "ridgeline").label("source")
_MACHINE = sa.func.nullif(machines.c.name, "").label("machine")

# A device's own price takes the place of its machine's.
_own_price = prices.alias("own_price")
_has_own_price = sa.exists().where(_own_price.c.id == points.c.device_id)
_PRICED = prices.c.id == sa.case((_has_own_price, points.c.device_id), else_=points.c.machine_id)
_ELECTRICITY = prices.c.per_kwh * sa.func.coalesce(prices.c.watts, sa.func.nullif(summaries.c.power_w, 0)) * 0.001
_HOURLY = prices.c.per_hour + sa.case((prices.c.per_kwh > 0, _ELECTRICITY), else_=0)
_IS_RATED = (summaries.c.status == "ok") & (summaries.c.samples_per_s > 0)
_COST = sa.case((_IS_RATED, _HOURLY * (1e6 / 3600) / summaries.c.samples_per_s)).label("cost_per_million")

# A program may read a view by position, so a column that comes in a later release goes at the end.
_LAST_IN_RESULTS = (
    *summaries.c["failure_code", "rebatched", "unscored_reason", "preprocess_machine"],
    points.c.ladder,
    summaries.c.missing_instructions,
)
_SUMMARY = [
    column for column in summaries.c if column is not summaries.c.point_id and column not in {*_LAST_IN_RESULTS}
]
results = (
    sa.select(
        points.c.id.label("result_id"),
        sweeps.c.name.label("sweep"),
        points.c.sweep_id,
        _SOURCE,
        points.c.model,
        points.c.model_sha256,
        points.c.synthetic,
        _MACHINE,
        devices.c.name.label("device"),
        devices.c.kind.label("device_kind"),
        points.c.device_id,
        points.c.settings,
        points.c.fingerprint,
        points.c.workload,
        *_SUMMARY,
        sweeps.c.tags,
        points.c.model_location,
        _COST,
        *_LAST_IN_RESULTS,
    )
    .select_from(
        summaries.join(points)
        .join(sweeps)
        .join(devices, points.c.device_id == devices.c.id)
        .join(machines, points.c.machine_id == machines.c.id)
        .outerjoin(prices, _PRICED)
    )
    .where(points.c.probe.is_(None))
)

_LATER = (trials.c.figures, trials.c.group_id, trials.c.cpu, trials.c.slices)
_NOT_FIRST = {"id", "point_id", "environment_id", "times_ms", "warmup_ms", *(column.name for column in _LATER)}
result_trials = sa.select(
    trials.c.point_id.label("result_id"),
    *(column for column in trials.c if column.name not in _NOT_FIRST),
    environments.c.details.label("environment"),
    *_LATER,
).select_from(trials.join(environments))

result_layers = sa.select(layers.c.point_id.label("result_id"), *(c for c in layers.c if c.name != "point_id"))

_measured = measured_ceilings.c
_PEERS = [_measured.device_id, _measured.kind, _measured.precision, _measured.threads]
_BEST = sa.case(
    (
        _measured.kind.in_(["launch", "wake"]),
        sa.func.min(_measured.value).over(partition_by=[*_PEERS, _measured.variant]),
    ),
    else_=sa.func.max(_measured.value).over(partition_by=_PEERS),
)
all_ceilings = sa.select(
    _MACHINE,
    devices.c.name.label("device"),
    devices.c.kind.label("device_kind"),
    *(column for column in _measured if column.name not in {"id", "point_id", "route", "conditions", "probe"}),
    _SOURCE,
    points.c.sweep_id,
).select_from(
    measured_ceilings.join(points)
    .join(sweeps)
    .join(devices, _measured.device_id == devices.c.id)
    .join(machines, devices.c.machine_id == machines.c.id)
)
ceilings = all_ceilings.add_columns(_BEST.label("device_best")).where(_measured.current)

Views = dict[str, sa.Select[Any]]
VIEWS: Views = {
    "results": results,
    "result_trials": result_trials,
    "result_layers": result_layers,
    "ceilings": ceilings,
}


def with_figures(names: Sequence[str], whole: Collection[str] = ()) -> Views:
    """The views as users see them: in `results`, each of these stored figures is a column of its own."""
    columns = [column for column in results.selected_columns if column not in {summaries.c.figures, *_LAST_IN_RESULTS}]
    for name in names:
        figure = summaries.c.figures[name].as_float()
        columns.append((sa.cast(figure, sa.BigInteger) if name in whole else figure).label(name))
    return VIEWS | {"results": results.with_only_columns(*columns, *_LAST_IN_RESULTS)}


def lack_a_column(connection: sa.Connection, wanted: Views) -> bool:
    """Columns that a later release added are no lack, so two releases can share a database."""
    present = connection.exec_driver_sql("SELECT * FROM results WHERE 1 = 0").keys()
    return any(column.name not in present for column in wanted["results"].selected_columns)


def drop(connection: sa.Connection) -> None:
    for name in VIEWS:
        connection.exec_driver_sql(f"DROP VIEW IF EXISTS {name}")


def create(connection: sa.Connection, wanted: Views) -> None:
    for name, query in wanted.items():
        body = query.compile(connection, compile_kwargs={"literal_binds": True})
        connection.exec_driver_sql(f"CREATE VIEW {name} AS {body}")
