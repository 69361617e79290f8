"""What an agent is asked to do, and its answer."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ridgeline_agents.protocol.enums import DeviceKind, Status
from ridgeline_agents.protocol.files import HashedFile, ModelFiles
from ridgeline_agents.protocol.measurements import (
    Ceiling,
    Examination,
    Executed,
    Timing,
)
from ridgeline_agents.protocol.settings import Input, Settings


@dataclass(frozen=True)
class Job:
    """One trial: everything that an agent needs to run it.

    `parent` is the float model that a quantized file came from. `rebatch` says that the file is fixed at batch 1.
    `erratic` says why outputs may differ without being wrong. With `examine`, they are checked and a profile is taken.
    """

    device_key: str
    settings: Settings
    model: ModelFiles
    inputs: tuple[Input, ...]
    timeout_s: float
    file_precision: str = "fp32"
    parent: ModelFiles | None = None
    rebatch: bool = False
    tolerance: float = 0.01
    erratic: str | None = None
    examine: bool = False

    @property
    def bundles(self) -> tuple[ModelFiles, ...]:
        """The files that the agent must have first."""
        named = (self.model, self.parent, *(spec.samples and spec.samples.file for spec in self.inputs))
        return tuple(dict.fromkeys(bundle for bundle in named if bundle))


@dataclass(frozen=True)
class ProbeJob:
    """One probe. `settings.threads` is all of a CPU's usable cores. `seconds` is for those that run a set time."""

    device_key: str
    settings: Settings
    probe: str
    device_kind: DeviceKind
    memory_mb: float | None
    timeout_s: float
    seconds: float = 0
    fast_cores: int | None = None


@dataclass(frozen=True)
class Outcome:
    """How a job ended. `other_load` is the cores that other processes kept busy meanwhile.

    With `missing`, the job did not start: send those files and ask again.
    """

    status: Status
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
    missing: list[tuple[ModelFiles, HashedFile]] = field(default_factory=list)
