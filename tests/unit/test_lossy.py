"""A narrower precision wins only if it surely gains, and keeps the model's answers."""

import pytest

from generated import lab_of
from ridgeline.core.limits import Limits
from ridgeline.decide.choice import PassedOver
from ridgeline.decide.deciding import decide
from ridgeline.decide.remarks import Doubt
from ridgeline.views.verdicts import word_verdicts
from rows import result

REAL = {"fills": {"x": "file"}, "scored_samples": 500}


def int8(latency_ms, **scores):
    return result(latency_ms, precision="int8", **REAL | scores)


@pytest.mark.parametrize(
    ("lossy", "limits", "missed"),
    [
        (int8(9.8, top1_agreement=0.8), {}, "min_agreement"),
        (int8(5, top1_agreement=0.949), {}, "min_agreement"),
        (int8(5, top1_agreement=0.95), {}, None),
        (int8(5, top1_agreement=0.8), {"min_agreement": 0.75}, None),
        (int8(5, accuracy_drop=0.011, top1_agreement=0.98), {}, "max_accuracy_drop"),
        (int8(5, accuracy_drop=0.01, top1_agreement=0.9), {}, None),
        (int8(5, accuracy_drop=0.03), {"max_accuracy_drop": 5}, None),
        (int8(5, cosine=0.97), {}, "min_cosine"),
        (int8(5, cosine=0.98), {}, None),
        (int8(9.8, cosine=0.999), {}, PassedOver.SMALL_GAIN),
        (int8(9.5, cosine=0.999), {}, PassedOver.SMALL_GAIN),
        (int8(9.3, cosine=0.999), {}, None),
        (result(5, precision="int8", output_error=0.01), {}, PassedOver.NOT_SCORED),
        (result(5, precision="int8", output_error=0.01), {"max_error": 0.1}, None),
        (result(5, precision="fp16", output_error=0.001), {}, None),
    ],
)
def test_what_a_lossy_variant_must_show(lossy, limits, missed):
    fp32 = result(10, output_error=0.0, accuracy_drop=0.0, top1_agreement=1.0, **REAL)
    verdict = decide([fp32, lossy], [], Limits(**limits))
    assert verdict.choice.result == (fp32 if missed else lossy)
    why = [
        each.misses[0].limit.name if each.passed_over == PassedOver.LOSES_QUALITY else each.passed_over
        for each in verdict.passed_over
    ]
    assert why == ([missed] if missed else [])


def test_what_was_passed_over_is_named_with_the_flag_that_admits_it():
    lossy = int8(9.8, top1_agreement=0.8)
    (worded,) = word_verdicts([decide([result(10, **REAL), lossy], [], Limits())])
    assert worded.passed_over == [lossy]
    assert all(part in worded.confidence for part in (lossy.short_id, "80.0%", "--min-agreement"))


def test_a_lossy_variant_that_alone_meets_the_latency_needs_no_gain():
    lossy = int8(9.8, cosine=0.99)
    assert decide([result(10, **REAL), lossy], [], Limits(max_latency_ms=9.9)).choice.result == lossy


@pytest.mark.parametrize("status", ["failed", "timeout"])
def test_a_rival_that_was_lost_is_named_and_leaves_the_verdict_unsure(status):
    lost = result(1, 8, status=status)
    verdict = decide([result(10), result(20, 4), lost], [], Limits())
    (worded,) = word_verdicts([verdict])
    assert [doubt.kind for doubt in verdict.doubts] == [Doubt.RIVAL_LOST]
    assert worded.lost == [lost] and lost.short_id in worded.confidence


def test_each_model_has_its_own_fit():
    chosen = lab_of(result(1), result(50, model="slow.onnx", workload="v")).recommend(max_latency_ms=10)
    assert [each.fits for each in (chosen, *chosen.others)] == [True, False]


def test_a_device_is_shown_at_its_best_though_another_is_nearly_as_fast_in_fp32():
    slow, quick = result(10, **REAL), int8(6.2, cosine=0.999)
    elsewhere = result(6.4, device_id="dev_other", **REAL)
    verdict = decide([slow, quick, elsewhere], [], Limits())
    assert [standing.result for standing in verdict.each_device_at_its_best(verdict.standings)] == [elsewhere, quick]
