"""Finds this machine's devices, and the runtimes that reach them. Runtimes are asked in a process of their own."""

import importlib
import platform
from dataclasses import asdict, replace
from importlib.metadata import entry_points
from typing import Any

from ridgeline_agents import host
from ridgeline_agents.process import Runner
from ridgeline_agents.protocol import Host, Route

DISCOVERY_TIMEOUT_S = 60


def adapters() -> dict[str, str]:
    """Each registered runtime's name and module."""
    return {entry.name: entry.module for entry in entry_points(group="ridgeline.runtimes")}


def run(request: dict[str, Any]) -> list[dict[str, Any]]:
    return [asdict(route) for route in importlib.import_module(request["adapter"]).routes()]


def discover(name: str, runner: Runner) -> Host:
    routes = [
        Route(**route)
        for module in adapters().values()
        for route in runner.run(__name__, {"adapter": module}, DISCOVERY_TIMEOUT_S)
    ]
    return Host(host.machine_id(name), name, platform.platform(), (replace(host.cpu_device(), routes=tuple(routes)),))
