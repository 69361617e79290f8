"""The verdict, and the advice beside it, in the cases that users met."""

from dataclasses import replace

import pytest

from generated import lab_of
from planted import CORES, CPU, PLANTED, PRODUCT, WORK
from ridgeline.core.limits import Limits
from ridgeline.decide.choice import assess
from ridgeline.decide.deciding import decide, with_fresh
from ridgeline.deploy.runtimes import snippet
from ridgeline.explain import confirmation
from ridgeline.explain.engine import diagnose
from ridgeline.stats.roofline import Roof, against_ceilings
from ridgeline.views.choices import miss_clauses
from ridgeline.views.sentences import word
from ridgeline.views.verdicts import word_verdicts
from rows import details, result

INT8 = {"precision": "int8", "output_error": 0.1}


def advice_of(lab, *subject, **options):
    return " ".join(finding.advice for finding in lab.explain(*subject, **options).findings)


def verdict_of(*results):
    (verdict,) = lab_of(*results).explain().verdicts
    return verdict


def test_a_clear_winner_is_sure_and_needs_nothing_more():
    single, batched = result(10), result(20, 4, output_error=0.0)
    assert str(verdict_of(single, batched)) == (
        f"Choose batch 4 ({batched.short_id}): 200 samples/s, latency 20.0 ms. "
        f"That is sure: it is 2.00x (1.97-2.03) as fast as the next, batch 1 ({single.short_id})."
    )


def test_a_narrow_interval_around_one_is_a_tie():
    first, second = result(10, threads=1), result(10.1, threads=2)
    verdict = verdict_of(first, second)
    assert (verdict.sureness, verdict.ties, verdict.next_step) == ("tied", [second], None)


def test_a_ninth_of_the_speed_is_no_tie_however_wide_its_interval():
    lab = lab_of(result(10, threads=2, spread=0.95, rounds=3), result(91, threads=1, spread=0.95, rounds=3))
    (comparison,) = lab.compare("s")
    assert [standing.rank for standing in comparison.standings] == ["best", "unknown"]
    assert comparison.verdict.sureness == "unsure" and "--rounds" in comparison.verdict.next_step


def test_a_gain_that_may_be_a_loss_asks_for_more_rounds_in_every_command():
    lab = lab_of(result(10, spread=0.9), result(4.9, spread=0.9, cosine=0.99, **INT8))
    finding = lab.explain().findings[0]
    assert (finding.title, finding.advice) == (
        "Not settled: int8 against fp32",
        "Measure both with more --rounds before you choose.",
    )
    assert lab.recommend().verdict.sureness == "unsure"


def test_int8_that_lost_is_explained_and_not_proposed():
    slow_layer = [("MatMulInteger", 30, PRODUCT | {"precision": "int8"})]
    wrong = details(result(30, **WORK, **INT8, status="wrong_output", reason="Output y is far off."), CPU, slow_layer)
    lab = lab_of(result(7, **WORK), wrong, ceilings=CPU)
    first = lab.explain().findings[0]
    assert first.cause == "wrong_output"
    assert all(part in first.summary for part in ("Output y is far off.", "0.233x", "misses the fast path"))
    assert "--precision int8" not in advice_of(lab)
    assert "Choose fp32 over int8, which gives wrong outputs." in advice_of(lab)


def test_what_another_sweep_found_wrong_is_not_proposed():
    earlier = result(3, **WORK, **INT8, status="wrong_output", sweep="earlier", sweep_id="swp_0")
    lab = lab_of(earlier, result(7, **WORK), ceilings=CPU)
    assert advice_of(lab, "s") == "Leave int8: in the sweep earlier, it gives wrong outputs."


@pytest.mark.parametrize(("cores", "advice"), [(2, "Every core is in use"), (8, "try more --threads")])
def test_more_threads_are_proposed_only_while_cores_are_left(cores, advice):
    rows = [details(result(10 / threads, threads=threads), environment={"usable_cores": cores}) for threads in (1, 2)]
    assert advice in advice_of(lab_of(*rows))


def test_a_gain_from_threads_does_not_hide_the_limit_that_binds():
    lab = lab_of(result(14, **WORK | {"threads": 1}), result(7, **WORK), ceilings=CPU)
    assert [finding.title for finding in lab.explain().findings] == [
        "compute_bound (suspected)",
        "A gain from threads 2",
    ]


def test_advice_on_the_batch_follows_the_verdict_past_the_knee():
    lab = lab_of(result(10, 1), result(10.4, 2), result(20, 4))
    assert "Choose batch 4 over batch 2" in advice_of(lab)


def test_a_search_is_explained_and_recommended_under_its_own_limits():
    rows = [result(10, output_error=0.0, stopped="search"), result(3, **INT8, stopped="search")]
    lab = lab_of(*rows, limits=Limits(max_error=0.001))
    assert "Choose fp32 over int8, which misses the limits." in advice_of(lab)
    assert lab.recommend().best.result == rows[0]
    assert [(one.result, one.rank) for one in lab.compare("s")[0].standings] == [(rows[0], "best"), (rows[1], "misses")]
    assert lab.recommend(max_error=1).best.result == rows[1]


def test_a_busy_machine_gets_one_finding_and_an_unsure_verdict():
    slow_layer = [("MatMul", 2400, PRODUCT)]
    busy = details(result(2400, **WORK, other_load=0.9), CPU, slow_layer, denormals=True, environment=CORES)
    explained = lab_of(busy, result(10, **WORK, runtime="openvino"), ceilings=CPU).explain(busy.result)
    assert [finding.cause for finding in explained.findings] == ["contention"]


def test_two_sweeps_under_different_load_prefer_nothing():
    busy = details(result(15, runtime="openvino", other_load=0.9, sweep_id="swp_2"), environment=CORES)
    quiet = result(10)
    explained = lab_of(quiet, busy).explain(quiet, vs=busy.result)
    assert [finding.advice for finding in explained.findings] == ["Measure again when the machine is quiet."]
    assert explained.verdicts[0].sureness == "unsure"


def test_a_gap_between_sweeps_that_drift_could_make_prefers_nothing():
    first, second = result(10), result(12, runtime="openvino", sweep_id="swp_2")
    assert advice_of(lab_of(first, second), first, vs=second) == "Measure both in one sweep, so that they take turns."


def test_denormals_are_not_blamed_where_the_sweep_flushed_them_to_no_gain():
    suspect = replace(
        PLANTED["denormals"], result=replace(PLANTED["denormals"].result, options={"flush_denormals": "0"})
    )
    lab = lab_of(suspect, result(2310, **WORK, options={"flush_denormals": "1"}), ceilings=CPU)
    (finding,) = [found for found in lab.explain(suspect.result).findings if found.cause == "denormals"]
    assert (finding.status, finding.advice) == ("ruled_out", "Change nothing on this account.")


@pytest.mark.parametrize("spread", [0.01, 0.3])
def test_a_remedy_that_was_tested_to_no_sure_gain_is_no_longer_advised(spread):
    suspect = PLANTED["denormals"]
    flushed = details(result(2250, **WORK, spread=spread))
    finding = confirmation.tested(diagnose(suspect)[0], same=suspect, changed=flushed, target=None)
    assert "change nothing" in word(finding).advice.lower()


def test_one_preempted_layer_in_a_profile_blames_no_operator():
    layers = [("MatMul", 9, PRODUCT), ("Add", 60, {"bytes": 1000})]
    assert "slow_kernel" not in [finding.cause for finding in diagnose(details(result(10, **WORK), CPU, layers))]


def test_a_precision_with_no_ceiling_of_its_own_is_not_given_one_or_advice_for_int8():
    slow = details(result(300, **WORK, precision="bf16"), CPU, [("MatMul", 300, PRODUCT)])
    finding = word(diagnose(slow)[0])
    assert finding.summary == "bf16 misses the fast path: MatMul runs at 2.43 GFLOP/s, where fp32 reaches 112."
    assert "int8" not in finding.advice


def test_no_setting_is_advised_from_two_different_models():
    first, second = result(10), result(20, 8, model="other.onnx", workload="other")
    assert "Use batch" not in advice_of(lab_of(first, second), first, vs=second)


def test_other_input_sizes_and_other_files_of_one_name_are_ranked_apart():
    rows = [
        result(10, dims={"length": 32}, workload="short", model_sha256="a" * 64),
        result(40, dims={"length": 128}, workload="long", model_sha256="a" * 64),
        result(5, dims={"length": 32}, workload="other", model_sha256="b" * 64),
    ]
    assert [comparison.verdict.about for comparison in lab_of(*rows).compare("m.onnx")] == [
        "m.onnx, length 32, file aaaaaaaa",
        "m.onnx, length 128",
        "m.onnx, length 32, file bbbbbbbb",
    ]


def test_logs_that_name_no_model_are_not_ranked_across_tools():
    logs = [result(10, source=tool, model=None, workload=None) for tool in ("trtexec", "armnn")]
    assert [len(comparison.standings) for comparison in lab_of(*logs).compare()] == [1, 1]


def test_precisions_that_were_swept_need_no_caveat():
    (comparison,) = lab_of(result(10), result(5, **INT8)).compare("s")
    assert comparison.caveats == []


def test_a_choice_that_cannot_keep_up_with_a_real_load_does_not_hold():
    limits = Limits(rate=200)
    fresh = result(900, offered_rate=200, samples_per_s=50, service_ms=4, calls=1800, rounds=3)
    verdict = with_fresh(decide([result(4)], [], limits), assess(fresh, [], limits), [])
    assert not verdict.holds
    assert "served 50.0 of the 200 samples/s offered" in str(word_verdicts([verdict])[0])


def test_a_real_load_confirms_the_limits_and_not_the_lead():
    limits = Limits(rate=100)
    fresh = result(9, offered_rate=100, samples_per_s=99, service_ms=4)
    verdict = with_fresh(decide([result(6), result(6.5, 2)], [], limits), assess(fresh, [], limits), [])
    assert verdict.holds and "but its lead over batch 2" in word_verdicts([verdict])[0].confidence


def test_a_modelled_tail_from_few_calls_has_a_note():
    lab = lab_of(details(result(4), medians=[4, 4, 4], times_ms=(4.0,) * 11))
    chosen = lab.recommend(rate=50, percentile=99)
    assert chosen.best.notes == ["p99 rests on only 33 calls, so the true tail may be longer."]
    assert chosen.verdict.confidence == "That is not sure: p99 rests on only 33 calls."


def test_a_rate_just_under_capacity_is_not_called_more_than_capacity():
    (miss,) = miss_clauses(assess(result(1e3 / 104), [], Limits(rate=100)))
    assert miss.startswith("100 samples/s would take over 95% of the 104 that it can serve")


def test_a_figure_just_over_its_limit_does_not_read_as_the_limit():
    assert miss_clauses(assess(result(50.02), [], Limits(max_latency_ms=50))) == ["its latency is 50.02 ms, over 50"]


def test_a_faster_result_that_misses_by_less_than_its_noise_is_a_doubt():
    verdict = lab_of(result(5), result(12.5, 4, spread=0.2)).recommend(max_latency_ms=12).verdict
    assert "misses the latency limit by less than its noise" in verdict.confidence


def test_code_for_a_log_with_no_batch_names_none():
    assert "None" not in "".join(snippet(replace(result(10), batch=None)))


@pytest.mark.parametrize(("uncounted_ms", "has_share"), [(0.5, True), (6, False)])
def test_a_share_of_a_ceiling_needs_the_slow_layers_to_be_counted(uncounted_ms, has_share):
    row = result(10, **WORK, uncounted=["LSTM"], uncounted_share=uncounted_ms / 10)
    layers = [("MatMul", 10 - uncounted_ms, PRODUCT), ("LSTM", uncounted_ms, {"macs": 0})]
    placed = against_ceilings(row, Roof(CPU, "cpu"))
    causes = [finding.cause for finding in diagnose(details(row, CPU, layers))]
    assert (placed.ceiling_share is not None, "compute_bound" in causes) == (has_share, has_share)
