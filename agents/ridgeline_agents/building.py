"""The job that has a runtime build a model into its own format."""

from __future__ import annotations

import importlib
from typing import Any

from ridgeline_agents.protocol import Settings
from ridgeline_agents.runtimes import Load
from ridgeline_agents.timing import now


def run(request: dict[str, Any]) -> dict[str, Any]:
    adapter = importlib.import_module(request["adapter"])
    start = now()
    load = Load(request["model"], request["target"], Settings(**request["settings"]), request["shapes"])
    return {"main": adapter.build(load, request["folder"]), "build_ms": (now() - start) * 1e3}
