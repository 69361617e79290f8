"""A machine's own settings, from `settings.yaml` in its home. They may name code, so no sweep can set them."""

import os
import shutil
from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import BaseModel, ValidationError

from ridgeline.core.errors import RidgelineError
from ridgeline.core.home import home
from ridgeline.measure.planning.spec import read_yaml
from ridgeline_agents import options
from ridgeline_agents.agent import DEFAULT_CACHE_GB, AgentConfig, trial_variables


class Provider(BaseModel, extra="forbid"):
    """An ONNX Runtime provider, and the device behind it."""

    provider: str
    kind: Literal["cpu", "gpu", "igpu", "dgpu", "npu"]
    device: str | None = None
    plugin: str | None = None
    options: dict[str, str] = {}


class MachineSettings(BaseModel, extra="forbid"):
    """`python` has the paths of other interpreters, by the names that sweeps use for them."""

    python: dict[str, str] = {}
    providers: dict[str, Provider] = {}
    # The folder of llama.cpp's programs.
    llamacpp: str | None = None


def _read_settings() -> MachineSettings:
    path = home() / "settings.yaml"
    if not path.exists():
        return MachineSettings()
    try:
        return MachineSettings.model_validate(read_yaml(path) or {})
    except ValidationError as invalid:
        fault = invalid.errors()[0]
        where = ".".join(map(str, fault["loc"]))
        raise RidgelineError(f"{path}: {where}: {fault['msg']}.") from None


def search_path() -> str:
    """PATH, with llama.cpp's folder first."""
    folder = _read_settings().llamacpp
    first = [str(home() / os.path.expanduser(folder))] if folder else []
    if first and not shutil.which("llama-server", path=first[0]):
        raise RidgelineError(f"{home() / 'settings.yaml'}: llamacpp: there is no llama-server in {first[0]}.")
    return os.pathsep.join([*first, *os.get_exec_path()])


def agent_config(
    name: str,
    *,
    cache_gb: float = DEFAULT_CACHE_GB,
    labels: Mapping[str, str] | None = None,
    python_flags: Sequence[str] = (),
) -> AgentConfig:
    """The set-up of an agent on this machine. `python_flags` are NAME=PATH, and add to the file's interpreters."""
    settings = _read_settings()
    try:
        pythons = {alias: options.interpreter(alias, given) for alias, given in settings.python.items()}
        pythons |= options.interpreters(python_flags)
    except ValueError as error:
        raise RidgelineError(str(error)) from None
    return AgentConfig(
        name=name,
        cache=str(home() / "cache"),
        shared_store=str(home() / "models"),
        cache_gb=cache_gb,
        labels=dict(labels or {}),
        pythons=pythons,
        variables=trial_variables() | {"PATH": search_path()},
        providers={alias: provider.model_dump() for alias, provider in settings.providers.items()},
    )
