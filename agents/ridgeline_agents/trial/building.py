"""The job that has a runtime build a model into its own format."""

from __future__ import annotations

import importlib
from typing import Any

from ridgeline_agents.errors import failing_as
from ridgeline_agents.protocol.settings import Settings
from ridgeline_agents.runtimes import Load
from ridgeline_agents.trial.tensors import Feeder
from ridgeline_agents.trial.timing import now


def run(request: dict[str, Any]) -> dict[str, Any]:
    adapter = importlib.import_module(request["adapter"])
    settings, short_inputs = Settings(**request["settings"]), Feeder(request["short_inputs"]).feed()
    load = Load(request["model"], request["target"], settings, request["shapes"], short_inputs=short_inputs)
    start = now()
    with failing_as(f"{settings.runtime} could not convert the model"):
        main = adapter.build(load, request["folder"])
    return {"main": main, "build_ms": (now() - start) * 1e3}
