"""What copies to and from a device cost, and why one device is slower than another: its hardware, or its use."""

from dataclasses import replace

from ridgeline.explain.breakdown import factors
from ridgeline.explain.engine import about_pair, about_result, eased_by, settled_throughput, single_phase, unloaded_call
from ridgeline.explain.findings import Advice, Cause, Experiment, Fact, Finding, Impact, Proposal, Severity, Step
from ridgeline.explain.pair import MOST_DIAGNOSED, Pair, Series, device_bests
from ridgeline.explain.rules.kernels import SLOW_KERNEL
from ridgeline.explain.rules.limits import OTHER_RUNTIME
from ridgeline.explain.rules.unexplained import MEND_THE_PROBE
from ridgeline.stats.details import ResultDetails
from ridgeline_agents.protocol.enums import DeviceKind, IoMode

TRANSFER_BOUND = Cause("transfer_bound", eased_by=["device"], holds_back=["batch", "precision"])
WITH_DEVICE_IO = Experiment("io", IoMode.DEVICE)

# Copies, in one result

# Copies are worth a word from the first of these shares of a call, and are a fault from the second.
COPIES_MATTER, COPIES_DOMINATE = 0.2, 0.5
# Without a measured link, copies at this rate are worth suspecting: an external enclosure carries about 2 GB/s.
NOTABLE_GB_PER_S = 0.25

COPIED = Fact("", evidence=["copies_ms", "input_bytes", "output_bytes"])
TIMED_COPIES = Fact(
    "Copies take about {{ copies_ms | number }} of the {{ call_ms | number }} ms a call"
    "{% if result.input_bytes or result.output_bytes %}, for {{ result | traffic }}{% endif %}."
)
HEAVY_TRAFFIC = Fact(
    "Copies are the {{ 'cause' if confirmed else 'suspect' }}: {{ result | traffic }} cross the bus, "
    "at {{ gb_per_s | number(2) }} GB/s."
)
TRY_DEVICE_IO = Advice(
    "Keep tensors on the device (--io device), or drop outputs that you do not use.",
    Proposal(Step.TRY, "io", IoMode.DEVICE),
)


def _impact(share: float) -> Impact:
    """Copies can be avoided, so they rank above a limit with the same share. As a fault, they start from the bottom."""
    if share >= COPIES_DOMINATE:
        return Impact(Severity.FAULT, share=share, priority=share - COPIES_DOMINATE)
    return Impact(Severity.NOTE, share=share, priority=share + (1 - COPIES_DOMINATE))


@about_result(needs=[unloaded_call, single_phase])
def transfer_bound(details: ResultDetails) -> Finding | None:
    result, copies_ms = details.result, details.copies_ms
    share, gb_per_s = details.share(copies_ms), details.io_bytes / details.call_ms / 1e6
    if share >= COPIES_MATTER:
        fact, impact = TIMED_COPIES.of(result=result, copies_ms=copies_ms, call_ms=details.call_ms), _impact(share)
    elif copies_ms is None and result.device_kind == DeviceKind.DGPU and gb_per_s > NOTABLE_GB_PER_S:
        fact, impact = HEAVY_TRAFFIC.of(result=result, gb_per_s=gb_per_s), Impact(Severity.FAULT)
    else:
        return None
    copied = COPIED.of(copies_ms=copies_ms, input_bytes=result.input_bytes, output_bytes=result.output_bytes)
    return Finding(TRANSFER_BOUND, [fact, copied], [TRY_DEVICE_IO], impact, WITH_DEVICE_IO)


# Host IO against device IO

# Copies are the reason for a loss when device IO closes at least this much of the gap.
MOSTLY = 0.5

COPIES_COST_TIME = Fact(
    "Device memory gives {{ gain | times }} the throughput of host memory, "
    "so copies take {{ share | percent }} of the time{% if sized %} ({{ sized | traffic }}){% endif %}."
)
COPIES_COST_LITTLE = Fact(
    "Device memory gives {{ gain | times }} the throughput of host memory, "
    "{{ 'so copies cost little' if sure else 'which leaves open whether copies matter' }}."
)
LOSES_TO_COPIES = Fact(
    "With host IO, {{ result.device }} {{ 'loses to copies' if mostly else 'loses, partly to copies' }}: "
    "{% for race in lost[:3] %}{% set winner = race.changed.result %}"
    "{{ winner | device(with_machine=winner.machine != result.machine) }} is {{ race.gain | times }} as fast"
    "{{ '.' if loop.last else '; ' }}"
    "{% endfor %}",
    evidence=["loses_to"],
)
GAP_CLOSED = Fact(
    "{% if gap_closed >= 0.01 %}That closes {{ gap_closed | percent }} of the gap to"
    "{% else %}That brings it no nearer to{% endif %} "
    "{{ winner | device(with_machine=winner.machine != result.machine) }}.",
    evidence=["gap_closed"],
)
USE_DEVICE_IO = Advice(
    "Keep tensors on the device, or drop outputs that you do not use.", Proposal(Step.USE, "io", IoMode.DEVICE)
)
HOST_WILL_DO = Advice("Host IO will do.", Proposal(Step.USE, "io", IoMode.HOST))


def _if_it_may_matter(series: Series) -> list[Pair]:
    """A CPU has no bus, so there only a real cost is news."""
    (pair,) = series.ends()
    has_a_cost = pair.gained or (pair.is_paced and pair.reversed().gained)
    return [pair] if has_a_cost or pair.base.result.device_kind != DeviceKind.CPU else []


def _lost_races(host_io: ResultDetails, series: Series) -> list[Pair]:
    """Against each other device's best with host IO, at the same batch and precision. The fastest comes first."""
    wanted = (IoMode.HOST, host_io.result.batch, host_io.result.precision)
    alike = [result for result in series.elsewhere if (result.io, result.batch, result.precision) == wanted]
    rivals = sorted(map(series.details_of, device_bests(alike)[:MOST_DIAGNOSED]), key=lambda rival: rival.sample_ms)
    races = [Pair(host_io, rival, "device") for rival in rivals]
    return [race for race in races if race.gained]


def _among_the_winners(pair: Pair, fact: Fact) -> list[Fact]:
    """In a sweep, it also says which devices win because of this one's copies."""
    host_io, result = pair.base, pair.base.result
    lost = _lost_races(host_io, pair.series) if pair.series and result.device_kind != DeviceKind.CPU else []
    if not lost:
        return [fact]
    winner = lost[0].changed
    closed = min(1.0, (host_io.sample_ms - pair.changed.sample_ms) / (host_io.sample_ms - winner.sample_ms))
    loses_to = [race.changed.result.result_id for race in lost]
    return [
        LOSES_TO_COPIES.of(result=result, lost=lost, loses_to=loses_to, mostly=closed >= MOSTLY),
        fact,
        GAP_CLOSED.of(result=result, winner=winner.result, gap_closed=closed),
    ]


@about_pair("io", needs=[settled_throughput], order_by=lambda side: side.io == IoMode.DEVICE, pick=_if_it_may_matter)
def device_io(pair: Pair) -> Finding | None:
    copy_ms = pair.base.result.copy_ms
    if not pair.interleaved and copy_ms is not None and pair.base.share(copy_ms) < COPIES_MATTER:
        return None  # a tool's own timers outweigh a pair that is no experiment, and may differ in much else
    if pair.gained:
        sized = next((side.result for side in (pair.base, pair.changed) if side.io_bytes), None)
        facts = _among_the_winners(pair, COPIES_COST_TIME.of(gain=pair.gain, share=pair.share_saved, sized=sized))
    else:
        facts = [COPIES_COST_LITTLE.of(gain=pair.gain, sure=pair.rules_out_a_gain)]
    finding = pair.cost_of(TRANSFER_BOUND, facts, USE_DEVICE_IO, if_ruled_out=HOST_WILL_DO)
    return replace(finding, experiment=WITH_DEVICE_IO if pair.gained else None)


# Two devices

SLOWER_HARDWARE = Cause("slower_hardware")
# A gap that can be mended comes first, then one that cannot, and then one whose reason is a guess.
MENDABLE = Impact(Severity.FAULT, priority=0.5)
HARDWARE = Impact(Severity.FAULT)
GUESSED = Impact(Severity.NOTE, priority=0.5)

DEVICE_GAIN = Fact(
    "{{ fast | device(with_machine=same_name) }} gives {{ pair.gain | times }} "
    "the {{ pair.rate_name }} of {{ slow | device(with_machine=same_name) }}."
    "{% if hardware_gain and hardware_gain > pair.gain.value %} Their ceilings alone would give "
    "{{ hardware_gain | number }}x, but the faster one uses less of its own."
    "{% elif hardware_gain %} Their ceilings account for {{ hardware_gain | number }}x of that, "
    "which leaves {{ (pair.gain.value / hardware_gain) | number }}x.{% endif %}"
)
CEILINGS_UNKNOWN = Fact("How much of that is the hardware is unknown. {{ failed_probes | first_failure }}")
NO_SETTING_HELPS = Advice(
    "Most of that gap is the hardware, so expect it to stay on {{ slow | device(with_machine=same_name) }}."
)
TRY_ANOTHER_RUNTIME = Advice("Try another runtime there.", OTHER_RUNTIME)
CALIBRATE_BOTH = Advice("Calibrate both to see how much is the hardware.")


@about_pair("device", needs=[settled_throughput])
def faster_device(pair: Pair) -> Finding | None:
    if pair.gain.covers(1):  # a tie has no cause
        return None
    slow, fast = pair.base.result, pair.changed.result
    same_name = fast.device == slow.device
    hardware_gain = factors(pair.changed, pair.base)["hardware"]
    fact = DEVICE_GAIN.of(pair=pair, fast=fast, slow=slow, same_name=same_name, hardware_gain=hardware_gain)
    # The ceilings account for at least half of the gap, on a log scale.
    is_mostly_hardware = hardware_gain is not None and hardware_gain > 1 and hardware_gain**2 >= pair.gain.value
    reason = eased_by("device", pair.base)
    closes_most_of_the_gap = reason is not None and (reason.impact.share or 0) > pair.share_saved / 2
    if is_mostly_hardware and not closes_most_of_the_gap:
        return pair.finding(SLOWER_HARDWARE, [fact], NO_SETTING_HELPS.of(slow=slow, same_name=same_name), HARDWARE)
    if reason:
        return pair.explained_by(reason, fact, at_least=MENDABLE)
    if hardware_gain:
        return pair.finding(SLOW_KERNEL, [fact], TRY_ANOTHER_RUNTIME, GUESSED)
    if failed_probes := pair.base.failed_probes or pair.changed.failed_probes:
        unknown = CEILINGS_UNKNOWN.of(failed_probes=failed_probes)
        return pair.finding(SLOWER_HARDWARE, [fact, unknown], MEND_THE_PROBE, GUESSED)
    return pair.finding(SLOWER_HARDWARE, [fact], CALIBRATE_BOTH, GUESSED)
