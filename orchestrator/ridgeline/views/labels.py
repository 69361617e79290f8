"""Names results and devices, by what tells each from the others."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from ridgeline.core.axes import AXES, AXIS_NAMED
from ridgeline.core.metrics import THROUGHPUT, Metric, Summary
from ridgeline.core.point_key import NOT_SET, SHORT_HASH, device_name
from ridgeline.core.records import CeilingRow, Result
from ridgeline.stats.compare import group
from ridgeline.views.layout import layout_of
from ridgeline_agents.protocol.enums import Arrivals, IoMode

Detail = Callable[[Result], str]
USUAL = {("io", IoMode.HOST), ("streams", "1"), ("depth", "0")}


def _as_text(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _is_unset(name: str, value: object) -> bool:
    """Or at a default that is never said."""
    axis = AXIS_NAMED.get(name)
    return value is None or (axis is not None and axis.quiet_at_default and value == axis.default)


def axes_of(result: Result) -> dict[str, str]:
    """Every setting of a result that is worth saying, as text."""
    values = {}
    for axis in AXES:
        value = result.setting(axis.name)
        if not _is_unset(axis.name, value):
            values[axis.name] = value
    values |= result.dims or {}
    values |= result.options or {}
    return {name: _as_text(value) for name, value in values.items()}


def telling(result: Result, apart_from: Collection[str] = ()) -> list[str]:
    """The names of its settings, without those that go without saying."""
    return [name for name, value in axes_of(result).items() if name not in apart_from and (name, value) not in USUAL]


def varying(results: Sequence[Result]) -> list[str]:
    """The names of the settings that are not the same in all."""
    settings = [axes_of(result) for result in results]
    names = dict.fromkeys(name for values in settings for name in values)
    return [name for name in names if len({values.get(name) for values in settings}) > 1]


def setting_label(value: object, name: str) -> str:
    """Such as `int8`, or `batch 4`."""
    if value is None or value == NOT_SET:
        return f"the default {name}"
    if name == "io":
        return f"inputs on the {value}"
    speaks_for_itself = name in ("device", "model") or (name in AXIS_NAMED and AXIS_NAMED[name].bare)
    return _as_text(value) if speaks_for_itself else f"{name} {_as_text(value)}"


def describe_settings(settings: Mapping[str, object]) -> str:
    """As `describe`, for a point that has no result."""
    said = {name: value for name, value in settings.items() if not _is_unset(name, value)}
    return ", ".join(setting_label(value, name) for name, value in said.items() if (name, _as_text(value)) not in USUAL)


def describe(result: Result, names: Sequence[str] | None = None) -> str:
    """Such as `int8, batch 4, threads 2`. With `names`, only those settings."""
    values = axes_of(result)
    shown = telling(result) if names is None else [name for name in names if name in values]
    return ", ".join(setting_label(values[name], name) for name in shown)


def device_label(result: Result | CeilingRow) -> str:
    device = device_name(result.device, result.device_kind)
    return f"{device} on {result.machine}" if result.machine else device


def device_labels(rows: Iterable[Result | CeilingRow]) -> dict[str, str]:
    """By id. Two cards of one name in one machine gain their ids."""
    by_id = {row.device_id: device_label(row) for row in rows}
    uses = Counter(by_id.values())
    return {key: f"{label} ({key[:SHORT_HASH]})" if uses[label] > 1 else label for key, label in by_id.items()}


def model_title(result: Result) -> str:
    title = result.model or "an unnamed model"
    if result.synthetic:
        title += " (synthetic weights)"
    if result.source != "ridgeline":
        title += f" (from {result.source})"
    return title


def runtime_label(result: Result) -> str:
    """Empty if its version is not known."""
    return f"{result.runtime} {result.runtime_version}" if result.runtime_version else ""


def rate_unit(result: Summary) -> str:
    """What its throughput counts. To an audio engineer, a sample is something else."""
    return "clips/s" if result.audio_s else f"{result.kind.sample}s/s"


def unit_of(metric: Metric, result: Result) -> str:
    return rate_unit(result) if metric == THROUGHPUT else metric.unit


def load_label(result: Result) -> str:
    """Such as `200 samples/s arriving at random`."""
    if not result.offered_rate:
        return "no offered load"
    spacing = "evenly" if result.arrivals == Arrivals.PACED else "at random"
    return f"{result.offered_rate:g} samples/s arriving {spacing}"


def _pace(result: Result) -> str:
    if result.offered_rate:
        return f"with {load_label(result)}"
    return f"with idle gaps of {result.idle_ms:g} ms" if result.idle_ms else ""


def file_label(result: Result) -> str:
    sha256 = result.parent_sha256 or result.model_sha256
    return f"file {sha256[:SHORT_HASH]}" if sha256 else ""


def shapes_label(result: Result) -> str:
    return ", ".join(f"{name}{shape}" for name, shape in (result.shapes or {}).items())


def _samples(result: Result) -> str:
    return f"scored on {result.scored_samples:,.0f} samples" if result.scored_samples else ""


def _workload(result: Result) -> str:
    return f"workload {result.workload[:SHORT_HASH]}" if result.workload else ""


def sizes_of(result: Result) -> dict[str, int]:
    """Those that the title of its work gives."""
    return (result.dims or {}) | {name: size for name, size in layout_of(result.kind).sizes(result).items() if size}


def _title(result: Result) -> str:
    sizes = [f"{name} {size}" for name, size in sizes_of(result).items()]
    return ", ".join(filter(None, [model_title(result), *sizes, _pace(result)]))


def told_apart(names: Sequence[str], results: Sequence[Result], details: Sequence[Detail]) -> list[str]:
    """`names` has one for each result. Those that are equal gain the first details that tell them apart."""
    for detail in details:
        seen: dict[str, set[str]] = {}
        for name, result in zip(names, results, strict=True):
            seen.setdefault(name, set()).add(detail(result))
        names = [
            ", ".join(filter(None, [name, detail(result)])) if len(seen[name]) > 1 else name
            for name, result in zip(names, results, strict=True)
        ]
    return list(names)


def _standing_for(alike: Sequence[Result]) -> Result:
    """The first. Where all are logs, it has every name that they give the model, and every tool."""
    first = alike[0]
    if first.workload:
        return first
    models = " or ".join(dict.fromkeys(result.model for result in alike if result.model))
    return replace(first, model=models or None, source=" and ".join(dict.fromkeys(result.source for result in alike)))


def work_titles(groups: Sequence[Sequence[Result]]) -> list[str]:
    """A title for each group that does one kind of work. Titles that would be equal gain what tells them apart."""
    examples = [_standing_for(alike) for alike in groups]
    return told_apart(
        [_title(result) for result in examples], examples, (file_label, _samples, shapes_label, _workload)
    )


def _devices_among(results: Sequence[Result], brief: bool) -> dict[str, str]:
    full = device_labels(results)
    if len(full) == 1:
        return dict.fromkeys(full, "")
    machines = {result.device_id: result.machine for result in results if result.machine}
    is_one_model = len({result.device for result in results}) == 1
    return machines if brief and is_one_model and len(set(machines.values())) == len(full) else full


def _runtimes_in_several_versions(results: Sequence[Result]) -> set[str | None]:
    versioned = group((result for result in results if result.runtime_version), lambda result: result.runtime)
    return {runtime for runtime, own in versioned.items() if len({result.runtime_version for result in own}) > 1}


class Names:
    """No two of the results get the same name.

    `without` is a setting that is shown in another way. If `brief`, devices of one model go by their machines' names.
    """

    def __init__(self, results: Sequence[Result], without: str | None = None, brief: bool = True) -> None:
        self._first = results[0]
        self._axes = [name for name in varying(results) if name != without]
        self._devices = _devices_among(results, brief)
        self._versioned = _runtimes_in_several_versions(results)
        self._several_models = len({result.model for result in results}) > 1
        self._several_sources = len({result.source for result in results}) > 1
        when = (lambda result: f"sweep {result.sweep}", lambda result: f"{result.measured_at:%Y-%m-%d %H:%M}")
        names = told_apart([self._by_setup(result) for result in results], results, when)
        self._by_id = {result.result_id: name for result, name in zip(results, names, strict=True)}
        self._uses = Counter(self._by_id.values())

    def _by_setup(self, result: Result) -> str:
        parts = [
            (result.model or "an unnamed model") if self._several_models else "",
            self._devices[result.device_id],
            describe(result, self._axes),
        ]
        if result.runtime_version and result.runtime in self._versioned:
            parts.append(f"version {result.runtime_version}")
        if self._several_sources:
            parts.append(f"from {result.source}")
        return ", ".join(filter(None, parts))

    def of(self, result: Result) -> str:
        """A result that is alone is called by its device."""
        name = self._by_id[result.result_id]
        if self._uses[name] > 1:
            return f"{name}, {result.short_id}" if name else result.short_id
        return name or device_label(result)

    def with_id(self, result: Result) -> str:
        """Such as `int8, batch 4 (res_1a2b3c)`."""
        name = self._by_id[result.result_id]
        return f"{name} ({result.short_id})" if name else result.short_id

    def device_of(self, result: Result) -> str:
        return self._devices[result.device_id] or device_label(result)

    def shared(self, apart_from: Collection[str] = ()) -> str:
        """What they all have in common."""
        first = self._first
        device = ""
        if len(self._devices) == 1:
            device = device_label(first)
        elif self._devices[first.device_id] == first.machine:
            device = first.device or ""
        settings = describe(first, telling(first, [*self._axes, *apart_from]))
        return "; ".join(filter(None, [device, settings]))


def among(result: Result, results: Sequence[Result]) -> str:
    """Its name and id, for a sentence that is read with no table beside it."""
    others = [other for other in results if other.result_id != result.result_id]
    return Names(results if len(others) < len(results) else [*others, result], brief=False).with_id(result)
