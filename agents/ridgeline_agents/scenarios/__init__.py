"""Ways to drive a session. Each module here that has a `SCENARIO` is one."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Mapping

from ridgeline_agents.scenarios.scenario import Scenario


@functools.cache
def _all() -> tuple[Scenario, ...]:
    modules = [importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)]
    return tuple(module.SCENARIO for module in modules if hasattr(module, "SCENARIO"))


def selected_by(settings: Mapping[str, object]) -> list[Scenario]:
    """The scenarios whose axis has a value. A point with more than one cannot run."""
    return [scenario for scenario in _all() if scenario.axis and settings.get(scenario.axis)]


def scenario_of(settings: Mapping[str, object]) -> Scenario:
    """`settings` are by name, as a point stores them."""
    default = next(scenario for scenario in _all() if scenario.axis is None)
    return next(iter(selected_by(settings)), default)
