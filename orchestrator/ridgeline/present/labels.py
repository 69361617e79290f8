"""Short names for results, made of the settings in which they differ."""

from collections.abc import Sequence

from ridgeline.axes import AXES, AXIS_NAMED
from ridgeline.records import CeilingRow, Result


def _as_text(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def axes_of(result: Result) -> dict[str, str]:
    """Every setting of a result that is worth saying, as text."""
    values = {}
    for axis in AXES:
        value = result.setting(axis.name)
        if value is not None and not (axis.quiet_at_default and value == axis.default):
            values[axis.name] = value
    values |= result.dims or {}
    values |= result.options or {}
    return {name: _as_text(value) for name, value in values.items()}


def varying(results: Sequence[Result]) -> list[str]:
    """The names of the settings that are not the same in all."""
    settings = [axes_of(result) for result in results]
    names = dict.fromkeys(name for values in settings for name in values)
    return [name for name in names if len({values.get(name) for values in settings}) > 1]


def describe(result: Result, names: Sequence[str] | None = None) -> str:
    """Such as `int8, batch 4, threads 2`. With `names`, only those settings."""
    values = axes_of(result)
    parts = []
    for name in values if names is None else names:
        if name in values:
            bare = name in AXIS_NAMED and AXIS_NAMED[name].bare
            parts.append(values[name] if bare else f"{name} {values[name]}")
    return ", ".join(parts)


def device_label(result: Result | CeilingRow) -> str:
    device = result.device or "an unnamed device"
    return f"{device} on {result.machine}" if result.machine else device


def model_title(result: Result) -> str:
    title = result.model or "an unnamed model"
    if result.synthetic:
        title += " (synthetic weights)"
    if result.source != "ridgeline":
        title += f" (from {result.source})"
    return title
