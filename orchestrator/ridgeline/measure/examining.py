"""Turns a point's examination into its layers, the part of its summary that stays, and a sample to learn from."""

import logging
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ridgeline.core.metrics import CHANCE_DEVIATIONS, Summary
from ridgeline.core.records import LayerRow
from ridgeline.core.text import counted, printable
from ridgeline.core.workload import workload_asked
from ridgeline.predict.amounts import amounts_of, unknown_measure
from ridgeline.predict.layers import kind_of
from ridgeline.predict.predictor import Predictor, as_it_would_run, probed_precision
from ridgeline.stats.statistics import paired_drop
from ridgeline.stats.summary import figures_of
from ridgeline.stats.work import Work, narrowing, precision_shares, traced_layers, uncounted_share
from ridgeline.storage.measurements import StoredSample
from ridgeline_agents.protocol.decoders import INT8_LEVEL
from ridgeline_agents.protocol.enums import PACKED_WEIGHTS, CheckVerdict, Feeding, Precision, Status
from ridgeline_agents.protocol.measurements import Blame, Examination, Layer, OutputSketch, Scores
from ridgeline_agents.protocol.network import Node
from ridgeline_agents.protocol.settings import parts_of
from ridgeline_agents.protocol.tasks import Job, Outcome

# The largest integer that both databases store.
MAX_COUNT = 2**63 - 1
# Runtimes keep shape arithmetic on the CPU on purpose; it stays under this share of a call.
NOTABLE_FALLBACK = 0.02
# Less than this share of the work in the precision asked for is worth a warning.
MOSTLY = 0.8
# A reason names so many of the layers that make int8 wrong.
NAMED_LAYERS = 5
# With fewer samples, even a good model may not stand clear of chance.
LEAST_FOR_CHANCE = 30
LIKE_CHANCE = (
    "Its accuracy is no better than chance. Check the preprocessing, that the labels have the model's class numbers, "
    "and that they are in the samples' order or name each file."
)
# Some or all of their arithmetic is meant to run in another type.
NOT_ARITHMETIC = (Precision.MIXED, *PACKED_WEIGHTS, Precision.INT16, Precision.FP8)
log = logging.getLogger("ridgeline")


@dataclass(frozen=True)
class Examined:
    summary: Summary
    layers: list[LayerRow]
    sketch: OutputSketch | None
    sample: StoredSample | None = None


def _blame(blame: Blame, is_mixed: bool) -> str:
    """What experiments on ONNX Runtime's CPU showed of a variant that is wrong."""
    if is_mixed:
        return f"On ONNX Runtime's CPU provider, and the samples that chose its layers, it was {blame.error_left:.2g}."
    if not blame.culprits and blame.suffices:
        return f"On ONNX Runtime's CPU provider the same file is only {blame.error:.2g} away, so no layer is to blame."
    if not blame.culprits:
        return "There was no time to find the layers at fault."
    worst = [f"{culprit.name} ({culprit.error:.2g})" for culprit in blame.culprits[:NAMED_LAYERS]]
    kept = f"{len(blame.culprits)} of its {counted(blame.layer_count, 'layer')} in float"
    ending = "" if blame.suffices else ", where the search's time ran out"
    return (
        f"The most harmful layers, each with the error when it alone is int8: {', '.join(worst)}. "
        f"With {kept}, the error falls from {blame.error:.2g} to {blame.error_left:.2g}{ending}."
    )


def _status_and_reason(examination: Examination, is_mixed: bool) -> tuple[Status, str | None]:
    matrix_layers = [layer for layer in examination.layers if layer.is_matrix]
    if matrix_layers and all(layer.on_host for layer in matrix_layers):
        return Status.UNSUPPORTED, "All of its matrix work falls back to the CPU on this device."
    if examination.check.verdict == CheckVerdict.WRONG:
        blamed = _blame(examination.blame, is_mixed) if examination.blame else ""
        return Status.WRONG_OUTPUT, printable(f"{examination.check.reason or ''} {blamed}".strip())
    return Status.OK, None


def _precision_warnings(asked: Precision, shares: Mapping[str, float], examination: Examination) -> list[str]:
    if shares and shares.get(asked, 0) < MOSTLY:
        other = next(name for name in shares if name != asked)
        return [f"{asked} was asked for, but {shares[other]:.0%} of the work ran in {other}."]
    if not shares and any(layer.is_matrix for layer in examination.layers):
        return [f"{asked} was asked for, but the runtime does not say in what precision it ran."]
    return []


def _fallback_warnings(on_host: Sequence[LayerRow], share: float) -> list[str]:
    if share <= NOTABLE_FALLBACK and not any(layer.macs for layer in on_host):
        return []
    slowest_first = sorted(on_host, key=lambda layer: -(layer.time_ms or 0))
    operators = ", ".join(dict.fromkeys(layer.op for layer in slowest_first))
    return [f"{counted(len(on_host), 'node')} fell back to the CPU, for {share:.0%} of the time: {operators}."]


def _storable(count: int) -> int | None:
    return count if count <= MAX_COUNT else None


def _with_work(summary: Summary, work: Work, counted_in: Precision, layers: Sequence[LayerRow]) -> Summary:
    nothing_counted = work.macs == 0 and work.uncounted
    weight_bytes = int(work.weight_bytes * narrowing(counted_in, summary.executed_precision))
    repeated = sum(node.runs - 1 for node in work.nodes if node.varies and node.runs)
    return replace(
        summary,
        macs=None if nothing_counted else _storable(work.macs),
        uncounted=work.uncounted,
        uncounted_share=uncounted_share(work.uncounted, layers) if work.uncounted else None,
        weight_bytes=_storable(weight_bytes),
        input_bytes=_storable(work.input_bytes),
        output_bytes=_storable(work.output_bytes) or None,
        loop_trips=_storable(work.trips.get("Loop", 0)) or None,
        scan_trips=_storable(work.trips.get("Scan", 0)) or None,
        repeated_operators=_storable(repeated) or None,
        listed_weight_share=None if summary.recipe else work.listed_weight_share or None,  # converting may unlist them
    )


def _as_computed(layers: Sequence[Layer], job: Job) -> list[Layer]:
    """A profile gives the type of a packed product's input, which ONNX Runtime's CPU kernel may round to int8."""
    on_its_cpu = job.settings.runtime == "onnxruntime" and job.settings.provider is None
    if job.accuracy_level != INT8_LEVEL or not on_its_cpu:
        return list(layers)
    return [replace(layer, precision=Precision.INT8) if layer.op == "MatMulNBits" else layer for layer in layers]


def _is_no_better_than_chance(scores: Scores) -> bool:
    """Judged by fp32's answers where there are any, since it is the labels that are in doubt."""
    if scores.right is None:
        return False
    best_right = max(scores.right, scores.right + (scores.lost or 0) - (scores.gained or 0))
    if best_right == 0:
        return True
    chance = scores.by_chance
    if chance is None or scores.samples < LEAST_FOR_CHANCE or not 0 <= chance < 1:
        return False
    return best_right / scores.samples < chance + CHANCE_DEVIATIONS * math.sqrt(chance * (1 - chance) / scores.samples)


def _with_scores(summary: Summary, scores: Scores, precision: Precision) -> Summary:
    summary = replace(summary, scored_samples=scores.samples, cosine=scores.cosine, top1_agreement=scores.agreement)
    summary = replace(summary, rank_agreement=scores.rank_agreement, word_error_rate=scores.word_error_rate)
    is_reference = precision == Precision.FP32 and scores.agreement == 1  # it is what the others are set against
    if (rise := scores.word_error_rise) is not None:
        margin = 0 if is_reference else scores.rise_margin or 0
        summary = replace(summary, wer_rise=rise, wer_rise_low=rise - margin, wer_rise_high=rise + margin)
    if scores.right is not None:
        summary = replace(summary, accuracy=scores.right / scores.samples)
    if _is_no_better_than_chance(scores):
        summary = replace(summary, warnings=[*summary.warnings, LIKE_CHANCE])
    if scores.lost is None or scores.gained is None:
        return summary
    drop, low, high = paired_drop(scores.lost, scores.gained, scores.samples)
    if is_reference:
        low = high = drop
    return replace(summary, accuracy_drop=drop, accuracy_drop_low=low, accuracy_drop_high=high)


def _parent_sha256(job: Job, examination: Examination) -> str | None:
    """Of the float model behind a quantized file, or of the file from which we derived the one that ran."""
    if job.parent:
        return job.parent.sha256
    return job.model.sha256 if examination.variant_sha256 else None


def _warnings(job: Job, examination: Examination, shares: Mapping[str, float], work: Work | None) -> list[str]:
    warnings = list(examination.notes)
    if _is_arithmetic(job):
        warnings += _precision_warnings(job.settings.precision, shares, examination)
    if examination.check.verdict == CheckVerdict.UNVERIFIED:
        warnings.append(f"Could not verify the outputs: {examination.check.reason}.")
    if work and work.uncounted:
        warnings.append(f"The work of {', '.join(work.uncounted)} is not counted, so macs is a lower bound.")
    return warnings


def _is_arithmetic(job: Job) -> bool:
    """Whether the precision that it asks for is meant to be that of all its arithmetic."""
    return job.settings.precision not in NOT_ARITHMETIC and job.accuracy_level is None


def examine(job: Job, outcome: Outcome, work: Work | None) -> Examined:
    assert outcome.examination and outcome.timing
    examination, asked = outcome.examination, job.settings.precision
    check = examination.check
    profiled = _as_computed(examination.layers, job)
    layers = traced_layers(profiled, work, job.counted_precision)
    shares = precision_shares(profiled, [layer.macs for layer in layers], work.macs if work else None)
    on_host = [layer for layer in layers if layer.on_host]
    on_host_ms = sum(layer.time_ms or 0 for layer in on_host)
    fallback_share = min(1.0, on_host_ms / statistics.median(outcome.timing.times_ms))

    status, reason = _status_and_reason(examination, is_mixed=asked == Precision.MIXED)
    summary = Summary(
        status=status,
        reason=reason,
        warnings=_warnings(job, examination, shares, work) + _fallback_warnings(on_host, fallback_share),
        output_error=check.error,
        top1_agreement=check.top1,
        executed_precision=next(iter(shares), None),
        precision_share=shares.get(asked, 0.0) if shares and _is_arithmetic(job) else None,
        fallback_share=fallback_share if layers else None,
        build_ms=examination.build_ms,
        recipe=examination.recipe,
        rebatched=examination.rebatched,
        unscored_reason=examination.unscored_reason,
        variant_sha256=examination.variant_sha256,
        parent_sha256=_parent_sha256(job, examination),
        shape_count=job.shape_count,
        padding_share=job.padding_share if job.settings.batch_delay_ms is None else None,
        audio_s=examination.audio_s,
        preprocess_ms=job.jpeg_ms if Feeding.JPEG in parts_of(job.settings.requests) else job.preprocess_ms,
        preprocess_machine=job.preprocess_machine,
        float_layers=len(examination.blame.culprits) if examination.blame else None,
        accuracy_level=job.accuracy_level,
        weight_bits=examination.weight_bits,
        saturation_error=examination.saturation_error,
    )
    if examination.scores:
        summary = _with_scores(summary, examination.scores, asked)
    if work:
        summary = _with_work(summary, work, job.counted_precision, layers)
    summary = figures_of(workload_asked(vars(job.settings))).examined(summary, job, outcome, work)
    return Examined(summary, layers, check.sketch)


def _is_plain(job: Job) -> bool:
    """Whether its calls run as the probe's do: one shape, one after another, with the runtime's own options."""
    asked = job.settings
    is_paced = asked.idle_ms or asked.offered_rate
    if asked.rewrite or asked.quantize or asked.requests:
        return False
    return not (is_paced or asked.options or asked.streams > 1 or job.shape_count or asked.precision == Precision.MIXED)


def _profiled_ms(nodes: Sequence[Node], layers: Sequence[LayerRow]) -> dict[str, float]:
    """Of the operators that the probe has nothing like."""
    measure_of = {node.name: unknown_measure(node.op) for node in nodes if kind_of(node) is None}
    times_ms: dict[str, float] = defaultdict(float)
    for layer in layers:
        if layer.name in measure_of and layer.time_ms:
            times_ms[measure_of[layer.name]] += layer.time_ms
    return dict(times_ms)


def training_sample(
    job: Job, work: Work | None, layers: Sequence[LayerRow], predictor: Predictor
) -> StoredSample | None:
    """Its prediction has learnt nothing from the job's own model, whose other points would flatter it."""
    if work is None or not work.network or job.original or not _is_plain(job):
        return None
    of_others = [sample for sample in predictor.samples if sample.model_sha256 != job.model.sha256]
    try:
        forecast = Predictor(predictor.roof, of_others, with_ranges=False).forecast(job.settings, work)
        nodes = as_it_would_run(work, job.settings)
        amounts = amounts_of(nodes)
        return StoredSample(
            table_precision=probed_precision(job.settings),
            amounts=amounts,
            profiled_ms={name: time_ms for name, time_ms in _profiled_ms(nodes, layers).items() if name in amounts},
            predicted_ms=forecast.time_ms or None if forecast else None,
        )
    except Exception:  # a graph that prediction cannot read must not cost the measurement
        log.debug("Could not learn from the point.", exc_info=True)
        return None
