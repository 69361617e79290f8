"""Keeps the models that Ridgeline makes itself, so that each is made once."""

import os
from collections.abc import Callable
from pathlib import Path

import onnx

from ridgeline_agents.machine.slot import slot


def write_once(path: Path, make: Callable[[], onnx.ModelProto]) -> None:
    """Save what `make` returns, unless the file exists. No reader ever sees it half written."""
    if path.exists():
        return
    path.parent.mkdir(exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}.partial")
    with slot():  # making a model is heavy, and would slow a trial that ran beside it
        partial.write_bytes(make().SerializeToString())
    partial.replace(path)
