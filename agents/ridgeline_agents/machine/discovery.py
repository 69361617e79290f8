"""Describes this machine: asks every driver and runtime what it can reach, and lists each physical device once."""

import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.metadata import entry_points
from typing import Any

from ridgeline_agents.errors import JobError
from ridgeline_agents.machine import detection, host
from ridgeline_agents.processes.runner import Runner
from ridgeline_agents.protocol.devices import ANY_RUNTIME, DetectedDevice, Device, RuntimeBinding, runtime_label
from ridgeline_agents.protocol.enums import GPU_KINDS, DeviceKind, Status
from ridgeline_agents.systems import facts

REMEDIES = {
    "nvidia": "Put onnxruntime-gpu or tensorrt in another environment, and add it with --python.",
    "intel": "It needs its compute driver, the system's OpenCL loader, and: pip install openvino",
}
# These systems have a provider of their own, which reaches every vendor's GPU.
SYSTEM_REMEDIES = {
    "win32": "Install onnxruntime-directml in place of onnxruntime.",
    "darwin": "Install onnxruntime, which has Core ML.",
}
ANY_VENDOR_REMEDY = "Install its Vulkan driver, then: pip install onnxruntime-ep-webgpu"
# What a driver reports in place of a PCI address or UUID that it does not know.
ALL_ZERO = re.compile(r"(GPU-)?[0:.-]*")
# All that was detected of one physical device.
Group = list[DetectedDevice]
# A runtime and the name of an environment; and its devices there, or the failure that kept it from answering.
Source = tuple[str, str | None]
Answer = list[DetectedDevice] | Exception

# A driver that has not listed its devices by now is hung.
TIMEOUT_S = 60


def _with_true_identity(detected: DetectedDevice) -> DetectedDevice:
    """Drop placeholders, and spell what is left one way."""
    pci = None if ALL_ZERO.fullmatch(detected.pci or "") else detected.pci
    uuid = None if ALL_ZERO.fullmatch(detected.uuid or "") else detected.uuid
    if uuid and detected.vendor == "nvidia" and not uuid.startswith(("GPU-", "MIG-")):  # as NVML does on a Jetson
        uuid = f"GPU-{uuid}"
    return replace(detected, pci=pci, uuid=uuid)


def _first(group: Group, field: str) -> Any:
    """The field's value from the first source that knows it."""
    values = [getattr(detected, field) for detected in group]
    return next(filter(None, values), None)


def _kind(group: Group) -> DeviceKind:
    return next((detected.kind for detected in group if detected.kind != DeviceKind.GPU), DeviceKind.GPU)


def _lister(detected: DetectedDevice) -> tuple[str | None, ...] | None:
    """Names the runtime's list that it is from. That has each device once, so two entries in it are two devices."""
    binding = detected.binding
    return (binding.runtime, binding.provider, binding.python, detected.platform) if binding else None


def _could_be(detected: DetectedDevice, group: Group) -> bool:
    """Nothing that both know tells them apart."""
    kinds = {detected.kind, _kind(group)}
    may_be_one_kind = len(kinds) == 1 or (DeviceKind.GPU in kinds and kinds.issubset(GPU_KINDS))
    if not may_be_one_kind or (detected.binding and _lister(detected) in map(_lister, group)):
        return False
    known = [(getattr(detected, field), _first(group, field)) for field in ("vendor", "pci", "uuid")]
    return all(mine == theirs for mine, theirs in known if mine and theirs)


def _candidates(detected: DetectedDevice, groups: list[Group]) -> list[Group]:
    """The devices that this one may be, by the strongest evidence that there is."""
    identities = {field: value for field in ("uuid", "pci") if (value := getattr(detected, field))}
    identical = [group for group in groups if any(_first(group, field) == identities[field] for field in identities)]
    possible = [group for group in groups if _could_be(detected, group)]
    same_name = [group for group in possible if any(other.name == detected.name for other in group)]
    knows_its_kind = detected.kind != DeviceKind.GPU
    same_kind = [group for group in possible if knows_its_kind and _kind(group) == detected.kind]
    return identical or same_name or same_kind or possible


def _note_not_offered(binding: RuntimeBinding, candidates: list[Group], why: str) -> None:
    """A binding that may reach any of several devices would give results for the wrong one. Tell each of them so."""
    problem = f"{binding.provider or binding.runtime} is not offered: {why}."
    for group in candidates:
        group.append(DetectedDevice(_kind(group), problem=problem, runtime=binding.runtime, python=binding.python))


def _add_named(detected: DetectedDevice, groups: list[Group]) -> None:
    candidates = _candidates(detected, groups)
    if not candidates:
        groups.append([detected])
    elif len(candidates) == 1:
        candidates[0].append(detected)
    elif detected.binding:
        _note_not_offered(detected.binding, candidates, "it does not say which of these GPUs it uses")


def _add_nameless(detected: DetectedDevice, groups: list[Group]) -> None:
    """A runtime that picks its own GPU is believed only when there is one that it can mean."""
    gpus = [group for group in groups if _kind(group) in GPU_KINDS]
    if not gpus:
        # A runtime that offers both preferences would otherwise give two devices.
        if detected.binding and detected.kind != DeviceKind.IGPU:
            groups.append([replace(detected, kind=DeviceKind.GPU, name="Unnamed GPU")])
        return
    candidates = [group for group in gpus if detected.kind in (DeviceKind.GPU, _kind(group))]
    # A runtime that prefers a card takes the only GPU that there is, if its sort is unknown.
    if detected.kind == DeviceKind.DGPU and list(map(_kind, gpus)) == [DeviceKind.GPU]:
        candidates = gpus
    if detected.binding and len(candidates) > 1:
        _note_not_offered(detected.binding, candidates, "it picks among these GPUs by itself")
        return
    for group in candidates:
        group.append(replace(detected, kind=_kind(group)))


def _with_runtimes(device: Device, group: Group) -> Device:
    """The device with the bindings that reach it, and the problems of the runtimes that do not."""
    sensor = _first(group, "sensor")
    bindings = [detected.binding for detected in group if detected.binding]
    by_runtime: dict[str, str] = {}
    for detected in group:
        if detected.problem and detected.runtime:
            by_runtime.setdefault(detected.runtime, detected.problem)
            by_runtime.setdefault(runtime_label(detected.runtime, detected.python), detected.problem)
    return replace(
        device,
        routes=tuple(replace(binding, sensor=sensor, on_cpu=device.kind == DeviceKind.CPU) for binding in bindings),
        problems=tuple(dict.fromkeys(detected.problem for detected in group if detected.problem)),
        runtime_problems=by_runtime,
    )


def _accelerator(group: Group) -> Device:
    kind = _kind(group)
    family = "npu" if kind == DeviceKind.NPU else "gpu"
    address = _first(group, "pci") or ""
    identity = _first(group, "uuid") or group[0].name
    really_named = [detected for detected in group if not detected.name_is_number]
    hardware = Device(
        key=f"{family}:{address}:{identity}",
        name=_first(really_named, "name") or _first(group, "name") or "",
        kind=kind,
        memory_mb=_first(group, "memory_mb"),
        capabilities=tuple(dict.fromkeys(item for detected in group for item in detected.capabilities)),
        driver=_first(group, "driver"),
        link=_first(group, "link") if kind == DeviceKind.DGPU else None,
    )
    device = _with_runtimes(hardware, group)
    if any(binding.formats for binding in device.bindings):
        return device
    remedy = SYSTEM_REMEDIES.get(sys.platform) or REMEDIES.get(_first(group, "vendor"), ANY_VENDOR_REMEDY)
    problem = f"No installed runtime can use it. {remedy}"
    return replace(
        device, problems=(*device.problems, problem), runtime_problems=device.runtime_problems | {ANY_RUNTIME: problem}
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


def merge(cpu: Device, all_detected: Sequence[DetectedDevice]) -> tuple[Device, ...]:
    """The CPU, and then each other device once. Where sources disagree, the earlier is believed."""
    of_cpu = [detected for detected in all_detected if detected.kind == DeviceKind.CPU]
    others = [_with_true_identity(detected) for detected in all_detected if detected.kind != DeviceKind.CPU]
    groups: list[Group] = []
    for detected in others:
        if detected.name:
            _add_named(detected, groups)
    for detected in others:
        if not detected.name:
            _add_nameless(detected, groups)
    return _told_apart([_with_runtimes(cpu, of_cpu), *map(_accelerator, groups)])


def adapters() -> dict[str, str]:
    """Each registered runtime's name and module."""
    return {entry.name: entry.module for entry in entry_points(group="ridgeline.runtimes")}


def _ask_drivers(runner: Runner) -> list[DetectedDevice]:
    try:
        return runner.run(detection.DRIVERS, detection.DevicesRequest(), TIMEOUT_S)
    except (JobError, OSError) as error:
        return [DetectedDevice(DeviceKind.CPU, problem=f"drivers: {error}")]


def _names_an_accelerator(answer: Answer) -> bool:
    listed = answer if isinstance(answer, list) else []
    return any(device.name and device.kind not in (DeviceKind.CPU, DeviceKind.SOFTWARE) for device in listed)


def _detected_in(answers: Mapping[Source, Answer]) -> list[DetectedDevice]:
    """Every device that was listed. A runtime's failure counts as a problem of the CPU."""
    lists = [answer for answer in answers.values() if isinstance(answer, list)]
    working_runtimes = {device.binding.runtime for listed in lists for device in listed if device.binding}
    detected = []
    for (runtime, python), answer in answers.items():
        if isinstance(answer, Exception):
            # No one expects every runtime in every environment.
            is_not_installed = isinstance(answer, JobError) and answer.status == Status.UNSUPPORTED
            is_expected = is_not_installed if python else runtime in working_runtimes
            problem = f"{runtime_label(runtime, python)}: {answer}"
            answer = [] if is_expected else [DetectedDevice(DeviceKind.CPU, problem=problem)]
        for device in answer:
            binding = replace(device.binding, python=python) if device.binding else None
            detected.append(replace(device, binding=binding, runtime=runtime, python=python))
    return detected


def survey(
    new_runner: Callable[[], Runner],
    *,
    pythons: Mapping[str, str],
    providers: dict[str, Any],
    only: Collection[str] | None,
) -> tuple[Device, ...]:
    """This machine's devices, the CPU first. `pythons` has the interpreter of each other environment.

    With `only`, the other runtimes are asked only if there is a GPU, since any of them may know its name or driver.
    """
    modules = adapters()

    def ask(source: Source) -> Answer:
        runtime, python = source
        request = detection.DevicesRequest(modules[runtime], providers, facts.architecture())
        try:
            return new_runner().run(detection.RUNTIME, request, TIMEOUT_S, pythons[python] if python else None)
        except (JobError, OSError) as error:
            return error

    def ask_each(sources: Sequence[Source]) -> dict[Source, Answer]:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return dict(zip(sources, pool.map(ask, sources), strict=True))

    sources = [(runtime, python) for python in (None, *pythons) for runtime in modules]
    with ThreadPoolExecutor(1) as beside:
        asking_drivers = beside.submit(_ask_drivers, new_runner())
        answers = ask_each([(runtime, python) for runtime, python in sources if only is None or runtime in only])
    by_drivers = asking_drivers.result()
    if by_drivers or any(map(_names_an_accelerator, answers.values())):
        answers |= ask_each([source for source in sources if source not in answers])
    # The earlier source is believed, so the order must not depend on which were wanted.
    in_order = {source: answers[source] for source in sources if source in answers}
    return merge(host.cpu_device(), by_drivers + _detected_in(in_order))
