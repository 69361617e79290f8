"""Turns a point's examination into its layers, and the part of its summary that later trials do not change."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ridgeline.analysis.work import TracedLayer, Work, narrowing, precision_shares, traced_layers, uncounted_share
from ridgeline.metrics import Summary
from ridgeline.text import counted, printable
from ridgeline_agents.protocol.enums import CheckVerdict, Precision, Status
from ridgeline_agents.protocol.measurements import Examination, OutputSketch
from ridgeline_agents.protocol.tasks import Job, Outcome

# The largest integer that both databases store.
MAX_COUNT = 2**63 - 1
# Runtimes keep shape arithmetic on the CPU on purpose; it stays under this share of a call.
NOTABLE_FALLBACK = 0.02
# Less than this share of the work in the precision asked for is worth a warning.
MOSTLY = 0.8


@dataclass(frozen=True)
class Examined:
    summary: Summary
    layers: list[TracedLayer]
    sketch: OutputSketch | None


def _status_and_reason(examination: Examination) -> tuple[Status, str | None]:
    matrix_layers = [layer for layer in examination.layers if layer.is_matrix]
    if matrix_layers and all(layer.on_host for layer in matrix_layers):
        return Status.UNSUPPORTED, "All of its matrix work falls back to the CPU on this device."
    if examination.check.verdict == CheckVerdict.WRONG:
        return Status.WRONG_OUTPUT, printable(examination.check.reason or "")
    return Status.OK, None


def _precision_warnings(asked: Precision, shares: Mapping[str, float], examination: Examination) -> list[str]:
    if shares and shares.get(asked, 0) < MOSTLY:
        other = next(name for name in shares if name != asked)
        return [f"{asked} was asked for, but {shares[other]:.0%} of the work ran in {other}."]
    if not shares and any(layer.is_matrix for layer in examination.layers):
        return [f"{asked} was asked for, but the runtime does not say in what precision it ran."]
    return []


def _fallback_warnings(on_host: Sequence[TracedLayer], share: float) -> list[str]:
    if share <= NOTABLE_FALLBACK and not any(layer.macs for layer in on_host):
        return []
    slowest_first = sorted(on_host, key=lambda layer: -(layer.time_ms or 0))
    operators = ", ".join(dict.fromkeys(layer.op for layer in slowest_first))
    return [f"{counted(len(on_host), 'node')} fell back to the CPU, for {share:.0%} of the time: {operators}."]


def _storable(count: int) -> int | None:
    return count if count <= MAX_COUNT else None


def _with_work(summary: Summary, work: Work, file_precision: Precision) -> Summary:
    nothing_counted = work.macs == 0 and work.uncounted
    weight_bytes = int(work.weight_bytes * narrowing(file_precision, summary.executed_precision))
    return replace(
        summary,
        macs=None if nothing_counted else _storable(work.macs),
        uncounted=work.uncounted,
        weight_bytes=_storable(weight_bytes),
        input_bytes=_storable(work.input_bytes),
        output_bytes=_storable(work.output_bytes) or None,
    )


def _parent_sha256(job: Job, examination: Examination) -> str | None:
    """Of the float model behind a quantized file, or of the file from which we derived the one that ran."""
    if job.parent:
        return job.parent.sha256
    return job.model.sha256 if examination.variant_sha256 else None


def examine(job: Job, outcome: Outcome, work: Work | None) -> Examined:
    assert outcome.examination and outcome.timing
    examination, asked = outcome.examination, job.settings.precision
    check = examination.check
    layers = traced_layers(examination.layers, work, job.file_precision)
    shares = precision_shares(examination.layers, [layer.macs for layer in layers], work.macs if work else None)
    on_host = [layer for layer in layers if layer.on_host]
    on_host_ms = sum(layer.time_ms or 0 for layer in on_host)
    fallback_share = min(1.0, on_host_ms / statistics.median(outcome.timing.times_ms))

    warnings = list(examination.notes)
    if asked != Precision.INT4:  # whose arithmetic is meant to run in a wider type
        warnings += _precision_warnings(asked, shares, examination)
    if check.verdict == CheckVerdict.UNVERIFIED:
        warnings.append(f"Could not verify the outputs: {check.reason}.")
    if work and work.uncounted:
        warnings.append(f"The work of {', '.join(work.uncounted)} is not counted, so macs is a lower bound.")
    warnings += _fallback_warnings(on_host, fallback_share)

    status, reason = _status_and_reason(examination)
    summary = Summary(
        status=status,
        reason=reason,
        warnings=warnings,
        output_error=check.error,
        top1_agreement=check.top1,
        executed_precision=next(iter(shares), None),
        precision_share=shares.get(asked, 0.0) if shares and asked != Precision.INT4 else None,
        fallback_share=fallback_share if layers else None,
        build_ms=examination.build_ms,
        recipe=examination.recipe,
        variant_sha256=examination.variant_sha256,
        parent_sha256=_parent_sha256(job, examination),
    )
    if work:
        summary = _with_work(summary, work, job.file_precision)
        summary = replace(summary, uncounted_share=uncounted_share(work.uncounted, layers) if work.uncounted else None)
    return Examined(summary, layers, check.sketch)
