"""Merges what each driver and runtime saw into one list, with every physical device once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ridgeline_agents.jobs import Device
from ridgeline_agents.protocol import Sighting

GPUS = ("igpu", "dgpu", "gpu")
REMEDIES = {
    "nvidia": "Put onnxruntime-gpu or tensorrt in another environment, and add it with --python.",
    "intel": "Install its compute driver, then: pip install openvino",
}
ANY_VENDOR = "Install its Vulkan driver, then: pip install onnxruntime-ep-webgpu"
Group = list[Sighting]


def _first(group: Group, field: str) -> Any:
    return next((value for sighting in group if (value := getattr(sighting, field))), None)


def _kind(group: Group) -> str:
    return next((sighting.kind for sighting in group if sighting.kind != "gpu"), "gpu")


def _could_be(sighting: Sighting, group: Group) -> bool:
    """Nothing that both know tells them apart."""
    kind = _kind(group)
    if kind != sighting.kind and not ("gpu" in (kind, sighting.kind) and {kind, sighting.kind} <= set(GPUS)):
        return False
    known = [(getattr(sighting, field), _first(group, field)) for field in ("vendor", "pci", "uuid")]
    return all(mine == theirs for mine, theirs in known if mine and theirs)


def _place(sighting: Sighting, groups: list[Group]) -> None:
    same = [
        g for g in groups if any(getattr(sighting, f) and getattr(sighting, f) == _first(g, f) for f in ("uuid", "pci"))
    ]
    alike = [group for group in groups if _could_be(sighting, group)]
    named = [group for group in alike if any(other.name == sighting.name for other in group)]
    if len(candidates := same or named or alike) > 1:
        who = sighting.route.runtime if sighting.route else None
        for group in candidates if who else ():
            group.append(
                Sighting(_kind(group), problem=f"{who} is not offered: it does not say which of these GPUs it uses.")
            )
    elif candidates:
        candidates[0].append(sighting)
    else:
        groups.append([sighting])


def _place_nameless(sighting: Sighting, groups: list[Group]) -> None:
    """A runtime that picks its own GPU is believed only when there is one that it can mean."""
    gpus = [group for group in groups if _kind(group) in GPUS]
    candidates = gpus if sighting.kind == "gpu" else [group for group in gpus if _kind(group) == sighting.kind]
    if len(gpus) == 1 and _kind(gpus[0]) == "gpu" and sighting.kind == "dgpu":
        candidates = gpus
    if not gpus and sighting.route and sighting.kind != "igpu":
        groups.append([replace(sighting, kind="gpu", name="Unnamed GPU")])
    for group in candidates:
        if len(candidates) == 1 or not sighting.route:
            group.append(replace(sighting, kind=_kind(group)))
        else:
            who = sighting.route.provider or sighting.route.runtime
            group.append(Sighting(_kind(group), problem=f"{who} is not offered: it picks among these GPUs by itself."))


def _device(group: Group, base: Device | None = None) -> Device:
    kind, sensor = _kind(group), _first(group, "sensor")
    # The driver's own files often give only a number for a name.
    names = [sighting.name for sighting in group if sighting.name]
    name = next((name for name in names if " 0x" not in name), names[0] if names else "")
    routes = tuple(replace(s.route, sensor=sensor, on_cpu=kind == "cpu") for s in group if s.route)
    problems = tuple(dict.fromkeys(sighting.problem for sighting in group if sighting.problem))
    if base:
        return replace(base, routes=routes, problems=problems)
    if not any(route.formats for route in routes):
        problems += (f"No installed runtime can use it. {REMEDIES.get(_first(group, 'vendor'), ANY_VENDOR)}",)
    family = "npu" if kind == "npu" else "gpu"
    return Device(
        key=f"{family}:{_first(group, 'pci') or ''}:{_first(group, 'uuid') or group[0].name}",
        name=name,
        kind=kind,
        memory_mb=_first(group, "memory_mb"),
        capabilities=tuple(dict.fromkeys(item for sighting in group for item in sighting.capabilities)),
        routes=routes,
        driver=_first(group, "driver"),
        link=_first(group, "link"),
        problems=problems,
    )


def merge(cpu: Device, sightings: Sequence[Sighting]) -> tuple[Device, ...]:
    groups: list[Group] = []
    others = [sighting for sighting in sightings if sighting.kind != "cpu"]
    for sighting in others:
        if sighting.name:
            _place(sighting, groups)
    for sighting in others:
        if not sighting.name:
            _place_nameless(sighting, groups)
    devices = [_device([s for s in sightings if s.kind == "cpu"] or [Sighting("cpu")], cpu), *map(_device, groups)]
    totals, seen = Counter(device.name for device in devices), Counter[str]()
    for index, device in enumerate(devices):
        if totals[device.name] > 1:  # results show a device by name
            seen[device.name] += 1
            devices[index] = replace(device, name=f"{device.name} #{seen[device.name]}")
    return tuple(devices)
