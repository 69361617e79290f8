"""Turns a point's examination into its layers, and the columns of its result that never change."""

import statistics
from dataclasses import dataclass
from typing import Any

from ridgeline.analysis.work import MOSTLY, Work, layer_rows, narrowing, precision_shares
from ridgeline.text import counted, printable
from ridgeline_agents.protocol.enums import CheckVerdict
from ridgeline_agents.protocol.tasks import Job, Outcome

# The largest integer that both databases store.
MAX_COUNT = 2**63 - 1
# Runtimes keep shape arithmetic on the CPU on purpose; it stays under this share of a call.
NOTABLE_FALLBACK = 0.02


@dataclass(frozen=True)
class Examined:
    columns: dict[str, Any]
    layers: list[dict[str, Any]]


def _work_columns(work: Work, job: Job, executed: str | None) -> dict[str, Any]:
    converted = job.file_precision != "int8"
    weight_bytes = int(work.weight_bytes * (narrowing(job.file_precision, executed) if converted else 1))
    counts = {
        "macs": work.macs if work.macs or not work.uncounted else None,
        "weight_bytes": weight_bytes,
        "input_bytes": work.input_bytes,
        "output_bytes": work.output_bytes or None,
    }
    return {name: count for name, count in counts.items() if (count or 0) <= MAX_COUNT} | {"uncounted": work.uncounted}


def examine(job: Job, outcome: Outcome, work: Work | None) -> Examined:
    assert outcome.examination and outcome.timing
    found = outcome.examination
    check, asked, warnings = found.check, job.settings.precision, list(found.notes)
    layers = layer_rows(found.layers, work, job.file_precision)
    shares = precision_shares(found.layers, [row["macs"] for row in layers], work.macs if work else None)
    executed = next(iter(shares), None)
    if shares and shares.get(asked, 0) < MOSTLY:
        other = next(name for name in shares if name != asked)
        warnings.append(f"{asked} was asked for, but {shares[other]:.0%} of the work ran in {other}.")
    if layers and not shares and any(layer.is_matrix for layer in found.layers):
        warnings.append(f"{asked} was asked for, but the runtime does not say in what precision it ran.")
    if check.verdict == CheckVerdict.UNVERIFIED:
        warnings.append(f"Could not verify the outputs: {check.reason}.")
    if work and work.uncounted:
        warnings.append(f"The work of {', '.join(work.uncounted)} is not counted, so macs is a lower bound.")
    fallen = [row for row in layers if row["on_host"]]
    fallback_share = min(1.0, sum(row["time_ms"] or 0 for row in fallen) / statistics.median(outcome.timing.times_ms))
    if fallback_share > NOTABLE_FALLBACK or any(row["macs"] for row in fallen):
        operators = ", ".join(
            dict.fromkeys(row["op"] for row in sorted(fallen, key=lambda row: -(row["time_ms"] or 0)))
        )
        warnings.append(
            f"{counted(len(fallen), 'node')} fell back to the CPU, for {fallback_share:.0%} of the time: {operators}."
        )
    parent = job.parent or (job.model if found.variant_sha256 else None)
    columns = {
        "status": "wrong_output" if check.verdict == CheckVerdict.WRONG else "ok",
        "reason": printable(check.reason or "") if check.verdict == CheckVerdict.WRONG else None,
        "warnings": warnings,
        "output_error": check.error,
        "top1_agreement": check.top1,
        "executed_precision": executed,
        "precision_share": shares.get(asked, 0.0) if shares else None,
        "fallback_share": fallback_share if layers else None,
        "build_ms": found.build_ms,
        "recipe": found.recipe,
        "variant_sha256": found.variant_sha256,
        "parent_sha256": parent and parent.sha256,
    }
    matrix = [layer for layer in found.layers if layer.is_matrix]
    if matrix and all(layer.on_host for layer in matrix):
        columns |= {"status": "unsupported", "reason": "All of its matrix work falls back to the CPU on this device."}
    named = [row | {key: printable(row[key]) for key in ("name", "op", "kernel") if row[key]} for row in layers]
    return Examined(columns | (_work_columns(work, job, executed) if work else {}), named)
