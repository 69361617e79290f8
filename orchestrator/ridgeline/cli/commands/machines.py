"""The commands that list machines, price them, and take them out of use."""

from typing import Annotated, Any

import typer

from ridgeline.cli.options import Json, Verbose, axis
from ridgeline.cli.terminal import print_json, print_record, print_table, say, say_all
from ridgeline.core.errors import RidgelineError
from ridgeline.core.point_key import device_name
from ridgeline.core.records import CeilingRow, KnownDevice, Machine, ProbeFailure, describe_probe_failures
from ridgeline.core.text import counted, number
from ridgeline.lab.connect import connect
from ridgeline.stats.roofline import Roof
from ridgeline.views.ceilings import best_ceilings
from ridgeline.views.choices import word_price
from ridgeline.views.table import Table, columns_of
from ridgeline_agents.protocol.devices import Device, device_id, runtime_label
from ridgeline_agents.protocol.enums import DeviceKind, Precision, Transport

LINKS: dict[Transport | None, str] = {Transport.RAY: "through Ray", Transport.HTTP: "a guest over HTTP"}


def _system_name(machine: Machine) -> str | None:
    """Such as Linux, Windows or macOS."""
    return machine.system.partition("-")[0] if machine.system else None


def _json_row(machine: Machine, device: Device, ceilings: list[CeilingRow]) -> dict[str, Any]:
    roof = Roof(ceilings, device_id(machine.id, device.key))
    return {
        "machine": machine.name,
        "state": machine.state,
        "labels": machine.labels,
        "system": _system_name(machine),
        "system_version": machine.system,
        "architecture": machine.architecture,
        "transport": machine.transport,
        "device": device.name,
        "device_kind": device.kind,
        **vars(device),
        "fp32_gflops": roof.gflops("fp32"),
        "memory_gb_per_s": roof.gb_per_s(),
        "ridge": roof.ridge(),
    }


def _cores(device: Device) -> str | None:
    if not device.cores:
        return None
    if not device.fast_cores:
        return counted(device.cores, "core")
    return f"{device.fast_cores} performance and {counted(device.cores - device.fast_cores, 'efficiency core')}"


def _facts(device: Device) -> list[str]:
    memory = f"{number(device.memory_mb / 1000)} GB" if device.memory_mb else None
    driver = f"driver {device.driver}" if device.driver else None
    return [fact for fact in (_cores(device), memory, device.link, driver, *device.capabilities) if fact]


def _problems(machine: Machine, device: Device) -> list[str]:
    """With one line for all the runtimes that reach no device. An agent reports those under its CPU."""
    working = {binding.runtime for each in machine.devices for binding in each.bindings}
    absent = {name: why for name, why in device.runtime_problems.items() if name not in working and "@" not in name}
    if device.kind != DeviceKind.CPU or not absent:
        return list(device.problems)
    others = [problem for problem in device.problems if problem not in absent.values()]
    return [*others, f"Not installed or not working: {', '.join(absent)}. --verbose says why."]


def _print_device(device: Device, roof: Roof, failures: list[ProbeFailure]) -> None:
    say(", ".join([f"{device.name} ({device.kind})", *_facts(device)]), indent=2)
    if ceilings := best_ceilings(roof):
        say(ceilings, indent=4)
    say_all(describe_probe_failures(failures), "yellow", indent=4)
    if not ceilings and not failures:
        say("Not calibrated yet.", indent=4)
    for binding in device.bindings:
        name = runtime_label(binding.runtime, binding.python)
        provider = f", provider {binding.provider}" if binding.provider not in (None, "cpu") else ""
        int4 = [Precision.INT4] if Precision.INT4 in binding.packed else []
        offered = dict.fromkeys([*device.precisions(binding), *int4])
        precisions = " ".join(offered) if binding.formats else "probes only"
        say(f"{name} {binding.version}{provider}: {precisions}", indent=4)


def _heading(machine: Machine) -> str:
    doing = f"measuring {machine.running}" if machine.running else machine.state
    system = " on ".join(filter(None, [_system_name(machine), machine.architecture]))
    emulated = "emulated" if "emulated" in (machine.system or "") else None
    labels = map("=".join, machine.labels.items())
    return ", ".join(filter(None, [machine.name, doing, system, emulated, LINKS.get(machine.transport), *labels]))


def devices(verbose: Verbose = False, as_json: Json = False) -> None:
    """List machines, their devices, and the runtimes that reach them."""
    with connect() as lab:
        machines, ceilings, failures = lab.machines(), lab.ceilings(), lab.probe_failures()
    if as_json:
        print_json([_json_row(machine, device, ceilings) for machine in machines for device in machine.devices])
        return
    if not machines:
        say("No machine has joined this lab yet.")
    for machine in machines:
        say(_heading(machine), "bold")
        for device in machine.devices:
            key = device_id(machine.id, device.key)
            _print_device(device, Roof(ceilings, key), [failure for failure in failures if failure.device_id == key])
            say_all(device.problems if verbose else _problems(machine, device), "yellow", indent=4)


def _price_row(known: KnownDevice) -> dict[str, str | None]:
    device = device_name(known.device, known.device_kind)
    return {"machine": known.machine, "device": device, "price": word_price(known.price)}


def price(
    machine: Annotated[str | None, typer.Argument(metavar="MACHINE")] = None,
    device: Annotated[str | None, axis("Only this device, by kind or part of its name.", "DEVICE")] = None,
    per_hour: Annotated[float | None, axis("The cost of an hour, in any one currency.", "X")] = None,
    purchase: Annotated[float | None, axis("What it cost to buy. It needs --years.", "X")] = None,
    years: Annotated[float | None, axis("How long it will last, working every hour.", "N")] = None,
    per_kwh: Annotated[float | None, axis("The price of electricity, which is added.", "X")] = None,
    watts: Annotated[float | None, axis("Its power at work. Default: what its sensor measured.", "W")] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Remove the price.")] = False,
    as_json: Json = False,
) -> None:
    """Say what a machine costs, so that results can be ranked by cost. With no machine, list the prices."""
    changes = clear or any(figure is not None for figure in (per_hour, purchase, years, per_kwh, watts))
    if machine is None and changes:
        raise RidgelineError("Name the machine, as in `ridgeline price desk --per-hour 0.2`.")
    with connect() as lab:
        if machine is None:
            known = lab.known_devices()
        else:
            known = lab.price(
                machine, device, per_hour, purchase=purchase, years=years, per_kwh=per_kwh, watts=watts, clear=clear
            )
    if as_json:
        print_json(known)
    elif not known:
        say("No device is known yet. Run a sweep, or import a bundle.")
    else:
        print_table(Table(columns_of([_price_row(each) for each in known])))


def pause(machine: Annotated[str, typer.Argument(metavar="MACHINE")]) -> None:
    """Keep a machine free for its owner. Its running trial is stopped, and repeated later."""
    with connect() as lab:
        changed = lab.pause(machine, paused=True)
    say(f"{machine} is {changed.state}.")


def unpause(machine: Annotated[str, typer.Argument(metavar="MACHINE")]) -> None:
    """Give a paused machine back to the lab."""
    with connect() as lab:
        changed = lab.pause(machine, paused=False)
    say(f"{machine} is {changed.state}.")


def forget(machine: Annotated[str, typer.Argument(metavar="MACHINE", help="Its name.")], as_json: Json = False) -> None:
    """Take an absent machine off a lab's list, which frees its name. Its results stay."""
    with connect() as lab:
        forgotten = lab.forget(machine)
    print_record(forgotten, f"{forgotten.name} is off the list, and its name is free. Its results stay.", as_json)
