"""Machines, their devices, and the ways to reach each."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field

from ridgeline_agents.protocol.enums import DeviceKind
from ridgeline_agents.protocol.settings import Settings


@dataclass(frozen=True)
class RuntimeBinding:
    """One way to reach a device: a runtime, and that runtime's own name for the device.

    `recipes` has each precision that it can reach from an fp32 file, with the conversion needed; "" is none.
    `options` are the keys that a sweep may set. `compiles` says that models must first be built for the runtime:
    `once`, or `per shape`. `reference` is the target that gives the fp32 reference for files that are not ONNX.
    """

    runtime: str
    version: str | None
    target: str
    recipes: dict[str, str] = field(default_factory=dict)
    provider: str | None = None
    options: tuple[str, ...] = ()
    formats: tuple[str, ...] = ("onnx",)
    compiles: str | None = None
    reference: str | None = None
    python: str | None = None
    sensor: str | None = None
    on_cpu: bool = True

    def serves(self, settings: Settings) -> bool:
        return (self.runtime, self.python) == (settings.runtime, settings.python) and settings.provider in (
            None,
            self.provider,
        )


@dataclass(frozen=True)
class DetectedDevice:
    """A device as one driver or runtime sees it. `kind` is `gpu` when it cannot tell which sort.

    With no `name`, a runtime knows only that it will pick some GPU. `problem` says why it cannot use the device.
    `platform` is for a runtime that has several drivers, each of which may list the same device.
    """

    kind: DeviceKind
    name: str | None = None
    vendor: str | None = None
    pci: str | None = None
    uuid: str | None = None
    memory_mb: float | None = None
    driver: str | None = None
    link: str | None = None
    capabilities: tuple[str, ...] = ()
    sensor: str | None = None
    route: RuntimeBinding | None = None
    problem: str | None = None
    platform: str | None = None


def device_id(machine_id: str, key: str) -> str:
    return "dev_" + hashlib.sha256(f"{machine_id}/{key}".encode()).hexdigest()[:20]


@dataclass(frozen=True)
class Device:
    """A physical device. `key` is unique on its machine and tells two identical cards apart.

    On a CPU that has efficiency cores, `fast_cores` counts the others among its `cores`.
    """

    key: str
    name: str
    kind: DeviceKind
    memory_mb: float | None = None
    cores: int | None = None
    capabilities: tuple[str, ...] = ()
    routes: tuple[RuntimeBinding, ...] = ()
    driver: str | None = None
    link: str | None = None
    problems: tuple[str, ...] = ()
    quota: float | None = None
    fast_cores: int | None = None

    def precisions(self, binding: RuntimeBinding) -> list[str]:
        """What the route can run on this device. The first needs the least change to an fp32 file."""
        lacks_fp32 = self.kind == DeviceKind.NPU and "fp16" in binding.recipes
        return sorted(binding.recipes, key=lambda name: name != "fp16") if lacks_fp32 else ["fp32", *binding.recipes]


@dataclass(frozen=True)
class Host:
    """What an agent says about its machine."""

    id: str
    name: str
    system: str
    devices: tuple[Device, ...]
    labels: dict[str, str] = field(default_factory=dict)
