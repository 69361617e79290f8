"""Commands about machines."""

from typing import Annotated

import typer

from ridgeline.cli.options import Json


def devices(as_json: Json = False) -> None:
    """List machines, their devices, and the runtimes that reach them."""
    from ridgeline.cli.terminal import print_grid, print_json
    from ridgeline.lab.interface import connect
    from ridgeline.text import number

    with connect() as lab:
        found = [(machine, device) for machine in lab.machines() for device in machine.devices]
    if as_json:
        return print_json(
            [
                {"machine": m.name, "state": m.state, "labels": m.labels, "device": d.name, "device_kind": d.kind}
                | vars(d)
                for m, d in found
            ]
        )
    rows = [
        [
            " ".join(
                [
                    machine.name,
                    *([] if machine.state == "online" else [f"({machine.state})"]),
                    *map("=".join, machine.labels.items()),
                ]
            ),
            device.name,
            device.kind,
            str(device.cores or "-"),
            number(device.memory_mb and device.memory_mb / 1000),
            " ".join(device.capabilities),
            ", ".join(f"{route.runtime} {route.version}" for route in device.routes),
        ]
        for machine, device in found
    ]
    columns = ["machine", "device", "kind", "cores", "GB", "capabilities", "runtimes"]
    return print_grid(columns, rows, left=set(columns) - {"cores", "GB"})


def _set_paused(machine: str, paused: bool) -> None:
    from ridgeline.cli.terminal import say
    from ridgeline.lab.interface import connect

    with connect() as lab:
        say(f"{machine} is {lab.pause(machine, paused).state}.")


def pause(machine: Annotated[str, typer.Argument(metavar="MACHINE")]) -> None:
    """Keep a machine free for its owner. Its running trial is stopped, and repeated later."""
    _set_paused(machine, True)


def unpause(machine: Annotated[str, typer.Argument(metavar="MACHINE")]) -> None:
    """Give a paused machine back to the lab."""
    _set_paused(machine, False)
