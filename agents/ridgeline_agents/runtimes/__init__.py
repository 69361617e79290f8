"""What a runtime adapter provides. An adapter only adapts: it holds no clock and no statistics.

An adapter is a module, registered under the entry point group `ridgeline.runtimes`, with these functions:

- `sightings(providers) -> list[DetectedDevice]`, the devices that it reaches. `providers` is from the agent's settings.
- `load(Load) -> Session`.
- `build(Load, folder) -> str`, if its bindings say that it compiles. It returns the name of the file that it wrote.
- `derive(Load, folder) -> Product`, the file in the settings' precision, if its recipe for that is `BY_RUNTIME`.

Where its bindings say that it generates, `load` gives a `sequences.DecoderSession` for a `Load` with a decoder.
One that sets `HAS_PROFILE = False` is never loaded for a profile.
All else that an adapter needs can be imported from here.
"""

import importlib
from dataclasses import dataclass, field
from typing import Any, Protocol

from ridgeline_agents.errors import JobError, Unsupported
from ridgeline_agents.protocol.decoders import Decoder
from ridgeline_agents.protocol.devices import DetectedDevice, RuntimeBinding
from ridgeline_agents.protocol.measurements import Executed, Layer
from ridgeline_agents.protocol.settings import Settings
from ridgeline_agents.trial.tensors import Array, Feed
from ridgeline_agents.trial.timing import Call, now

__all__ = [
    "Array",
    "Call",
    "DetectedDevice",
    "Executed",
    "Feed",
    "JobError",
    "Layer",
    "Load",
    "RuntimeBinding",
    "Session",
    "Settings",
    "Unsupported",
    "is_on",
    "now",
    "one_stream",
    "require",
    "threads_per_stream",
]


@dataclass(frozen=True)
class Load:
    """`short_inputs` has the values of scalars and short vectors, for a `build` whose shapes may depend on them.

    `varying_axes` has, by input, the axes on which calls will differ from `shapes`.
    """

    path: str
    target: str
    settings: Settings
    shapes: dict[str, tuple[int, ...]]
    profiling: bool = False
    short_inputs: Feed = field(default_factory=dict)
    varying_axes: dict[str, list[int]] = field(default_factory=dict)
    decoder: Decoder | None = None
    # Whether others of its group may hold some of the device's memory.
    has_company: bool = False


class Session(Protocol):
    def bind(self, stream: int, feed: Feed) -> Call:
        """A call that runs the model on `feed` and returns only when the work is done."""

    def outputs(self, feed: Feed) -> Feed:
        """Run once, the way that bound calls do, and return copies of the outputs by name."""

    def executed(self) -> Executed: ...

    def profile(self, feed: Feed, runs: int) -> list[Layer]:
        """Each layer's typical time over so many calls. Only for a session loaded with `profiling`."""


def require(module: str, install: str) -> Any:
    """Import a runtime, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        absent = f"{module}.".startswith(f"{error.name}.")  # it or a package above it
        found = "is not installed" if absent else f"cannot be loaded ({error})"
        raise Unsupported(f"{module} {found}: {install}") from None


def one_stream(settings: Settings, runtime: str) -> None:
    if settings.streams > 1:
        raise Unsupported(f"{runtime} runs one call at a time.")


def is_on(settings: Settings, switch: str) -> bool:
    if (value := settings.options.get(switch, "0")) not in ("0", "1"):
        raise Unsupported(f"{switch} is 0 or 1.")
    return value == "1"


def threads_per_stream(settings: Settings) -> list[int]:
    """Share the threads out. Each stream's caller is one of them."""
    threads, streams = settings.threads or settings.streams, settings.streams
    return [threads // streams + (stream < threads % streams) for stream in range(streams)]
