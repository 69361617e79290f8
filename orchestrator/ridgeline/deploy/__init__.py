"""Hands a result to whoever will deploy it: as lines of code to paste, or as a folder that runs without Ridgeline.

The folder's `run.py` and `settings.json` each have a runtime's share and a workload's. A runtime's is its
`runtimes.Runtime`, whose script defines `load()`. A workload's is its `saving` module, and the `run.py.txt` beside
that. There, a line of one word in capitals stands for a file of `scripts/`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol, cast

from ridgeline.core.records import Result
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.files import ModelFiles
from ridgeline_agents.protocol.tasks import Job

if TYPE_CHECKING:  # it loads numpy
    from ridgeline_agents.trial.tensors import Feed

# Copies files from the lab, and gives the path of the first.
Fetch = Callable[[ModelFiles], str]


class Saving(Protocol):
    """A workload's `saving` module."""

    __file__: str
    # The fields of a result that its script prints, besides those that every script may.
    MEASURED: tuple[str, ...]
    # Whether its int8 has activations in eight bits too, whose sums overflow on some CPUs.
    INT8_CAN_SATURATE: bool
    # Why it gives no outputs for samples, after a result's id. None if it does.
    NO_OUTPUTS: str | None

    def settings(self, job: Job, binding: RuntimeBinding, fetch: Fetch, tools: Mapping[str, Any]) -> dict[str, Any]:
        """What its script reads. `inputs` has each one's `dtype` and `shape`, with None for a size that varies.

        `tools` are those of `real_data.serving`. Under `reads`, it names the one that takes a request.
        """

    def examples(self, job: Job, fetch: Fetch, with_samples: bool) -> list[Feed]:
        """Inputs such as were timed. Without `with_samples`, they hold none of the user's values."""


def saving_of(result: Result) -> Saving:
    return cast(Saving, result.kind.part("saving"))
