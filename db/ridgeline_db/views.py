"""The public views. They are dropped before a migration and made anew after it, so a change here needs a revision."""

from typing import Any

import sqlalchemy as sa

from ridgeline_db.schema import devices, environments, layers, machines, points, summaries, sweeps, trials

results = sa.select(
    points.c.id.label("result_id"),
    sweeps.c.name.label("sweep"),
    points.c.sweep_id,
    sweeps.c.source,
    points.c.model,
    points.c.model_sha256,
    points.c.synthetic,
    machines.c.name.label("machine"),
    devices.c.name.label("device"),
    devices.c.kind.label("device_kind"),
    points.c.device_id,
    points.c.settings,
    points.c.fingerprint,
    points.c.workload,
    *(column for column in summaries.c if column.name != "point_id"),
).select_from(
    summaries.join(points)
    .join(sweeps)
    .join(devices, points.c.device_id == devices.c.id)
    .join(machines, points.c.machine_id == machines.c.id)
)

result_trials = sa.select(
    trials.c.point_id.label("result_id"),
    *(
        column
        for column in trials.c
        if column.name not in {"id", "point_id", "environment_id", "times_ms", "warmup_ms"}
    ),
    environments.c.details.label("environment"),
).select_from(trials.join(environments))

result_layers = sa.select(layers.c.point_id.label("result_id"), *(c for c in layers.c if c.name != "point_id"))

VIEWS: dict[str, sa.Select[Any]] = {"results": results, "result_trials": result_trials, "result_layers": result_layers}


def drop(connection: sa.Connection) -> None:
    for name in VIEWS:
        connection.exec_driver_sql(f"DROP VIEW IF EXISTS {name}")


def create(connection: sa.Connection) -> None:
    for name, query in VIEWS.items():
        body = query.compile(connection, compile_kwargs={"literal_binds": True})
        connection.exec_driver_sql(f"CREATE VIEW {name} AS {body}")
