"""What a result may be asked to meet, with each limit declared once.

A field of `Limits` that `_limit` makes is one. Its flag, its keyword in Python and in sweep files, its field on the
lab's forms, and how `recommend`, `report`, a search and `check` apply it and speak of it all follow from that.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Annotated, Any, Self

from pydantic import Field

from ridgeline.core.flags import Flag
from ridgeline.core.metrics import METRICS, Better, Format, Metric, Summary
from ridgeline.core.text import capital
from ridgeline.core.values import Milliseconds, NotNegative, Positive, Strict, noted, notes_in
from ridgeline_agents.protocol.enums import Arrivals

MEDIAN = 50


class About(Enum):
    # Noise and other work can make a result miss it.
    TIME = auto()
    RESOURCES = auto()
    # `check` takes it too, and it replaces the usual limits on a narrower precision.
    QUALITY = auto()


@dataclass(frozen=True, kw_only=True)
class Limit(Flag):
    """A bound on a metric: the most where lower is better, and otherwise the least.

    Its sentences take the metric's title, unit and format.
    """

    metric: Metric
    about: About
    # For a figure that is not simply the metric's value.
    figure: Callable[[Summary], float | None] | None = None
    # What a sweep needs, for the figure to be known.
    needs: str = ""
    # Made-up inputs give the figure too, and it then says little of quality.
    from_any_inputs: bool = False

    def named(self, name: str) -> Self:
        return replace(self, name=name, title=self.title or capital(self.metric.title))

    @property
    def is_a_least(self) -> bool:
        return self.metric.better == Better.HIGHER

    def of(self, summary: Summary) -> float | None:
        """The figure, in the limit's own unit."""
        return self._in_own_unit((self.figure or self.metric.of)(summary))

    def interval_of(self, summary: Summary) -> list[float]:
        """The ends that are known."""
        ends = map(self._in_own_unit, self.metric.interval_of(summary))
        return [end for end in ends if end is not None]

    def _in_own_unit(self, value: float | None) -> float | None:
        is_in_points = self.metric.format == Format.POINTS
        return round(100 * value, 9) if value and is_in_points else value

    def allows(self, value: float, bound: float) -> bool:
        if self.is_a_least:
            return round(value, 6) >= round(bound, 6)  # rounding keeps fp32's cosine a little under 1
        return value <= bound


def _memory_mb(summary: Summary) -> float | None:
    return max(filter(None, (summary.peak_memory_mb, summary.device_memory_mb)), default=None)


Duration = Annotated[Milliseconds, Field(gt=0)]
Share = Annotated[float, Field(gt=0, le=1)]


def _limit(metric: str | Metric, help: str, metavar: str, about: About = About.QUALITY, **more: Any) -> Any:
    """A field that is None by default, with its Limit."""
    bounded = METRICS[metric] if isinstance(metric, str) else metric
    return noted(Limit(help, metavar, metric=bounded, about=about, **more), None)


class Limits(Strict):
    """What a result must meet. `rate` is samples arriving each second, and `max_accuracy_drop` is in points."""

    max_latency_ms: Duration | None = _limit(
        "latency_ms", "The most that a sample or a token may take, at --percentile.", "MS", About.TIME
    )
    percentile: Annotated[float, Field(ge=MEDIAN, lt=100)] = noted(
        Flag("The percentile that the latency limit is for. Default: 50.", "P"), MEDIAN
    )
    max_memory_mb: Positive | None = _limit(
        "peak_memory_mb", "The most memory, on the host and on the device.", "MB", About.RESOURCES, figure=_memory_mb
    )
    max_error: NotNegative | None = _limit(
        "output_error",
        "The largest relative L2 error from the reference: fp32, or a check's baseline.",
        "E",
        from_any_inputs=True,
    )
    max_accuracy_drop: Annotated[float, Field(ge=0, le=100)] | None = _limit(
        "accuracy_drop",
        "The most accuracy to lose from the reference, in percentage points.",
        "POINTS",
        needs="--labels",
    )
    min_cosine: Share | None = _limit(
        "cosine",
        "The least mean cosine between its embeddings and the reference's.",
        "C",
        needs="real --input, an embedding as output",
    )
    min_agreement: Share | None = _limit(
        replace(METRICS["top1_agreement"], title="agreement"),
        "The least share of samples with the reference's answer, such as 0.99.",
        "SHARE",
        figure=lambda summary: summary.scored_agreement,
        needs="real --input, class scores as output",
    )
    min_rank_agreement: Share | None = _limit(
        "rank_agreement",
        "For a reranker: the least share of a query's pairs of passages that keep the reference's order.",
        "SHARE",
        needs="pairs as --input, several for a query",
    )
    max_wer: NotNegative | None = _limit(
        "word_error_rate", "The highest word error rate, such as 0.1.", "SHARE", needs="transcripts as --labels"
    )
    max_wer_rise: NotNegative | None = _limit(
        "wer_rise",
        "The most that the word error rate may rise over the reference's, in percentage points.",
        "POINTS",
        needs="transcripts as --labels",
    )
    max_ttft_ms: Duration | None = _limit(
        "ttft_ms",
        "For generation: the most that the first token may take.",
        "MS",
        About.TIME,
        needs="a sweep with --prompt",
    )
    max_kl: NotNegative | None = _limit(
        "kl_divergence",
        "For generation: the largest KL divergence from the reference's logits.",
        "NATS",
        needs="a sweep with --prompt",
        from_any_inputs=True,
    )
    rate: Positive | None = _limit(
        "samples_per_s", "Samples arriving each second, so that queueing counts.", "N", About.TIME, title="Rate"
    )
    arrivals: Arrivals = noted(Flag("How they arrive: poisson or paced. Default: poisson.", "KIND"), Arrivals.POISSON)

    @property
    def limits(self) -> "Limits":
        """Without the other fields of a spec."""
        return Limits(**{name: getattr(self, name) for name in Limits.model_fields})

    @property
    def bounds(self) -> dict[Limit, float]:
        """Those that are set, apart from the rate, which is the load that they must hold under."""
        given = {limit: getattr(self, limit.name) for limit in LIMITS.values() if limit is not RATE}
        return {limit: bound for limit, bound in given.items() if bound is not None}

    @property
    def has_quality_limit(self) -> bool:
        return any(limit.about == About.QUALITY for limit in self.bounds)

    @property
    def has_tail_limit(self) -> bool:
        return bool(self.max_latency_ms) and self.percentile > MEDIAN

    @property
    def needs_each_call(self) -> bool:
        """Judging by them takes the trials' raw times."""
        return bool(self.rate) or self.percentile > MEDIAN

    def at_rate(self, rate: float | None) -> Self:
        return self.model_copy(update={"rate": rate})


class OwnLimits(Limits):
    """With a least value for a program's own metric, which `score` gives for a result."""

    least: float = Field(exclude=True)
    title: str = Field(exclude=True)
    score: Callable[[Any], float] = Field(exclude=True)

    @property
    def bounds(self) -> dict[Limit, float]:
        metric = Metric(self.title, "", Better.HIGHER, format=Format.COSINE, name="metric")
        own = Limit("", "", name="min_metric", metric=metric, about=About.QUALITY, figure=self.score)
        return super().bounds | {own: self.least}


# Every field of `Limits`, by name.
LIMIT_FLAGS = {name: flag.named(name) for name, flag in notes_in(Limits, Flag).items()}
LIMITS = {name: flag for name, flag in LIMIT_FLAGS.items() if isinstance(flag, Limit)}
QUALITY_LIMITS = {name: limit for name, limit in LIMITS.items() if limit.about == About.QUALITY}
# A sweep has the rest as axes.
SEARCH_FLAGS = [flag for name, flag in LIMIT_FLAGS.items() if name not in ("rate", "arrivals")]
MAX_LATENCY, RATE = LIMITS["max_latency_ms"], LIMITS["rate"]

# In points. MLPerf allows about the same.
USUAL_ACCURACY_DROP = 1.0
USUAL_AGREEMENT = 0.95
# What a model may lose where no limit on quality is given, from the best measure down. The divergence and the error
# are about those at which the agreement and the cosine are reached.
USUAL_LIMITS = (
    Limits(max_accuracy_drop=USUAL_ACCURACY_DROP, max_wer_rise=USUAL_ACCURACY_DROP),
    Limits(max_kl=0.02),
    Limits(min_agreement=USUAL_AGREEMENT, min_cosine=0.98, min_rank_agreement=USUAL_AGREEMENT),
    Limits(max_error=0.2),
)
