"""What the circumstances of a run cost it."""

from ridgeline.analysis.causes.limits import NEARLY_FULL
from ridgeline.analysis.contention import is_busy
from ridgeline.analysis.details import ResultDetails
from ridgeline.analysis.findings import FAULT, Experiment, Finding
from ridgeline.analysis.statistics import paired_ratio
from ridgeline.text import counted, number

# Every first call is a little slow. It is worth a word from the first of these ratios, and comes first from the second.
COLD, VERY_COLD, NOTICEABLE_MS = 3, 10, 10
WAKE_MATTERS = 0.15
# A sustained rate that ends below this share of its start is throttling, not noise.
SAGGING = 0.85


def cold_start(subject: ResultDetails) -> Finding | None:
    first, steady = subject.result.first_ms, subject.result.latency_ms
    if subject.result.calls == 1:
        summary = f"This is one cold call of {number(steady)} ms, which includes whatever the first call sets up."
        return Finding("cold_start", summary, "Time later calls too.", {"calls": 1}, 0.4)
    if not first or not steady or first < COLD * steady or first - steady < NOTICEABLE_MS:
        return None
    pairs = [(trial.first_ms, trial.median_ms) for trial in subject.trials if trial.first_ms and trial.median_ms]
    low = paired_ratio([pair[0] for pair in pairs], [pair[1] for pair in pairs]).low if pairs else None
    return Finding(
        "cold_start",
        f"The first call takes {number(first)} ms, {number(first / steady, 2)}x the steady {number(steady)} ms.",
        "Make a call at start-up, at each shape that you will use.",
        {"first_ms": first, "latency_ms": steady, "load_ms": subject.result.load_ms},
        FAULT if first > VERY_COLD * steady else 0.25,
        status="confirmed" if (low or 0) > 1 else "suspected",  # each trial is such a pair
    )


def wake_up(subject: ResultDetails) -> Finding | None:
    result, advice = subject.result, "Keep the device warm with small calls, or turn its power saving off."
    parts_ms = (result.compute_ms or 0) + (result.copy_ms or 0) + (result.enqueue_ms or 0)
    if result.compute_ms and (result.streams or 1) == 1 and subject.share(parts_ms) < 0.5:
        summary = (
            f"The host's clock shows {number(subject.call_ms)} ms, but the device's only "
            f"{number(result.compute_ms)}. Waking it may be the rest."
        )
        evidence = {"host_ms": subject.call_ms, "device_ms": result.compute_ms}
        return Finding(
            "wake_up",
            summary,
            "Compare --idle-ms 0,1000.",
            evidence,
            FAULT + 1 - subject.share(parts_ms),
            Experiment("idle_ms", 0 if result.idle_ms else 1000, bool(result.idle_ms)),
        )
    tight = [time_ms for trial in subject.trials for time_ms in trial.warmup_ms[-5:]]
    if not result.idle_ms or not tight:
        return None
    tight_ms = sorted(tight)[len(tight) // 2]
    if (share := 1 - subject.share(tight_ms)) < WAKE_MATTERS:
        return None
    summary = (
        f"After {result.idle_ms:g} ms idle a call takes {number(subject.call_ms)} ms, against {number(tight_ms)} "
        "back to back."
    )
    return Finding(
        "wake_up", summary, advice, {"tight_ms": tight_ms, "share": share}, FAULT + share, Experiment("idle_ms", 0)
    )


def oversubscribed(subject: ResultDetails) -> Finding | None:
    threads, cores, quota = (
        subject.result.threads,
        *(subject.environment.get(name) for name in ("usable_cores", "cpu_quota")),
    )
    if not threads or not cores or threads <= cores or subject.share(subject.floor_ms) > 0.9:
        return None
    limit = f", under a CPU quota of {quota:g}" if quota else ""
    return Finding(
        "oversubscribed",
        f"{threads} threads compete for {counted(cores, 'usable core')}{limit}, so each waits on others that "
        "are not running.",
        f"Use --threads {cores}.",
        {"threads": threads, "usable_cores": cores, "cpu_quota": quota},
        FAULT + 1 - cores / threads,
        Experiment("threads", cores),
    )


def efficiency_cores(subject: ResultDetails) -> Finding | None:
    threads, fast = subject.result.threads, subject.environment.get("fast_cores")
    if not threads or not fast or threads <= fast or subject.share(subject.floor_ms) > NEARLY_FULL:
        return None
    return Finding(
        "efficiency_cores",
        f"Only {fast} of the {threads} threads can have a performance core, and a layer ends with its slowest thread.",
        f"Compare --threads {fast}.",
        {"threads": threads, "fast_cores": fast},
        0.2,
        Experiment("threads", fast),
    )


def throttled(subject: ResultDetails) -> Finding | None:
    advice = "Check the cooling and the power limit, and expect less in long runs."
    if reasons := sorted({reason for trial in subject.trials for reason in (trial.sensors or {}).get("throttled", ())}):
        summary = f"The driver held the clock at {number(subject.result.clock_mhz)} MHz, for: {', '.join(reasons)}."
        # A full GPU is meant to sit at its power cap.
        return Finding("throttled", summary, advice, {"reasons": reasons}, 0.2 if reasons == ["power cap"] else FAULT)
    for row in subject.roof.of("sustained"):
        if row.curve and (kept := row.value / max(point["value"] for point in row.curve[:3])) < SAGGING:
            summary = (
                f"Under steady load this device fell to {kept:.0%} of its first rate within "
                f"{row.curve[-1]['size']:.0f} s."
            )
            return Finding("throttled", summary, advice, {"kept": kept}, 1 - kept)
    return None


def contention(subject: ResultDetails) -> Finding | None:
    result, cpus, advice = (
        subject.result,
        subject.environment.get("logical_cpus"),
        "Measure again when the machine is quiet.",
    )
    if others := max(((trial.sensors or {}).get("other_processes") or 0 for trial in subject.trials), default=0):
        return Finding(
            "contention", f"{counted(others, 'other program')} had the GPU open.", advice, {"processes": others}, FAULT
        )
    if not is_busy(load := result.other_load or 0, cpus):
        return None
    squeezed = (result.threads or 1) + load > (cpus or 0) + 0.2
    summary = f"Other work kept {load:.1f} of the {cpus} cores busy" + (
        ", so the trial did not get all that it asked for." if squeezed else "."
    )
    return Finding("contention", summary, advice, {"other_load": load, "cores": cpus}, FAULT + 0.9 if squeezed else 0.3)


def queueing(subject: ResultDetails) -> Finding | None:
    result = subject.result
    if (result.streams or 1) == 1 or result.device_kind == "cpu" or not result.latency_ms or result.paced:
        return None
    return Finding(
        "queueing",
        f"With {result.streams} calls in flight, the {number(result.latency_ms)} ms latency includes "
        f"waiting: one ends every {number(subject.call_ms)} ms.",
        "For the latency of a call alone, use --streams 1.",
        {"streams": result.streams, "latency_ms": result.latency_ms, "interval_ms": subject.call_ms},
        0.15,
        Experiment("streams", 1),
    )


RULES = (cold_start, wake_up, oversubscribed, efficiency_cores, throttled, contention, queueing)
