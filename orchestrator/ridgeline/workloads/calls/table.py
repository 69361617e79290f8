"""The columns and legends of results that are calls on tensors."""

from collections.abc import Sequence

from ridgeline.core.metrics import CALL_RATE, LATENCY, METRICS, THROUGHPUT, Metric, Percentile
from ridgeline.core.records import Result
from ridgeline.views.layout import ALWAYS_REPORTED, CEILING, MEMORY, Layout

AGREEMENT, PADDING = METRICS["top1_agreement"], METRICS["padding_share"]
FIRST_CALL, ERROR, REAL_TIME = METRICS["first_ms"], METRICS["output_error"], METRICS["real_time_factor"]
# What real requests or a load add.
OF_REQUESTS = (
    "p90_ms",
    "p99_ms",
    "top1_agreement",
    "mean_batch",
    "padding_share",
    "new_shape_ms",
    "known_shape_ms",
    "cosine",
    "accuracy",
    "accuracy_drop",
    "rank_agreement",
    "word_error_rate",
    "wer_rise",
    "encoder_ms",
    "decoder_ms",
    "answer_tokens",
    "preprocess_ms",
)
REPORTED = {
    THROUGHPUT: "Throughput: the samples that it finishes each second, over the whole batch.",
    CALL_RATE: "Shown where a log names no batch, so that its samples cannot be counted.",
    LATENCY: "The median time of one call, which takes a whole batch.",
    METRICS["p99_ms"]: "99 samples in 100 took no longer. Under a load, that includes waiting.",
    REAL_TIME: "Seconds of work for each second of sound. Under 1 keeps up.",
    ERROR: "How far its outputs are from the fp32 reference's, relative to their size (L2). 0.01 is 1%.",
    METRICS["accuracy"]: "The share of the labelled samples that it got right.",
    METRICS["accuracy_drop"]: "The accuracy that it loses against fp32, in percentage points.",
    METRICS["cosine"]: "How alike its embeddings and those of fp32 are. 1 is the same direction.",
    METRICS["rank_agreement"]: "Of a query's pairs of passages, the share that it orders as fp32 does.",
    METRICS["word_error_rate"]: "The words added, dropped or changed, over those of the transcripts.",
    METRICS["encoder_ms"]: "The encoder's part of a call.",
    METRICS["decoder_ms"]: "The decoder's part of a call, over all its tokens.",
    METRICS["preprocess_ms"]: "Decoding, resizing or tokenizing one request, where the sweep was submitted.",
    FIRST_CALL: "The first call after loading, which is timed apart.",
}


def _is_telling(metric: Metric, result: Result) -> bool:
    """Tails say little of calls that are all alike, and agreement little of the few samples of a check."""
    if isinstance(metric.reducer, Percentile):
        return bool(result.shape_count) or result.scenario.latency_includes_waiting
    if metric == CALL_RATE:
        return not result.samples_per_s
    if metric == PADDING:
        return bool(result.padding_share)
    return metric != AGREEMENT or bool(result.scored_samples)


def _legends(results: Sequence[Result]) -> list[str]:
    legends = []
    if any(result.real_time_factor for result in results):
        legends.append(f"{REAL_TIME.heading}: {REPORTED[REAL_TIME]}")
    if machines := sorted({result.preprocess_machine for result in results if result.preprocess_machine}):
        legends.append(f"preprocess: preparing one request on {' or '.join(machines)}, which is in no other figure.")
    if any(result.new_shape_ms for result in results):
        legends.append("new and seen shape: the first and the second call at a few sizes. Compare them within a row.")
    if counts := sorted({int(result.scored_samples) for result in results if result.scored_samples}):
        samples = f"{counts[0]:,}" if len(counts) == 1 else f"{counts[0]:,} to {counts[-1]:,}"
        legends.append(
            f"Scores are on {samples} samples, against fp32. Agreement and cosine leave out any that calibrated."
        )
    return legends


LAYOUT = Layout(
    over_time=(LATENCY,),
    brief=(LATENCY, METRICS["p99_ms"], THROUGHPUT, REAL_TIME, MEMORY),
    quality=[*map(METRICS.__getitem__, ("accuracy", "word_error_rate", "rank_agreement", "cosine")), AGREEMENT, ERROR],
    main=(LATENCY, THROUGHPUT, FIRST_CALL, MEMORY, ERROR, CEILING, REAL_TIME),
    details=[METRICS[name] for name in OF_REQUESTS],
    reported=REPORTED | ALWAYS_REPORTED,
    is_telling=_is_telling,
    legends=_legends,
)
