"""The rules for one result, and the recipe for adding one."""

import ast
import importlib
import inspect
import sys
from dataclasses import astuple, replace

import pytest
from jinja2 import meta

from planted import CPU, PLANTED, PRODUCT, WORK
from ridgeline.core.records import ProbeFailure
from ridgeline.core.workload import workloads
from ridgeline.explain import confirmation, engine, explain
from ridgeline.explain.breakdown import break_down
from ridgeline.explain.engine import contrast, diagnose, rules_for
from ridgeline.explain.findings import Fact, Proposal, Severity, Step
from ridgeline.explain.rules.unexplained import CALIBRATE, CALIBRATE_WHEN_QUIET, MEND_THE_PROBE
from ridgeline.views.choices import template
from ridgeline.views.sentences import word
from ridgeline_agents.protocol.enums import FailureCode
from rows import ceiling, details, result

NEW_CAUSE = """
from ridgeline.explain.engine import about_pair, about_result
from ridgeline.explain.findings import Advice, Cause, Fact, Finding, Impact, Severity

SLOW_LOAD = Cause("slow_load", eased_by=["runtime"])
LOADING = Fact("Loading takes {{ load_ms | number }} ms.", evidence=["load_ms"])


@about_result()
def slow_load(details):
    if not details.result.load_ms:
        return None
    fact = LOADING.of(load_ms=details.result.load_ms)
    return Finding(SLOW_LOAD, [fact], [Advice("Load it once.")], Impact(Severity.FAULT))


@about_pair("batch")
def slower_load(pair):
    fact = LOADING.of(load_ms=pair.changed.result.load_ms)
    return pair.finding(SLOW_LOAD, [fact], Advice("Load it once."), Impact(Severity.NOTE))
"""
WAYS_TO_RUN = {
    "calls": {},
    "idle gaps": {"idle_ms": 20},
    "under load": {"offered_rate": 5, "arrivals": "poisson"},
    "generation": {"prompt_tokens": 8, "generated_tokens": 8},
}


@pytest.mark.parametrize("cause", PLANTED)
def test_the_planted_cause_comes_first_as_a_suspicion(cause):
    first = diagnose(PLANTED[cause])[0]
    assert (first.cause, first.certainty) == (cause, "suspected")


@pytest.mark.parametrize("cause", PLANTED)
def test_a_finding_gives_figures_and_advice(cause):
    first = word(diagnose(PLANTED[cause])[0])
    assert any(character.isdigit() for character in first.summary)
    assert first.advice


@pytest.mark.parametrize("cause", PLANTED)
def test_the_parts_of_a_call_add_up_to_it(cause):
    assert sum(astuple(break_down(PLANTED[cause]))) == pytest.approx(PLANTED[cause].call_ms)


def test_a_healthy_result_gets_its_limit_and_no_problem():
    healthy = details(result(7, **WORK, first_ms=9, other_load=0.1), CPU, [("MatMul", 7, PRODUCT)], denormals=True)
    (only,) = map(word, diagnose(healthy))
    assert only.summary == "A larger batch can gain little: batch 1 reaches 104 GFLOP/s, and the ceiling was then 112."
    assert only.advice == "int8 raises that ceiling 3.6x: try --precision int8."


def test_a_rate_past_any_ceiling_is_a_timing_fault():
    (only,) = diagnose(details(result(0.02, **WORK), CPU))
    assert only.impact.severity == Severity.INVALID
    assert word(only).evidence["timing_fault"] is True


def test_a_cold_start_does_not_account_for_steady_time():
    findings = diagnose(details(result(40, **WORK, first_ms=800), CPU))
    assert {finding.cause for finding in findings} == {"cold_start", "unexplained"}


@pytest.mark.parametrize(
    ("latency_ms", "opening"),
    [(7, "A larger batch can gain little"), (10, "Arithmetic sets the pace"), (14, "Arithmetic takes 46% of a call")],
)
def test_a_limit_sets_the_pace_only_if_it_takes_most_of_a_call(latency_ms, opening):
    assert word(diagnose(details(result(latency_ms, **WORK), CPU))[0]).summary.startswith(opening)


def test_a_fault_comes_before_a_limit_with_a_larger_share():
    fault, limit = diagnose(details(result(7, **WORK, fallback_share=0.1), CPU))
    assert (fault.cause, fault.impact.severity, fault.impact.share) == ("cpu_fallback", Severity.FAULT, 0.1)
    assert (limit.cause, limit.impact.severity) == ("compute_bound", Severity.NOTE)
    assert limit.impact.share == pytest.approx(6.5 / 7)


@pytest.mark.parametrize(
    ("cause", "proposal"),
    [
        ("compute_bound", Proposal(Step.TRY, "precision", "int8")),
        ("oversubscribed", Proposal(Step.TRY, "threads", 2)),
        ("transfer_bound", Proposal(Step.TRY, "io", "device")),
        ("launch_bound", Proposal(Step.MORE, "batch")),
        ("contention", None),
    ],
)
def test_advice_holds_what_it_proposes(cause, proposal):
    assert diagnose(PLANTED[cause])[0].advice.proposal == proposal


def test_every_fact_is_given_the_figures_that_it_words_and_publishes():
    """A template that lacks one fails only in the branch that uses it."""
    of_rules = {inspect.getmodule(rule.find) for kind in workloads() for rule in rules_for(kind)}
    for module in {*of_rules, *(kind.part("rules") for kind in workloads()), engine, explain, confirmation}:
        facts = {name: fact for name, fact in vars(module).items() if isinstance(fact, Fact)}
        calls = [node for node in ast.walk(ast.parse(inspect.getsource(module))) if isinstance(node, ast.Call)]
        for name, fact in facts.items():
            worded = meta.find_undeclared_variables(template(fact.wording).environment.parse(fact.wording))
            uses = [call for call in calls if ast.unparse(call.func) == f"{name}.of"]
            given = {frozenset(keyword.arg for keyword in call.keywords) for call in uses}
            assert given == {frozenset(worded - {"confirmed"} | {*fact.evidence})}, name


@pytest.fixture
def drop_in(tmp_path, monkeypatch):
    """Adds the file of a new cause to a package of rules, and nothing else."""
    added = []

    def add_to(name):
        package = importlib.import_module(name)
        (tmp_path / "slow_load.py").write_text(NEW_CAUSE)
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path)])
        added.append(f"{name}.slow_load")
        rules_for.cache_clear()

    yield add_to
    rules_for.cache_clear()
    for name in added:
        del sys.modules[name]


@pytest.mark.parametrize("way", WAYS_TO_RUN)
def test_a_new_cause_takes_one_file_for_every_workload_and_scenario(drop_in, way):
    drop_in("ridgeline.explain.rules")
    first = word(diagnose(details(result(10, load_ms=9000, **WAYS_TO_RUN[way])))[0])
    assert (first.cause, first.evidence) == ("slow_load", {"load_ms": 9000})
    assert (first.summary, first.advice) == ("Loading takes 9,000 ms.", "Load it once.")


def test_a_new_cause_explains_pairs_by_the_settings_that_it_names(drop_in):
    drop_in("ridgeline.explain.rules")
    (finding,) = contrast(details(result(10, load_ms=9000)), details(result(5, runtime="openvino")), "runtime")
    assert finding.cause == "slow_load"


def test_a_new_rule_about_pairs_runs_beside_the_settings_own_and_keeps_its_order(drop_in):
    drop_in("ridgeline.workloads.generation.rules")  # a workload's rules are found first
    small, large = (details(result(ms, batch, **WAYS_TO_RUN["generation"])) for ms, batch in [(1, 1), (9, 4)])
    findings = contrast(large, small, "batch")
    assert {finding.cause: finding.pair.values for finding in findings} == {
        "slow_load": (1, 4),
        "unexplained": (1, 4),
    }


def test_a_cause_in_a_workloads_folder_is_found_for_that_workload_alone(drop_in):
    drop_in("ridgeline.workloads.generation.rules")
    found = {way: diagnose(details(result(10, load_ms=9000, **fields))) for way, fields in WAYS_TO_RUN.items()}
    assert [way for way, findings in found.items() if findings[0].cause == "slow_load"] == ["generation"]


def test_waiting_comes_before_a_fault_in_a_call_that_takes_less_of_the_latency():
    planted = PLANTED["conversion_overhead"]
    loaded = replace(planted.result, offered_rate=0.1, arrivals="poisson", service_ms=planted.result.latency_ms / 3)
    assert [finding.cause for finding in diagnose(replace(planted, result=loaded))][:2] == [
        "queueing",
        "conversion_overhead",
    ]


@pytest.mark.parametrize(
    "cause", ["cpu_fallback", "conversion_overhead", "denormals", "listed_weights", "no_fast_path", "oversubscribed"]
)
def test_a_fault_that_holds_at_any_pace_is_found_under_load(cause):
    planted = PLANTED[cause]
    loaded = replace(planted.result, offered_rate=0.1, arrivals="poisson", service_ms=planted.result.latency_ms)
    first = diagnose(replace(planted, result=loaded))[0]
    assert (first.cause, first.experiment) == (cause, None)


@pytest.mark.parametrize(
    ("ceilings", "probe", "code", "advice"),
    [
        ([ceiling("compute", 112, under_load=True)], "memory", FailureCode.TOO_BUSY, CALIBRATE_WHEN_QUIET),
        ([], "compute fp32", FailureCode.TOO_BUSY, CALIBRATE_WHEN_QUIET),
        ([], "compute fp32", None, MEND_THE_PROBE),
        ([], "memory", None, CALIBRATE),
    ],
)
def test_a_missing_compute_ceiling_is_put_down_to_its_own_cause(ceilings, probe, code, advice):
    failure = ProbeFailure("cpu", "Some CPU", "onnxruntime", probe, "It did not run.", code=code)
    (finding,) = diagnose(replace(details(result(10, **WORK), ceilings), probe_failures=[failure]))
    assert finding.advice == advice
    assert "memory" not in word(finding).summary
