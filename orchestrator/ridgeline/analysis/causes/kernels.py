"""What the runtime's kernels lose."""

from ridgeline.analysis.causes.limits import BINDS
from ridgeline.analysis.compare import group
from ridgeline.analysis.details import LayerCost, ResultDetails
from ridgeline.analysis.findings import FAULT, Experiment, Finding
from ridgeline.text import counted, number

# A kind of layer is slow when it takes this many times its floor, and loses this much of the call by it.
SLOW, LOSES = 4.0, 0.3
# A lower precision has a fast path when its ceiling is at least this far above fp32's.
FASTER = 1.2
CONVERSIONS_MATTER, FALLBACK_MATTERS = 0.2, 0.05
# A runtime that reaches less than this of the device's best ceiling is leaving it unused.
LAGGING = 0.6


def _in_fp32(subject: ResultDetails) -> Experiment | None:
    derived = subject.result.parent_sha256 in (None, subject.result.model_sha256) and subject.result.recipe
    return Experiment("precision", "fp32") if derived and subject.result.precision != "fp32" else None


def _worst_kind(subject: ResultDetails) -> tuple[list[LayerCost], float, float] | None:
    """The kind of layer that loses most against its floor, if that is a lot; its time; and its floor."""
    launch_ms = (subject.own_roof.launch_us("operator") or 0) / 1e3 * 3
    kinds = group(
        (c for c in subject.costs if c.floor_ms and not c.layer.on_host and not c.is_conversion), lambda c: c.layer.op
    )
    totals = [
        (costs, sum(c.time_ms for c in costs), sum(c.floor_ms / (subject.fill or 1) + launch_ms for c in costs))
        for costs in kinds.values()
    ]
    slow = [total for total in totals if total[1] > SLOW * total[2] and subject.share(total[1] - total[2]) > LOSES]
    return max(slow, key=lambda total: total[1] - total[2], default=None)


def no_fast_path(subject: ResultDetails) -> Finding | None:
    result, asked = subject.result, subject.result.precision
    if asked in (None, "fp32"):
        return None
    fp32, own = (subject.own_roof.gflops(name, result.threads) for name in ("fp32", asked))
    evidence = {"precision_share": result.precision_share, "fp32_ceiling_gflops": fp32, "ceiling_gflops": own}
    advice, worst = "Stay with fp32 here, or try another runtime or device.", _worst_kind(subject)
    matrix = [layer for layer in subject.layers if layer.macs or "conv" in layer.op.lower()]
    if result.precision_share is not None and result.precision_share < 0.5:
        summary = (
            f"{asked} has no kernels here: {1 - result.precision_share:.0%} of the work ran as "
            f"{result.executed_precision}."
        )
    elif (
        fp32
        and worst
        and worst[0][0].is_matrix
        and (rate := 2 * sum(c.layer.macs or 0 for c in worst[0]) / worst[1] / 1e6) < fp32 * LAGGING
    ):
        kernel = worst[0][0].layer.kernel or worst[0][0].layer.op
        summary = (
            f"{asked} misses the fast path: {kernel} runs at {number(rate)} GFLOP/s, where fp32 reaches "
            f"{number(fp32)} and {asked} can reach {number(own)}."
        )
        evidence |= {"gflops": rate}
        advice = (
            "Quantize with unsigned activations and static convolutions, as --precision int8 does from the fp32 file."
        )
    elif fp32 and own and own < FASTER * fp32:
        summary = (
            f"This device is no faster in {asked}: its ceiling is {number(own)} GFLOP/s, against "
            f"{number(fp32)} in fp32."
        )
    elif (
        result.runtime == "openvino"
        and result.device_kind == "dgpu"
        and matrix
        and not any("jit:" in (layer.kernel or "") for layer in matrix)
    ):
        summary = (
            f"None of its {counted(len(matrix), 'matrix layer')} ran on the matrix engine, whose kernels are "
            "named jit:ir."
        )
        advice = "Update the driver and OpenVINO, and compare with fp16."
    else:
        return None
    return Finding("no_fast_path", summary, advice, evidence, FAULT + 0.8, _in_fp32(subject))


def conversion_overhead(subject: ResultDetails) -> Finding | None:
    converting = [cost for cost in subject.costs if cost.is_conversion]
    if (share := subject.share(sum(cost.time_ms for cost in converting))) < CONVERSIONS_MATTER:
        return None
    operators = ", ".join(dict.fromkeys(cost.layer.op for cost in converting))
    return Finding(
        "conversion_overhead",
        f"{share:.0%} of a call goes to {counted(len(converting), 'layer')} that only convert data ({operators}).",
        "Keep longer runs of the graph in one precision and layout.",
        {"share": share, "layers": len(converting)},
        share,
        _in_fp32(subject),
    )


def cpu_fallback(subject: ResultDetails) -> Finding | None:
    if (share := subject.result.fallback_share or 0) < FALLBACK_MATTERS:
        return None
    fallen = sorted((layer for layer in subject.layers if layer.on_host), key=lambda layer: -(layer.time_ms or 0))
    operators = list(dict.fromkeys(layer.op for layer in fallen))
    return Finding(
        "cpu_fallback",
        f"{counted(len(fallen), 'node')} fell back to the CPU ({', '.join(operators[:4])}), for {share:.0%} "
        "of a call before the copies around them.",
        "Replace those operators, or export at an opset for which the provider has kernels.",
        {"share": share, "operators": operators},
        FAULT + share,
    )


def denormals(subject: ResultDetails) -> Finding | None:
    flushed = (subject.result.options or {}).get("flush_denormals") == "1"
    if flushed or not any(trial.denormals for trial in subject.trials) or not (worst := _worst_kind(subject)):
        return None
    costs, time_ms, floor_ms = worst
    return Finding(
        "denormals",
        f"The CPU met denormal numbers, and {costs[0].layer.op} takes {number(time_ms / floor_ms, 2)}x as "
        "long as its ceiling allows.",
        "Flush them to zero: --option flush_denormals=1.",
        {"time_ms": time_ms, "floor_ms": floor_ms},
        FAULT + subject.share(time_ms - floor_ms),
        Experiment("flush_denormals", "1"),
    )


def slow_kernel(subject: ResultDetails) -> Finding | None:
    result = subject.result
    best, own = (roof.gflops(subject.precision, result.threads) for roof in (subject.roof, subject.own_roof))
    if no_fast_path(subject):
        return None
    if worst := _worst_kind(subject):
        costs, time_ms, floor_ms = worst
        slowest = max(costs, key=lambda cost: cost.time_ms).layer
        summary = (
            f"{slowest.op} takes {number(time_ms)} of the {number(subject.call_ms)} ms a call, where the "
            "device's ceilings "
            f"allow {number(floor_ms)}. The slowest is {slowest.name} ({slowest.kernel})."
        )
        evidence = {"op": slowest.op, "time_ms": time_ms, "floor_ms": floor_ms}
        return Finding(
            "slow_kernel",
            summary,
            "Try another --runtime, or replace that operator.",
            evidence,
            0.6 * subject.share(time_ms - floor_ms),
        )
    if best and own and own < LAGGING * best and subject.share(subject.floors[0]) > BINDS * own / best:
        better = max(
            (row for row in subject.roof.of("compute") if row.precision == subject.precision), key=lambda row: row.value
        )
        summary = (
            f"{result.runtime}'s kernels reach {number(own)} GFLOP/s on this device, where {better.runtime} "
            f"reaches {number(best)}."
        )
        return Finding(
            "slow_kernel", summary, "Try another --runtime.", {"own_gflops": own, "best_gflops": best}, 1 - own / best
        )
    share = subject.share(subject.floor_ms)
    if not subject.costs and 0 < share < 1 / SLOW**2 and (subject.fill or 1) > LAGGING and not subject.launches_ms:
        summary = (
            f"The hardware needs only {number(subject.floor_ms)} of the {number(subject.call_ms)} ms a call; the "
            f"kernels lose the other {number(1 / share, 2)}x."
        )
        return Finding(
            "slow_kernel", summary, "Use a runtime that is tuned for this device.", {"ceiling_share": share}, 0.5
        )
    return None


RULES = (no_fast_path, conversion_overhead, cpu_fallback, denormals, slow_kernel)
