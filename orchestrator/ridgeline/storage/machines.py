"""The machines and devices that a lab has seen, and what each costs to run."""

from dataclasses import asdict
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from ridgeline.core.errors import RidgelineError, choices
from ridgeline.core.records import KnownDevice, Machine, Price
from ridgeline.stats.compare import group
from ridgeline_agents.protocol.devices import Device, Host, device_id
from ridgeline_agents.protocol.enums import Transport
from ridgeline_db.database import upsert
from ridgeline_db.schema import devices, machines, measured_ceilings, now, points, prices

HOURS_A_YEAR = 365.25 * 24
# So that every sum of them stays finite.
SMALLEST, LARGEST = 1e-9, 1e12
DEVICES = TypeAdapter(tuple[Device, ...])
# A machine with no device present is no longer known. Its rows stay, for its results.
IS_KNOWN = sa.exists().where(devices.c.machine_id == machines.c.id, devices.c.present)
_PAUSED = sa.select(machines.c.paused).where(machines.c.id == sa.bindparam("machine"))


def forget(connection: sa.Connection, machine_id: str) -> None:
    connection.execute(devices.update().where(devices.c.machine_id == machine_id), {"present": False})


def register(connection: sa.Connection, host: Host, transport: Transport) -> Machine:
    """Store a machine with the devices that it has now. One that has gone keeps its row, for its results."""
    described: dict[str, Any] = {"id": host.id, "name": host.name, "system": host.system, "labels": host.labels}
    described |= {"architecture": host.architecture, "transport": transport}
    upsert(connection, machines, described | {"seen_at": now()})
    forget(connection, host.id)
    for device in host.devices:
        row = {"id": device_id(host.id, device.key), "machine_id": host.id, "present": True, "details": asdict(device)}
        upsert(connection, devices, row | {"key": device.key, "name": device.name, "kind": device.kind})
    return Machine(**described, devices=host.devices)


def known(connection: sa.Connection) -> list[Machine]:
    """As their agents last described them, in the order of their names. The database cannot tell their states."""
    query = sa.select(machines, devices.c.details).join(devices).where(devices.c.present)
    rows_of = group(connection.execute(query.order_by(machines.c.name, devices.c.key)), lambda row: row.id)
    return [
        Machine(
            id=first.id,
            name=first.name,
            system=first.system,
            devices=DEVICES.validate_python([row.details for row in (first, *rest)]),
            labels=first.labels or {},
            architecture=first.architecture,
            transport=Transport(first.transport) if first.transport else None,
        )
        for first, *rest in rows_of.values()
    ]


def _names(connection: sa.Connection, which: sa.ColumnElement[bool]) -> dict[str, str]:
    return {row.id: row.name for row in connection.execute(sa.select(machines.c.id, machines.c.name).where(which))}


def known_names(connection: sa.Connection) -> dict[str, str]:
    """By their machines' ids."""
    return _names(connection, IS_KNOWN)


def names_with_open_points(connection: sa.Connection) -> dict[str, str]:
    return _names(connection, sa.exists().where(points.c.open == sa.true(), points.c.machine_id == machines.c.id))


def paused_ids(connection: sa.Connection) -> set[str]:
    return set(_names(connection, machines.c.paused == sa.true()))


def is_paused(connection: sa.Connection, machine_id: str) -> bool:
    return bool(connection.scalar(_PAUSED, {"machine": machine_id}))


def set_paused(connection: sa.Connection, machine_id: str, paused: bool) -> None:
    connection.execute(machines.update().where(machines.c.id == machine_id), {"paused": paused})


# Prices


def price_from(*, clear: bool, **figures: float | None) -> Price | None:
    """`figures` are named as their flags. None stands for `clear`. A bought machine is taken to work every hour."""
    given = {"--" + name.replace("_", "-"): value for name, value in figures.items() if value is not None}
    for flag, value in given.items():
        if not SMALLEST <= value <= LARGEST:
            raise RidgelineError(f"{flag} must be a number above 0, and at most {LARGEST:g}.")
    if clear and given:
        raise RidgelineError(f"--clear removes the price, so it cannot go with {next(iter(given))}.")
    if clear:
        return None
    per_kwh, watts = given.pop("--per-kwh", None), given.pop("--watts", None)
    if watts and not per_kwh:
        raise RidgelineError("--watts needs --per-kwh, the price of electricity.")
    if given.keys() == {"--per-hour"}:
        return Price(given["--per-hour"], per_kwh, watts)
    if given.keys() == {"--purchase", "--years"}:
        return Price(given["--purchase"] / (given["--years"] * HOURS_A_YEAR), per_kwh, watts)
    raise RidgelineError("Give either --per-hour, or --purchase with --years.")


def _number(details: Any, name: str) -> Any:
    """A bundle may hold anything there."""
    value = details.get(name) if isinstance(details, dict) else None
    return value if isinstance(value, int | float) and value > 0 else None


def known_devices(connection: sa.Connection) -> list[KnownDevice]:
    """Those that a machine has now, and any other that has a ceiling or a result."""
    stored = {row.id: Price(row.per_hour, row.per_kwh, row.watts) for row in connection.execute(prices.select())}
    has_figures = devices.c.id.in_(sa.union(sa.select(measured_ceilings.c.device_id), sa.select(points.c.device_id)))
    query = sa.select(devices, machines.c.name.label("machine"), machines.c.labels).join(machines)
    query = query.where(devices.c.present | has_figures).order_by(machines.c.name, devices.c.key)
    return [
        KnownDevice(
            device_id=row.id,
            machine_id=row.machine_id,
            machine=row.machine or None,
            device=row.name,
            device_kind=row.kind,
            labels=row.labels if isinstance(row.labels, dict) else {},
            cores=_number(row.details, "cores"),
            memory_mb=_number(row.details, "memory_mb"),
            price=stored.get(row.id) or stored.get(row.machine_id),
        )
        for row in connection.execute(query)
    ]


def set_price(connection: sa.Connection, machine: str, device: str | None, price: Price | None) -> list[KnownDevice]:
    """Returns the machine's devices. A reinstalled machine has its old name, so all of that name are priced."""
    known = known_devices(connection)
    own = [found for found in known if found.machine == machine]
    if not own:
        names = dict.fromkeys(found.machine for found in known if found.machine)
        raise RidgelineError(f"No machine is called {machine}. {choices(machine, names)}")
    priced = {found.machine_id for found in own}
    if device is not None:
        priced = {found.device_id for found in own if found.answers_to(device)}
    if not priced:
        offered = ", ".join(f"{found.device} ({found.device_kind})" for found in own)
        raise RidgelineError(f"No device of {machine} matches {device}. There are: {offered}.")
    connection.execute(prices.delete().where(prices.c.id.in_(priced)))
    if price:
        connection.execute(prices.insert(), [{"id": priced_id, **asdict(price)} for priced_id in priced])
    return [found for found in known_devices(connection) if found.machine == machine]
