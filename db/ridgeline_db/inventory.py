"""The machines and devices that have been seen."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from ridgeline_db.queue import Values, upsert
from ridgeline_db.schema import devices, machines, now, points


@dataclass(frozen=True, kw_only=True)
class KnownMachine:
    """`devices` are those that it last had, as the JSON in which its agent described them."""

    id: str
    name: str
    system: str | None
    labels: dict[str, str]
    paused: bool
    architecture: str | None
    transport: str | None
    devices: list[dict[str, Any]] = field(default_factory=list)


def forget(connection: sa.Connection, machine_id: str) -> None:
    """A machine with no device present is no longer known. Its rows stay, for its results."""
    connection.execute(devices.update().where(devices.c.machine_id == machine_id), {"present": False})


def register(connection: sa.Connection, machine: Values, devices_by_id: Mapping[str, Values]) -> None:
    """Store a machine with the devices that it has now. One that has gone keeps its row, for its results."""
    upsert(connection, machines, {**machine, "seen_at": now()})
    forget(connection, machine["id"])
    for device_id, device in devices_by_id.items():
        row = {
            "id": device_id,
            "machine_id": machine["id"],
            "key": device["key"],
            "name": device["name"],
            "kind": device["kind"],
            "present": True,
            "details": device,
        }
        upsert(connection, devices, row)


def known(connection: sa.Connection) -> list[KnownMachine]:
    """Every machine that an agent has described, in the order of their names."""
    by_id: dict[str, KnownMachine] = {}
    query = sa.select(machines, devices.c.details).join(devices).where(devices.c.present)
    for row in connection.execute(query.order_by(machines.c.name, devices.c.key)):
        if row.id not in by_id:
            by_id[row.id] = KnownMachine(
                id=row.id,
                name=row.name,
                system=row.system,
                labels=row.labels or {},
                paused=bool(row.paused),
                architecture=row.architecture,
                transport=row.transport,
            )
        by_id[row.id].devices.append(row.details)
    return list(by_id.values())


def names(connection: sa.Connection) -> dict[str, str]:
    """Of the machines that are known, by their ids."""
    is_known = sa.exists().where(devices.c.machine_id == machines.c.id, devices.c.present)
    return {row.id: row.name for row in connection.execute(sa.select(machines.c.id, machines.c.name).where(is_known))}


def is_known(connection: sa.Connection, machine_id: str) -> bool:
    return bool(connection.scalar(sa.select(sa.exists().where(devices.c.machine_id == machine_id, devices.c.present))))


def set_paused(connection: sa.Connection, machine_id: str, paused: bool) -> None:
    connection.execute(machines.update().where(machines.c.id == machine_id), {"paused": paused})


def is_paused(connection: sa.Connection, machine_id: str) -> bool:
    return bool(connection.scalar(sa.select(machines.c.paused).where(machines.c.id == machine_id)))


def names_with_open_points(connection: sa.Connection) -> dict[str, str]:
    """The name of each machine that has work waiting, by its id."""
    has_work = sa.exists().where(points.c.open == sa.true(), points.c.machine_id == machines.c.id)
    return {row.id: row.name for row in connection.execute(sa.select(machines.c.id, machines.c.name).where(has_work))}
