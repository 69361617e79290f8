"""What a model would do on every device that the lab knows, without running it.

In its tables each figure is marked, so that none passes for a measurement.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ridgeline.core.errors import RidgelineError
from ridgeline.core.metrics import FIRST_TOKEN, LATENCY
from ridgeline.core.records import KnownDevice
from ridgeline.core.text import counted, number
from ridgeline.core.workload import workload_asked
from ridgeline.decide.capacity import cost_per_million
from ridgeline.measure.base_lab import BaseLab
from ridgeline.measure.planning.binder import Call, least_memory
from ridgeline.measure.planning.plan import Plan
from ridgeline.measure.planning.spec import SweepSpec
from ridgeline.measure.planning.targets import select_known
from ridgeline.predict.predictor import BindingName, Forecast, Novelty, Predictor
from ridgeline.predict.samples import TrackRecord, track_record
from ridgeline.stats.compare import group
from ridgeline.stats.roofline import Roof
from ridgeline.stats.work import Work, arithmetic_of
from ridgeline.views.labels import describe_settings
from ridgeline.views.layout import layout_of
from ridgeline.views.table import Cell, Column, Table, numbers, words
from ridgeline_agents.protocol.enums import ONLY_OF_FILES, DeviceKind, IoMode, Precision, TextEnum
from ridgeline_agents.protocol.network import Arithmetic
from ridgeline_agents.protocol.settings import Settings

DEFAULT_RUNTIME = "onnxruntime"
# A row lists the kinds of layer that take at least this share of its time, and a table names so many of them.
NAMED_SHARE, NAMED_KINDS = 0.01, 4
# The settings that a row has, and those that a table gives even where its rows share them.
AXES = ("runtime", "provider", "precision", "batch", "threads", "streams", "io", "prompt", "generate", "depth")
ALWAYS_SHOWN = ("runtime", "precision", "batch", "threads", "prompt", "provider")
# A prediction has no more significant digits than this.
DIGITS = 2
UNKNOWN_LAYERS = "Nothing is known of {}. That time is left out, so the true time may be far higher."
FITS = {True: "yes", False: "no", None: "unknown"}


class Basis(TextEnum):
    """What a row rests on."""

    # The device's layer probe.
    PREDICTION = "prediction"
    # Only its ceilings. The true time is no less than `latency_low_ms`, and may be many times more.
    BOUND = "bound"
    NONE = "none"


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """Nothing here was measured. For generation, the latency is the time between tokens."""

    model: str
    machine: str | None
    device: str | None
    device_id: str
    runtime: str
    provider: str | None
    precision: str
    batch: int
    threads: int | None
    streams: int
    io: str
    dims: dict[str, int]
    prompt: int | None
    generate: int | None
    depth: int | None
    basis: Basis = Basis.NONE
    latency_ms: float | None = None
    # A range that is meant to hold nine measurements in ten.
    latency_low_ms: float | None = None
    latency_high_ms: float | None = None
    # For generation, tokens.
    samples_per_s: float | None = None
    cost_per_million: float | None = None
    ttft_ms: float | None = None
    ttft_low_ms: float | None = None
    ttft_high_ms: float | None = None
    decode_tokens_per_s: float | None = None
    # The least that generation needs, and whether the device has that much.
    memory_mb: float | None = None
    fits_in_memory: bool | None = None
    # The share of the time that each kind of layer takes, the largest first.
    rests_on: dict[str, float] = field(default_factory=dict)
    # The operators that the time leaves out, since the device was never seen to run them.
    unknown_layers: list[str] = field(default_factory=list)
    # How the call differs from all that the device was seen to do.
    outside: list[str] = field(default_factory=list)
    # Why it is no prediction.
    reason: str | None = None
    # How near earlier predictions for this device, runtime and precision came.
    track_record: TrackRecord | None = None


def _refuse_what_is_not_modelled(spec: SweepSpec) -> None:
    given = {
        "--rate": spec.rate or spec.offered_rate,
        "--idle-ms": any(spec.idle_ms),
        "--option": spec.option,
        "--precision mixed": Precision.MIXED in spec.precision,
    }
    for flag in filter(given.get, given):
        raise RidgelineError(f"{flag} cannot be predicted, only measured. Use `ridgeline sweep`.")


def _work_of(call: Call) -> Work:
    if call.refusal:
        raise RidgelineError(call.refusal)
    if call.work is None:
        raise RidgelineError(f"{call.model.name} is not an ONNX file, so its layers cannot be read.")
    return call.work


def _bindings(spec: SweepSpec, predictor: Predictor) -> list[BindingName]:
    """With no runtime named, a sweep's default if it was probed. One that was named and not probed gets a bound."""
    providers = [name.lower() for name in spec.provider]
    probed = [one for one in predictor.bindings if not providers or (one.provider or "cpu").lower() in providers]
    if not spec.runtime:
        usual = [one for one in probed if one.runtime == DEFAULT_RUNTIME]
        return usual or probed or [BindingName(DEFAULT_RUNTIME)]
    probed = [one for one in probed if one.runtime in spec.runtime or f"{one.runtime}@{one.python}" in spec.runtime]
    lacking = {name.partition("@")[0] for name in spec.runtime} - {one.runtime for one in probed}
    return probed + [BindingName(runtime) for runtime in sorted(lacking)]


def _grid(spec: SweepSpec, call: Call, device: KnownDevice, predictor: Predictor) -> Iterator[Settings]:
    if DEFAULT_RUNTIME not in call.model.format.runtimes:
        spec = spec.model_copy(update={"runtime": list(call.model.format.runtimes[:1])})
    for binding in _bindings(spec, predictor):
        threads: Sequence[int | None] = [None]
        if device.device_kind == DeviceKind.CPU:
            threads = spec.threads or [max(predictor.thread_counts(binding), default=device.cores)]
        runtime = binding.runtime or DEFAULT_RUNTIME
        bound = replace(call.job.settings, runtime=runtime, provider=binding.provider, python=binding.python)
        axes = (spec.precision or [call.job.file_precision], threads, spec.streams or [1], spec.io or [IoMode.HOST])
        for precision, count, streams, io in itertools.product(*axes):
            yield replace(bound, precision=precision, threads=count, streams=streams, io=io)


def _shares(forecast: Forecast) -> dict[str, float]:
    largest_first = sorted(forecast.parts_ms.items(), key=lambda part: -part[1])
    shares = {kind: time_ms / forecast.time_ms for kind, time_ms in largest_first}
    return {kind: round(share, 3) for kind, share in shares.items() if share >= NAMED_SHARE}


def _with_bound(row: Prediction, call: Call, settings: Settings, predictor: Predictor) -> Prediction:
    work, file_precision = _work_of(call), call.job.file_precision
    if replace(call.job, settings=settings).packs_weights:
        work, file_precision = call.model.format.narrowed(work, settings.precision, {}), settings.precision
    least_ms = predictor.bound_ms(settings, work, file_precision)
    remedy = f"Run `ridgeline calibrate{f' --runtime {settings.runtime}' if work.network else ''}` on it."
    if settings.precision in ONLY_OF_FILES:
        remedy = "No probe measures that precision, so sweep it."
    if not least_ms:
        return replace(row, reason=f"The device has no ceiling in {arithmetic_of(settings.precision)}. {remedy}")
    first_ms = predictor.bound_ms(settings, work.prefill, file_precision) if work.prefill else None
    reason = f"Its layers were not probed with {settings.runtime} in {settings.precision}. {remedy}"
    row = replace(row, basis=Basis.BOUND, latency_low_ms=least_ms, ttft_low_ms=first_ms)
    return replace(row, reason=reason) if work.network else row


def _with_times(row: Prediction, call: Call, settings: Settings, predictor: Predictor) -> Prediction:
    work = _work_of(call)
    forecast = predictor.forecast(settings, work)
    if forecast is None or not forecast.time_ms:
        return _with_bound(row, call, settings, predictor)
    rate = 1e3 * settings.batch * settings.streams / forecast.time_ms
    novelties, unknown = list(forecast.novelties), list(forecast.unknown)
    is_packed = any(node.arithmetic != Arithmetic.FLOAT for node in work.network)  # then the file itself shows how
    if call.job.file_precision == Precision.INT8 and not is_packed:
        novelties.append(Novelty.QUANTIZED_FILE)
    if first := work.prefill and predictor.forecast(settings, work.prefill):
        novelties, unknown = novelties + first.novelties, unknown + first.unknown
        row = replace(
            row, ttft_ms=first.time_ms, ttft_low_ms=first.low_ms, ttft_high_ms=first.high_ms, decode_tokens_per_s=rate
        )
    of_binding = [sample for sample in predictor.samples if BindingName.of(sample) == BindingName.of(settings)]
    return replace(
        row,
        basis=Basis.PREDICTION,
        latency_ms=forecast.time_ms,
        latency_low_ms=forecast.low_ms,
        latency_high_ms=forecast.high_ms,
        samples_per_s=rate,
        rests_on=_shares(forecast),
        unknown_layers=list(dict.fromkeys(unknown)),
        outside=[str(novelty) for novelty in dict.fromkeys(novelties)],
        track_record=track_record([sample for sample in of_binding if sample.precision == settings.precision]),
    )


def _prediction(call: Call, settings: Settings, device: KnownDevice, predictor: Predictor) -> Prediction:
    row = Prediction(
        model=call.model.name,
        machine=device.machine,
        device=device.device,
        device_id=device.device_id,
        dims=call.dims,
        **{name: getattr(settings, name) for name in AXES},
    )
    if need := least_memory(replace(call.job, settings=settings)):
        too_large = need.beyond(device.memory_mb)
        fits = not too_large if device.memory_mb else None
        row = replace(row, memory_mb=need.bytes / 1e6, fits_in_memory=fits, reason=too_large)
    if reason := call.model.cannot_derive(settings.precision):
        row = replace(row, reason=reason)
    if settings.threads and settings.streams > settings.threads:
        row = replace(row, reason="Each stream needs a thread: --threads is the total over all.")
    row = row if row.reason else _with_times(row, call, settings, predictor)
    if not row.samples_per_s:
        return row
    return replace(row, cost_per_million=cost_per_million(device.price, row.samples_per_s, power_w=None))


def predict(lab: BaseLab, spec: SweepSpec) -> list[Prediction]:
    _refuse_what_is_not_modelled(spec)  # before any file is read
    return predict_plan(lab, Plan.of(spec))


def predict_plan(lab: BaseLab, plan: Plan) -> list[Prediction]:
    _refuse_what_is_not_modelled(plan.spec)
    devices, ceilings = select_known(plan.spec, lab.known_devices()), lab.ceilings()
    predictors = [Predictor(Roof(ceilings, one.device_id), lab.lessons(one.device_id)) for one in devices]
    rows = []
    for call, (device, predictor) in itertools.product(plan.calls, zip(devices, predictors, strict=True)):
        _work_of(call)  # a call that cannot be read is refused, whatever else its rows would say
        rows += [_prediction(call, asked, device, predictor) for asked in _grid(plan.spec, call, device, predictor)]
    return rows


def _time_columns(rows: Sequence[Prediction], figure: str, heading: str) -> list[Column]:
    """`figure` begins the names of a time and of the ends of its range."""
    times, ranges = [], []
    for row in rows:
        time_ms, low_ms, high_ms = (getattr(row, f"{figure}{end}_ms") for end in ("", "_low", "_high"))
        if time_ms:
            times.append(Cell(f"~{number(time_ms, DIGITS)}", time_ms))
            open_end = "+" if row.unknown_layers else ""
            ranges.append(Cell(f"{number(low_ms, DIGITS)}-{number(high_ms, DIGITS)}{open_end}"))
        else:
            times.append(Cell(f"at least {number(low_ms, DIGITS)}", low_ms) if low_ms else Cell())
            ranges.append(Cell("bound") if low_ms else Cell())
    return [Column(heading, times, is_figure=True), Column("range", ranges, is_figure=True)]


def _figure_columns(rows: Sequence[Prediction]) -> list[Column]:
    kind = workload_asked(vars(rows[0]))
    columns = []
    if any(row.ttft_low_ms for row in rows):
        columns += _time_columns(rows, "ttft", FIRST_TOKEN.heading)
    columns += _time_columns(rows, "latency", layout_of(kind).own(LATENCY).heading)
    columns.append(numbers(f"{kind.sample}s/s", [row.samples_per_s for row in rows], DIGITS, "~{}"))
    if any(row.memory_mb for row in rows):
        columns.append(words("fits", [FITS[row.fits_in_memory] for row in rows]))
    if any(row.cost_per_million for row in rows):
        columns.append(numbers("cost a million", [row.cost_per_million for row in rows], DIGITS, "~{}"))
    return columns


def _doubts(rows: Sequence[Prediction]) -> list[str]:
    """Each is said once, with its rows unless it holds for all."""
    places: dict[str, list[str]] = defaultdict(list)
    for place, row in enumerate(rows, 1):
        unknown = UNKNOWN_LAYERS.format(", ".join(row.unknown_layers)) if row.unknown_layers else None
        for doubt in filter(None, [row.reason, unknown, *row.outside]):
            places[doubt].append(str(place))
    said = []
    for doubt, own in places.items():
        said.append(doubt if len(own) == len(rows) else f"Row{'s' * (len(own) > 1)} {', '.join(own)}: {doubt}")
    return said


def _track_record(row: Prediction) -> list[str]:
    record = row.track_record
    if record is None:
        return []
    measured = f"{counted(record.points, 'point')} of {counted(record.models, 'model')}"
    errors = f"median error {record.median_error:.0%}, worst {record.worst_error:.0%}"
    return [f"Track record of {row.runtime} {row.precision} here, over {measured} measured since: {errors}."]


def _settings(rows: Sequence[Prediction]) -> tuple[list[dict[str, object]], list[str]]:
    """Those of each row, and the names of those in which the rows differ."""
    settings = [{name: getattr(row, name) for name in AXES} | row.dims for row in rows]
    return settings, [name for name in settings[0] if len({values.get(name) for values in settings}) > 1]


def _place(row: Prediction) -> str:
    return " on ".join(filter(None, [row.device or "an unnamed device", row.machine]))


class DevicePredictions:
    """One model's rows on one device, as a terminal and a page show them."""

    def __init__(self, rows: Sequence[Prediction]) -> None:
        first, fastest = rows[0], max(rows, key=lambda row: row.samples_per_s or 0)
        settings, varying = _settings(rows)
        shared = [name for name in (*ALWAYS_SHOWN, *first.dims) if name not in varying and settings[0][name]]
        columns = [words("row", map(str, range(1, len(rows) + 1)))]
        columns += [words(name, (str(values.get(name)) for values in settings)) for name in varying]
        self.title = f"{first.model}, {_place(first)}"
        self.shared = describe_settings({name: settings[0][name] for name in shared})
        self.table = Table([*columns, *_figure_columns(rows)])
        kinds = ", ".join(f"{kind} {share:.0%}" for kind, share in list(fastest.rests_on.items())[:NAMED_KINDS])
        self.rests_on = [f"Time by kind of layer, in row {rows.index(fastest) + 1}: {kinds}."] if kinds else []
        self.doubts = _doubts(rows)
        self.track_records = list(dict.fromkeys(sentence for row in rows for sentence in _track_record(row)))


def by_device(rows: Sequence[Prediction]) -> list[DevicePredictions]:
    """Devices of which nothing is known come last."""
    devices = list(group(rows, lambda row: (row.model, row.device_id)).values())
    devices.sort(key=lambda own: not any(row.latency_ms for row in own))
    return [DevicePredictions(own) for own in devices]


def _rate_at(row: Prediction, latency_ms: float | None) -> float:
    return row.batch * row.streams / (latency_ms or math.inf)


def verdicts(rows: Sequence[Prediction]) -> list[str]:
    """One for each model and size that has rivals, since less work would always win."""
    works = group(rows, lambda row: (row.model, *row.dims.items(), row.prompt, row.generate, row.depth))
    said = []
    for alike in works.values():
        best, *rivals = sorted(alike, key=lambda row: row.samples_per_s or 0, reverse=True)
        if not rivals or not best.samples_per_s:
            continue
        (settings, *_), varying = _settings([best, *rows])
        named = [best.model] if any(row.model != best.model for row in rows) else []
        named += [_place(best)] if any(row.device_id != best.device_id for row in rows) else []
        named += [f"{name} {settings[name]}" for name in varying if settings[name]]
        least = 0 if best.unknown_layers else _rate_at(best, best.latency_high_ms)
        close = [row for row in rivals if _rate_at(row, row.latency_low_ms) > least]
        doubt = f", but {counted(len(close), 'other row')} may be as fast" if close else ""
        said.append(f"The highest predicted throughput is with {', '.join(named)}{doubt}.")
    return said


def closing_notes(rows: Sequence[Prediction]) -> list[str]:
    notes = []
    if any(row.basis == Basis.PREDICTION for row in rows):
        notes.append("Nothing was run. A range should hold 90% of measurements, and holds fewer on a shared machine.")
    if any(row.basis == Basis.BOUND for row in rows):
        notes.append("A bound is the least time that the ceilings allow. The true time may be many times that.")
    if any(row.latency_ms and row.precision != Precision.FP32 for row in rows):
        notes.append("Next: Sweep it, since only that shows whether a lower precision's outputs are right.")
    elif any(row.latency_ms for row in rows):
        notes.append("Next: Sweep it, to measure the true time.")
    return notes
