"""The command line that asks for a sweep."""

import shlex

from ridgeline.sweeps.spec import SweepSpec


def repeat_command(spec: SweepSpec) -> str:
    """The command that asks for the same sweep."""
    words = ["ridgeline", "sweep", *spec.models]
    for name, value in spec.model_dump(exclude_defaults=True, exclude={"models", "name", "offered_rate"}).items():
        flag = f"--{name.replace('_', '-')}"
        if isinstance(value, bool):
            words.append(flag if value else f"--no-{name}")
        for key, item in value.items() if isinstance(value, dict) else [] if isinstance(value, bool) else [("", value)]:
            listed = ",".join(map(str, item)) if isinstance(item, list | tuple) else str(item)
            words += [flag, f"{key}[{listed}]" if name == "shape" else f"{key}={listed}" if key else listed]
    return shlex.join(words)
