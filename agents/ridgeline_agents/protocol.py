"""The records that a trial process reads and writes. Standard library only, and few, since every trial makes them."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass, field, replace

# Raised when a child process could misread a request.
PROTOCOL_VERSION = 1
# Raised when a change to how trials measure makes old and new numbers incomparable.
METHOD_VERSION = 1
MATRIX_LAYER = re.compile(r"(?i)(?!.*convert).*(conv|matmul|gemm|fullyconnected|attention|lstm|gru|rnn|einsum)")


def digest(value: object) -> str:
    """A stable hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class BundleFile:
    path: str
    sha256: str
    size: int


@dataclass(frozen=True)
class Bundle:
    """Files that belong together, such as a graph and its external weights. The first is the one to open."""

    files: tuple[BundleFile, ...]

    @property
    def sha256(self) -> str:
        main, *rest = self.files
        return digest([main.sha256, sorted([file.path, file.sha256] for file in rest)]) if rest else main.sha256

    @property
    def format(self) -> str:
        """`onnx`, `xml` (OpenVINO IR) or `tflite`."""
        return self.files[0].path.rpartition(".")[2]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


@dataclass(frozen=True)
class Fill:
    """How an input gets values: `normal`, `uniform` over low..high, `constant` low, or `count` up from low."""

    rule: str
    low: float = 0
    high: float = 0

    def __str__(self) -> str:
        low, high = (int(bound) if bound == int(bound) else bound for bound in (self.low, self.high))
        details = {"uniform": f":{low}..{high}", "constant": f":{low}", "count": f":{low}"}
        return self.rule + details.get(self.rule, "")


@dataclass(frozen=True)
class Samples:
    """Real values for an input: a `.npy` file, or the `member` of a `.npz`. `axis` counts its `count` samples."""

    file: Bundle
    member: str | None
    axis: int | None
    count: int


@dataclass(frozen=True)
class Input:
    """One model input with every size bound. With `samples`, the fill is not used."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    batch_axis: int | None
    fill: Fill
    samples: Samples | None = None

    @property
    def single(self) -> Input:
        """The same input at batch 1."""
        return replace(
            self, shape=tuple(1 if axis == self.batch_axis else size for axis, size in enumerate(self.shape))
        )


@dataclass(frozen=True)
class Settings:
    """What was asked of the runtime. `threads` is the total over all streams. `python` names an environment."""

    runtime: str = "onnxruntime"
    precision: str = "fp32"
    batch: int = 1
    threads: int | None = None
    streams: int = 1
    io: str = "host"
    provider: str | None = None
    python: str | None = None
    options: dict[str, str] = field(default_factory=dict)
    idle_ms: float = 0
    offered_rate: float | None = None
    arrivals: str | None = None


@dataclass(frozen=True)
class Route:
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
class Sighting:
    """A device as one driver or runtime sees it. `kind` is `gpu` when it cannot tell which sort.

    With no `name`, a runtime knows only that it will pick some GPU. `problem` says why it cannot use the device.
    `platform` is for a runtime that has several drivers, each of which may list the same device.
    """

    kind: str
    name: str | None = None
    vendor: str | None = None
    pci: str | None = None
    uuid: str | None = None
    memory_mb: float | None = None
    driver: str | None = None
    link: str | None = None
    capabilities: tuple[str, ...] = ()
    sensor: str | None = None
    route: Route | None = None
    problem: str | None = None
    platform: str | None = None


@dataclass(frozen=True)
class Timing:
    """What one trial process measured. `stopped` says what ended its window.

    `control_ms` times a fixed piece of work, to show how fast the machine was. `denormals` says that a call met some.
    """

    load_ms: float
    first_ms: float
    warmup_ms: list[float]
    settled: bool
    times_ms: list[float]
    calls_per_s: float
    stopped: str
    peak_memory_mb: float | None = None
    control_ms: float | None = None
    denormals: bool | None = None


@dataclass(frozen=True)
class Executed:
    """What the runtime says it did, whatever was asked. `phases_ms` has `enqueue`, `copy` and `compute`."""

    runtime_version: str
    threads: int | None
    timer: str
    streams: int | None = None
    phases_ms: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Layer:
    """One step of the graph that the runtime really ran, after its fusions.

    `origins` are names from the model that it may stand for. `on_host` marks work that fell back to the CPU.
    `holds_matrix_work` is for a layer that does some, though its `op` does not say so.
    """

    name: str
    op: str
    kernel: str | None
    precision: str | None
    time_ms: float | None
    on_host: bool = False
    origins: tuple[str, ...] = ()
    holds_matrix_work: bool = False

    @property
    def is_matrix(self) -> bool:
        return self.holds_matrix_work or bool(MATRIX_LAYER.match(self.op))
