"""The job that asks one runtime for its devices, in a process of its own, since drivers crash and hang."""

from __future__ import annotations

import importlib
from dataclasses import asdict
from typing import Any


def run(request: dict[str, Any]) -> list[dict[str, Any]]:
    return [asdict(found) for found in importlib.import_module(request["adapter"]).sightings(request["providers"])]
