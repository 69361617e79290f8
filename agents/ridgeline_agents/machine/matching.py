"""Merges what each driver and runtime saw into one list, with every physical device once."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ridgeline_agents.protocol.devices import DetectedDevice, Device
from ridgeline_agents.protocol.enums import DeviceKind

GPUS = (DeviceKind.IGPU, DeviceKind.DGPU, DeviceKind.GPU)
REMEDIES = {
    "nvidia": "Put onnxruntime-gpu or tensorrt in another environment, and add it with --python.",
    "intel": "Install its compute driver, then: pip install openvino",
}
ANY_VENDOR = "Install its Vulkan driver, then: pip install onnxruntime-ep-webgpu"
# What a driver reports in place of a PCI address or UUID that it does not know.
ALL_ZERO = re.compile(r"(GPU-)?[0:.-]*")
Group = list[DetectedDevice]


def _with_true_identity(detected: DetectedDevice) -> DetectedDevice:
    """Drop placeholders, and spell what is left one way."""
    pci = None if ALL_ZERO.fullmatch(detected.pci or "") else detected.pci
    uuid = None if ALL_ZERO.fullmatch(detected.uuid or "") else detected.uuid
    if uuid and detected.vendor == "nvidia" and not uuid.startswith(("GPU-", "MIG-")):  # as NVML does on a Jetson
        uuid = f"GPU-{uuid}"
    return replace(detected, pci=pci, uuid=uuid)


def _first(group: Group, field: str) -> Any:
    return next((value for detected in group if (value := getattr(detected, field))), None)


def _kind(group: Group) -> DeviceKind:
    return next((detected.kind for detected in group if detected.kind != DeviceKind.GPU), DeviceKind.GPU)


def _shares_identity(detected: DetectedDevice, group: Group) -> bool:
    same_uuid = detected.uuid is not None and detected.uuid == _first(group, "uuid")
    same_address = detected.pci is not None and detected.pci == _first(group, "pci")
    return same_uuid or same_address


def _from_one_list(first: DetectedDevice, second: DetectedDevice) -> bool:
    """A runtime's list names each device once, so two entries in it are two devices."""
    if first.route is None or second.route is None:
        return False
    ours = (first.route.runtime, first.route.provider, first.route.python, first.platform)
    return ours == (second.route.runtime, second.route.provider, second.route.python, second.platform)


def _kinds_agree(first: str, second: str) -> bool:
    kinds = {first, second}
    return len(kinds) == 1 or (DeviceKind.GPU in kinds and kinds <= set(GPUS))


def _could_be(detected: DetectedDevice, group: Group) -> bool:
    """Nothing that both know tells them apart."""
    if not _kinds_agree(detected.kind, _kind(group)):
        return False
    if any(_from_one_list(detected, other) for other in group):
        return False
    known = [(getattr(detected, field), _first(group, field)) for field in ("vendor", "pci", "uuid")]
    return all(mine == theirs for mine, theirs in known if mine and theirs)


def _candidates(detected: DetectedDevice, groups: list[Group]) -> list[Group]:
    """The devices that a sighting may be, by the strongest evidence that there is."""
    identical = [group for group in groups if _shares_identity(detected, group)]
    possible = [group for group in groups if _could_be(detected, group)]
    same_name = [group for group in possible if any(other.name == detected.name for other in group)]
    same_kind = [group for group in possible if _kind(group) == detected.kind != DeviceKind.GPU]
    return identical or same_name or same_kind or possible


def _place(detected: DetectedDevice, groups: list[Group]) -> None:
    candidates = _candidates(detected, groups)
    if not candidates:
        groups.append([detected])
    elif len(candidates) == 1:
        candidates[0].append(detected)
    elif detected.route:
        who = detected.route.provider or detected.route.runtime
        problem = f"{who} is not offered: it does not say which of these GPUs it uses."
        for group in candidates:
            group.append(DetectedDevice(_kind(group), problem=problem))


def _place_nameless(detected: DetectedDevice, groups: list[Group]) -> None:
    """A runtime that picks its own GPU is believed only when there is one that it can mean."""
    gpus = [group for group in groups if _kind(group) in GPUS]
    candidates = gpus if detected.kind == DeviceKind.GPU else [group for group in gpus if _kind(group) == detected.kind]
    if len(gpus) == 1 and _kind(gpus[0]) == DeviceKind.GPU and detected.kind == DeviceKind.DGPU:
        candidates = gpus
    if not gpus and detected.route and detected.kind != DeviceKind.IGPU:
        groups.append([replace(detected, kind=DeviceKind.GPU, name="Unnamed GPU")])
    for group in candidates:
        if len(candidates) == 1 or not detected.route:
            group.append(replace(detected, kind=_kind(group)))
        else:
            who = detected.route.provider or detected.route.runtime
            group.append(
                DetectedDevice(_kind(group), problem=f"{who} is not offered: it picks among these GPUs by itself.")
            )


def _device(group: Group, base: Device | None = None) -> Device:
    kind, sensor = _kind(group), _first(group, "sensor")
    # The driver's own files often give only a number for a name.
    names = [detected.name for detected in group if detected.name]
    name = next((name for name in names if " 0x" not in name), names[0] if names else "")
    routes = tuple(replace(s.route, sensor=sensor, on_cpu=kind == DeviceKind.CPU) for s in group if s.route)
    problems = tuple(dict.fromkeys(detected.problem for detected in group if detected.problem))
    if base:
        return replace(base, routes=routes, problems=problems)
    if not any(binding.formats for binding in routes):
        problems += (f"No installed runtime can use it. {REMEDIES.get(_first(group, 'vendor'), ANY_VENDOR)}",)
    family = "npu" if kind == "npu" else "gpu"
    return Device(
        key=f"{family}:{_first(group, 'pci') or ''}:{_first(group, 'uuid') or group[0].name}",
        name=name,
        kind=kind,
        memory_mb=_first(group, "memory_mb"),
        capabilities=tuple(dict.fromkeys(item for detected in group for item in detected.capabilities)),
        routes=routes,
        driver=_first(group, "driver"),
        link=_first(group, "link") if kind == DeviceKind.DGPU else None,
        problems=problems,
    )


def _told_apart(devices: Sequence[Device]) -> tuple[Device, ...]:
    """Number the devices that share a name, since results show one by name, and those that share a key."""
    name_totals = Counter(device.name for device in devices)
    names, keys = Counter[str](), Counter[str]()
    numbered = []
    for device in devices:
        names[device.name] += 1
        keys[device.key] += 1
        name = f"{device.name} #{names[device.name]}" if name_totals[device.name] > 1 else device.name
        key = f"{device.key} #{keys[device.key]}" if keys[device.key] > 1 else device.key
        numbered.append(replace(device, name=name, key=key))
    return tuple(numbered)


def merge(cpu: Device, sightings: Sequence[DetectedDevice]) -> tuple[Device, ...]:
    of_cpu = [detected for detected in sightings if detected.kind == DeviceKind.CPU]
    others = [_with_true_identity(detected) for detected in sightings if detected.kind != DeviceKind.CPU]
    groups: list[Group] = []
    for detected in others:
        if detected.name:
            _place(detected, groups)
    for detected in others:
        if not detected.name:
            _place_nameless(detected, groups)
    return _told_apart([_device(of_cpu or [DetectedDevice(DeviceKind.CPU)], cpu), *map(_device, groups)])
