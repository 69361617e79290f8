"""The machines and devices that have been seen."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from ridgeline_db.queue import Values, upsert
from ridgeline_db.schema import devices, machines, now, points


def register(connection: sa.Connection, machine: Values, found: Mapping[str, Values]) -> None:
    """`found` is by id. A device that has gone keeps its row, for the sake of its results."""
    upsert(connection, machines, {**machine, "seen_at": now()})
    connection.execute(devices.update().where(devices.c.machine_id == machine["id"]), {"present": False})
    for key, device in found.items():
        columns = {name: device[name] for name in ("key", "name", "kind")}
        identity = {"id": key, "machine_id": machine["id"]}
        upsert(connection, devices, {**identity, **columns, "present": True, "details": device})


def known(connection: sa.Connection) -> list[dict[str, Any]]:
    """Every machine that an agent has described, with the devices that it last had."""
    found: dict[str, dict[str, Any]] = {}
    query = sa.select(machines, devices.c.details).join(devices).where(devices.c.present)
    for row in connection.execute(query.order_by(machines.c.name, devices.c.key)).mappings():
        found.setdefault(row["id"], {**row, "devices": []})["devices"].append(row["details"])
    return list(found.values())


def update(connection: sa.Connection, machine_id: str, **values: Any) -> None:
    connection.execute(machines.update().where(machines.c.id == machine_id), values)


def is_paused(connection: sa.Connection, machine_id: str) -> bool:
    return bool(connection.scalar(sa.select(machines.c.paused).where(machines.c.id == machine_id)))


def awaited(connection: sa.Connection) -> list[tuple[str, str]]:
    """The id and name of each machine that has open points."""
    wanted = sa.exists().where(points.c.open == sa.true(), points.c.machine_id == machines.c.id)
    return [(row.id, row.name) for row in connection.execute(sa.select(machines.c.id, machines.c.name).where(wanted))]
