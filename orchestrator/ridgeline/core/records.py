"""What a lab answers with: its machines, what they measured, and what it imported."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from ridgeline.core.metrics import Summary
from ridgeline_agents.protocol.devices import Device
from ridgeline_agents.protocol.enums import FailureCode, Status, TextEnum, Transport
from ridgeline_agents.protocol.measurements import Slice

KINDS = ("cpu", "gpu", "igpu", "dgpu", "npu", "software")


class MachineState(TextEnum):
    """A paused machine is kept free for its owner. An absent one has no agent in the lab."""

    ONLINE = "online"
    PAUSED = "paused"
    ABSENT = "absent"


@dataclass(frozen=True)
class Machine:
    """`running` names the sweep that it is measuring."""

    id: str
    name: str
    system: str | None
    devices: tuple[Device, ...]
    labels: dict[str, str] = field(default_factory=dict)
    state: MachineState = MachineState.ONLINE
    running: str | None = None
    architecture: str | None = None
    transport: Transport | None = None


@dataclass(frozen=True, kw_only=True)
class Origin:
    """Which model a result is of, and where and when it ran."""

    result_id: str
    sweep: str
    sweep_id: str
    measured_at: datetime
    source: str = "ridgeline"
    model: str | None = None
    model_sha256: str | None = None
    synthetic: bool = False
    machine: str | None
    device: str | None = None
    device_kind: str | None = None
    device_id: str


@dataclass(frozen=True, kw_only=True)
class Result(Summary, Origin):
    """A row of the `results` view. None means unknown."""

    # Those of its sweep.
    tags: dict[str, str] | None = None
    # A hash of where the model's file lay. Files that replaced each other there are versions of one model.
    model_location: str | None = None
    # Of samples, or of generated tokens, at the price that its machine has now.
    cost_per_million: float | None = None
    # On the first result of an optimization on a device: its steps so far, as the JSON of a `Ladder`.
    ladder: dict[str, Any] | None = None

    @property
    def short_id(self) -> str:
        return self.result_id[:10]


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One fresh process's measurement of one result. The raw times are empty unless they were asked for."""

    result_id: str
    round: int
    measured_at: datetime
    status: Status
    reason: str | None = None
    stopped: str | None = None
    median_ms: float | None = None
    calls_per_s: float | None = None
    load_ms: float | None = None
    first_ms: float | None = None
    peak_memory_mb: float | None = None
    other_load: float | None = None
    load_average: float | None = None
    settled: bool | None = None
    sensors: dict[str, Any] | None = None
    control_ms: float | None = None
    denormals: bool | None = None
    environment: dict[str, Any] = field(default_factory=dict)
    times_ms: tuple[float, ...] = ()
    warmup_ms: tuple[float, ...] = ()
    # What its scenario measured besides, by the name of the metric.
    figures: dict[str, float] | None = None
    # For a trial that took turns: its group, the logical CPU that it was pinned to if any, and a slice for each turn.
    group_id: str | None = None
    cpu: int | None = None
    slices: list[Slice] | None = None

    def __post_init__(self) -> None:
        """A database gives an enum's text, and a record's fields."""
        object.__setattr__(self, "status", Status(self.status))
        if self.slices:
            slices = [Slice(**timed) if isinstance(timed, dict) else timed for timed in self.slices]
            object.__setattr__(self, "slices", slices)

    def figure(self, name: str) -> float | None:
        """From whichever measured it: the trial itself, its scenario or the device's sensors."""
        for source in (vars(self), self.figures or {}, self.sensors or {}):
            value: float | None = source.get(name)
            if value is not None:
                return value
        return None


@dataclass(frozen=True, kw_only=True)
class LayerRow:
    """A row of the `result_layers` view."""

    result_id: str
    position: int
    name: str
    op: str
    kernel: str | None = None
    precision: str | None = None
    on_host: bool | None = None
    time_ms: float | None = None
    macs: int | None = None
    bytes: int | None = None
    # The model's nodes that it stands for, the one with most work first.
    nodes: list[str] | None = None

    @property
    def label(self) -> str:
        """The model's own name for it, where that is known. Runtimes rename what they fuse."""
        if not self.nodes:
            return self.name
        first, *others = self.nodes
        return f"{first} and {len(others):,} more" if others else first


@dataclass(frozen=True, kw_only=True)
class CeilingRow:
    """A row of the `ceilings` view."""

    machine: str | None
    device: str | None = None
    device_kind: str | None = None
    device_id: str
    runtime: str | None = None
    runtime_version: str | None = None
    provider: str | None = None
    python: str | None = None
    kind: str
    precision: str | None = None
    variant: str | None = None
    threads: int | None = None
    value: float
    unit: str
    fixed_us: float | None = None
    device_best: float | None = None
    measured_at: datetime
    other_load: float | None = None
    under_load: bool | None = None
    current: bool | None = None
    source: str = "ridgeline"
    sweep_id: str = ""
    curve: list[dict[str, Any]] | None = None


@dataclass(frozen=True)
class Price:
    """In any one currency. With `per_kwh`, electricity is added: for `watts`, or else for the power measured."""

    per_hour: float
    per_kwh: float | None = None
    watts: float | None = None


@dataclass(frozen=True, kw_only=True)
class KnownDevice:
    """A device that the database knows, perhaps only from a bundle or a log. `price` is its own, or its machine's."""

    device_id: str
    machine_id: str
    machine: str | None
    device: str | None
    device_kind: str | None
    labels: dict[str, str]
    cores: int | None
    memory_mb: float | None
    price: Price | None

    def answers_to(self, wanted: str) -> bool:
        return is_device(wanted, self.device_id, self.device or "", self.device_kind or "")


def is_device(wanted: str, device_id: str, name: str, kind: str) -> bool:
    """`wanted` is a kind, an id, or part of a name. `gpu` means any real one."""
    if wanted.lower() in KINDS:
        return kind == wanted.lower() or (wanted.lower() == "gpu" and kind.endswith("gpu"))
    return wanted == device_id or wanted.casefold() in name.casefold()


@dataclass(frozen=True)
class ProbeFailure:
    """What went wrong in a probe on one device. `probe` is such as `memory` or `compute fp32`."""

    device_id: str
    device: str | None
    runtime: str | None
    probe: str
    reason: str
    code: FailureCode | None = None


def describe_probe_failures(failures: Sequence[ProbeFailure]) -> list[str]:
    """A sentence for each device, runtime and reason."""
    probes: dict[tuple[str | None, str | None, str], dict[str, None]] = {}
    for failure in failures:
        probes.setdefault((failure.device, failure.runtime, failure.reason), {})[failure.probe] = None
    return [
        f"The {'probe' if len(names) == 1 else 'probes'} {', '.join(names)} on {runtime}, {device}: {reason}"
        for (device, runtime, reason), names in probes.items()
    ]


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: list[list[Any]]


# What an export holds: the rows of each table, by the table's name.
Tables = dict[str, list[dict[str, Any]]]


@dataclass(frozen=True, kw_only=True)
class StoredLog:
    """A run of another tool that a lab has, with the labels that it has now. `key` is its id without the kind."""

    key: str
    sweep_id: str
    sweep: str
    owner: str | None = None
    # The runs in that sweep.
    sweep_size: int
    # When it was imported, or last relabelled.
    measured_at: datetime
    model: str | None
    machine: str | None
    device: str | None
    batch: int | None
    precision: str | None


@dataclass(frozen=True)
class Imported:
    """What an import held, whether or not it was new. `added` counts the results and probes that were."""

    results: list[Result]
    ceilings: list[CeilingRow]
    added: int
