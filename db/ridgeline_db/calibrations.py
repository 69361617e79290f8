"""Stores ceilings, and keeps track of which are current."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from ridgeline_db import views
from ridgeline_db.queue import Values
from ridgeline_db.schema import devices, measured_ceilings, new_id, now, points, summaries

_c = measured_ceilings.c
# Calibrating places this many of a device's older results against the new ceilings.
MOST_PLACED = 2000


def add(connection: sa.Connection, shared: Values, found: Sequence[Values]) -> None:
    """They replace the probe's earlier ceilings, unless those were taken quietly and these under load."""
    earlier = sa.and_(_c.current, *(_c[name] == shared[name] for name in ("device_id", "route", "probe")))
    quiet = sa.exists().where(earlier, _c.conditions == shared["conditions"], sa.not_(_c.under_load))
    current = not (shared["under_load"] and connection.scalar(sa.select(quiet)))
    if found:
        if current:
            connection.execute(measured_ceilings.update().where(earlier), {"current": False})
        rows = [{"id": new_id("cei"), "measured_at": now(), "current": current, **shared, **row} for row in found]
        connection.execute(measured_ceilings.insert(), rows)


def retire_stale(connection: sa.Connection, device_id: str, conditions: Mapping[str, str]) -> None:
    """`conditions` has today's for each route."""
    for binding, today in conditions.items():
        stale = sa.and_(_c.current, _c.device_id == device_id, _c.route == binding, _c.conditions != today)
        connection.execute(measured_ceilings.update().where(stale), {"current": False})


def done(connection: sa.Connection) -> set[tuple[str, str, str]]:
    """The device, route and probe of every current ceiling."""
    found = connection.execute(sa.select(_c.device_id, _c.route, _c.probe).where(_c.current).distinct())
    return {(row.device_id, row.route, row.probe) for row in found}


def current(connection: sa.Connection, device_id: str | None = None) -> Sequence[sa.RowMapping]:
    query = views.ceilings if device_id is None else views.ceilings.where(_c.device_id == device_id)
    return (
        connection.execute(query.order_by("machine", "device", _c.kind, _c.precision, _c.value.desc())).mappings().all()
    )


def of_sweep(connection: sa.Connection, sweep_id: str) -> Sequence[sa.RowMapping]:
    query = views.all_ceilings.where(points.c.sweep_id == sweep_id)
    return connection.execute(query.order_by(points.c.position, _c.kind, _c.threads, _c.value.desc())).mappings().all()


def probe_outcomes(connection: sa.Connection, sweep_id: str | None = None) -> Sequence[sa.RowMapping]:
    """How each probe ended, the oldest first: those of one sweep, or all that ran."""
    query = (
        sa.select(
            points.c.device_id,
            devices.c.name.label("device"),
            points.c.probe,
            points.c.settings,
            summaries.c.status,
            summaries.c.reason,
        )
        .select_from(summaries.join(points).join(devices, points.c.device_id == devices.c.id))
        .where(points.c.probe.is_not(None), points.c.sweep_id == sweep_id if sweep_id else points.c.rounds > 0)
    )
    return connection.execute(query.order_by(summaries.c.measured_at)).mappings().all()


def unplaced(connection: sa.Connection, device_id: str) -> Sequence[sa.RowMapping]:
    lacking = summaries.c.ceiling_gflops.is_(None) | summaries.c.ceiling_gb_per_s.is_(None)
    query = (
        summaries.select().join(points).where(points.c.device_id == device_id, summaries.c.macs.is_not(None), lacking)
    )
    return connection.execute(query.order_by(summaries.c.measured_at.desc()).limit(MOST_PLACED)).mappings().all()


def set_roofline_columns(connection: sa.Connection, point_id: str, columns: Mapping[str, Any]) -> None:
    connection.execute(summaries.update().where(summaries.c.point_id == point_id), columns)
