"""Invented curves, and the charts that a report draws."""

from rows import result

LOG = dict.fromkeys(("workload", "latency_low_ms", "latency_high_ms", "samples_low_per_s", "samples_high_per_s"))


def chart(lab, subject, **limits):
    (found,) = [chart for chart in lab.report(**limits).sections[0].charts if chart.subject.startswith(subject)]
    return found


def curve(rates, spread=0.01, **fields):
    return [result(1e3 * 2**place / rate, 2**place, spread=spread, **fields) for place, rate in enumerate(rates)]
