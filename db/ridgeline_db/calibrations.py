"""Stores ceilings, and keeps track of which are current."""

from collections.abc import Mapping, Sequence

import sqlalchemy as sa

from ridgeline_db import views
from ridgeline_db.queue import Values
from ridgeline_db.schema import measured_ceilings, new_id, now, points, summaries

ceiling = measured_ceilings.c
# Calibrating sets at most this many of a device's older results against the new ceilings, which keeps it quick.
MOST_PLACED = 2000


def current_from_same_probe(row: Values) -> sa.ColumnElement[bool]:
    """Matches the current ceilings that the probe of `row` measured, on its device and with its runtime."""
    return sa.and_(
        ceiling.current,
        ceiling.device_id == row["device_id"],
        ceiling.route == row["route"],
        ceiling.probe == row["probe"],
    )


def retire(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> None:
    """The matching ceilings stay stored, and stop being current."""
    connection.execute(measured_ceilings.update().where(condition), {"current": False})


def _has_quiet_ceilings(connection: sa.Connection, shared: Values) -> bool:
    same_conditions = ceiling.conditions == shared["conditions"]
    quiet = sa.exists().where(current_from_same_probe(shared), same_conditions, sa.not_(ceiling.under_load))
    return bool(connection.scalar(sa.select(quiet)))


def add(connection: sa.Connection, shared: Values, measured: Sequence[Values]) -> None:
    """Store one probe's ceilings. `shared` has the columns that are the same in all of them.

    They replace the probe's earlier ceilings, unless those were taken quietly and these under load.
    """
    if not measured:
        return
    keeps_earlier = shared["under_load"] and _has_quiet_ceilings(connection, shared)
    if not keeps_earlier:
        retire(connection, current_from_same_probe(shared))
    common = {"measured_at": now(), "current": not keeps_earlier, **shared}
    connection.execute(measured_ceilings.insert(), [{"id": new_id("cei"), **common, **row} for row in measured])


def retire_stale(connection: sa.Connection, device_id: str, conditions: Mapping[str, str]) -> None:
    """Retire a device's ceilings that were measured under other conditions. `conditions` has today's, by binding."""
    for binding, today in conditions.items():
        of_binding = sa.and_(ceiling.current, ceiling.device_id == device_id, ceiling.route == binding)
        retire(connection, of_binding & (ceiling.conditions != today))


def done(connection: sa.Connection) -> set[tuple[str, str, str]]:
    """The device, binding and probe of every current ceiling that was not taken under load."""
    query = sa.select(ceiling.device_id, ceiling.route, ceiling.probe).distinct()
    query = query.where(ceiling.current, ceiling.under_load.is_not(True))
    return {(row.device_id, row.route, row.probe) for row in connection.execute(query)}


def current(connection: sa.Connection, device_id: str | None = None) -> Sequence[sa.RowMapping]:
    query = views.ceilings if device_id is None else views.ceilings.where(ceiling.device_id == device_id)
    query = query.order_by("machine", "device", ceiling.kind, ceiling.precision, ceiling.value.desc())
    return connection.execute(query).mappings().all()


def of_sweep(connection: sa.Connection, sweep_id: str) -> Sequence[sa.RowMapping]:
    query = views.all_ceilings.where(points.c.sweep_id == sweep_id)
    query = query.order_by(points.c.position, ceiling.kind, ceiling.threads, ceiling.value.desc())
    return connection.execute(query).mappings().all()


def unplaced(connection: sa.Connection, device_id: str) -> Sequence[sa.RowMapping]:
    """The summaries of a device's latest results whose work is known, and that lack a ceiling to set it against."""
    lacking = summaries.c.ceiling_gflops.is_(None) | summaries.c.ceiling_gb_per_s.is_(None)
    query = (
        sa.select(summaries, points.c.settings)
        .join(points)
        .where(points.c.device_id == device_id, summaries.c.macs.is_not(None), lacking)
    )
    return connection.execute(query.order_by(summaries.c.measured_at.desc()).limit(MOST_PLACED)).mappings().all()
