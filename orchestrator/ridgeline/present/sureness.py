"""Says how sure a table's ratios are, and how sure its absolute times."""

from collections.abc import Iterable, Sequence

from ridgeline.analysis.compare import group, speed
from ridgeline.analysis.contests import contests
from ridgeline.analysis.statistics import Estimate
from ridgeline.metrics import LATENCY
from ridgeline.records import Result, Trial
from ridgeline.text import number


def _margins(estimates: Iterable[Estimate | None]) -> str | None:
    """From the narrowest interval to the widest, such as `±0.4% to ±12%`."""
    widths = [estimate.half_width for estimate in estimates if estimate and estimate.half_width is not None]
    if not widths:
        return None
    ends = dict.fromkeys(f"±{number(100 * width, 2)}%" for width in (min(widths), max(widths)))
    return " to ".join(ends)


def how_sure(results: Sequence[Result], trials: Sequence[Trial]) -> list[str]:
    """Nothing for results that took no turns."""
    took_turns = {trial.result_id for trial in trials if trial.slices}
    sliced = [result for result in results if result.result_id in took_turns]
    side_by_side = group(sliced, lambda result: (result.sweep_id, result.machine)).values()
    ratios = _margins(contest.speed for members in side_by_side for contest in contests(members, trials))
    times = _margins(speed(result, LATENCY) for result in sliced)
    sentences = []
    if ratios:
        sentences.append(f"Ratios to the best were measured side by side, and are sure to {ratios}.")
    if times:
        sentences.append(f"Absolute times are sure to {times}, while the machine stays as it was.")
    return sentences
