"""The records that pass between the coordinator and an agent. Standard library only."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from typing import Any

from ridgeline_agents.protocol import Bundle, BundleFile, Executed, Input, Layer, Route, Settings, Timing

# The variant of a transfer ceiling whose copies, if there are any, were too quick to time.
LOWER_BOUND = "at least: no copy was seen"


def device_id(machine_id: str, key: str) -> str:
    return "dev_" + hashlib.sha256(f"{machine_id}/{key}".encode()).hexdigest()[:20]


@dataclass(frozen=True)
class Device:
    """A physical device. `key` is unique on its machine and tells two identical cards apart.

    On a CPU that has efficiency cores, `fast_cores` counts the others among its `cores`.
    """

    key: str
    name: str
    kind: str
    memory_mb: float | None = None
    cores: int | None = None
    capabilities: tuple[str, ...] = ()
    routes: tuple[Route, ...] = ()
    driver: str | None = None
    link: str | None = None
    problems: tuple[str, ...] = ()
    quota: float | None = None
    fast_cores: int | None = None

    def precisions(self, route: Route) -> list[str]:
        """What the route can run on this device. The first needs the least change to an fp32 file."""
        lacks_fp32 = self.kind == "npu" and "fp16" in route.recipes
        return sorted(route.recipes, key=lambda name: name != "fp16") if lacks_fp32 else ["fp32", *route.recipes]


@dataclass(frozen=True)
class Host:
    """What an agent says about its machine."""

    id: str
    name: str
    system: str
    devices: tuple[Device, ...]
    labels: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    """One trial: everything that an agent needs to run it.

    `parent` is the float model that a quantized file came from. `rebatch` says that the file is fixed at batch 1.
    `erratic` says why outputs may differ without being wrong. With `examine`, they are checked and a profile is taken.
    """

    device_key: str
    settings: Settings
    model: Bundle
    inputs: tuple[Input, ...]
    timeout_s: float
    file_precision: str = "fp32"
    parent: Bundle | None = None
    rebatch: bool = False
    tolerance: float = 0.01
    erratic: str | None = None
    examine: bool = False

    @property
    def bundles(self) -> tuple[Bundle, ...]:
        """The files that the agent must have first."""
        named = (self.model, self.parent, *(spec.samples and spec.samples.file for spec in self.inputs))
        return tuple(dict.fromkeys(bundle for bundle in named if bundle))


@dataclass(frozen=True)
class ProbeJob:
    """One probe. `settings.threads` is all of a CPU's usable cores. `seconds` is for those that run a set time."""

    device_key: str
    settings: Settings
    probe: str
    device_kind: str
    memory_mb: float | None
    timeout_s: float
    seconds: float = 0
    fast_cores: int | None = None


@dataclass(frozen=True)
class Ceiling:
    """What a probe found. Each point of `curve` has a `case`, its `size` and its `value`."""

    kind: str
    value: float
    unit: str
    precision: str | None = None
    variant: str | None = None
    threads: int | None = None
    fixed_us: float | None = None
    curve: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Check:
    """Outputs against the reference. `verdict` is `right`, `wrong` or `unverified`; `error` is against fp32."""

    verdict: str
    reason: str | None = None
    error: float | None = None
    top1: float | None = None


@dataclass(frozen=True)
class Examination:
    """What is found out once for a point. `recipe` and `variant_sha256` describe the file that ran, if we made it."""

    check: Check
    layers: list[Layer]
    notes: list[str]
    recipe: str | None = None
    variant_sha256: str | None = None
    build_ms: float | None = None


@dataclass(frozen=True)
class Outcome:
    """How a job ended. `other_load` is the cores that other processes kept busy meanwhile.

    With `missing`, the job did not start: send those files and ask again.
    """

    status: str
    reason: str | None = None
    timing: Timing | None = None
    executed: Executed | None = None
    environment: dict[str, Any] = field(default_factory=dict)
    other_load: float | None = None
    load_average: float | None = None
    elapsed_s: float = 0.0
    examination: Examination | None = None
    sensors: dict[str, Any] | None = None
    ceilings: list[Ceiling] = field(default_factory=list)
    missing: list[tuple[Bundle, BundleFile]] = field(default_factory=list)
