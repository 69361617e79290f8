"""Limits, figures, prices and remarks in words, and the templates that remarks and findings share."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ridgeline.core.limits import MAX_LATENCY, MEDIAN, RATE, About, Limit, Limits
from ridgeline.core.metrics import LATENCY, METRICS, THROUGHPUT, Format
from ridgeline.core.point_key import device_name
from ridgeline.core.records import Price, Result, describe_probe_failures
from ridgeline.core.text import capital, counted, number
from ridgeline.decide.choice import LEAST_GAIN, MOST_LOAD, Assessment, PassedOver, Reading, Tail
from ridgeline.decide.judging import judging
from ridgeline.decide.remarks import Doubt, Kind, Remark
from ridgeline.stats.gap import ranked_by
from ridgeline.views import labels
from ridgeline.views.figures import error, quality, reference_of, times
from ridgeline_agents.protocol.enums import Precision, Status

if TYPE_CHECKING:
    import jinja2


def _in_unit(limit: Limit, amount: str) -> str:
    unit = limit.metric.unit
    if limit.metric.format == Format.SCORE:
        return f"{amount}%"
    return f"{amount} {'point' if (amount, unit) == ('1', 'points') else unit}".strip()


def _as_shown(limit: Limit, value: float) -> float:
    return 100 * value if limit.metric.format == Format.SCORE else value


def _percentile(rank: float) -> str:
    """Such as `p99 `, or empty."""
    return "" if rank == MEDIAN else f"p{rank:g} "


def describe_limits(limits: Limits) -> str:
    """Such as `p99 latency up to 50 ms and error up to 0.01`. Empty if there are none."""
    parts = [f"{limits.rate:,g} samples/s"] if limits.rate else []
    for limit, bound in limits.bounds.items():
        tail = _percentile(limits.percentile) if limit is MAX_LATENCY else ""
        side = "from" if limit.is_a_least else "up to"
        parts.append(f"{tail}{limit.metric.title} {side} {_in_unit(limit, f'{_as_shown(limit, bound):g}')}")
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def _apart_from(value: float, limit: float) -> str:
    """With enough digits that it does not read as the limit, or as lying on its other side."""
    for digits in range(3, 8):
        if (float(f"{value:.{digits}g}") - limit) * (value - limit) > 0:
            return number(value, digits)
    return number(value)


def _short_of_rate(served: float, rate: float, result: Result) -> str:
    if result.offered_rate:
        return f"it served {number(served)} of the {rate:g} samples/s offered, and its queue kept growing"
    if served < rate:
        return f"it serves {_apart_from(served, rate)} samples/s, too few for {rate:g}"
    return (
        f"{rate:g} samples/s would take over {MOST_LOAD:.0%} of the {number(served)} that it can serve, "
        "which leaves a queue no room to clear"
    )


def _figure_name(reading: Reading, result: Result) -> str:
    name = judging(result).latency_name if reading.limit is MAX_LATENCY else reading.limit.metric.title
    return _percentile(reading.percentile) + name


def _against_bound(reading: Reading) -> str:
    """Such as `12.0 ms, over 10`."""
    limit = reading.limit
    value, bound = _as_shown(limit, reading.value or 0), _as_shown(limit, reading.bound)
    met, missed = ("at least", "under") if limit.is_a_least else ("within", "over")
    sign = "%" if limit.metric.format == Format.SCORE else ""
    return f"{_in_unit(limit, _apart_from(value, bound))}, {met if reading.is_met else missed} {bound:g}{sign}"


def word_miss(miss: Reading, result: Result, with_flag: bool) -> str:
    """A clause, such as `its latency is 12.0 ms, over 10`."""
    limit, name = miss.limit, _figure_name(miss, result)
    if miss.value is None:
        reference = ", and an fp32 model to compare with" if limit.about == About.QUALITY else ""
        return f"its {name} is unknown" + (f" (it needs {limit.needs}{reference})" if limit.needs else "")
    if limit is RATE:
        return _short_of_rate(miss.value, miss.bound, result)
    return f"its {name} is {_against_bound(miss)}" + (f" ({limit.flag} sets another limit)" if with_flag else "")


def miss_clauses(assessment: Assessment) -> list[str]:
    """A clause for each thing that keeps it from fitting."""
    result, passed_over = assessment.result, assessment.passed_over
    if result.status != Status.OK:
        return [f"it is {result.status}"]
    if passed_over == PassedOver.NOT_SCORED and result.has_real_samples:
        return ["its answers could not be scored (to choose it anyway, sweep that precision alone)"]
    if passed_over == PassedOver.NOT_SCORED:
        return ["no real samples show that it keeps the model's answers (sweep with --input)"]
    if passed_over == PassedOver.SMALL_GAIN:
        return [f"a narrower precision must surely gain {LEAST_GAIN - 1:.0%}"]
    return [word_miss(miss, result, with_flag=bool(passed_over)) for miss in assessment.misses]


def word_misses(assessment: Assessment | None) -> str:
    """Empty if it fits, or was not assessed."""
    return "; ".join(miss_clauses(assessment)) if assessment else ""


def word_exclusion(assessment: Assessment | None) -> str:
    """Of one that does not fit, in a word."""
    return "passed over" if assessment and assessment.passed_over else "misses a limit"


def word_limits_met(judged: Assessment, limits: Limits) -> list[str]:
    """For one that fits, a clause for each limit, such as `its memory is 210 MB, within 500`."""
    clauses = []
    if limits.rate and judged.modelled:
        clauses.append(f"it can serve {number(judged.throughput)} samples/s, enough for {number(limits.rate)}")
    elif limits.rate:
        clauses.append(f"it kept up with {limits.rate:,g} samples/s")
    in_doubt = [doubt.fields.get("limit") for doubt in judged.doubts]
    for reading in judged.met:
        name = _figure_name(reading, judged.result)
        if reading.limit is MAX_LATENCY:
            name = name if reading.percentile > MEDIAN else f"median {name}"
            name = f"modelled {name}" if judged.modelled else name
        doubt = ", but its interval reaches past that" if reading.limit in in_doubt else ""
        clauses.append(f"its {name} is {_against_bound(reading)}{doubt}")
    return clauses


def _late(tail: Tail) -> str:
    return f"{tail.late:,} of {tail.count:,} samples {'was' if tail.late == 1 else 'were'} late"


def list_differences(differing: Mapping[str, tuple[object, object]]) -> str:
    """Such as `batch (1 against 16); io (host against device)`."""
    return "; ".join(f"{name} ({first} against {second})" for name, (first, second) in differing.items())


def _device(result: Result, with_machine: bool) -> str:
    return labels.device_label(result) if with_machine else device_name(result.device, result.device_kind)


def _traffic(result: Result) -> str:
    """Such as `17.1 MB of output and 1.23 MB of input a sample`."""
    batch = result.batch or 1
    sizes = {"output": result.output_bytes, "input": result.input_bytes}
    parts = [f"{number(size / batch / 1e6)} MB of {side}" for side, size in sizes.items() if size]
    return f"{' and '.join(parts)} a sample"


def _interpreter(name: str | None) -> str:
    return f"the Python environment {name}" if name else "the agent's own Python environment"


# What the wordings of remarks, facts and advice may use, besides Jinja's own filters.
FILTERS = {
    "number": number,
    "counted": counted,
    "percent": "{:.0%}".format,
    "tenths": "{:.1f}".format,
    "plain": "{:g}".format,
    "times": times,
    "differences": list_differences,
    "device": _device,
    "traffic": _traffic,
    "load": labels.load_label,
    "setting": labels.setting_label,
    "interpreter": _interpreter,
    "first_failure": lambda failures: describe_probe_failures(failures)[0],
    "shapes": labels.shapes_label,
    "misses": word_misses,
    "late": _late,
    "commas": ", ".join,
}


@functools.cache
def template(wording: str) -> "jinja2.Template":
    """The sentences are plain text. Whatever shows them escapes them."""
    import jinja2  # slow to load, and many answers have no such sentence

    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, autoescape=False)
    environment.filters.update(FILTERS)
    return environment.from_string(wording)


def word(remark: Remark[Kind], results: Sequence[Result] = ()) -> str:
    """In its wording, `named` calls a result by what tells it from these others."""
    named = functools.partial(labels.among, results=results)
    return template(remark.kind.wording).render(remark.fields, named=named).strip()


def word_notes(assessment: Assessment, leave_out: Sequence[Doubt] = ()) -> list[str]:
    """A sentence for each thing to bear in mind about its figures."""
    tail, notes = assessment.tail, []
    if tail and tail.passes:
        notes.append(f"{_late(tail)}, so p{tail.percentile:g} passes by MLPerf's rule.")
    for doubt in assessment.doubts:
        outcome = "so the true tail may be longer" if assessment.modelled else "so the slowest stands in for it"
        if doubt.kind not in leave_out:
            notes.append(capital(word(doubt)) + (f", {outcome}." if doubt.kind == Doubt.TOO_FEW_CALLS else "."))
    return notes


@dataclass(frozen=True, kw_only=True)
class WordedAssessment:
    """One result against the limits."""

    result: Result
    # At the limits' percentile. With a rate it includes filling a batch and queueing.
    latency_ms: float | None
    # The latency comes from a simulated queue, and not from a real load.
    modelled: bool
    misses: list[str]
    notes: list[str]
    # Under a real load with a tail limit: whether it passes by MLPerf's rule.
    tail_passes: bool | None = None

    @property
    def fits(self) -> bool:
        return not self.misses


def word_assessment(assessment: Assessment) -> WordedAssessment:
    return WordedAssessment(
        result=assessment.result,
        latency_ms=assessment.latency_ms,
        modelled=assessment.modelled,
        misses=miss_clauses(assessment),
        notes=word_notes(assessment),
        tail_passes=assessment.tail.passes if assessment.tail else None,
    )


def _speed_figures(result: Result, prefix: str) -> list[str]:
    figures, batch = [], result.batch or 1
    if result.real_time_factor:
        figures.append(f"real-time factor {number(result.real_time_factor)}")
    elif rate := result.samples_per_s:
        each = f" ({number(rate / batch)} for each sequence)" if result.decode_tokens_per_s and batch > 1 else ""
        figures.append(f"{prefix}{number(rate)} {result.kind.sample}s/s{each}")
    elif result.calls_per_s:
        figures.append(f"{number(result.calls_per_s)} calls/s")
    if result.ttft_ms:
        figures.append(f"first token in {number(result.ttft_ms)} ms")
    return figures


def _quality_figures(result: Result, with_error: bool) -> list[str]:
    """A narrow precision is never chosen without a word on what it costs."""
    is_narrow = result.precision not in (None, Precision.FP32)
    scores = (result.cosine, result.accuracy_drop, result.kl_divergence, result.wer_rise, result.rank_agreement)
    is_scored = any(score is not None for score in scores)
    figures = quality(result)
    if result.output_error is not None and (with_error or (is_narrow and not is_scored)):
        figures.append(f"output error {error(result.output_error)}")
    elif is_narrow and not is_scored:
        figures.append(f"outputs not checked against {reference_of(result)}")
    elif result.precision == Precision.FP32 and result.workload and judging(result).error.of(result) is None:
        figures.insert(0, "outputs not verified")
    return figures


def word_figures(result: Result, judged: Assessment | WordedAssessment, limits: Limits, in_full: bool = False) -> str:
    """`judged` is of the result, or of the result measured afresh. Unless `in_full`, only those that decide."""
    figures, terms = [], judging(result)
    if in_full or ranked_by(result) == THROUGHPUT:
        figures = _speed_figures(result, "up to " if limits.rate and not result.paced else "")
    if judged.latency_ms and (in_full or limits.max_latency_ms or terms.wait == LATENCY):
        name = f"{'modelled ' if judged.modelled else ''}{_percentile(limits.percentile)}{terms.latency_name}"
        figures.append(f"{name} {number(judged.latency_ms)} ms")
    return ", ".join(figures + _quality_figures(result, with_error=in_full and terms.error == METRICS["output_error"]))


def word_price(price: Price | None) -> str:
    """Money has no unit: it is whichever the prices were given in."""
    if price is None:
        return "no price"
    power = f"{price.watts:g} W" if price.watts else "the power measured"
    electricity = f", and {price.per_kwh:g} a kWh for {power}" if price.per_kwh else ""
    return f"{number(price.per_hour)} an hour{electricity}"


def word_cost(result: Result) -> str:
    return f"{number(result.cost_per_million)} for a million {result.kind.sample}s"
