"""The machines and devices that have been seen."""

import hashlib
from collections.abc import Sequence

import sqlalchemy as sa

from ridgeline_db.queue import Values, upsert
from ridgeline_db.schema import devices, machines, now


def device_id(machine_id: str, key: str) -> str:
    return "dev_" + hashlib.sha256(f"{machine_id}/{key}".encode()).hexdigest()[:20]


def register(connection: sa.Connection, machine: Values, found: Sequence[Values]) -> None:
    """A device that has gone keeps its row, for the sake of its results."""
    upsert(connection, machines, {**machine, "seen_at": now()})
    connection.execute(devices.update().where(devices.c.machine_id == machine["id"]), {"present": False})
    for device in found:
        columns = {name: device[name] for name in ("key", "name", "kind")}
        identity = {"id": device_id(machine["id"], device["key"]), "machine_id": machine["id"]}
        upsert(connection, devices, {**identity, **columns, "present": True, "details": device})
