"""Chooses the machines and devices of a sweep."""

from collections.abc import Mapping, Sequence

from ridgeline.core.errors import RidgelineError, choices
from ridgeline.core.records import KnownDevice, Machine
from ridgeline.formats import format_named
from ridgeline.measure.planning.spec import Selection
from ridgeline_agents.protocol.devices import ANY_RUNTIME, Device, RuntimeBinding, device_id


def _known(machine: Machine, device: Device) -> KnownDevice:
    return KnownDevice(
        device_id=device_id(machine.id, device.key),
        machine_id=machine.id,
        machine=machine.name,
        device=device.name,
        device_kind=device.kind,
        labels=machine.labels,
        cores=device.cores,
        memory_mb=device.memory_mb,
        price=None,
    )


def bindings_for(spec: Selection, device: Device, file_format: str, *others: str) -> list[RuntimeBinding]:
    """One for each runtime and provider asked for that reaches the device. The lab has the model in `others` too."""
    able = [binding for binding in device.bindings if {file_format, *others} & {*binding.formats}]
    # The vendor's own provider beats the general one, and this environment the others.
    able.sort(key=lambda binding: (binding.provider == "webgpu", binding.python is not None))
    offered = [name for name in format_named(file_format).runtimes if any(binding.runtime == name for binding in able)]
    if getattr(spec, "optimize", None):  # it may use any, so it also takes a device that only another reaches
        offered += [binding.runtime for binding in able]
    chosen = []
    for asked in spec.runtime or offered[:1]:
        runtime, _, python = asked.partition("@")
        matching = [binding for binding in able if binding.runtime == runtime and python in ("", binding.python)]
        if not spec.provider or not any(binding.provider for binding in matching):
            chosen += matching[:1]
        for provider in spec.provider:
            chosen += [binding for binding in matching if (binding.provider or "").lower() == provider.lower()][:1]
    return [binding for index, binding in enumerate(chosen) if binding not in chosen[:index]]


def check_bindings(
    spec: Selection, targets: Sequence[tuple[Machine, Device]], formats: Mapping[str, Sequence[str]]
) -> None:
    """Refuse a model, runtime, provider, device or option that would be left out in silence."""
    devices = [device for _, device in targets]
    used = [binding for device in devices for kind in formats.values() for binding in bindings_for(spec, device, *kind)]
    offered = [binding for device in devices for binding in device.bindings if binding.formats]
    problems = [each for device in devices for each in device.runtime_problems.items()]

    def why(runtimes: Sequence[str]) -> str:
        told = [problem for label, problem in problems if {label, label.partition("@")[0]} & {*runtimes, ANY_RUNTIME}]
        able = dict.fromkeys(f"{binding.runtime} ({', '.join(binding.formats)})" for binding in offered)
        if told:
            return told[0]
        offer = f"They offer: {', '.join(able)}." if able else "No runtime of that name reaches them."
        return f"{offer} See `ridgeline devices`."

    for provider in spec.provider:
        if provider.lower() not in [(binding.provider or "").lower() for binding in used]:
            known = dict.fromkeys(binding.provider for binding in offered if binding.provider)
            raise RidgelineError(f"No chosen device has the provider {provider}. {choices(provider, known)}")
    for asked in spec.runtime:
        if not any(asked in (binding.runtime, f"{binding.runtime}@{binding.python}") for binding in used):
            raise RidgelineError(f"{asked} cannot run this on the chosen devices. {why([asked])}")
    for model, kind in formats.items():
        if not any(bindings_for(spec, device, *kind) for device in devices):
            runtimes = spec.runtime or format_named(kind[0]).runtimes
            raise RidgelineError(f"No chosen device can run {model}. {why(runtimes)}")
    for wanted in spec.device:
        named = [device for machine, device in targets if _known(machine, device).answers_to(wanted)]
        if named and not any(bindings_for(spec, device, *kind) for device in named for kind in formats.values()):
            raise RidgelineError(
                f"The chosen runtimes cannot use {named[0].name}. {' '.join(named[0].problems)}".strip()
            )
    for key in getattr(spec, "option", ()):
        if key not in (known := dict.fromkeys(option for binding in used for option in binding.options)):
            raise RidgelineError(
                f"--option {key} is not one that these runtimes offer on these devices. {choices(key, known)}"
            )


def select_known(spec: Selection, known: Sequence[KnownDevice]) -> list[KnownDevice]:
    """Of devices that need not be in the lab. One in software is chosen only by name, or for lack of any other."""
    if not known:
        raise RidgelineError("No device is known yet. Run `ridgeline calibrate`, or import a bundle.")
    names = dict.fromkeys(device.machine for device in known if device.machine)
    for name in spec.machine:
        if name not in names:
            raise RidgelineError(f"No machine is called {name}. {choices(name, names)}")
    chosen = [device for device in known if not spec.machine or device.machine in spec.machine]
    for key, values in spec.label.items():
        labels = sorted({f"{name}={value}" for device in chosen for name, value in device.labels.items()})
        if not (chosen := [device for device in chosen if device.labels.get(key) in values]):
            raise RidgelineError(f"No machine has the label {key}={','.join(values)}. {choices('', labels)}")
    for wanted in spec.device:
        if not any(device.answers_to(wanted) for device in chosen):
            offered = ", ".join(dict.fromkeys(f"{device.device} ({device.device_kind})" for device in chosen))
            raise RidgelineError(f"No device matches {wanted}. There are: {offered}.")
    if spec.device:
        return [device for device in chosen if any(map(device.answers_to, spec.device))]
    return [device for device in chosen if device.device_kind != "software"] or chosen


def select(spec: Selection, machines: Sequence[Machine]) -> list[tuple[Machine, Device]]:
    """A machine that is absent or paused is waited for only if it was named, or nothing else matches."""
    if not machines:
        raise RidgelineError("No machine has joined this lab yet. Start one with `ridgeline agent`.")
    present = {machine.name for machine in machines if machine.state != "absent"}
    # A reinstalled machine comes back under its old name, with a new identity.
    current = [machine for machine in machines if machine.state != "absent" or machine.name not in present]
    pairs = [(machine, device) for machine in current for device in machine.devices]
    chosen = {known.device_id for known in select_known(spec, [_known(*pair) for pair in pairs])}
    pairs = [(machine, device) for machine, device in pairs if device_id(machine.id, device.key) in chosen]
    return [(machine, device) for machine, device in pairs if spec.machine or machine.state == "online"] or pairs
