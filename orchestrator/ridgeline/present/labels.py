"""Short names for results, made of the settings in which they differ."""

from collections.abc import Sequence

from ridgeline.records import CeilingRow, Result

AXES = ("runtime", "provider", "python", "precision", "io", "batch", "threads", "streams")


def axes_of(result: Result) -> dict[str, str]:
    """Every setting of a result, as text."""
    values = {name: getattr(result, name) for name in AXES} | (result.dims or {}) | (result.options or {})
    values |= {"idle_ms": f"{result.idle_ms:g}"} if result.idle_ms else {}
    values |= {"offered_rate": f"{result.offered_rate:g}"} if result.offered_rate else {}
    return {name: str(value) for name, value in values.items() if value is not None}


def varying(results: Sequence[Result]) -> list[str]:
    settings = [axes_of(result) for result in results]
    names = dict.fromkeys(name for values in settings for name in values)
    return [name for name in names if len({values.get(name) for values in settings}) > 1]


def describe(result: Result, names: Sequence[str] | None = None) -> str:
    """Such as `int8, batch 4, threads 2`."""
    values = axes_of(result)
    chosen = [name for name in (values if names is None else names) if name in values]
    return ", ".join(
        values[name] if name in ("runtime", "provider", "precision") else f"{name} {values[name]}" for name in chosen
    )


def device_label(result: Result | CeilingRow) -> str:
    return (result.device or "an unnamed device") + (f" on {result.machine}" if result.machine else "")


def model_title(result: Result) -> str:
    return (
        (result.model or "an unnamed model")
        + (" (synthetic weights)" if result.synthetic else "")
        + ("" if result.source == "ridgeline" else f" (from {result.source})")
    )
