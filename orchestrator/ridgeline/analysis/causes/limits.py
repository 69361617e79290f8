"""Which of the device's limits a result runs into."""

from collections.abc import Sequence

from ridgeline.analysis.details import ResultDetails
from ridgeline.analysis.findings import FAULT, Experiment, Finding
from ridgeline.text import counted, number

# A limit binds when it accounts for this much of a call. Real models reach less of a ceiling than a lone product.
BINDS = 0.45
# From the first of these shares on, a larger batch is expected to gain nothing; from the second, it has no room to.
NEARLY_FULL, FULL = 0.7, 0.87
COPIES_MATTER = 0.2
# Without a measured link, copies at this rate are worth suspecting: an external enclosure carries about 2 GB/s.
NOTABLE_GB_PER_S = 0.25
# trtexec's own threshold.
ENQUEUE_BOUND = 0.8
# Ceilings are measured and can be low, and Winograd's method skips up to four fifths of a convolution's work.
IMPOSSIBLE, IMPOSSIBLE_WITH_CONVOLUTIONS, IMPOSSIBLE_GFLOPS = 3.0, 6.0, 2e7
AFTER_FAILED_PROBE = "Mend what stopped that probe, or try another --runtime on this device."


def _larger_batch(subject: ResultDetails, helps: bool = True) -> Experiment:
    return Experiment("batch", (subject.result.batch or 1) * (8 if helps else 4), helps)


def _gflops(subject: ResultDetails) -> float:
    return 2 * (subject.result.macs or 0) / subject.call_ms / 1e6


def timing_fault(subject: ResultDetails) -> Finding | None:
    convolves = not subject.layers or any("conv" in layer.op.lower() for layer in subject.layers)
    times = subject.share(subject.floors[0])
    if times < (IMPOSSIBLE_WITH_CONVOLUTIONS if convolves else IMPOSSIBLE) and _gflops(subject) < IMPOSSIBLE_GFLOPS:
        return None
    against = f"{number(times)}x this device's ceiling" if times else "more than any device can do"
    return Finding(
        "unexplained",
        f"This is a timing fault: {number(subject.call_ms)} ms a call means {number(_gflops(subject))} "
        f"GFLOP/s, {against}.",
        "Do not use this number. Check that the timer waits for the device, then calibrate on a quiet machine.",
        {"gflops": _gflops(subject), "times_ceiling": times or None, "timing_fault": True},
        10 * FAULT,
    )


def compute_bound(subject: ResultDetails) -> Finding | None:
    result, roof = subject.result, subject.roof
    share, ceiling = subject.share(subject.floors[0]), roof.gflops(subject.precision, result.threads)
    if share < BINDS or not ceiling or (subject.floors[1] or 0) > (subject.floors[0] or 0):
        return None
    reached = f"{number(_gflops(subject))} of this device's {number(ceiling)} GFLOP/s"
    summary = (
        f"Arithmetic sets the pace: batch {result.batch} reaches {reached}, so batching can gain "
        f"{1 / share:.1f}x at most."
    )
    if share >= FULL:
        summary = f"Batching cannot help here: batch {result.batch} already reaches {reached}."
    if share > 1:
        summary += " Work is nominal, and the machine's speed varies, so it can pass a ceiling."
    gain, lower = max(
        ((roof.gflops(name, result.threads) or 0) / ceiling, name) for name in ("int8", "fp16", "bf16", "tf32")
    )
    advice = "Only less work or a faster device will help."
    if gain > 1.3:
        advice = f"{lower} raises that ceiling {gain:.1f}x: try --precision {lower}."
    elif (whole := (roof.gflops(subject.precision) or 0) / ceiling) > 1.3:
        advice = f"All cores raise that ceiling {whole:.1f}x: try more --threads."
    evidence = {"gflops": _gflops(subject), "ceiling_gflops": ceiling, "share": share}
    return Finding(
        "compute_bound", summary, advice, evidence, min(share, 0.99), _larger_batch(subject, share < NEARLY_FULL)
    )


def memory_bound(subject: ResultDetails) -> Finding | None:
    result, compute_ms = subject.result, subject.floors[0] or 0
    memory_ms = max(subject.floors[1] or 0, subject.breakdown["memory"])
    if (share := subject.share(memory_ms)) < BINDS * 0.8 or memory_ms <= compute_ms:
        return None
    weights = (result.weight_bytes or 0) > subject.io_bytes
    moved = f"{number((result.weight_bytes or 0) / 1e6)} MB of weights" if weights else "its data"
    return Finding(
        "memory_bound",
        f"Memory sets the pace: moving {moved} takes {number(min(memory_ms, subject.call_ms))} of the "
        f"{number(subject.call_ms)} ms a call, "
        f"and the arithmetic only {number(compute_ms)}.",
        "A larger --batch reads the weights once for more samples, and int8 makes them smaller."
        if weights
        else "Fuse or shrink the operators that pass over large tensors. A larger batch will not help.",
        {"memory_floor_ms": memory_ms, "compute_floor_ms": compute_ms, "share": share},
        min(share, 0.99),
        _larger_batch(subject, weights),
    )


def launch_bound(subject: ResultDetails) -> Finding | None:
    result = subject.result
    advice = "A larger --batch spreads that cost" + (
        "." if result.device_kind == "cpu" else ", and CUDA graphs remove most of it."
    )
    if result.enqueue_ms and result.compute_ms and result.enqueue_ms > ENQUEUE_BOUND * result.compute_ms:
        summary = (
            f"The device waits for the host: enqueueing a call takes {number(result.enqueue_ms)} ms, and "
            f"computing it {number(result.compute_ms)}."
        )
        evidence = {"enqueue_ms": result.enqueue_ms, "compute_ms": result.compute_ms}
        return Finding("launch_bound", summary, advice, evidence, 0.9, _larger_batch(subject))
    if (share := subject.share(subject.launches_ms)) < BINDS * 0.7 or subject.floor_ms > (subject.launches_ms or 0):
        return None
    summary = (
        f"Overhead sets the pace: starting a call and its {counted(len(subject.layers), 'operator')} costs about "
        f"{number(subject.launches_ms)} of the {number(subject.call_ms)} ms, and the work itself "
        f"{subject.share(subject.floor_ms):.0%}."
    )
    measured = {"launches_ms": subject.launches_ms, "operators": len(subject.layers), "share": share}
    return Finding("launch_bound", summary, advice, measured, min(share, 0.99), _larger_batch(subject))


def describe_traffic(subject: ResultDetails) -> str:
    """Such as `17.1 MB of output and 1.23 MB of input a sample`."""
    result = subject.result
    sizes = {"output": result.output_bytes, "input": result.input_bytes}
    return (
        " and ".join(f"{number(size / (result.batch or 1) / 1e6)} MB of {side}" for side, size in sizes.items() if size)
        + " a sample"
    )


def transfer_bound(subject: ResultDetails) -> Finding | None:
    result, share = subject.result, subject.share(subject.copies_ms)
    rate = subject.io_bytes / subject.call_ms / 1e6
    if subject.copies_ms is None and result.device_kind == "dgpu" and rate > NOTABLE_GB_PER_S:
        share, summary = (
            0.5,
            f"Copies are the suspect: {describe_traffic(subject)} cross the bus, at {number(rate, 2)} GB/s.",
        )
    elif share >= COPIES_MATTER:
        carried = f", for {describe_traffic(subject)}" if subject.io_bytes else ""
        summary = f"Copies take about {number(subject.copies_ms)} of the {number(subject.call_ms)} ms a call{carried}."
    else:
        return None
    evidence = {"copies_ms": subject.copies_ms, "input_bytes": result.input_bytes, "output_bytes": result.output_bytes}
    advice = "Keep tensors on the device (--io device), or drop outputs that you do not use."
    return Finding("transfer_bound", summary, advice, evidence, share + FAULT / 2, Experiment("io", "device"))


def underfilled(subject: ResultDetails) -> Finding | None:
    used, fill = subject.share(subject.floor_ms), subject.fill
    if fill is None or fill > 0.6 or used >= BINDS or used < fill / 10:
        return None
    return Finding(
        "underfilled",
        f"The layers are too small to fill the device: it reaches {used:.0%} of its ceiling, and products of "
        "their size "
        f"reached only {fill:.0%} in calibration.",
        "Try a larger --batch, or more --streams.",
        {"ceiling_share": used, "fill": fill},
        min(1 - fill, subject.share(subject.breakdown["unexplained"])),
        _larger_batch(subject),
    )


def unexplained(subject: ResultDetails, found: Sequence[Finding]) -> Finding | None:
    """Says what is missing, or how much is left over when nothing else accounts for the time."""
    result = subject.result
    if result.macs is None:
        advice = "Sweep the ONNX model on this device with Ridgeline."
        return Finding(
            "unexplained",
            "The model's work is unknown, so its time cannot be set against any ceiling.",
            advice,
            {"missing": "macs"},
            0.05,
        )
    if subject.floors[0] is None:
        summary = (
            f"This device has no {subject.precision or 'matching'} ceiling, so nothing says whether "
            f"{number(_gflops(subject))} GFLOP/s is good."
        )
        advice = "Run `ridgeline calibrate` on it."
        if failure := subject.why_no_ceiling:
            summary, advice = f"{summary} {failure}", AFTER_FAILED_PROBE
        return Finding("unexplained", summary, advice, {"missing": "ceilings"}, 0.05)
    share = subject.share(subject.breakdown["unexplained"])
    if any(finding.weight >= BINDS * 0.7 and finding.cause != "cold_start" for finding in found):
        return None
    uncounted = f" The work of {', '.join(result.uncounted)} is not counted." if result.uncounted else ""
    summary = (
        f"No one limit binds: {share:.0%} of the {number(subject.call_ms)} ms a call is above every floor.{uncounted}"
    )
    advice = f"Try another --runtime. `ridgeline explain {result.short_id}` lists its slowest layers."
    return Finding("unexplained", summary, advice, {"share": share}, share / 2)


RULES = (compute_bound, memory_bound, launch_bound, transfer_bound, underfilled)
