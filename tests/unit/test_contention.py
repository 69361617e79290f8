"""What other work could have changed is withheld or doubted, and nothing else is."""

from dataclasses import replace

import pytest

import rows
from generated import lab_of
from planted import CPU, PLANTED, WORK
from ridgeline.core.limits import Limits
from ridgeline.decide.comparable import Unfairness, caveats
from ridgeline.decide.deciding import decide
from ridgeline.decide.remarks import Doubt
from ridgeline.explain import confirmation
from ridgeline.explain.engine import diagnose
from ridgeline.explain.explain import explain_pair
from ridgeline.explain.findings import Experiment
from ridgeline.stats.contention import Evidence
from ridgeline.stats.details import ResultDetails
from ridgeline.stats.gap import gain

TURNS = 8
YARDSTICK = {"ceiling_gflop_per_call": 0.8}


def beside(latency_ms, batch=1, *, load=1.0, cores=2, lost=(), can_tell=True, figures=None, **fields):
    """A result that took turns beside other work, and lost its core throughout the rounds `lost`."""
    row = rows.result(latency_ms, batch, other_load=load, **WORK | {"threads": 1, "intensity": 180} | fields)
    trials = []
    for number in range(rows.ROUNDS):
        times_ms, disturbed = ([2 * latency_ms], range(TURNS)) if number in lost else ([latency_ms], ())
        trial = rows.sliced(row.result_id, number, times_ms * TURNS, disturbed)
        slices = trial.slices if can_tell else [replace(timed, disturbed=None) for timed in trial.slices]
        environment = {"logical_cpus": cores}
        trials.append(replace(trial, slices=slices, other_load=load, environment=environment, figures=figures))
    return ResultDetails(row, trials, ceilings=CPU)


def causes(findings):
    return [finding.cause for finding in findings]


def verdict_on(*sides, **limits):
    return decide([side.result for side in sides], [trial for side in sides for trial in side.trials], Limits(**limits))


@pytest.mark.parametrize(
    ("other_load", "cores", "busy"), [(0.2, 2, False), (0.5, 2, True), (1.0, 64, False), (4.0, 64, True)]
)
def test_findings_and_caveats_agree_on_whether_the_machine_was_busy(other_load, cores, busy):
    details = rows.details(rows.result(10, other_load=other_load), environment={"logical_cpus": cores})
    assert ("contention" in causes(diagnose(details))) == busy
    assert bool(caveats([details.result], details.trials)) == busy


@pytest.mark.parametrize(
    ("conditions", "evidence"),
    [
        ({"load": 0.1}, Evidence.TIMES),
        ({}, Evidence.RATIOS),
        ({"lost": [0, 1]}, Evidence.RATIOS),
        ({"lost": [0, 1, 2]}, Evidence.STRUCTURE),
        ({"threads": 2, "load": 0.5}, Evidence.RATIOS),
        ({"threads": 2}, Evidence.STRUCTURE),
        ({"can_tell": False}, Evidence.STRUCTURE),
        ({"can_tell": False, "cores": 8}, Evidence.RATIOS),
    ],
)
def test_what_is_left_standing_and_its_caveat(conditions, evidence):
    details = beside(10, **conditions)
    assert details.evidence == evidence
    expected = {Evidence.TIMES: [], Evidence.RATIOS: [Unfairness.ONLY_RATIOS]}.get(evidence, [Unfairness.OTHER_WORK])
    assert [caveat.kind for caveat in caveats([details.result], details.trials)] == expected


@pytest.mark.parametrize("cause", ["padding", "listed_weights", "oversubscribed", "cpu_fallback"])
def test_a_fault_that_no_time_bears_on_is_found_on_any_machine(cause):
    planted = (PLANTED | {"padding": rows.details(rows.result(10, padding_share=0.5))})[cause]
    busy = rows.details(replace(planted.result, other_load=2), environment={"logical_cpus": 2, "usable_cores": 2})
    assert {cause, "contention"} <= set(causes(diagnose(replace(planted, result=busy.result, trials=busy.trials))))


def test_a_share_of_a_ceiling_stands_only_beside_a_yardstick():
    assert causes(diagnose(beside(7))) == ["contention"]
    assert causes(diagnose(beside(7, figures=YARDSTICK))) == ["compute_bound", "contention"]


@pytest.mark.parametrize(
    ("rival_ms", "rival", "sureness"),
    [
        (10.5, {}, "sure"),
        (10.5, {"lost": [0, 1]}, "sure"),
        (10.1, {}, "tied"),
        (10.5, {"runtime": "openvino"}, "unsure"),
        (13, {"runtime": "openvino"}, "sure"),
        (15, {"weight_bytes": 200_000_000, "intensity": 4}, "unsure"),
        (15, {"threads": 2, "load": 0.5}, "unsure"),
        (25, {"threads": 2, "load": 0.5}, "sure"),
        (40, {"threads": 2}, "unsure"),
        (40, {"lost": range(5)}, "sure"),
    ],
)
def test_a_lead_is_sure_if_it_is_more_than_other_work_could_make(rival_ms, rival, sureness):
    verdict = verdict_on(beside(10), beside(rival_ms, **rival))
    assert verdict.sureness == sureness
    assert verdict.has(Doubt.OTHER_WORK) == (sureness == "unsure")


@pytest.mark.parametrize(("rival_ms", "rival_batch", "doubted"), [(25, 8, True), (50, 8, False), (30, 2, False)])
def test_a_limit_that_was_met_is_safe_and_a_better_result_that_missed_it_may_fit(rival_ms, rival_batch, doubted):
    verdict = verdict_on(beside(10), beside(rival_ms, rival_batch), max_latency_ms=20)
    assert verdict.has(Doubt.OTHER_WORK) == doubted


def test_a_modelled_queue_rests_on_absolute_times():
    assert verdict_on(beside(10), rate=10).has(Doubt.OTHER_WORK)


def test_a_gain_is_given_but_no_cause_is_inferred_from_findings_that_were_withheld():
    (finding,) = explain_pair(beside(10), beside(20, 8))
    assert (finding.kind, finding.cause, finding.certainty) == ("gain", "unexplained", "suspected")
    assert finding.advice.proposal.value == 8


def test_more_rounds_are_not_advised_for_what_other_work_leaves_open():
    (finding,) = explain_pair(beside(10, cores=8), beside(8, threads=2, cores=8))
    assert finding.kind == "open" and "quiet" in finding.advice.wording


@pytest.mark.parametrize(("lost", "certainty"), [((), "confirmed"), (range(5), "suspected")])
def test_an_experiment_counts_if_it_kept_its_cores(lost, certainty):
    finding = replace(diagnose(PLANTED["launch_bound"])[0], experiment=Experiment("batch", 8))
    outcome = confirmation.tested(finding, same=beside(10), changed=beside(20, 8, lost=lost), target=None)
    assert outcome.certainty == certainty


def test_the_gap_to_another_result_has_the_same_interval_as_the_verdict():
    fast, slow = beside(10), beside(13, runtime="openvino")
    explained = lab_of(fast, slow, ceilings=CPU).explain(slow.result, vs=fast.result)
    assert explained.gap.ratio == gain(slow, fast) == verdict_on(fast, slow).rivals[0].speed
    assert explained.gap.ratio.covers(10 / 13 * 1.09)
