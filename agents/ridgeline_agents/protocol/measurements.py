"""What trials and probes find."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from ridgeline_agents.protocol.codec import CodecError
from ridgeline_agents.protocol.enums import CacheUse, CeilingKind, CheckVerdict, WindowEnd
from ridgeline_agents.protocol.files import ModelFiles

# The operators that do matrix work, in any runtime's spelling.
MATRIX_LAYER = re.compile(r"(?i)(?!.*convert).*(conv|matmul|gemm|fullyconnected|attention|lstm|gru|rnn|einsum)")


# The variant of a transfer ceiling whose copies, if there are any, were too quick to time.
LOWER_BOUND = "at least: no copy was seen"
# Ends the name of a curve's case that every core ran by itself.
ON_EACH_CORE = " on each core"
# With a smaller share of undisturbed slices than this, the others count too, and the result has a warning.
LEAST_CLEAN_SHARE = 0.25
# No real trial comes near these.
MOST_TIMES, LONGEST_MS = 10**6, 365 * 86_400e3


@dataclass(frozen=True, kw_only=True)
class Slice:
    """One turn of a trial. `disturbed` says that other work took a core from it, and is None if that cannot be told."""

    median_ms: float
    calls_per_s: float
    disturbed: bool | None

    def __post_init__(self) -> None:
        if not (self.median_ms > 0 and self.calls_per_s > 0):
            raise CodecError("a slice's figures must be above zero")


def clean_turns(slices: Sequence[Slice]) -> list[int]:
    """The turns whose slices kept their cores. Empty if too few did to stand for the trial."""
    clean = [turn for turn, timed in enumerate(slices) if not timed.disturbed]
    return clean if len(clean) >= LEAST_CLEAN_SHARE * len(slices) else []


def counted_turns(slices: Sequence[Slice]) -> list[int]:
    """The turns that a trial's figures rest on."""
    return clean_turns(slices) or list(range(len(slices)))


@dataclass(frozen=True)
class Timing:
    """What one trial process measured. `settled` says that the warm-up's times had stopped falling."""

    load_ms: float
    first_ms: float
    warmup_ms: list[float]
    settled: bool
    times_ms: list[float]
    calls_per_s: float
    stopped: WindowEnd
    peak_memory_mb: float | None = None
    # The time of a fixed piece of work, which shows how fast the machine was.
    control_ms: float | None = None
    # Whether a call met denormal numbers, which are slow.
    denormals: bool | None = None
    # What the scenario measured besides, by the name of the metric.
    figures: dict[str, float] = field(default_factory=dict)
    # Empty if it was timed in one unbroken window.
    slices: list[Slice] = field(default_factory=list)
    # The logical CPU that it was kept on, if it was pinned.
    cpu: int | None = None

    def __post_init__(self) -> None:
        if not 0 < len(self.times_ms) <= MOST_TIMES or len(self.warmup_ms) > MOST_TIMES:
            raise CodecError(f"a trial has 1 to {MOST_TIMES:,} times")
        if not all(0 < time_ms < LONGEST_MS for time_ms in self.times_ms) or self.calls_per_s <= 0:
            raise CodecError("a trial's times and rate must be above zero, and a call under a year")


@dataclass(frozen=True, kw_only=True)
class SensorSummary:
    """What a GPU's sensors showed during a trial's window. `throttled` has the reasons why its clock was held down."""

    power_w: float | None
    clock_mhz: float | None
    device_memory_mb: float | None
    throttled: list[str]
    other_processes: int | None


@dataclass(frozen=True)
class Executed:
    """What the runtime says it did, whatever was asked. `phases_ms` has `enqueue`, `copy` and `compute`."""

    runtime_version: str
    threads: int | None
    timer: str
    streams: int | None = None
    phases_ms: dict[str, float] = field(default_factory=dict)
    # For generation: how the cache was kept, and its bytes for each token of one sequence.
    cache_use: CacheUse | None = None
    cache_token_bytes: int | None = None
    # On a GPU that may hold only some of the layers.
    gpu_layers: int | None = None
    cpu_layers: int | None = None
    # Vector instructions that the CPU has, and the runtime was built without.
    missing_instructions: str | None = None
    # The type in which it multiplies, where that is not the weights' and no profile shows it.
    arithmetic: str | None = None


@dataclass(frozen=True)
class Layer:
    """One step of the graph that the runtime really ran, after its fusions.

    `origins` are names from the model that it may stand for. `on_host` marks work that fell back to the CPU.
    `holds_matrix_work` is for a layer that does some, though its `op` does not say so.
    """

    name: str
    op: str
    kernel: str | None
    precision: str | None
    time_ms: float | None
    on_host: bool = False
    origins: tuple[str, ...] = ()
    holds_matrix_work: bool = False

    @property
    def is_matrix(self) -> bool:
        return self.holds_matrix_work or bool(MATRIX_LAYER.match(self.op))


@dataclass(frozen=True)
class CurvePoint:
    """One case of a probe. `size` is what the probe varies, such as bytes. `value` is in the ceiling's unit."""

    case: str
    size: float
    value: float

    @property
    def on_each_core(self) -> bool:
        return self.case.endswith(ON_EACH_CORE)


@dataclass(frozen=True)
class Ceiling:
    """The best that a probe saw a device do at one thing. `fixed_us` is the part of a copy's time that has no bytes."""

    kind: CeilingKind
    value: float
    unit: str
    precision: str | None = None
    variant: str | None = None
    threads: int | None = None
    fixed_us: float | None = None
    curve: list[CurvePoint] = field(default_factory=list)


# An OutputSketch is of so many first samples.
SKETCHED_SAMPLES = 4


@dataclass(frozen=True)
class SketchedOutput:
    """One output, over a few samples, folded into a few sums. Two such lie about as far apart as their outputs."""

    name: str
    shape: list[int]
    norm: float
    sums: list[float]
    # How many of its values are NaN or infinite. The sums leave those out.
    not_finite: int = 0


@dataclass(frozen=True)
class Stretch:
    """A sketch of so many `samples`, from the start of `requests.spread_order`."""

    samples: int
    inputs_sha256: str
    outputs: list[SketchedOutput]


@dataclass(frozen=True, kw_only=True)
class AnswerRecord:
    """What a point answered to `total` real samples, or to as many as time allowed. A decoder's samples are tokens.

    Stretches double in length, so that two records have a long one in common.
    """

    total: int
    # Of all the outputs of the user's file, on the CPU.
    of_file: list[Stretch]
    # Of the point's embeddings as unit vectors, if it gives any; or of the square roots of a decoder's odds.
    of_point: list[Stretch]
    # The point's class for each sample, if it gives any.
    classes: list[int]
    # For a reranker: its score for each sample, and the number of that sample's query.
    relevance: list[float] = field(default_factory=list)
    queries: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class OutputSketch:
    """Enough of the reference's outputs to tell whether another model gives the same, for the same inputs.

    `erratic` says why they may differ without being wrong, if they may.
    """

    inputs_sha256: str
    outputs: list[SketchedOutput]
    erratic: str | None = None
    answers: AnswerRecord | None = None


@dataclass(frozen=True)
class Check:
    """Outputs against the reference. `error` is against fp32, and `top1` is the share of equal best classes.

    For a decoder, `kl` is the mean KL divergence of its next tokens' odds from the reference's, in nats.
    """

    verdict: CheckVerdict
    reason: str | None = None
    error: float | None = None
    top1: float | None = None
    sketch: OutputSketch | None = None
    kl: float | None = None


@dataclass(frozen=True, kw_only=True)
class Scores:
    """How a model did on so many real `samples`.

    It labelled `right` of them rightly. Only fp32 had those `lost` right, and only this model those `gained`.
    """

    samples: int
    right: int | None = None
    lost: int | None = None
    gained: int | None = None
    # The accuracy that its answers would have if the labels were shuffled.
    by_chance: float | None = None
    agreement: float | None = None
    cosine: float | None = None
    rank_agreement: float | None = None
    # Against transcripts: its rate, how far that is over fp32's, and the half-width of that rise's 95% interval.
    word_error_rate: float | None = None
    word_error_rise: float | None = None
    rise_margin: float | None = None

    def __post_init__(self) -> None:
        counts = (self.right or 0, self.lost or 0, self.gained or 0)
        if self.samples < 1 or min(counts) < 0 or max(counts[0] + counts[1], counts[1] + counts[2]) > self.samples:
            raise CodecError("the counts of a score must fit its samples")


@dataclass(frozen=True)
class Culprit:
    """A layer, by the model's own name for its node. `error` is the outputs' when it alone is quantized."""

    name: str
    error: float


@dataclass(frozen=True, kw_only=True)
class Blame:
    """Which of a model's `layer_count` layers must stay in float, the most harmful first, on ONNX Runtime's CPU.

    `error` is with none of them in float, and `error_left` with all. `suffices` says that this met the limit.
    """

    culprits: list[Culprit]
    layer_count: int
    error: float
    error_left: float
    suffices: bool


@dataclass(frozen=True)
class CachedFiles:
    """Files in the entry `key` of an agent's cache."""

    key: str
    files: ModelFiles


@dataclass(frozen=True)
class Examination:
    """What is found out once for a point. `recipe` and `variant_sha256` describe the file that ran, if we made it."""

    check: Check
    layers: list[Layer]
    notes: list[str]
    recipe: str | None = None
    variant_sha256: str | None = None
    build_ms: float | None = None
    scores: Scores | None = None
    # The seconds of sound in an average sample.
    audio_s: float | None = None
    # Why the int8 that we made is wrong; or for mixed precision, what was kept in float.
    blame: Blame | None = None
    # What the job wanted sent back, by the text of each `Wanted`.
    offered: dict[str, CachedFiles] = field(default_factory=dict)
    # Of the int8 that we made.
    weight_bits: int | None = None
    # For the user's own int8, on a CPU whose sums can saturate: the relative L2 error that this causes.
    saturation_error: float | None = None
    # Whether the file is fixed at batch 1, and was rewritten to take the point's batch.
    rebatched: bool = False
    # Why it has no `scores`, if scoring failed. The same sentence is among the `notes`.
    unscored_reason: str | None = None
    # As the `Product`'s.
    weight_types: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Product:
    """What is known about files that the agent made, such as a quantized model or a runtime's engine."""

    # The name of the file to open, in the product's folder.
    main: str = ""
    # How the model was changed, and a warning about that, both for the user.
    recipe: str | None = None
    note: str | None = None
    # How long a runtime took to build it.
    build_ms: float | None = None
    # The hash of the changed model. None if the model is still the user's own.
    sha256: str | None = None
    # What a search of its layers found.
    blame: Blame | None = None
    # The numbers of the real samples that set its ranges, or chose its layers.
    calibrated_on: tuple[int, ...] = ()
    # For int8 with quantized activations: 8, or 7 where that was needed for its sums to fit.
    weight_bits: int | None = None
    # The type that each tensor was given, where the runtime's own tool chose that.
    weight_types: dict[str, str] = field(default_factory=dict)
