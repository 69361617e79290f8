"""The statistics of requests that differ, of tails, and of accuracy; and the search for layers."""

import math
import random
import statistics
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from generated import lab_of
from ridgeline.stats.statistics import paired_drop, passes_tail, samples_to_pass
from ridgeline_agents.checks.verify import CHECKED_SAMPLES, calibration_samples, checked_samples, judging_samples
from ridgeline_agents.prepare.mixed import fewest_in_float
from ridgeline_agents.scenarios import arrivals
from ridgeline_agents.trial.requests import spread_order, spread_over
from ridgeline_agents.workloads.calls.scores import reading_for
from ridgeline_agents.workloads.calls.trial import as_slices
from rows import details, result, sliced


@given(st.integers(2, 5000))
def test_calibration_leaves_some_samples_to_the_check(count):
    chosen = calibration_samples(count)
    assert len(set(chosen)) == len(chosen) == min(count // 2, 32) and 0 <= min(chosen) <= max(chosen) < count
    unseen = set(checked_samples(count)) - {*chosen, *judging_samples(count)}
    assert len(unseen) >= min(CHECKED_SAMPLES, count / 2)


@given(st.integers(64, 5000))
def test_samples_that_stand_for_all_come_from_every_class_of_a_sorted_set(count):
    assert sorted(spread_order(count)) == list(range(count))
    for chosen, classes in ((checked_samples(count), 5), (calibration_samples(count), 16)):
        assert {number * classes // count for number in chosen} == set(range(classes))


def test_a_few_calls_stand_for_all_on_average():
    sizes = np.random.default_rng(0).lognormal(3, 0.7, 500)
    means = [sizes[spread_over(sizes, 16, (step + 0.5) / 500)].mean() for step in range(500)]
    assert np.mean(means) == pytest.approx(sizes.mean(), rel=0.002)


def test_slices_show_the_machines_speed_and_not_which_requests_they_got():
    draw = random.Random(0)
    sizes = [[round(draw.lognormvariate(3, 0.7)) for _ in range(8)] for _ in range(16)]
    turns = [[(size, (1 + size) * (2e-3 if turn == 5 else 1e-3)) for size in its] for turn, its in enumerate(sizes)]
    medians = [timed.median_ms for timed in as_slices(turns, [False] * 16, 1)]
    true_ms = 1 + statistics.median(size for its in sizes for size in its)
    assert medians.pop(5) == pytest.approx(2 * true_ms, rel=0.05)
    assert medians == pytest.approx([true_ms] * 15, rel=0.05)


@pytest.mark.parametrize(
    ("delay_s", "starts"),
    [(math.inf, {2.0: 3, 9.1: 2}), (0.5, {0.5: 2, 2.5: 1, 9.1: 2}), (0, {0: 1, 0.2: 1, 2: 1, 9: 1, 9.1: 1})],
)
def test_a_batch_starts_when_it_is_full_or_its_first_sample_has_waited(monkeypatch, delay_s, starts):
    clock = [0.0]
    monkeypatch.setattr(arrivals, "now", lambda: clock[-1])
    monkeypatch.setattr(arrivals.time, "sleep", lambda seconds: clock.append(clock[-1] + seconds))
    batcher = arrivals.Batcher([0, 0.2, 2, 9, 9.1], 3, delay_s)
    assert {round(clock[-1], 6): len(samples) for samples in iter(batcher.take, [])} == starts


@pytest.mark.parametrize(("late", "needed"), [(0, 459), (1, 662), (2, 838), (10, 2010)])
def test_the_tail_rule_is_mlperfs(late, needed):
    assert samples_to_pass(late, 99) == needed
    assert passes_tail(late, needed, 99) and not passes_tail(late, needed - 1, 99)


@pytest.mark.parametrize(("late", "sureness"), [(2, "unopposed"), (8, "unsure"), (11, "no_choice")])
def test_a_p99_under_load_holds_only_when_it_passes_that_rule(late, sureness):
    row = result(10, offered_rate=100, arrivals="poisson", samples_per_s=100, spread=0)
    trial = sliced(row.result_id, 1, [60] * late + [10] * (1000 - late))
    lab = lab_of(replace(details(row), trials=[trial]))
    assert lab.recommend(rate=100, max_latency_ms=50, percentile=99).verdict.sureness == sureness


@pytest.mark.parametrize(
    ("count", "lost", "gained"), [(872, 0.006, 0.005), (100, 0.05, 0), (50, 0.2, 0.1), (300, 0, 0)]
)
def test_the_interval_of_a_drop_covers_the_true_one(count, lost, gained):
    draws = np.random.default_rng(0).multinomial(count, [lost, gained, 1 - lost - gained], 2000)
    intervals = [paired_drop(int(its_lost), int(its_gained), count) for its_lost, its_gained, _ in draws]
    assert np.mean([low <= lost - gained <= high for _, low, high in intervals]) > 0.94


def scored(latency_ms, drop, reach=0.001, **fields):
    interval = {"accuracy_drop_low": drop - reach, "accuracy_drop_high": drop + reach}
    return result(latency_ms, accuracy=0.9 - drop, accuracy_drop=drop, output_error=0.1, **interval, **fields)


@pytest.mark.parametrize(
    ("drop", "reach", "precision", "sureness"),
    [(0.005, 0.001, "int8", "sure"), (0.005, 0.01, "int8", "unsure"), (0.02, 0.001, "fp32", "unopposed")],
)
def test_the_limit_on_accuracy_is_in_points(drop, reach, precision, sureness):
    verdict = lab_of(scored(10, 0, 0), scored(5, drop, reach, precision="int8")).recommend(max_accuracy_drop=1).verdict
    assert (verdict.choice.precision, verdict.sureness) == (precision, sureness)


@pytest.mark.parametrize(("cosine", "said"), [(0.98, "its cosine is 0.980, under 0.99"), (None, "cosine is unknown")])
def test_a_low_or_unknown_cosine_misses_its_limit(cosine, said):
    assert said in str(lab_of(result(5, cosine=cosine)).recommend(min_cosine=0.99).verdict)


def test_padding_is_why_a_batch_of_real_requests_loses():
    single, batched = result(10, padding_share=0, shape_count=90), result(160, 8, padding_share=0.52, shape_count=38)
    finding = lab_of(single, batched).explain().findings[0]
    assert finding.cause == "padding" and "52% of the input at batch 8 is padding" in finding.summary


@given(st.lists(st.floats(0, 1), min_size=1, max_size=40, unique=True), st.floats(0.01, 2))
def test_the_fewest_layers_are_kept_in_float(harms, limit):
    def error_with(layers):
        return math.hypot(*(harms[int(layer)] for layer in layers))

    blame = fewest_in_float([str(place) for place in range(len(harms))], error_with, error_with, limit, lambda: True)
    fewest = next(kept for kept in range(len(harms) + 1) if math.hypot(*sorted(harms)[::-1][kept:]) <= limit)
    assert blame.suffices and len(blame.culprits) == fewest


ROW = np.random.default_rng(0).normal(size=(1, 64))


@pytest.mark.parametrize(
    ("singles", "classes", "embedding"),
    [
        ([{"logits": ROW}], "logits", None),
        ([{"out": ROW}], "out", "out"),
        ([{"out": ROW / np.linalg.norm(ROW)}], None, "out"),
        ([{"out": np.abs(ROW) / np.abs(ROW).sum()}], "out", None),
        ([{"states": np.ones((1, 5, 64)), "pooler_output": ROW}], None, "states"),
        ([{"states": np.ones((1, 5, 64)), "sentence_embedding": ROW}], None, "sentence_embedding"),
        ([{"logits": np.ones((1, 5, 9))}], None, None),
        ([{"out": ROW}, {"out": ROW[:, :50]}], None, None),
        ([{"label": np.int64([3]), "probabilities": np.abs(ROW)}], "label", None),
    ],
)
def test_which_output_is_scored_and_how(singles, classes, embedding):
    reading = reading_for(singles, np.ones(5, bool), has_labels=False)
    assert [reading.classes, reading.embedding] == [classes, embedding]


def test_with_a_batching_delay_no_batch_is_said_to_fill():
    load = {"offered_rate": 200, "arrivals": "poisson", "batch_delay_ms": 2, "samples_per_s": 200}
    (finding, *_) = lab_of(result(0.3, **load), result(2.3, 16, **load)).explain().findings
    assert finding.summary.endswith("A sample waits up to the batching delay of 2 ms for others to join it.")


@pytest.mark.parametrize(("row", "is_classes"), [([20.1, 20.3, 19.9], False), ([2, -1, 0], True), ([0.5, 0.5], True)])
def test_measurements_that_are_near_to_equal_are_no_class_scores(row, is_classes):
    assert bool(reading_for([{"y": np.float32([row])}], None, has_labels=False).classes) == is_classes
