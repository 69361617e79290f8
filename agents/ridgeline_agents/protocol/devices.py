"""Machines, their devices, the ways to reach each, and the conditions under which a task ran."""

import hashlib
from dataclasses import asdict, dataclass, field
from typing import Any

from ridgeline_agents.protocol.enums import Compilation, DeviceKind, FusedAttention, PowerSource, Precision, Recipe
from ridgeline_agents.protocol.settings import Settings

# The key, in a device's `runtime_problems`, of a problem that every runtime shares.
ANY_RUNTIME = "*"

WITH_FP16_CACHE = (Recipe.FP16_WITH_CACHE, Recipe.INT8_WEIGHTS_FP16, Recipe.INT4_WEIGHTS_FP16)


def runtime_label(runtime: str, python: str | None) -> str:
    """A runtime in one environment, as `--runtime` names it."""
    return f"{runtime}@{python}" if python else runtime


@dataclass(frozen=True)
class RuntimeBinding:
    """One way to reach a device: a runtime, and `target`, which is that runtime's own name for the device."""

    runtime: str
    version: str | None
    target: str
    # Each precision that it can reach from an fp32 file, with the `Recipe` for the conversion.
    recipes: dict[str, str] = field(default_factory=dict)
    provider: str | None = None
    # The keys that a sweep may set with --option.
    options: tuple[str, ...] = ()
    # The names of the formats that it reads. One with none runs only its own probe.
    formats: tuple[str, ...] = ("onnx",)
    # Set if models must first be built for the runtime.
    compiles: Compilation | None = None
    # The target that gives the fp32 reference for files that are not ONNX.
    reference: str | None = None
    # The agent fills in the rest: the environment's name, the address of the device's sensor, and what it is.
    python: str | None = None
    sensor: str | None = None
    on_cpu: bool = True
    # Whether one session takes calls of different shapes, on the axes that `Load.varying_axes` names.
    takes_varying_shapes: bool = False
    # Whether its sessions are `DecoderSession`s too.
    generates: bool = False
    # The precisions whose packed weights it can multiply by.
    packed: tuple[str, ...] = ()
    fused_attention: FusedAttention = FusedAttention.ANY
    # Whether its sequences give no logits, so that its sessions are `ScoringSession`s.
    scores_apart: bool = False
    # Whether it leaves on the CPU the layers that do not fit on the device.
    splits_layers: bool = False

    @property
    def stored_provider(self) -> str | None:
        """Settings and ceilings name no provider for the CPU's own."""
        return None if self.provider == "cpu" else self.provider

    def recipe_for(self, precision: str) -> str | None:
        """None if it cannot reach that precision from an fp32 file. A workload may have recipes of its own."""
        if precision == Precision.INT4:
            return Recipe.INT4_WEIGHTS if precision in self.packed else None
        if precision == Precision.MIXED:
            return self.recipes.get(Precision.INT8) or None
        return self.recipes.get(precision)

    def serves(self, settings: Settings) -> bool:
        if settings.runtime != self.runtime or settings.python != self.python:
            return False
        return settings.provider in (None, self.provider)


@dataclass(frozen=True)
class DetectedDevice:
    """A device as one driver or runtime sees it. Adapters may give the fields by position, so new ones go last."""

    # `gpu` when it cannot tell which sort.
    kind: DeviceKind
    # None when a runtime knows only that it will pick some GPU.
    name: str | None = None
    vendor: str | None = None
    pci: str | None = None
    uuid: str | None = None
    memory_mb: float | None = None
    driver: str | None = None
    link: str | None = None
    capabilities: tuple[str, ...] = ()
    sensor: str | None = None
    # How the runtime reaches the device, or else why it cannot.
    binding: RuntimeBinding | None = None
    problem: str | None = None
    # For a runtime that has several drivers, each of which may list the same device.
    platform: str | None = None
    # Whether the name was made up from a product number, so that any other name is better.
    name_is_number: bool = False
    # The agent fills these in: the runtime that was asked, and in which environment.
    runtime: str | None = None
    python: str | None = None


def device_id(machine_id: str, key: str) -> str:
    return "dev_" + hashlib.sha256(f"{machine_id}/{key}".encode()).hexdigest()[:20]


@dataclass(frozen=True)
class Device:
    """A physical device. `key` is unique on its machine and tells two identical cards apart."""

    key: str
    name: str
    kind: DeviceKind
    memory_mb: float | None = None
    cores: int | None = None
    capabilities: tuple[str, ...] = ()
    # Read these as `bindings`. This is the name under which they are stored, and shown in JSON.
    routes: tuple[RuntimeBinding, ...] = ()
    driver: str | None = None
    link: str | None = None
    # Why runtimes cannot use it, in sentences for the user.
    problems: tuple[str, ...] = ()
    # A container's limit on the CPU, in cores.
    quota: float | None = None
    # On a CPU that has efficiency cores, how many of its `cores` are of the other sort.
    fast_cores: int | None = None
    # The first of the `problems` that concerns each runtime, by its `runtime_label`, and under `ANY_RUNTIME`.
    runtime_problems: dict[str, str] = field(default_factory=dict)

    @property
    def bindings(self) -> tuple[RuntimeBinding, ...]:
        return self.routes

    def precisions(self, binding: RuntimeBinding) -> list[str]:
        """What the binding can run on this device. The first needs the least change to an fp32 file."""
        lacks_fp32 = self.kind == DeviceKind.NPU and Precision.FP16 in binding.recipes
        if lacks_fp32:
            return [Precision.FP16, *(name for name in binding.recipes if name != Precision.FP16)]
        return [Precision.FP32, *binding.recipes]


@dataclass(frozen=True)
class Host:
    """What an agent says about its machine."""

    id: str
    name: str
    system: str
    devices: tuple[Device, ...]
    labels: dict[str, str] = field(default_factory=dict)
    architecture: str | None = None


@dataclass(frozen=True, kw_only=True)
class Cores:
    """What a process may run on. `cpus` are logical, and `physical` and `fast` count cores."""

    cpus: list[int]
    physical: int | None = None
    # The performance cores, on a CPU that has efficiency cores too.
    fast: int | None = None
    slow_cpus: frozenset[int] = frozenset()
    # A container's limit, in cores.
    quota: float | None = None


@dataclass(frozen=True, kw_only=True)
class MachineConditions:
    """What the agent knows. `cpu_quota` is in cores, and `ridgeline` is the agent's version."""

    cpu: str
    usable_cores: int
    fast_cores: int | None
    logical_cpus: int
    cpu_quota: float | None
    governor: str | None
    system: str
    method_version: int
    ridgeline: str
    power_source: PowerSource | None = None
    power_mode: str | None = None


@dataclass(frozen=True, kw_only=True)
class ProcessConditions:
    """What only the trial process knows. `variables` are the environment variables that tune a runtime."""

    python: str
    numpy: str
    niceness: int | None
    variables: dict[str, str]


@dataclass(frozen=True)
class Environment:
    """A part is None if the task did not get that far. The coordinator adds the device's `driver`."""

    machine: MachineConditions | None = None
    process: ProcessConditions | None = None
    driver: str | None = None

    def as_stored(self) -> dict[str, Any]:
        """All parts in one flat object, as a trial's `environment` shows them."""
        stored: dict[str, Any] = {}
        for part in (self.machine, self.process):
            if part:
                stored |= asdict(part)
        return stored | {"driver": self.driver}
