"""Asks one runtime for its devices, in a child process, since drivers crash and hang."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from typing import Any

from ridgeline_agents.processes.program import Program
from ridgeline_agents.protocol.devices import DetectedDevice


@dataclass(frozen=True)
class DevicesRequest:
    """`adapter` is the runtime's module. `providers` is from the agent's settings, and only the adapter reads it."""

    adapter: str
    providers: dict[str, Any]


PROGRAM = Program(__name__, DevicesRequest, list[DetectedDevice], failure="Looking for devices failed")


def run(request: DevicesRequest) -> list[DetectedDevice]:
    return list(importlib.import_module(request.adapter).sightings(request.providers))
