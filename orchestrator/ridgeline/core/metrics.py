"""What a result says about its point, with each figure declared once.

A field of `Summary` that `_figure` makes has a `Metric`. Its summary over trials, its column in SQL and JSON, and how
tables, charts and limits treat it all follow from that. New fields go at the end, since the order is that of CSV.
"""
# ruff: noqa: RUF009

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import Enum
from typing import Any, Self, TypeVar

from ridgeline.core.copying import replace
from ridgeline.core.workload import Workload, workload_marked
from ridgeline_agents.protocol.enums import FailureCode, Status, TextEnum
from ridgeline_agents.scenarios import Scenario, scenario_of

# A result keeps up if it serves this share of its load, less so many standard deviations of a count of random arrivals.
SERVED_SHARE, CHANCE_DEVIATIONS = 0.95, 3
# For a trial whose samples were not counted.
ASSUMED_SAMPLES = 100


class Better(Enum):
    LOWER = "lower"
    HIGHER = "higher"


class Format(Enum):
    """How a value is written: to three or two significant digits, as a percentage, or as a small error.

    A score is a percentage with a decimal, points are a difference of two, and a cosine has four decimals.
    """

    NUMBER = "number"
    ROUGH = "rough"
    SHARE = "share"
    ERROR = "error"
    SCORE = "score"
    POINTS = "points"
    COSINE = "cosine"


@dataclass(frozen=True)
class Median:
    """Over trials, of their figure `of`, by default of the metric's name. `per_sample` multiplies by the batch."""

    of: str | None = None
    per_sample: bool = False


@dataclass(frozen=True)
class Least:
    """Over trials, of their figure of the metric's name. It suits a time that accidents can only lengthen."""


@dataclass(frozen=True)
class Percentile:
    """Of the calls of all trials together."""

    rank: float


@dataclass(frozen=True)
class Quotient:
    """Of two metrics that are declared earlier."""

    top: str
    bottom: str


@dataclass(frozen=True)
class Metric:
    title: str
    unit: str
    better: Better | None
    # How it follows from a point's trials. With none, it is set once, from the examination or from the ceilings.
    reducer: Median | Least | Percentile | Quotient | None = None
    # The fields that hold the ends of its 95% interval.
    interval: tuple[str, str] | None = None
    format: Format = Format.NUMBER
    # Over its column, in every table: by default its title and unit. It is lower case, and pages capitalize it.
    heading: str = ""
    # It is taken from the field that declares the metric.
    name: str = ""

    def of(self, summary: "Summary") -> float | None:
        value: float | None = getattr(summary, self.name)
        return value

    def interval_of(self, summary: "Summary") -> tuple[float | None, float | None]:
        if self.interval is None:
            return None, None
        low, high = self.interval
        return getattr(summary, low), getattr(summary, high)


class StopReason(TextEnum):
    """Why a point had no more trials."""

    TIGHT = "tight"
    BUDGET = "budget"
    ROUNDS = "rounds"
    SEARCH = "search"
    CANCELLED = "cancelled"
    UNFINISHED = "unfinished"


class Bound(TextEnum):
    """The ceiling that a result comes nearest to."""

    COMPUTE = "compute"
    MEMORY = "memory"


LOWER, HIGHER = Better.LOWER, Better.HIGHER
Figure = float | None
ENUMS = {"status": Status, "stopped": StopReason, "failure_code": FailureCode, "bound": Bound}


def _figure(*args: Any, ends: str = "", **kwargs: Any) -> Any:
    """A field that is None by default, with the Metric that these arguments make. `ends` has * for low and high."""
    interval = (ends.replace("*", "low"), ends.replace("*", "high")) if ends else None
    return field(default=None, metadata={"metric": replace(Metric(*args, **kwargs), interval=interval)})


@dataclass(frozen=True, kw_only=True)
class Summary:
    """None means unknown. A log may name a precision that Ridgeline does not have, so those are plain text."""

    runtime: str | None = None
    runtime_version: str | None = None
    precision: str | None = None
    executed_precision: str | None = None
    batch: int | None = None
    threads: int | None = None
    streams: int | None = None
    io: str | None = None
    shapes: dict[str, list[int]] | None = None
    dims: dict[str, int] | None = None

    status: Status
    reason: str | None = None
    warnings: list[str] = field(default_factory=list)

    latency_ms: Figure = _figure("latency", "ms", LOWER, Median("median_ms"), ends="latency_*_ms")
    latency_low_ms: Figure = None
    latency_high_ms: Figure = None
    p90_ms: Figure = _figure("p90 latency", "ms", LOWER, Percentile(90), heading="p90 ms")
    p99_ms: Figure = _figure("p99 latency", "ms", LOWER, Percentile(99), heading="p99 ms")
    rounds: int | None = None
    calls: int | None = None
    stopped: StopReason | None = None
    calls_per_s: Figure = _figure("call rate", "calls/s", HIGHER, Median(), heading="calls/s")
    samples_per_s: Figure = _figure(
        "throughput",
        "samples/s",
        HIGHER,
        Median("calls_per_s", per_sample=True),
        ends="samples_*_per_s",
        heading="samples/s",
    )
    samples_low_per_s: Figure = None
    samples_high_per_s: Figure = None
    # Many virtual machines give free memory back to their host, and whichever trial uses it next loads 4x slower.
    load_ms: Figure = _figure("loading", "ms", LOWER, Least())
    first_ms: Figure = _figure("first call", "ms", LOWER, Median())
    peak_memory_mb: Figure = _figure("memory", "MB", LOWER, Median(), format=Format.ROUGH)
    other_load: Figure = _figure("other load", "cores", None, Median())

    macs: int | None = None
    uncounted: list[str] | None = None
    weight_bytes: int | None = None
    input_bytes: int | None = None
    output_bytes: int | None = None
    output_error: Figure = _figure("error", "", LOWER, format=Format.ERROR)
    top1_agreement: Figure = _figure("top-1 agreement", "", HIGHER, format=Format.SCORE, heading="agreement")
    precision_share: Figure = _figure("work in the precision asked for", "", None, format=Format.SHARE)

    fills: dict[str, str] | None = None
    recipe: str | None = None
    variant_sha256: str | None = None
    parent_sha256: str | None = None
    provider: str | None = None
    python: str | None = None
    options: dict[str, str] | None = None

    fallback_share: Figure = _figure("time on the CPU", "", LOWER, format=Format.SHARE)
    build_ms: Figure = _figure("building", "ms", LOWER)
    enqueue_ms: Figure = _figure("enqueueing", "ms", LOWER)
    copy_ms: Figure = _figure("copies", "ms", LOWER)
    compute_ms: Figure = _figure("device time", "ms", LOWER)
    power_w: Figure = _figure("power", "W", LOWER, Median())
    joules_per_sample: Figure = _figure("energy", "J", LOWER, Quotient("power_w", "samples_per_s"))
    clock_mhz: Figure = _figure("clock", "MHz", None, Median())
    device_memory_mb: Figure = _figure("device memory", "MB", LOWER, Median(), format=Format.ROUGH, heading="device MB")

    gflops: Figure = _figure("arithmetic rate", "GFLOP/s", HIGHER)
    intensity: Figure = _figure("intensity", "FLOP/byte", None)
    ceiling_share: Figure = _figure("share of ceiling", "", HIGHER, format=Format.SHARE, heading="of ceiling")
    ceiling_gflops: Figure = None
    ceiling_gb_per_s: Figure = None
    bound: Bound | None = None

    idle_ms: float | None = None
    offered_rate: float | None = None
    arrivals: str | None = None
    timer: str | None = None
    method_version: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    fingerprint: str = ""
    workload: str | None = None
    service_ms: Figure = _figure("a call under load", "ms", LOWER, Median())
    uncounted_share: Figure = _figure("time in uncounted layers", "", LOWER, format=Format.SHARE)

    batch_delay_ms: float | None = None
    mean_batch: Figure = _figure("samples in a call", "", None, Median(), heading="mean batch")
    # How many shapes its calls have, where requests differ in size.
    shape_count: float | None = None
    padding_share: Figure = _figure("padding", "", LOWER, format=Format.SHARE)
    new_shape_ms: Figure = _figure("first call at a shape", "ms", LOWER, Median(), heading="new shape ms")
    known_shape_ms: Figure = _figure("second call at a shape", "ms", LOWER, Median(), heading="seen shape ms")
    audio_s: Figure = _figure("sound in a sample", "s", None)
    real_time_factor: Figure = _figure("real-time factor", "", LOWER)
    scored_samples: float | None = None
    cosine: Figure = _figure("cosine", "", HIGHER, format=Format.COSINE)
    accuracy: Figure = _figure("accuracy", "", HIGHER, format=Format.SCORE)
    accuracy_drop: Figure = _figure(
        "accuracy drop", "points", LOWER, ends="accuracy_drop_*", format=Format.POINTS, heading="drop, points"
    )
    accuracy_drop_low: Figure = None
    accuracy_drop_high: Figure = None
    # How many layers a mixed variant keeps in float, or a wrong int8 one would have to.
    float_layers: float | None = None

    # For generation, a call is one step of decoding, and a sample is a token.
    prompt_tokens: int | None = None
    generated_tokens: int | None = None
    depth: int | None = None
    ttft_ms: Figure = _figure("first-token time", "ms", LOWER, Median(), ends="ttft_*_ms", heading="first token ms")
    ttft_low_ms: Figure = None
    ttft_high_ms: Figure = None
    prefill_tokens_per_s: Figure = _figure(
        "prefill rate", "tokens/s", HIGHER, Median(), ends="prefill_*_per_s", heading="prefill tokens/s"
    )
    prefill_low_per_s: Figure = None
    prefill_high_per_s: Figure = None
    decode_tokens_per_s: Figure = _figure(
        "decode rate", "tokens/s", HIGHER, ends="decode_*_per_s", heading="decode tokens/s"
    )
    decode_low_per_s: Figure = None
    decode_high_per_s: Figure = None
    joules_per_token: Figure = _figure("energy for a token", "J", LOWER, heading="J/token")
    kl_divergence: Figure = _figure("KL divergence", "nats", LOWER, format=Format.ERROR, heading="KL")
    # What the middle step reads of the cache, and what it copies of it.
    cache_bytes: int | None = None
    cache_copy_bytes: int | None = None
    prefill_macs: int | None = None
    prefill_share: Figure = _figure(
        "prefill's share of ceiling", "", HIGHER, format=Format.SHARE, heading="prefill, of ceiling"
    )
    accuracy_level: int | None = None
    # Of the int8 that we made: 8, or 7 for a CPU whose sums would saturate.
    weight_bits: int | None = None
    saturation_error: Figure = _figure("error from saturation", "", LOWER, format=Format.ERROR)
    loop_trips: int | None = None
    scan_trips: int | None = None
    # The operators that those trips start, beyond once each.
    repeated_operators: int | None = None
    # Of the file's weights, those that it also lists as inputs.
    listed_weight_share: Figure = None

    # Set where more than the status matters to what happens next.
    failure_code: FailureCode | None = None
    # Its file is fixed at batch 1, and was rewritten to take this batch.
    rebatched: bool = False
    # The warning that says why it has no scores, though it was given real samples.
    unscored_reason: str | None = None

    # Decoding, resizing or tokenizing one request, on the machine that submitted the sweep.
    preprocess_ms: Figure = _figure("preprocessing", "ms", LOWER, heading="preprocess ms")
    preprocess_machine: str | None = None
    # For an encoder with a decoder, a call is a whole answer.
    max_tokens: int | None = None
    encoder_ms: Figure = _figure("encoder", "ms", LOWER, Median())
    decoder_ms: Figure = _figure("decoder", "ms", LOWER, Median())
    answer_tokens: Figure = _figure("tokens in an answer", "", None, Median(), heading="tokens")
    word_error_rate: Figure = _figure("word error rate", "", LOWER, format=Format.SCORE, heading="WER")
    wer_rise: Figure = _figure(
        "rise in word error rate", "points", LOWER, ends="wer_rise_*", format=Format.POINTS, heading="rise, points"
    )
    wer_rise_low: Figure = None
    wer_rise_high: Figure = None
    rank_agreement: Figure = _figure("rank agreement", "", HIGHER, format=Format.SCORE)
    # On a GPU that may hold only some of a model's layers.
    gpu_layers: int | None = None
    cpu_layers: int | None = None
    # Vector instructions that the CPU has, and the runtime was built without.
    missing_instructions: str | None = None

    def __post_init__(self) -> None:
        """A database gives an enum's text."""
        for name, kind in ENUMS.items():
            if (text := getattr(self, name)) is not None:
                object.__setattr__(self, name, kind(text))

    @classmethod
    def from_row(cls, row: Mapping[Any, Any]) -> Self:
        return cls(**cls.fields_in(row))

    @classmethod
    def fields_in(cls, row: Mapping[Any, Any]) -> dict[str, Any]:
        """Those of a row's columns and stored `figures` that are fields. A later release may have stored others."""
        values = dict(row.get("figures") or {}) | dict(row)
        return {name: value for name, value in values.items() if name in cls.__dataclass_fields__}

    def known(self) -> dict[str, Any]:
        """The fields that are not None, by name."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def with_fields(self, values: Mapping[str, Any]) -> Self:
        """For fields that a table names, such as METRICS. Where code names them, use `replace`, which is typed."""
        return replace(self, **values)

    def setting(self, name: str) -> Any:
        """As it ran, where that is recorded; otherwise as it was asked for."""
        return getattr(self, name, self.settings.get(name))

    @property
    def kind(self) -> Workload:
        """Its kind of work. `workload` is a hash of the work itself."""
        return workload_marked(vars(self))

    @property
    def scenario(self) -> Scenario:
        return scenario_of(vars(self) | self.settings)

    @property
    def least_bytes(self) -> int:
        """What a call must move: its weights, inputs, outputs and cache, once each."""
        return sum(size or 0 for size in (self.weight_bytes, self.input_bytes, self.output_bytes, self.cache_bytes))

    @property
    def has_real_samples(self) -> bool:
        return "file" in (self.fills or {}).values()

    @property
    def scored_agreement(self) -> float | None:
        """Without that of the few samples of an output check."""
        return self.top1_agreement if self.scored_samples else None

    def with_real_time_factor(self) -> Self:
        """The seconds of work for each second of sound. A rate that pauses set says nothing of that."""
        if not self.audio_s or not self.samples_per_s or self.paced:
            return self
        return replace(self, real_time_factor=1 / (self.samples_per_s * self.audio_s))

    @property
    def paced(self) -> bool:
        """Its rate was set by the gaps between calls, and says nothing of what the device can do."""
        return not self.scenario.measures_capacity

    @property
    def overloaded(self) -> bool:
        """Samples arrived faster than its calls could serve them, so its queue grew for as long as a trial ran."""
        if not self.offered_rate:
            return False
        if self.service_ms and (self.streams or 1) * (self.batch or 1) * 1e3 / self.service_ms < self.offered_rate:
            return True
        # The typical call may be quick enough while the slow ones are not, and then only the rate served shows it.
        samples = self.calls / self.rounds if self.calls and self.rounds else ASSUMED_SAMPLES
        least_share = SERVED_SHARE - CHANCE_DEVIATIONS / math.sqrt(samples)
        return self.samples_per_s is not None and self.samples_per_s < least_share * self.offered_rate


AnySummary = TypeVar("AnySummary", bound=Summary)


def _declared() -> dict[str, Metric]:
    metrics = {}
    for declared in fields(Summary):
        if metric := declared.metadata.get("metric"):
            heading = metric.heading or f"{metric.title} {metric.unit}".strip()
            metrics[declared.name] = replace(metric, name=declared.name, heading=heading)
    return metrics


METRICS = _declared()
LATENCY, THROUGHPUT = METRICS["latency_ms"], METRICS["samples_per_s"]
CALL_RATE = METRICS["calls_per_s"]
FIRST_TOKEN, PREFILL, DECODE = METRICS["ttft_ms"], METRICS["prefill_tokens_per_s"], METRICS["decode_tokens_per_s"]
# A Result has it, and no Summary, since it follows from today's price.
COST = Metric("cost", "a million", LOWER, heading="cost a million", name="cost_per_million")
