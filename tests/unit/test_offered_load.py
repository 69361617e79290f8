"""What `explain` says of a latency under an offered load."""

import pytest

from ridgeline.analysis.explain import explain_pair, explain_sweep
from ridgeline.present.sentences import word
from rows import details, result


def loaded(latency_ms, rate, batch=1, arrivals="poisson"):
    return result(latency_ms, batch, offered_rate=rate, arrivals=arrivals, samples_per_s=rate)


def only_finding(first, second):
    (finding,) = explain_pair(details(first), details(second))
    return word(finding)


def test_a_heavy_load_is_set_against_no_load_as_queueing():
    finding = only_finding(result(5), loaded(15, rate=180))
    assert (finding.cause, finding.status) == ("queueing", "confirmed")
    assert finding.summary == (
        "With 180 samples/s arriving at random, latency is 3.00x (3.0-3.0) that with no offered load: "
        "15.0 ms, against 5.00."
    )


@pytest.mark.parametrize(
    "other", [result(5), result(15), loaded(6, rate=50), loaded(40, rate=50), loaded(6, rate=180, arrivals="paced")]
)
def test_no_load_is_preferred_or_judged_by_throughput(other):
    finding = only_finding(loaded(15, rate=180), other)
    words = f"{finding.summary} {finding.advice}".lower()
    assert finding.cause == "queueing"
    assert "prefer" not in words
    assert "throughput" not in words


def test_a_load_that_adds_no_latency_rules_queueing_out():
    assert only_finding(result(5), loaded(5.1, rate=100)).status == "ruled_out"


def test_a_slowdown_within_the_noise_asks_for_more_rounds():
    finding = only_finding(result(5, spread=0.9), loaded(7, rate=100))
    assert finding.status == "suspected"
    assert "--rounds" in finding.advice


def test_a_load_too_light_to_queue_confirms_nothing():
    finding = only_finding(result(5), loaded(10, rate=2))
    assert finding.status == "suspected"
    assert "--idle-ms" in finding.advice


def test_a_lighter_load_that_is_slower_waits_for_its_batch():
    finding = only_finding(loaded(400, rate=10, batch=8), loaded(45, rate=100, batch=8))
    assert finding.summary.startswith("With 10 samples/s")
    assert "smaller --batch" in finding.advice


def test_a_sweep_of_loads_compares_its_heaviest_with_its_lightest():
    sweep = [loaded(6, rate=50), loaded(9, rate=100), loaded(30, rate=180)]
    first = word(explain_sweep(sweep, details)[0])
    assert (first.cause, first.evidence["offered_rate"]) == ("queueing", (180, 50))


def test_batches_under_one_load_are_judged_by_latency_and_the_time_to_fill():
    finding = only_finding(loaded(5, rate=20), loaded(85, rate=20, batch=4))
    assert (finding.cause, finding.advice) == ("queueing", "At this pace, use batch 1.")
    assert finding.summary == (
        "With batch 4, latency is 17.0x (17-17) that with 1: 85.0 ms, against 5.00. "
        "At 20 samples/s, a batch of 4 takes about 150 ms to fill."
    )


@pytest.mark.parametrize("change", [{"threads": 2}, {"streams": 2}, {"precision": "int8"}, {"io": "device"}])
@pytest.mark.parametrize("pace", [{"idle_ms": 20}, {"offered_rate": 20, "arrivals": "poisson"}])
def test_no_setting_is_judged_by_throughput_at_a_set_pace(change, pace):
    sweep = [result(10, threads=1, **pace), result(5, **{"threads": 1} | change | pace)]
    worded = [word(finding) for finding in explain_sweep(sweep, details)]
    assert "latency is 2.00x" in worded[0].summary
    assert not any("throughput" in finding.summary for finding in worded)
