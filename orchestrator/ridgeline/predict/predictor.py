"""Predicts a call's time on one device.

A cost model says what each measure costs with one runtime, at one precision and one count of threads. It is fitted to
calls whose amounts and times are known: the layer probe's cases, and measured points. The predictor chooses among a
device's cost models, and adds what they leave out: other counts of threads, and copies.
"""

import functools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ridgeline.core.records import CeilingRow
from ridgeline.predict.amounts import Amounts, amounts_of, in_floats, is_main, kind_in, weight_bytes
from ridgeline.predict.samples import TrainingSample
from ridgeline.stats.roofline import Roof, curve_of
from ridgeline.stats.work import WIDTH_BYTES, Work
from ridgeline_agents.probes.layers import PACKED
from ridgeline_agents.probes.layers.catalogue import catalogue, with_arithmetic
from ridgeline_agents.protocol.enums import CeilingKind, DeviceKind, IoMode, Precision, TextEnum
from ridgeline_agents.protocol.network import CONVOLUTION_REUSE, Arithmetic, Node
from ridgeline_agents.protocol.settings import Settings
from ridgeline_agents.protocol.workload import workload_of

# With fewer cases, most kinds of layer would rest on one or none.
FEWEST_CASES = 60
# A range is to hold this share of the times.
COVERED = 0.9
# A model has many stacks, whose errors partly cancel: about as those of this many do.
STACKS_A_MODEL = 2
# A measured model counts for so many cases, however many of its points were measured.
MODEL_WEIGHT = 4
# Past this many times the largest that was timed, a layer or a model is of another sort.
FAR = 16
# Measures that always rise together share their cost, rather than one taking it all.
SHARING = 0.03
# A call that the fit misses by more than this share counts for less, since other work may have slowed it.
OUTLYING = 0.15
PASSES, FOLDS = 3, 8
COPIES = "copies to and from the device"


class Novelty(TextEnum):
    """How a call lies outside what a device was seen to do."""

    LARGE_LAYER = "Its largest layer is far larger than any that was probed."
    LARGE_WEIGHTS = "Its weights are far larger than any that were probed."
    MORE_THREADS = "It has more threads than the device has cores. The figures are those of all its cores."
    STREAMS = "Streams were not probed. Each is taken to run undisturbed on its share of the threads."
    NO_COPIES = "The copies to and from the device were not probed, and are left out."
    UNDER_LOAD = "The device was busy or on battery while it was probed."
    QUANTIZED_FILE = "The file is taken to be quantized as Ridgeline would do it."


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """The true time should lie within a factor `spread` of `time_ms`, which leaves out the `unknown` layers."""

    # By the kind of layer.
    parts_ms: dict[str, float]
    spread: float
    unknown: list[str]
    novelties: list[Novelty]

    @property
    def time_ms(self) -> float:
        return sum(self.parts_ms.values())

    @property
    def low_ms(self) -> float:
        return self.time_ms / self.spread

    @property
    def high_ms(self) -> float:
        return self.time_ms * self.spread


@dataclass(frozen=True)
class _TimedCall:
    amounts: Amounts
    time_ms: float
    weight: float = 1


def _fit(calls: Sequence[_TimedCall]) -> dict[str, float]:
    """Milliseconds for one of each measure. None is negative, and each call's error counts as a share of its time."""
    from scipy.optimize import nnls  # slow to load, and most sweeps predict nothing

    names = sorted({name for call in calls for name in call.amounts})
    amounts = np.array([[call.amounts.get(name, 0.0) for name in names] for call in calls])
    times_ms = np.array([call.time_ms for call in calls])
    weights = np.array([call.weight for call in calls])
    scales = np.sqrt(weights) / times_ms
    for _ in range(PASSES):
        rows = amounts * scales[:, None]
        norms = np.linalg.norm(rows, axis=0)
        damped = np.vstack([rows / norms, SHARING * np.eye(len(names))])
        targets = np.concatenate([times_ms * scales, np.zeros(len(names))])
        each_ms = nnls(damped, targets, maxiter=50 * len(names))[0] / norms
        fitted_ms = np.clip(amounts @ each_ms, times_ms / 10, times_ms * 10)
        trust = OUTLYING / np.maximum(np.abs(np.log(fitted_ms / times_ms)), OUTLYING)
        # Shares of the measured time alone would favour a fit that is too low.
        scales = np.sqrt(weights * trust / (times_ms * fitted_ms))
    return dict(zip(names, map(float, each_ms), strict=True))


def _held_out_errors(calls: Sequence[_TimedCall]) -> list[float]:
    """For each call, the logarithm of its time over what a fit to the others gives."""
    errors = [0.0] * len(calls)
    for fold in range(FOLDS):
        each_ms = _fit([call for index, call in enumerate(calls) if index % FOLDS != fold])
        for index in range(fold, len(calls), FOLDS):
            call = calls[index]
            fitted_ms = sum(amount * each_ms.get(measure, 0) for measure, amount in call.amounts.items())
            errors[index] = math.log(call.time_ms / max(fitted_ms, call.time_ms / 100))
    return errors


@dataclass(frozen=True)
class _Case:
    amounts: Amounts
    largest_macs: int
    weight_bytes: float


@functools.cache
def _known_case(name: str, on_cpu: bool) -> _Case | None:
    """None for a case of another release."""
    found = next((cases[name] for kind in Arithmetic if name in (cases := catalogue(kind, on_cpu))), None)
    if found is None:
        return None
    nodes = found.build().nodes
    return _Case(amounts_of(nodes), max(node.macs for node in nodes), weight_bytes(nodes))


def _upper_quantile(errors: Sequence[float]) -> float:
    return sorted(errors)[min(len(errors) - 1, math.ceil(COVERED * (len(errors) + 1)) - 1)]


def _measured_calls(samples: Sequence[TrainingSample]) -> list[_TimedCall]:
    points_of = Counter(sample.model_sha256 for sample in samples)
    calls = []
    for sample in samples:
        weight = MODEL_WEIGHT / points_of[sample.model_sha256]
        calls.append(_TimedCall(sample.amounts, sample.latency_ms, weight))
        calls += [_TimedCall({name: sample.amounts[name]}, ms, weight) for name, ms in sample.profiled_ms.items()]
    return calls


class CostModel:
    """`rows` are the layer probe's. The last is of this precision, and any other of the one that its float layers have.

    The latency of each of `samples` is without copies.
    """

    def __init__(self, rows: Sequence[CeilingRow], samples: Sequence[TrainingSample]) -> None:
        self._samples = samples
        self._under_load = any(row.under_load for row in rows)
        self._cases: list[_Case] = []
        self._calls: list[_TimedCall] = []
        # How many times as slow as usual the machine was, at each case of the last row.
        self._slowdowns: list[float] = []
        for row in rows:
            for point in curve_of(row):
                case = _known_case(point.case, row.device_kind == DeviceKind.CPU)
                if case and 0 < point.value < math.inf and 0 < point.size < math.inf:
                    self._cases.append(case)
                    self._calls.append(_TimedCall(case.amounts, point.value))
                    if row is rows[-1]:
                        self._slowdowns.append(point.size)
        self.is_usable = len(self._slowdowns) >= FEWEST_CASES

    @functools.cached_property
    def _each_ms(self) -> dict[str, float]:
        return _fit(self._calls + _measured_calls(self._samples))

    @functools.cached_property
    def _spread(self) -> float:
        """From small models made of cases that a fit did not see, at the speeds that the machine then had.

        Where measured models were missed by more, it is from those.
        """
        spells = self._slowdowns
        errors = _held_out_errors(self._calls)[-len(spells) :]
        of_stacks = [statistics.mean(errors[start : start + STACKS_A_MODEL]) for start in range(len(errors))]
        of_cases = _upper_quantile([abs(error + math.log(slow)) for error, slow in zip(of_stacks, spells, strict=True)])
        of_models = [abs(math.log(sample.ratio)) for sample in self._samples if sample.ratio]
        return math.exp(max(of_cases, _upper_quantile(of_models or [0.0])))

    def _novelties(self, nodes: Sequence[Node]) -> list[Novelty]:
        largest_macs = max((node.macs for node in nodes), default=0)
        holds = {
            Novelty.LARGE_LAYER: largest_macs > FAR * max(case.largest_macs for case in self._cases),
            Novelty.LARGE_WEIGHTS: weight_bytes(nodes) > FAR * max(case.weight_bytes for case in self._cases),
            Novelty.UNDER_LOAD: self._under_load,
        }
        return [novelty for novelty in holds if holds[novelty]]

    def forecast(self, nodes: Sequence[Node], with_range: bool) -> Forecast:
        parts_ms: dict[str, float] = defaultdict(float)
        unknown = set()
        for measure, amount in amounts_of(nodes).items():
            each_ms = self._each_ms.get(measure)
            if each_ms is None and f"/{Arithmetic.INTEGER}/" in measure:  # a layer that quantizers leave in floats
                each_ms = self._each_ms.get(in_floats(measure))
            if each_ms is not None:
                parts_ms[kind_in(measure)] += amount * each_ms
            elif is_main(measure):
                unknown.add(kind_in(measure))
        spread, novelties = self._spread if with_range else 1, self._novelties(nodes)
        return Forecast(parts_ms=dict(parts_ms), spread=spread, unknown=sorted(unknown), novelties=novelties)


class BindingName(NamedTuple):
    """Tells apart the ways to run on one device."""

    runtime: str | None
    provider: str | None = None
    python: str | None = None

    @classmethod
    def of(cls, source: CeilingRow | TrainingSample | Settings) -> Self:
        return cls(source.runtime, source.provider, source.python)


def probed_precision(settings: Settings) -> Precision:
    """Products with packed weights are probed beside fp32, in which the rest of such a model runs."""
    return Precision.FP32 if workload_of(settings).packs(settings) else settings.precision


def _weights_of(op: str, nodes: Sequence[Node]) -> int:
    return sum(node.weights.size for node in nodes if node.op == op and node.weights)


def as_it_would_run(work: Work, settings: Settings) -> list[Node]:
    nodes = work.network
    if any(node.arithmetic != Arithmetic.FLOAT for node in nodes):  # the file's weights are packed already
        return nodes
    if probed_precision(settings) != settings.precision:
        return with_arithmetic(nodes, PACKED[settings.precision])
    if settings.precision == Precision.INT8:
        is_convolutional = _weights_of("Conv", nodes) * CONVOLUTION_REUSE > _weights_of("MatMul", nodes)
        return with_arithmetic(nodes, Arithmetic.INTEGER if is_convolutional else Arithmetic.ROUNDING)
    return nodes


def _between(fewer: Forecast, more: Forecast, share: float) -> Forecast:
    kinds = fewer.parts_ms | more.parts_ms
    parts_ms = {kind: fewer.parts_ms.get(kind, 0) * (1 - share) + more.parts_ms.get(kind, 0) * share for kind in kinds}
    return replace(more, parts_ms=parts_ms, spread=max(fewer.spread, more.spread))


def _with_novelty(forecast: Forecast, novelty: Novelty) -> Forecast:
    return replace(forecast, novelties=[*forecast.novelties, novelty])


class Predictor:
    """Of one device. Without `with_ranges` it is quicker, and every spread is 1."""

    def __init__(self, roof: Roof, samples: Sequence[TrainingSample] = (), with_ranges: bool = True) -> None:
        self.roof = roof
        self.samples = samples
        self._with_ranges = with_ranges
        self._probed = roof.of(CeilingKind.LAYERS)
        # Those with which the layer probe has run.
        self.bindings = list(dict.fromkeys(map(BindingName.of, self._probed)))
        self._models: dict[tuple[BindingName, str, int | None], CostModel] = {}

    def thread_counts(self, binding: BindingName) -> list[int]:
        """That were probed, in order. A device that is no CPU has none."""
        return sorted({row.threads for row in self._probed if BindingName.of(row) == binding and row.threads})

    def _copies_ms(self, binding: BindingName, input_bytes: int, output_bytes: int) -> float | None:
        """None if they were not probed. A CPU has none."""
        own = [row for row in self.roof.rows if BindingName.of(row) == binding]
        if own[0].device_kind == DeviceKind.CPU:
            return 0.0
        total_ms = 0.0
        for kind, size in ((CeilingKind.TO_DEVICE, input_bytes), (CeilingKind.FROM_DEVICE, output_bytes)):
            link = next((row for row in own if row.kind == kind and row.value > 0), None)
            if link is None:
                return None
            total_ms += (link.fixed_us or 0) / 1e3 + size / link.value / 1e6
        return total_ms

    def _samples_for(self, binding: BindingName, precision: str, threads: int | None) -> list[TrainingSample]:
        samples = []
        for sample in self.samples:
            if (BindingName.of(sample), sample.table_precision, sample.threads) != (binding, precision, threads):
                continue
            copies_ms = self._copies_ms(binding, sample.input_bytes, sample.output_bytes) if sample.has_copies else 0
            if copies_ms is not None and copies_ms < sample.latency_ms / 2:
                samples.append(sample.without(copies_ms))
        return samples

    def _cost_model(self, binding: BindingName, precision: str, threads: int | None) -> CostModel | None:
        key = (binding, precision, threads)
        if key not in self._models:
            probed = {
                row.precision: row for row in self._probed if (BindingName.of(row), row.threads) == (binding, threads)
            }
            if precision not in probed:
                return None
            floats = probed.get(Precision.FP32) or probed.get(Precision.FP16)
            rows = [floats, probed[precision]] if floats and precision == Precision.INT8 else [probed[precision]]
            self._models[key] = CostModel(rows, self._samples_for(binding, precision, threads))
        return self._models[key] if self._models[key].is_usable else None

    def _on_threads(
        self, binding: BindingName, precision: str, threads: int | None, nodes: list[Node]
    ) -> Forecast | None:
        """Between two counts that were probed, by Amdahl's law: a fixed part, and one that the threads share."""

        def at(count: int | None) -> Forecast | None:
            model = self._cost_model(binding, precision, count)
            return model.forecast(nodes, self._with_ranges) if model else None

        counts = self.thread_counts(binding)
        if not counts or not threads:
            return at(max(counts, default=None))
        fewer = max((count for count in counts if count <= threads), default=counts[0])
        more = min((count for count in counts if count >= threads), default=counts[-1])
        low = at(fewer)
        if low is None or fewer == more:
            return _with_novelty(low, Novelty.MORE_THREADS) if low and threads > more else low
        high = at(more)
        return _between(low, high, (1 / fewer - 1 / threads) / (1 / fewer - 1 / more)) if high else None

    def forecast(self, settings: Settings, work: Work) -> Forecast | None:
        """Of one call's latency. None where the layer probe has not run."""
        binding = BindingName.of(settings)
        threads = max(1, settings.threads // settings.streams) if settings.threads else None
        forecast = self._on_threads(binding, probed_precision(settings), threads, as_it_would_run(work, settings))
        if forecast is None:
            return None
        if settings.streams > 1:
            forecast = _with_novelty(forecast, Novelty.STREAMS)
        copies_ms = self._copies_ms(binding, work.input_bytes, work.output_bytes) if settings.io == IoMode.HOST else 0
        if copies_ms is None:
            return _with_novelty(forecast, Novelty.NO_COPIES)
        return replace(forecast, parts_ms=forecast.parts_ms | {COPIES: copies_ms})

    def bound_ms(self, settings: Settings, work: Work, file_precision: str) -> float | None:
        """The least time that the device's ceilings allow. None without one for this precision."""
        gflops = self.roof.gflops(settings.precision, settings.threads)
        if not work.network:  # then nothing says in what type it multiplies
            gflops = max(self.roof.gflops(each, settings.threads) or 0 for each in Precision)
        if not gflops:
            return None
        narrowing = WIDTH_BYTES.get(settings.precision, 0.5) / WIDTH_BYTES.get(file_precision, 0.5)
        least_bytes = work.weight_bytes * narrowing + work.input_bytes + work.output_bytes
        gb_per_s = self.roof.gb_per_s(settings.threads, least_bytes)
        return max(2 * work.macs / gflops, least_bytes / gb_per_s if gb_per_s else 0) / 1e6
