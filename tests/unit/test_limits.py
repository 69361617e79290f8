"""A limit is declared once, and each kind of doubt has its words."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import ridgeline
from generated import lab_of
from ridgeline.core.limits import Limits
from ridgeline.decide.choice import assess
from ridgeline.decide.comparable import Unfairness
from ridgeline.decide.deciding import decide, with_fresh
from ridgeline.decide.outputs import Outputs
from ridgeline.decide.regression import Reason
from ridgeline.decide.remarks import Doubt
from ridgeline.views.choices import word
from ridgeline.views.verdicts import word_verdicts
from rows import details, result

NEW_LIMIT = """
    max_power_w: Positive | None = _limit("power_w", "The most power.", "W", About.RESOURCES)
    rate: Positive"""
USING_IT = """
import inspect
from generated import lab_of
from ridgeline import Lab, SweepSpec
from ridgeline.cli.commands import deciding, sweep
from ridgeline.server.pages import fields
from rows import result

takers = [Lab.recommend, deciding.recommend, deciding.report, sweep.sweep, Lab.check, deciding.check]
assert ["max_power_w" in inspect.signature(each).parameters for each in takers] == [True] * 4 + [False] * 2
assert "Power" in [field.title for field in fields.SWEEP_FIELDS]
assert SweepSpec(models=["m.onnx"], max_power_w="40").limits.max_power_w == 40

frugal = result(10, threads=1, power_w=30)
lab = lab_of(frugal, result(5, threads=2, power_w=60))
assert lab.recommend(max_power_w=40).best.result == frugal
print(lab.recommend(max_power_w=20).verdict)
"""


def test_a_new_limit_takes_one_file(tmp_path):
    package = Path(ridgeline.__file__).parent
    shutil.copytree(package, tmp_path / "ridgeline")
    table = tmp_path / "ridgeline/core/limits.py"
    table.write_text(table.read_text().replace("\n    rate: Positive", NEW_LIMIT))
    path = os.pathsep.join(map(str, [tmp_path, Path(__file__).parents[1], *sys.path]))
    ran = subprocess.run(
        [sys.executable, "-c", USING_IT], env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    assert ran.stdout.startswith("Nothing fits power up to 20 W."), ran.stderr
    assert "its power is 30.0 W, over 20" in ran.stdout


@pytest.mark.parametrize(
    ("method", "keywords", "message"),
    [
        ("recommend", {"max_latency": 5}, "Did you mean max_latency_ms?"),
        ("recommend", {"max_latency": None}, "max_latency is not"),
        ("recommend", {"by": "price"}, "cannot be made by price"),
        ("report", {"min_cosine": 2}, "--min-cosine cannot be 2"),
        ("check", {"max_memory_mb": 5}, "max_memory_mb is not"),
    ],
)
def test_a_keyword_that_is_no_limit_of_the_method_is_refused(method, keywords, message):
    with pytest.raises(ridgeline.RidgelineError, match=message):
        getattr(lab_of(result(1)), method)("s", **keywords)


def test_a_limit_at_its_default_is_no_limit():
    assert Limits(percentile=50, max_kl=None) == Limits()


def timed(latency_ms, calls, **fields):
    return details(result(latency_ms, **fields), medians=[latency_ms], times_ms=(latency_ms,) * calls)


ELSEWHERE = {"device_id": "gpu", "device_kind": "dgpu"}
SCORED = {"precision": "int8", "fills": {"x": "file"}, "cosine": 0.999}
NO_INTERVAL = dict.fromkeys(("latency_low_ms", "latency_high_ms", "samples_low_per_s", "samples_high_per_s"))
LOADED = {"offered_rate": 10, "samples_per_s": 10}
# The results and limits that raise each, and no graver one.
RAISED_BY = {
    Doubt.IMPOSSIBLE_TIME: ([result(1, gflops=1e9)], {}),
    Doubt.RIVAL_LOST: ([result(1), result(1, 2, status="timeout")], {}),
    Doubt.OTHER_WORK: ([details(result(1, other_load=0.9), environment={"logical_cpus": 2})], {}),
    Doubt.ON_BATTERY: ([result(1), details(result(9, **ELSEWHERE), environment={"power_source": "battery"})], {}),
    Doubt.NOT_TRIED_ELSEWHERE: (
        [result(1), result(1, status="unsupported", failure_code="lacks_packages", **ELSEWHERE)],
        {},
    ),
    Doubt.BETTER_BUT_UNKNOWN: ([result(2, output_error=0.0), result(1)], {"max_error": 0.1}),
    Doubt.FROM_LOGS: ([result(1, workload=None, **NO_INTERVAL), result(5, workload=None, **NO_INTERVAL)], {}),
    Doubt.ONE_TRIAL: ([result(1, **NO_INTERVAL), result(5, **NO_INTERVAL)], {}),
    Doubt.SEPARATE_SWEEPS: ([result(1), result(1.1, sweep_id="swp_2")], {}),
    Doubt.TOO_NOISY: ([result(1, spread=0.5), result(1.1, spread=0.5)], {}),
    Doubt.LOSSY_MAY_GAIN: ([result(10, spread=0.3), result(9, spread=0.3, **SCORED)], {}),
    Doubt.BETTER_MAY_FIT: ([result(5), result(12.5, 4, spread=0.2)], {"max_latency_ms": 12}),
    Doubt.QUALITY_NEAR_LIMIT: ([result(1, accuracy_drop=0.005, accuracy_drop_high=0.02)], {"max_accuracy_drop": 1}),
    Doubt.TAIL_UNPROVEN: ([timed(5, 100, **LOADED)], {"max_latency_ms": 9, "percentile": 99}),
    Doubt.TOO_FEW_CALLS: ([timed(5, 10)], {"percentile": 99}),
    Doubt.NEAR_LIMIT: ([result(10, spread=0.1)], {"max_latency_ms": 10.5}),
    Doubt.MODELLED: ([result(1, 64)], {"rate": 100}),
}


@pytest.mark.parametrize("kind", [kind for kind in Doubt if kind not in (Doubt.FAILED_AFRESH, Doubt.MODELLED_LEAD)])
def test_each_doubt_is_raised_and_worded(kind):
    found, limits = RAISED_BY[kind]
    lab = lab_of(*found)
    verdict = decide(lab.rows, lab.all_trials, Limits(**limits))
    (worded,) = word_verdicts([verdict])
    assert (verdict.doubts[0].kind, worded.sureness) == (kind, "unsure")
    assert word(verdict.doubts[0], lab.rows) in worded.confidence and "{" not in str(worded)


def test_measuring_afresh_answers_a_doubt_about_a_limit_or_asks_for_more_rounds():
    limits, close = Limits(max_latency_ms=10.5), result(10, spread=0.1)
    verdict = decide([close], [], limits)
    assert with_fresh(verdict, assess(replace(close, latency_high_ms=10.1), [], limits), []).doubts == []
    (worded,) = word_verdicts([with_fresh(verdict, assess(close, [], limits), [])])
    assert "--rounds" in worded.next_step


@pytest.mark.parametrize("kind", [*Reason, *Outputs, *Unfairness], ids=str)
def test_every_remark_of_a_check_or_a_comparison_can_be_worded(kind):
    fields = dict.fromkeys(("baseline", "replay", "nearest"), result(1)) | {"shapes": ([1], [2]), "values": ["a"]}
    fields |= dict.fromkeys(("inputs", "how_far", "name", "erratic", "what", "runtime"), "x")
    assert not re.search(r"[{}]|None", word(kind.of(**fields)))
