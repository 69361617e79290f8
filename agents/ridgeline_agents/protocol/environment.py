"""The conditions under which a task ran."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from ridgeline_agents.protocol.enums import PowerSource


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
