"""Chooses the machines and devices of a sweep."""

from collections.abc import Sequence

from ridgeline.errors import RidgelineError, choices
from ridgeline.records import Machine
from ridgeline.sweeps.spec import SweepSpec
from ridgeline_agents.protocol import Device

KINDS = ("cpu", "gpu", "igpu", "dgpu", "npu", "software")


def _is(device: Device, wanted: str) -> bool:
    """`wanted` is a kind, a key, or part of a name. `gpu` means any real one."""
    if wanted.lower() in KINDS:
        return device.kind == wanted.lower() or (wanted.lower() == "gpu" and device.kind.endswith("gpu"))
    return wanted == device.key or wanted.casefold() in device.name.casefold()


def _machines(spec: SweepSpec, machines: Sequence[Machine]) -> Sequence[Machine]:
    if not machines:
        raise RidgelineError("No machine has joined this lab yet. Start one with `ridgeline agent`.")
    names = [machine.name for machine in machines]
    for name in spec.machine:
        if name not in names:
            raise RidgelineError(f"No machine is called {name}. {choices(name, names)}")
    present = {machine.name for machine in machines if machine.state != "absent"}
    # A reinstalled machine comes back under its old name, with a new identity.
    current = [machine for machine in machines if machine.state != "absent" or machine.name not in present]
    chosen = [machine for machine in current if not spec.machine or machine.name in spec.machine]
    for key, values in spec.label.items():
        known = sorted({f"{name}={value}" for machine in chosen for name, value in machine.labels.items()})
        if not (chosen := [machine for machine in chosen if machine.labels.get(key) in values]):
            raise RidgelineError(f"No machine has the label {key}={','.join(values)}. {choices('', known)}")
    return chosen


def select(spec: SweepSpec, machines: Sequence[Machine]) -> list[tuple[Machine, Device]]:
    """A machine that is absent or paused is waited for only if it was named, or nothing else matches."""
    pairs = [(machine, device) for machine in _machines(spec, machines) for device in machine.devices]
    for wanted in spec.device:
        if not any(_is(device, wanted) for _, device in pairs):
            offered = ", ".join(dict.fromkeys(f"{device.name} ({device.kind})" for _, device in pairs))
            raise RidgelineError(f"No device matches {wanted}. There are: {offered}.")
    pairs = [pair for pair in pairs if not spec.device or any(_is(pair[1], wanted) for wanted in spec.device)]
    return [pair for pair in pairs if spec.machine or pair[0].state == "online"] or pairs
