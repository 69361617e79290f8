"""Whether a GPU loses to other devices because of its copies."""

from collections.abc import Sequence
from dataclasses import replace

from ridgeline.analysis.contrasts import Contrast
from ridgeline.analysis.details import ResultDetails
from ridgeline.analysis.findings import Finding
from ridgeline.present import labels

# Copies are the reason for a loss when device IO closes at least this much of the gap.
MOSTLY = 0.5
RIVALS_NAMED = 3


def _sample_ms(subject: ResultDetails) -> float:
    return subject.call_ms / (subject.result.batch or 1)


def _name(subject: ResultDetails, beside: ResultDetails) -> str:
    """The machine is named only where it differs."""
    result = subject.result
    return (
        labels.device_label(result) if result.machine != beside.result.machine else result.device or "an unnamed device"
    )


def with_lost_race(found: Finding, pair: Contrast, rivals: Sequence[ResultDetails]) -> Finding:
    """Start a finding about copies with the devices that win because of them.

    `pair` has one GPU with host IO and with device IO. `rivals` has other devices' results with host IO.
    """
    with_copies, without_copies = pair.base, pair.changed
    races = [Contrast(with_copies, rival, "device") for rival in sorted(rivals, key=_sample_ms)]
    lost = [race for race in races if race.gained]
    if not lost or not pair.gained:
        return found
    winner = lost[0].changed
    gap_ms = _sample_ms(with_copies) - _sample_ms(winner)
    closed = min(1.0, (_sample_ms(with_copies) - _sample_ms(without_copies)) / gap_ms)
    winners = "; ".join(f"{_name(race.changed, with_copies)} is {race.times} as fast" for race in lost[:RIVALS_NAMED])
    reason = "loses to copies" if closed >= MOSTLY else "loses, partly to copies"
    summary = (
        f"With host IO, {with_copies.result.device} {reason}: {winners}. {found.summary} "
        f"That closes {closed:.0%} of the gap to {_name(winner, with_copies)}."
    )
    evidence = {"loses_to": [race.changed.result.result_id for race in lost], "gap_closed": closed}
    return replace(found, summary=summary, evidence=found.evidence | evidence)
