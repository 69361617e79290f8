"""What a point asks for: its settings, and what the model is fed."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ridgeline_agents.protocol.enums import Arrivals, IoMode, Precision
from ridgeline_agents.protocol.files import ModelFiles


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

    file: ModelFiles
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
    precision: Precision = Precision.FP32
    batch: int = 1
    threads: int | None = None
    streams: int = 1
    io: IoMode = IoMode.HOST
    provider: str | None = None
    python: str | None = None
    options: dict[str, str] = field(default_factory=dict)
    idle_ms: float = 0
    offered_rate: float | None = None
    arrivals: Arrivals | None = None
