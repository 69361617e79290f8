"""Completes imported runs: from other files of the same run, from the user's flags, and by arithmetic.

A run whose figures cannot all be true gets a warning.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ridgeline.core.errors import RidgelineError
from ridgeline.core.text import number
from ridgeline.importers.runs import MEAN_LATENCY, PERCENTILES, LeftOut, Log, Run, Why
from ridgeline.importers.scanning import MS_PER_S
from ridgeline.stats.compare import group
from ridgeline.stats.statistics import percentile
from ridgeline_agents.protocol.enums import Status

# A rate times a latency gives the calls in flight. Gaps between calls, and a median that is no mean, loosen that.
LEAST_IN_FLIGHT, MOST_IN_FLIGHT = 0.4, 1.6
# Two printed rates agree to within their rounding, and a few calls at either end of a run.
RATES_AGREE = 1.1


@dataclass(frozen=True)
class Labels:
    """What the user says of a log. Where the log says otherwise, the user is believed."""

    model: str | None = None
    machine: str | None = None
    device: str | None = None
    batch: int | None = None
    precision: str | None = None

    def over(self, earlier: "Labels") -> "Labels":
        """These, and where they say nothing, those given earlier."""
        return replace(earlier, **{name: value for name, value in vars(self).items() if value is not None})


def _is_summary(run: Run) -> bool:
    return "latency_ms" in run.columns or (run.mean_ms is not None and not run.times_ms)


def join_parts(runs: Sequence[Run]) -> Log:
    """Merge each file of layers or call times into its summary, if just one from the same tool came with it."""
    joined = dict(enumerate(runs))
    summaries_by = group((place for place in joined if _is_summary(runs[place])), lambda place: runs[place].tool)
    left_out = []
    for place, part in enumerate(runs):
        candidates = summaries_by.get(part.tool, [])
        summary = joined[candidates[0]] if len(candidates) == 1 and not _is_summary(part) else None
        if summary and (not summary.times_ms if part.times_ms else part.layers):  # two sets of times are two runs
            if part.layers and summary.layers:
                left_out.append(LeftOut("table", Why.REPEATED, "a second profile of one run", part.file))
            layers, times_ms = summary.layers or part.layers, summary.times_ms or part.times_ms
            joined[candidates[0]] = replace(summary, layers=layers, times_ms=times_ms)
            del joined[place]
        elif not part.columns and not _is_summary(part):
            raise RidgelineError(
                f"A {part.tool} profile has no call times. Import it together with the one run that it belongs to."
            )
    return Log(list(joined.values()), left_out)


def _stated(run: Run) -> dict[str, object]:
    """By the label that would replace it, what a run says that sets it apart from others.

    Tools name one device or model in several ways, and benchmark_app's precision is only a hint.
    """
    said = run.extras | run.columns
    stated = {"device": run.device_kind, "batch": None if run.batch_doubt else said.get("batch")}
    if run.tool in ("table", "clpeak", "llama-bench", "ultralytics"):
        stated = {"model": run.model} | stated | {"device": run.named_device}
    if run.tool != "benchmark_app":
        stated["precision"] = said.get("precision")
    return stated


def refuse_to_merge(runs: Sequence[Run], labels: Labels) -> None:
    """One label for runs that say they differ would make them look alike."""
    values: dict[tuple[str, str], set[str]] = defaultdict(set)
    for run in runs:
        for label, value in _stated(run).items():
            if value and getattr(labels, label):
                values[run.tool, label].add(str(value))
    for (_, label), stated in values.items():
        if len(stated) > 1:
            raise RidgelineError(
                f"--{label} gives one {label} to runs that say they differ: {', '.join(sorted(stated))}. "
                "Leave it out, or import them from separate files."
            )


def _apply_labels(columns: dict[str, Any], labels: Labels) -> None:
    if labels.batch:
        if columns.get("batch", labels.batch) != labels.batch and "samples_per_s" in columns:
            raise RidgelineError(f"The log is of batch {columns['batch']}, but --batch says {labels.batch}.")
        columns["batch"] = labels.batch
    if labels.precision:
        columns["precision"] = labels.precision


def _add_rates(columns: dict[str, Any], times_ms: Sequence[float]) -> None:
    """A rate follows from a latency only when one call runs at a time."""
    if columns.get("streams") == 1 and columns.get("latency_ms"):
        call_ms = statistics.fmean(times_ms) if times_ms else columns["latency_ms"]
        columns.setdefault("calls_per_s", MS_PER_S / call_ms)
    if columns.get("batch") and "calls_per_s" in columns:
        columns.setdefault("samples_per_s", columns["calls_per_s"] * columns["batch"])


def _disagreements(run: Run, columns: Mapping[str, Any]) -> Iterator[str]:
    """Between its rate and its calls in flight, between its two rates, and among its percentiles."""
    mean_ms = statistics.fmean(run.times_ms) if run.times_ms else run.mean_ms
    rate, streams, latency_ms = columns.get("calls_per_s"), columns.get("streams"), mean_ms or columns.get("latency_ms")
    if rate and streams and latency_ms:
        in_flight = rate * latency_ms / MS_PER_S
        # A GPU may copy for one call while it computes another, so only its computing cannot overlap.
        busy = rate * (columns.get("compute_ms") or latency_ms) / MS_PER_S
        has_gaps = columns.get("idle_ms") or columns.get("offered_rate")
        if busy > MOST_IN_FLIGHT * streams or (in_flight < LEAST_IN_FLIGHT * streams and not has_gaps):
            calls = f"{number(rate)} calls/s of {number(latency_ms)} ms each"
            yield f"{calls} means {number(in_flight, 2)} in flight, and it says {streams}"

    rate, samples_per_s, batch = run.counted_calls_per_s or rate, columns.get("samples_per_s"), columns.get("batch")
    if rate and samples_per_s and batch and not 1 / RATES_AGREE <= samples_per_s / (rate * batch) <= RATES_AGREE:
        yield f"{number(rate)} calls/s at batch {batch} is not {number(samples_per_s)} samples/s"

    names = ("p90_ms", "p99_ms") if columns.get("latency_ms") == mean_ms else PERCENTILES
    times_ms = [columns[name] for name in names if columns.get(name)]
    if times_ms != sorted(times_ms):
        yield "a higher percentile has the shorter time"


def summary_columns(run: Run, labels: Labels) -> dict[str, Any]:
    """The run's columns, with the user's labels and all that follows from the two. The tool's figures come first."""
    warnings = list(run.warnings)
    columns = {"status": Status.OK, **run.extras, **run.columns, "warnings": warnings}
    if "options" in run.extras:
        columns["options"] = run.extras["options"] | run.columns.get("options", {})
    if ordered := sorted(run.times_ms):
        tails = {"p90_ms": percentile(ordered, 90), "p99_ms": percentile(ordered, 99)}
        columns = {"latency_ms": statistics.median(ordered), "calls": len(ordered)} | tails | columns
    if run.mean_ms and "latency_ms" not in columns:
        columns["latency_ms"] = run.mean_ms
        warnings.append(MEAN_LATENCY)
    if run.batch_doubt and not labels.batch:
        warnings.append(run.batch_doubt)
    _apply_labels(columns, labels)
    _add_rates(columns, run.times_ms)
    doubts = [f"Its figures disagree: {how}." for how in _disagreements(run, columns)]
    warnings += [doubt for doubt in doubts if doubt not in warnings]
    return columns
