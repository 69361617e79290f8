"""The command line that asks for a sweep."""

import shlex
from typing import Any

from ridgeline.sweeps.spec import SweepSpec, flag_for


def _joined(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(str(item) for item in value)
    return str(value)


def _words_for(name: str, value: Any) -> list[str]:
    flag = flag_for(name)
    if isinstance(value, bool):
        return [flag if value else f"--no-{name}"]
    if not isinstance(value, dict):
        return [flag, _joined(value)]
    words = []
    for key, item in value.items():
        if name == "shape":
            words += [flag, f"{key}[{_joined(item)}]"]
        elif key:
            words += [flag, f"{key}={_joined(item)}"]
        else:
            words += [flag, _joined(item)]
    return words


def repeat_command(spec: SweepSpec) -> str:
    """The command that asks for the same sweep, under a new name."""
    models = [f"./{model}" if model.startswith("-") else model for model in spec.models]  # or it would be a flag
    words = ["ridgeline", "sweep", *models]
    for name, value in spec.model_dump(exclude_defaults=True, exclude={"models", "name"}).items():
        words += _words_for(name, value)
    return shlex.join(words)
