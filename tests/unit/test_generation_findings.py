"""What is concluded from invented results of generation."""

from dataclasses import replace

import pytest

import rows
from ridgeline.core.limits import Limits
from ridgeline.decide.comparable import by_work
from ridgeline.decide.deciding import decide
from ridgeline.decide.history import series_of
from ridgeline.decide.regression import judge
from ridgeline.explain.confirmation import against_the_sweep
from ridgeline.explain.engine import contrast, diagnose
from ridgeline.stats.summary import with_rates
from ridgeline.views.answers.check import word_judgement
from ridgeline.views.sentences import word
from ridgeline.views.verdicts import word_verdicts

CEILINGS = [rows.ceiling("compute", 100), rows.ceiling("compute", 400, precision="int8"), rows.ceiling("memory", 20)]
# A model of 100 million weights.
WEIGHTS = 10**8


def generating(token_ms, ttft_ms=300, prompt=100, depth=0, **fields):
    defaults = {
        "prompt_tokens": prompt,
        "generated_tokens": 64,
        "depth": depth,
        "settings": {"prompt": prompt, "generate": 64, "depth": depth},
        "workload": f"{prompt} {depth}",
        "ttft_ms": ttft_ms,
        "ttft_low_ms": ttft_ms * 0.98,
        "ttft_high_ms": ttft_ms * 1.02,
        "prefill_tokens_per_s": 1e3 * prompt / ttft_ms,
        "macs": WEIGHTS,
        "prefill_macs": prompt * WEIGHTS,
        "weight_bytes": 4 * WEIGHTS,
        "cache_bytes": 10**5 * (prompt + depth),
        "cache_copy_bytes": 0,
        "kl_divergence": 0.0,
    }
    return with_rates(rows.result(token_ms, **defaults | fields))


def findings(result, layers=()):
    found = diagnose(rows.details(result, CEILINGS, layers))
    return {(finding.phase and finding.phase.name, finding.cause): finding for finding in found}


def test_each_phase_is_set_against_its_own_limit():
    found = findings(generating(25, ttft_ms=250))
    assert found.keys() == {("decode", "memory_bound"), ("prefill", "compute_bound")}
    decode, prefill = word(found["decode", "memory_bound"]), word(found["prefill", "compute_bound"])
    assert [decode.evidence[name] for name in ("share", "weights_mb", "cache_mb")] == pytest.approx([0.82, 400, 10])
    assert [prefill.evidence[name] for name in ("share", "gflops", "ceiling_gflops")] == pytest.approx([0.8, 80, 100])


def test_a_phase_far_from_its_limit_is_not_said_to_be_bound_by_it():
    assert findings(generating(100, ttft_ms=2000)).keys() == {("decode", "unexplained"), ("prefill", "unexplained")}


def test_a_very_short_prompt_waits_for_memory():
    assert ("prefill", "memory_bound") in findings(generating(25, ttft_ms=26, prompt=2))


def test_a_large_batch_decodes_at_the_compute_ceiling():
    assert ("decode", "compute_bound") in findings(generating(80, batch=32, macs=32 * WEIGHTS))


def test_a_first_call_that_reads_the_prompt_is_no_cold_start():
    assert (None, "cold_start") not in findings(generating(25, first_ms=900))


def test_weights_that_are_listed_as_inputs_slow_generation_too():
    assert (None, "listed_weights") in findings(generating(100, listed_weight_share=1.0))


def test_without_ceilings_no_share_is_claimed():
    (finding,) = diagnose(rows.details(generating(25)))
    assert word(finding).evidence == {"missing": "ceilings"}


def test_a_deep_cache_is_confirmed_by_a_shallower_row_of_its_sweep():
    deep, shallow = generating(40, depth=3000), generating(25)
    finding = findings(deep)["decode", "cache_cost"]
    assert (word(finding).evidence["cache_mb"], finding.experiment.setting) == (310, "depth")
    settled = against_the_sweep(finding, [deep, shallow], lambda result: rows.details(result, CEILINGS))
    assert settled.certainty == "confirmed" and word(settled).evidence["experiment_ratio"] == pytest.approx(1.6)


@pytest.mark.parametrize(
    ("level", "product_ms", "experiment"), [(1, 10, "accuracy_level"), (4, 10, None), (4, 50, "precision")]
)
def test_a_slow_kernel_for_int4_is_told_from_a_good_one(level, product_ms, experiment):
    result = generating(product_ms + 1, precision="int4", accuracy_level=level, weight_bytes=WEIGHTS * 5 // 8)
    layers = [("MatMulNBits", product_ms, {"macs": WEIGHTS, "bytes": WEIGHTS * 5 // 8})]
    finding = findings(result, layers).get((None, "no_fast_path"))
    assert (finding and finding.experiment.setting) == experiment


def verdict(*results, **limits):
    return word_verdicts([decide(results, [], Limits(**limits))])[0]


def test_decoding_decides_and_an_earlier_first_token_is_named():
    early, quick = generating(25, ttft_ms=200), generating(10, ttft_ms=400, precision="int4", kl_divergence=0.1)
    worded = verdict(early, quick, max_kl=0.2)
    assert worded.choice == quick and "100 tokens/s, first token in 400 ms" in worded.summary
    assert f"sooner with fp32 ({early.short_id}), in 200 ms" in worded.summary


@pytest.mark.parametrize(
    ("limit", "chosen", "sureness"),
    [
        (300, "fp32", "unopposed"),
        (396, "fp32", "unsure"),
        (404, "int4", "unsure"),
        (500, "int4", "sure"),
        (100, None, "no_choice"),
    ],
)
def test_a_limit_on_the_first_token_is_as_sure_as_its_interval(limit, chosen, sureness):
    quick = generating(10, ttft_ms=400, precision="int4", kl_divergence=0.1)
    worded = verdict(generating(25, ttft_ms=200), quick, max_ttft_ms=limit, max_kl=0.2)
    assert (worded.choice and worded.choice.precision, worded.sureness) == (chosen, sureness)


def test_an_unknown_divergence_meets_no_limit():
    assert verdict(generating(10, precision="int4", kl_divergence=None), max_kl=1).choice is None


def test_a_later_first_token_alone_is_a_regression():
    def measured(ttft_ms):
        return rows.details(generating(25, ttft_ms=ttft_ms), figures={"ttft_ms": ttft_ms})

    assert judge(measured(200), measured(201), 0.07).verdict == "pass"
    worded = word_judgement(judge(measured(200), measured(300), 0.07))
    assert worded.verdict == "regression" and "The first token takes 1.50x" in worded.reason


def test_history_finds_a_step_in_the_first_token():
    results = [generating(25, ttft_ms=ttft_ms) for ttft_ms in (200, 201, 199, 200, 300, 301, 299, 300)]
    (point,) = series_of(results, lambda _: []).change_points
    assert (point.figure, point.after) == ("ttft_ms", results[4])


def test_a_log_joins_only_the_rows_that_did_nearly_its_work():
    short, long = generating(25), generating(30, prompt=1024)
    log = replace(generating(20, prompt=0), workload=None, source="llama-bench")
    of_prompt = replace(log, prompt_tokens=1024, generated_tokens=0)
    deep = replace(log, depth=8000)
    assert by_work([short, long, log, of_prompt, deep]) == [[short, log], [long, of_prompt], [deep]]


def test_a_gpu_that_loses_to_the_cpu_is_explained_by_the_layers_that_it_could_not_hold():
    on_gpu = {"device_id": "gpu", "device": "Some GPU", "device_kind": "dgpu", "gpu_layers": 4, "cpu_layers": 28}
    split, on_cpu = (rows.details(each, CEILINGS) for each in (generating(60, **on_gpu), generating(25)))
    assert [finding.cause for finding in contrast(split, on_cpu, "device")] == ["partial_offload"]
