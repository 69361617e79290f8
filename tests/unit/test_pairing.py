"""Ratios, levels and stopping, on invented slices."""

import random
from dataclasses import replace

import pytest

import rows
from ridgeline.core.metrics import LATENCY, THROUGHPUT
from ridgeline.decide.comparable import caveats
from ridgeline.stats.compare import group, rank, speed_ratio
from ridgeline.stats.rounds import Contest, StoppingRule, contests, levelled
from ridgeline.stats.statistics import Estimate, student_t
from ridgeline.stats.summary import with_trials
from ridgeline.views.choices import word
from ridgeline.views.figures import times
from ridgeline.views.verdicts import between_models, how_sure

TURNS = 12


class Machine:
    """Its speed jumps by about 25% in spells of a few turns. Each process and each slice has a little noise too."""

    def __init__(self, seed):
        self.draw, self.slowness, self.trials, self.rounds = random.Random(seed), 1.0, [], 0

    def run_round(self, true_ms):
        self.rounds += 1
        spells = []
        for _ in range(TURNS):
            if self.draw.random() < 0.1:
                self.slowness = self.draw.lognormvariate(0, 0.25)
            spells.append(self.slowness)
        for result_id, ms in true_ms.items():
            process_ms = ms * self.draw.lognormvariate(0, 0.004)
            times_ms = [process_ms * spell * self.draw.lognormvariate(0, 0.01) for spell in spells]
            self.trials.append(rows.sliced(result_id, self.rounds, times_ms))

    def sweep(self, true_ms):
        """As a coordinator does it. Returns the results and why each stopped, by their ids."""
        stopped = {}
        while going := {key: ms for key, ms in true_ms.items() if key not in stopped}:
            self.run_round(going)
            found = results_of(self.trials)
            open_ = [found[key] for key in going]
            spent_s = dict.fromkeys(going, 0.4 * self.rounds)
            stopped |= StoppingRule(None, 3).after_round(
                open_, spent_s, contests(open_, self.trials), len(true_ms) == 1
            )
        return found, stopped


def results_of(trials, **fields):
    by_id = group(trials, lambda trial: trial.result_id)
    own = [with_trials(rows.result(1, result_id=key, **fields), its) for key, its in by_id.items()]
    return {result.result_id: result for result in own + levelled(own, trials)}


def test_intervals_of_a_close_ratio_stay_honest_in_spells_and_under_the_stopping_rule():
    ratios = []
    for seed in range(200):
        machine = Machine(seed)
        found, _ = machine.sweep({"a": 10, "b": 10.5})
        ratios.append(speed_ratio(found["a"], found["b"], machine.trials, LATENCY))
    assert sum(ratio.covers(1.05) for ratio in ratios) >= 0.93 * len(ratios)
    assert not any(ratio.covers(1) for ratio in ratios)


def test_a_sweep_spends_its_rounds_on_the_close_comparison():
    found, stopped = Machine(0).sweep({"best": 10, "close": 10.3, "far": 25})
    assert found["far"].rounds == 3
    assert found["best"].rounds == found["close"].rounds >= 5
    assert set(stopped.values()) == {"tight"}


def test_a_point_with_no_rival_goes_on_for_its_absolute_time():
    found, stopped = Machine(0).sweep({"alone": 10})
    assert (found["alone"].rounds, stopped) == (7, {"alone": "budget"})


def test_rows_divide_to_the_paired_ratio_though_one_stopped_before_the_machine_slowed():
    trials = [rows.sliced("far", number, [20] * 4) for number in range(3)]
    trials += [rows.sliced("best", number, [10 if number < 3 else 15] * 4) for number in range(8)]
    found = results_of(trials)
    assert found["far"].latency_ms / found["best"].latency_ms == pytest.approx(2)
    assert all(row.latency_low_ms <= row.latency_ms <= row.latency_high_ms for row in found.values())


def test_results_that_never_met_are_levelled_through_one_that_met_both():
    trials = [
        rows.sliced("a", 1, [10] * 4),
        rows.sliced("b", 1, [20] * 4),
        rows.sliced("b", 2, [30] * 4),
        rows.sliced("c", 2, [60] * 4),
    ]
    found = results_of(trials)
    assert found["c"].latency_ms / found["a"].latency_ms == pytest.approx(4)


def test_slices_that_lost_their_core_are_left_out_of_a_ratio():
    hit = [30] * 5 + [10.5] * 3
    trials = [
        one for n in range(3) for one in (rows.sliced("a", n, [10] * 8), rows.sliced("b", n, hit, disturbed=range(5)))
    ]
    found = results_of(trials)
    assert speed_ratio(found["a"], found["b"], trials, LATENCY).value == pytest.approx(1.05)
    assert found["b"].warnings == ["It waited for a core during 62% of its timing, which is left out."]


def test_trials_that_never_had_their_core_say_so():
    (found,) = results_of([rows.sliced("a", 1, [30] * 4, disturbed=range(4))]).values()
    assert found.warnings == ["It waited for a core throughout 1 of 1 trials, whose times are too long."]


def test_a_throughput_ratio_counts_the_batch():
    trials = [one for n in range(3) for one in (rows.sliced("a", n, [10] * 4), rows.sliced("b", n, [20] * 4))]
    one, four = results_of(trials)["a"], results_of(trials, batch=4)["b"]
    ratio = speed_ratio(four, one, trials, THROUGHPUT)
    assert (ratio.low, ratio.value, ratio.high) == pytest.approx((2, 2, 2), rel=0.01)


def test_a_ratio_between_other_cores_holds_the_spells_that_its_slices_showed():
    two_threads = [5] * 9 + [5.5] * 3
    trials = [one for n in range(3) for one in (rows.sliced("a", n, [10] * TURNS), rows.sliced("b", n, two_threads))]
    found = results_of(trials)
    assert not speed_ratio(found["b"], found["a"], trials, LATENCY).covers(10 / 5.5)
    assert speed_ratio(replace(found["b"], threads=2), found["a"], trials, LATENCY).covers(10 / 5.5)


def test_twice_the_time_is_no_tie_however_the_machine_drifts():
    trials = [
        rows.sliced(key, n, [ms * drift] * 4)
        for n, drift in enumerate((1, 2.2, 0.9))
        for key, ms in {"a": 13, "b": 26}.items()
    ]
    assert [standing.rank for standing in rank(results_of(trials).values(), trials, LATENCY)] == ["best", "slower"]


def test_ratios_and_absolute_times_are_each_given_their_own_margin():
    trials = [
        rows.sliced(key, n, [ms * drift] * 4)
        for n, drift in enumerate((1, 1.1, 0.9))
        for key, ms in {"a": 1, "b": 2}.items()
    ]
    assert how_sure(list(results_of(trials).values()), trials) == [
        "Ratios to the best that were measured side by side are sure to ±0.23%.",
        "Absolute times are sure to ±25%, while the machine stays as it was.",
    ]


@pytest.mark.parametrize(("count", "tabled"), [(6, 2.571), (10, 2.262), (30, 2.045)])
def test_students_t_matches_its_table(count, tabled):
    assert student_t(count) == pytest.approx(tabled, rel=2e-3)


def test_a_group_still_counts_when_its_two_trials_lost_different_turns():
    trials = [rows.sliced("a", n, [1 + n / 50] * 4, disturbed=[0, 1]) for n in range(3)]
    trials += [rows.sliced("b", n, [28] * 4, disturbed=[2, 3]) for n in range(3)]
    found = results_of(trials)
    assert speed_ratio(found["a"], found["b"], trials, LATENCY).low > 25


def test_mixed_methods_are_named():
    (caveat,) = caveats([rows.result(1, method_version=1), rows.result(1, method_version=2)], [])
    assert "different methods (versions 1, 2)" in word(caveat)


def test_loads_that_the_machine_slowed_do_not_set_the_load_time():
    loads_ms = [640, 170, 790]
    trials = [replace(rows.sliced("a", number, [10]), load_ms=load_ms) for number, load_ms in enumerate(loads_ms)]
    assert with_trials(rows.result(10), trials).load_ms == 170


def test_results_that_never_met_claim_no_ratio_and_a_wide_interval_is_too_noisy():
    trials = [rows.sliced(key, number, [ms] * 4) for key, number, ms in [("a", 1, 4), ("a", 2, 5), ("b", 3, 9)]]
    (sentence,) = how_sure(list(results_of(trials).values()), trials)
    assert sentence.startswith("Absolute times are too noisy to tell")


def test_a_model_with_inputs_of_several_sizes_is_not_set_against_another():
    trials = [rows.sliced(key, n, [ms] * 4) for n in range(3) for key, ms in {"a": 1, "b": 2, "c": 4}.items()]
    a, b, c = results_of(trials).values()
    other_model = replace(b, model="b.onnx", workload="b")
    assert "b.onnx (b) has 0.500x" in between_models([a, other_model], trials)[0]
    assert between_models([a, other_model, replace(c, workload="larger")], trials) == []


@pytest.mark.parametrize(
    ("ratio", "text"),
    [
        (Estimate(1.4, 1.31, 1.52), "1.40x (1.31-1.52)"),
        (Estimate(1.01, 0.993, 1.03), "1.01x (0.993-1.03)"),
        (Estimate(1.1, 1.03, 1.2), "1.10x (1.03-1.20)"),
        (Estimate(1.01, 1.002, 1.02), "1.010x (1.002-1.020)"),
        (Estimate(1.017, 1.0003, 1.045), "1.0170x (1.0003-1.0450)"),
        (Estimate(0.98, 0.96, 0.99997), "0.98000x (0.96000-0.99997)"),
        (Estimate(1.0, 1.0, 1.0), "1.00x (1.00-1.00)"),
        (Estimate(2.0), "2.00x"),
    ],
)
def test_a_written_interval_shows_which_side_of_one_it_is_on(ratio, text):
    assert times(ratio) == text


def stops_after_three_rounds(speed):
    leader, rival = (rows.result(ms, result_id=name, rounds=3) for name, ms in (("leader", 1), ("rival", 2)))
    spent_s = {"leader": 1.5, "rival": 1.5}
    return (
        StoppingRule(None, 3).after_round([leader, rival], spent_s, [Contest(rival, leader, speed)], False).get("rival")
    )


@pytest.mark.parametrize(
    ("speed", "stopped"),
    [
        (Estimate(0.6, 0.4, 0.89), "tight"),  # a sure loss, however wide
        (Estimate(0.99, 0.8, 1.22), "budget"),  # six such rounds would show nothing
        (Estimate(0.93, 0.84, 1.03), None),  # and these would
    ],
)
def test_rounds_go_on_only_while_they_could_change_the_verdict(speed, stopped):
    assert stops_after_three_rounds(speed) == stopped


def test_only_the_smallest_batch_contends_for_the_shortest_time():
    results = [rows.result(ms, result_id=f"{batch}/{ms}", batch=batch) for batch, ms in ((1, 2), (1, 3), (4, 5))]
    assert [each.rival.result_id for each in contests(results, []) if each.by == LATENCY] == ["1/3"]
