"""The logic of recommend, search and check, on invented figures."""

import math
import random
from dataclasses import replace

import pytest

from ridgeline.core.limits import Limits
from ridgeline.core.point_key import PointKey
from ridgeline.decide.capacity import bracket, modelled_rate, next_rate, passed
from ridgeline.decide.choice import Assessment, Tail, assess, response_times
from ridgeline.decide.comparable import recipe_caveat
from ridgeline.decide.deciding import decide
from ridgeline.decide.regression import Reason, judge, judge_gone
from ridgeline.measure.search import Candidate, propose, search_batches
from ridgeline.views.answers.check import word_judgement
from rows import details, result, sliced

CURVE = [result(4 + batch, batch, peak_memory_mb=100 + batch, output_error=0.0) for batch in (1, 4, 16, 64)]


@pytest.mark.parametrize(
    ("limits", "batch"),
    [
        (Limits(), 64),
        (Limits(max_latency_ms=21), 16),
        (Limits(max_memory_mb=110), 4),
        (Limits(rate=20), 1),
        (Limits(rate=350), 4),
    ],
)
def test_the_best_under_limits(limits, batch):
    wrong = result(0.1, status="wrong_output")
    assert decide([wrong, *CURVE], [], limits).choice.result.batch == batch


def test_when_nothing_fits_the_nearest_miss_is_named():
    found = decide(CURVE, [], Limits(max_latency_ms=4))
    assert (found.choice, found.nearest_miss.result.batch) == (None, 1)


def test_the_front_leaves_out_what_loses_on_both_counts():
    found = decide([*CURVE, result(30, 2)], [], Limits(max_latency_ms=4))
    assert [point.result.batch for point in found.pareto] == [1, 4, 16, 64]


def test_an_unknown_figure_does_not_meet_a_limit():
    assert not assess(result(1), [], Limits(max_error=0.1)).fits


def test_paired_rounds_settle_what_two_intervals_leave_open():
    drift = [0.8, 0.9, 1, 1.1, 1.3]
    sides = [details(result(ms, spread=0.3), medians=[ms * factor for factor in drift]) for ms in (10, 11)]
    results, trials = [side.result for side in sides], [trial for side in sides for trial in side.trials]
    assert [decide(results, known, Limits()).sureness for known in ([], trials)] == ["unsure", "sure"]


def test_the_queue_model_matches_theory():
    waits = response_times([5], Limits(rate=100), batch=1, streams=1)
    assert sum(waits) / len(waits) == pytest.approx(7.5, rel=0.05)  # M/D/1 at half load
    assert max(response_times([5], Limits(rate=100, arrivals="paced"), batch=4, streams=1)) == pytest.approx(35)


@pytest.mark.parametrize("seed", range(8))
def test_search_finds_the_best_of_a_grid_in_a_fifth_of_its_trials(seed):
    draw, listed, limits = random.Random(seed), range(2, 101, 4), Limits(max_latency_ms=20)
    speeds = {name: draw.uniform(1, 4) for name in "abcd"}
    times = {(name, batch): (6 + batch) / speed for name, speed in speeds.items() for batch in search_batches(listed)}
    points = {str(key): Candidate(str(key), "w", *key, key[1] in listed, None, None) for key in times}
    while wanted := (proposal := propose(list(points.values()), 20)).wanted:
        for key, rounds in wanted.items():
            point = points[key]
            measured = result(times[point.family, point.batch], point.batch, rounds=rounds)
            points[key] = replace(point, assessment=assess(measured, [], limits))
    best = max(batch / ms * 1e3 for (_, batch), ms in times.items() if ms <= 20 and batch in listed)
    assert max(point.merit for point in points.values()) >= 0.97 * best
    assert sum(point.rounds for point in points.values()) <= 100
    assert not any(point.rounds == 2 for point in points.values())
    assert proposal.skipped.keys() == {key for key, point in points.items() if point.listed and not point.assessment}


@pytest.mark.parametrize(
    ("model", "machine", "noise", "verdict", "reason"),
    [
        (1, 1, 0.01, "pass", Reason.AS_FAST),
        (1.15, 1, 0.01, "regression", Reason.SLOWER),
        (1.3, 1.3, 0.01, "cannot_tell", Reason.MACHINE_SLOWER),
        (0.95, 0.8, 0.01, "cannot_tell", Reason.MACHINE_FASTER),
        (1, 1, 0.4, "cannot_tell", Reason.TOO_NOISY),
    ],
)
def test_check_tells_a_slower_model_from_a_slower_machine(model, machine, noise, verdict, reason):
    def side(scale, control_ms, version):
        medians = [10 * scale * (1 + noise * step / 3) for step in range(-3, 4)]
        return details(
            result(10 * scale), medians=medians, control_ms=control_ms, environment={"runtime_version": version}
        )

    judgement = judge(side(1, 1, "1.0"), side(model, machine, "2.0"), 0.07)
    worded = word_judgement(judgement)
    assert (worded.verdict, judgement.speed.reason) == (verdict, reason)
    assert worded.changes == ["runtime_version: 1.0 became 2.0"]
    assert worded.reason.startswith("A call takes") and reason.wording in worded.reason


def test_a_point_that_is_gone_is_told_from_one_with_other_inputs():
    old, new = result(1, shapes={"x": [1, 4]}), result(1, shapes={"x": [1, 8]})
    assert "no longer offers onnxruntime" in word_judgement(judge_gone(old, None)).reason
    assert "were x[1, 4], and are now x[1, 8]" in word_judgement(judge_gone(old, new)).reason


def test_two_recipes_of_int8_are_told_apart():
    dynamic = result(1, precision="int8", recipe="dynamic u8s8, per channel")
    static = result(1, precision="int8", recipe="static u8s8 QDQ, per channel", runtime="openvino")
    told = recipe_caveat([dynamic, static]).fields["values"]
    assert told == ["dynamic u8s8 on onnxruntime", "static u8s8 QDQ on openvino"]
    assert recipe_caveat([dynamic, dynamic, result(1)]) is None

    own = result(1, 4, precision="int8", recipe="rewritten for batch 4", settings={"precision": "int8"})
    own = replace(own, fingerprint=PointKey.asked(own).fingerprint(file_precision="int8"))
    assert recipe_caveat([dynamic, own]) is None


def test_the_modelled_rate_is_that_of_queueing_theory():
    """With exponential calls of mean S, the p99 at a rate R is ln(100) / (1/S - R)."""
    draw, row, limits = random.Random(0), result(5), Limits(max_latency_ms=50, percentile=99)
    trials = [sliced(row.result_id, 1, [draw.expovariate(1 / 5) for _ in range(5000)])]
    found = modelled_rate(row, trials, limits)
    assert found.rate == pytest.approx(200 - 1e3 * math.log(100) / 50, rel=0.1)
    assert assess(row, trials, limits.at_rate(found.rate)).fits


@pytest.mark.parametrize("true_rate", [45, 80, 100, 130])
def test_measuring_brackets_the_true_rate(true_rate):
    tried, row = {}, result(5)
    while rate := next_rate(100, tried):
        tail = Tail(late=0 if rate <= true_rate else 9, count=1000, percentile=99)
        far_over = rate > 1.2 * true_rate
        tried[rate] = assess(row, [], Limits(max_latency_ms=1)) if far_over else Assessment(result=row, tail=tail)
    highest, failed_at = bracket(tried)
    assert highest <= true_rate < failed_at <= 1.08 * highest


def test_a_rate_that_was_not_served_does_not_pass():
    served = result(1, offered_rate=501_000, samples_per_s=474_000, calls=30_000)
    assert not passed(Assessment(result=served))
