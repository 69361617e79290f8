"""A machine's own settings, from `settings.yaml` in its home. They may name code, so no sweep can set them."""

import os
import re
import shutil
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from ridgeline.errors import RidgelineError
from ridgeline.home import home
from ridgeline.sweeps.file import read_yaml


class Provider(BaseModel):
    """An ONNX Runtime provider, and the device behind it."""

    model_config = ConfigDict(extra="forbid")

    provider: str
    kind: Literal["cpu", "gpu", "igpu", "dgpu", "npu"]
    device: str | None = None
    plugin: str | None = None
    options: dict[str, str] = {}


class MachineSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    python: dict[str, str] = {}
    providers: dict[str, Provider] = {}


def agent_settings(flags: Sequence[str] = ()) -> dict[str, Any]:
    """An AgentConfig's `pythons` and `providers`. `flags` are NAME=PATH, and add to the file."""
    path = home() / "settings.yaml"
    try:
        settings = MachineSettings.model_validate((read_yaml(path) if path.exists() else None) or {})
    except ValidationError as invalid:
        fault = invalid.errors()[0]
        raise RidgelineError(f"{path}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}.") from None
    pythons = {}
    for name, given in [*settings.python.items(), *(flag.partition("=")[::2] for flag in flags)]:
        if not re.fullmatch(r"[\w.-]+", name) or not (found := shutil.which(os.path.expanduser(given))):
            raise RidgelineError(
                f"{name}={given} is not a name and a Python interpreter, such as gpu=/opt/gpu/bin/python."
            )
        pythons[name] = os.path.abspath(found)  # not resolved: a virtual environment is known by its link
    return {"pythons": pythons, "providers": settings.model_dump()["providers"]}
