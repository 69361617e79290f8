"""What a report says, on invented results."""

import re
from collections import Counter
from dataclasses import replace
from datetime import timedelta

import pytest
from reports import LOG, chart, curve

import generated
from generated import lab_of
from planted import PLANTED
from ridgeline import RidgelineError, SweepSpec
from ridgeline.core.limits import Limits
from ridgeline.core.records import Price
from ridgeline.core.sweeps import SweepState
from ridgeline.decide.capacity import cost_per_million
from ridgeline.decide.ladder import Fate, Ladder, Rung
from ridgeline.explain.advice import advised
from ridgeline.explain.engine import diagnose
from ridgeline.explain.findings import UNEXPLAINED, Advice, Finding, Impact, Proposal, Severity, Step
from ridgeline.explain.rules.limits import COME_NEARER
from ridgeline.measure.experiments import Experiments
from ridgeline.stats.work import NodeWork, Work, traced_layers
from ridgeline.views import pages
from ridgeline.views.answers.explain import Explainer
from ridgeline.views.answers.report import repeat_command
from ridgeline.views.judged import by_cost
from ridgeline.views.labels import Names
from ridgeline.views.pages import state_word
from ridgeline.views.sentences import by_ids, word
from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.measurements import Layer
from rows import WHEN, ceiling, details, result

LOAD = {"rate": 600, "max_latency_ms": 50}


def column(table, heading):
    place = [column.heading.capitalize() for column in table.columns].index(heading)
    return [row.cells[place].text for row in table.rows]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("make", [generated.sweep, generated.logs])
def test_any_report_has_the_verdicts_of_recommend_and_a_row_for_each_result_that_it_cites(make, seed):
    lab = make(seed)
    if not lab.rows:
        return
    report, chosen = lab.report(), lab.recommend()
    assert sorted(map(str, report.verdicts)) == sorted(str(each.verdict) for each in (chosen, *chosen.others))
    page = report.html().partition("</main>")[0]
    assert set(re.findall(r'href="#(res_\w+)"', page)) <= set(re.findall(r'<tr id="(res_\w+)"', page))
    assert not re.search(r"\bNone\b(?! were)", page + report.markdown())


@pytest.fixture
def search():
    exact = result(10, output_error=0.0, stopped="search")
    rough = result(4, precision="int8", output_error=0.026, stopped="search")
    return lab_of(exact, rough, limits=Limits(max_error=0.001))


def test_a_search_is_headlined_under_its_own_limits(search):
    (headline,) = search.report().sections[0].headlines
    assert headline.verdict.choice.precision == "fp32"
    assert headline.limits_met == ["its error is 0, within 0.001"]
    assert [(figure.value, figure.note) for figure in headline.figures] == [
        ("100", "95% interval 99.0-101"),
        ("10.0", "95% interval 9.90-10.1"),
    ]


def test_what_misses_a_limit_is_marked_in_the_chart_and_the_table(search):
    bars = chart(search, "Throughput")
    assert bars.title == "Only fp32 meets the limits"
    assert [bar.is_faint for bar in bars.bars] == [False, True]
    assert search.report().sections[0].table.rows[1].cells[1].note == "its error is 0.0260, over 0.001"


def test_given_limits_replace_a_searchs_own_and_the_report_says_so(search):
    report = search.report(max_latency_ms="5ms")
    assert "0.026 from the fp32 reference" in report.sections[0].headlines[0].accuracy
    assert report.notices == ["s searched for error up to 0.001. The verdicts here are not under those limits."]


@pytest.mark.parametrize(
    ("asked", "message"),
    [({"rate": "max"}, "measures nothing"), ({"max_eror": 1}, "Did you mean max_error"), ({"by": "size"}, "by size")],
)
def test_limits_that_cannot_be_applied_are_refused(search, asked, message):
    with pytest.raises(RidgelineError, match=message):
        search.report(**asked)


def test_standings_sort_by_their_ratio():
    table = lab_of(result(1, threads=1), result(32, threads=2), result(4, threads=3)).report().sections[0].table
    assert [row.cells[1].value for row in table.rows] == pytest.approx([1, 1 / 4, 1 / 32])


def test_the_headline_names_what_ties():
    lab = lab_of(result(10, threads=2, spread=0.02), result(10.1, threads=4, spread=0.02))
    (headline,) = lab.report().sections[0].headlines
    assert (headline.sureness, len(headline.ties)) == ("A tie", 1)
    assert headline.ties[0].startswith("threads 4 (res_")


def test_by_cost_the_cheapest_is_chosen_and_by_speed_its_chart_is_shown():
    lab = lab_of(result(5, cost_per_million=3), result(10, machine="n", device_id="n", cost_per_million=1))
    assert lab.report(by="cost").verdicts[0].choice.machine == "n"
    assert chart(lab, "Cost").title == "m costs 3.00x as much as n"


@pytest.fixture
def three_machines():
    """Each gains from a second thread. `dear` is the fastest, and `unpriced` has no price."""
    lab = lab_of(prices={"cheap": Price(1), "dear": Price(10)})
    for name, latency_ms in {"cheap": 10, "dear": 4, "unpriced": 8}.items():
        for threads in (1, 2):
            row = result(latency_ms / threads, threads=threads, machine=name, device_id=name)
            lab.add(
                details(replace(row, cost_per_million=cost_per_million(lab.prices.get(name), row.samples_per_s, None)))
            )
    return lab


@pytest.mark.parametrize(
    ("limits", "machine", "setting", "value", "said"),
    [
        ({}, "unpriced", "threads", 1, "The cost of this device is not known"),
        ({}, "dear", "threads", 1, "Choose threads 2 over threads 1, which is no cheaper"),
        (LOAD, "dear", "threads", 2, "As proposed."),
        (LOAD, "dear", "threads", 1, "Choose threads 2 over threads 1, which is no cheaper"),
        (LOAD, "unpriced", "threads", 2, "As proposed."),
    ],
)
def test_advice_by_cost_blames_no_limit_or_speed_for_a_price(three_machines, limits, machine, setting, value, said):
    experiments = Experiments(three_machines)
    verdict = by_cost(experiments, three_machines.rows, Limits(**limits))
    subject = next(row for row in three_machines.rows if row.machine == machine)
    advice = Advice("As proposed.", Proposal(Step.USE, setting, value))
    impact = Impact(severity=Severity.NOTE)
    finding = Finding(UNEXPLAINED, [], [advice], impact, result_ids=(subject.result_id,))
    (checked,) = advised([finding], [verdict], experiments.details_of)
    assert word(checked).advice.startswith(said)


def test_under_a_rate_by_cost_every_row_says_how_it_stands(three_machines):
    (section,) = three_machines.report(by="cost", **LOAD).sections
    assert Counter(column(section.table, "Standing")) == {"the choice": 1, "its device's cheapest": 2, "no cheaper": 3}
    (headline,) = section.headlines
    assert column(headline.fleets, "Machines")[0] == "4"
    assert headline.figures[0].value == column(headline.fleets, "Cost a million at the load")[0] == "1.85"


def test_machines_counted_from_logs_are_in_doubt_and_cannot_be_confirmed(three_machines):
    three_machines.rows = [replace(row, source="trtexec", **LOG) for row in three_machines.rows]
    (verdict,) = three_machines.report(by="cost", rate=600).verdicts
    assert "logs give no intervals" in verdict.confidence and "--confirm" not in str(verdict)


@pytest.mark.parametrize(
    ("latency_ms", "sureness", "said"),
    [
        (2, "unsure", "may beat it, but its p99 latency is unknown."),
        (20, "unopposed", "No other result is shown to fit."),
    ],
)
def test_a_rival_whose_figure_is_unknown_has_not_lost(latency_ms, sureness, said):
    lab = lab_of(result(10, p99_ms=12, source="trtexec", **LOG), result(latency_ms, threads=2, source="trtexec", **LOG))
    (verdict,) = lab.report(max_latency_ms=50, percentile=99).verdicts
    assert (verdict.choice.latency_ms, verdict.sureness) == (10, sureness) and verdict.confidence.endswith(said)


def test_the_headline_gives_every_doubt():
    rows = [result(ms, threads=threads, spread=0.3, other_load=0.9) for threads, ms in ((1, 10), (2, 11))]
    (headline,) = lab_of(*rows).report(max_latency_ms=12).sections[0].headlines
    assert headline.verdict.confidence == "That is not sure: other work was running."
    assert len(headline.doubts) == 1 and headline.doubts[0].startswith("threads 2 (res_")
    assert headline.limits_met == ["its median latency is 10.0 ms, within 12, but its interval reaches past that"]


def test_repeats_of_one_point_are_not_sent_into_one_sweep():
    (verdict,) = lab_of(result(10), result(11, sweep="t", sweep_id="swp_2")).report("s", "t").verdicts
    assert verdict.next_step == "They are one point, measured again, so only its speed is in doubt."


@pytest.mark.parametrize(
    ("latency_ms", "change"), [(5, "faster, in one run"), (9, "not settled"), (20, "slower, in one run")]
)
def test_logs_side_by_side_are_judged_as_in_the_table(latency_ms, change):
    lab = lab_of(
        result(10, source="trtexec", **LOG), result(latency_ms, source="trtexec", sweep="t", sweep_id="swp_2", **LOG)
    )
    assert lab.report("s", "t").side_by_side.rows[0].cells[2].note.endswith(f": {change}")


@pytest.mark.parametrize(
    ("ok", "not_ok", "shown"),
    [
        (1, {}, "done"),
        (0, {"timeout": 1}, "failed"),
        (1, {"timeout": 1, "cancelled": 1}, "partly failed"),
        (0, {"cancelled": 1}, "given up"),
        (1, {"cancelled": 1}, "partly done"),
    ],
)
def test_a_sweep_with_failures_is_not_called_done(ok, not_ok, shown):
    assert state_word(replace(lab_of(result(5)).status(), ok=ok, not_ok=not_ok)) == shown


def test_a_report_on_a_running_sweep_says_that_it_may_change():
    assert "has not ended" in lab_of(result(5), state=SweepState.RUNNING).report().markdown()


def test_a_log_that_names_no_model_is_not_headlined_as_anothers():
    lab = lab_of(result(9, source="trtexec", **LOG), result(1, model=None, source="trtexec", **LOG))
    titled = {section.title: section.headlines[0].verdict.choice.latency_ms for section in lab.report().sections}
    assert titled == {"m.onnx (from trtexec)": 9, "an unnamed model (from trtexec)": 1}


@pytest.mark.parametrize(("first", "second", "sections"), [("det.xml", "det.onnx", 1), ("model.xml", "model.onnx", 2)])
def test_one_model_from_two_tools_is_one_section(first, second, sections):
    slow = result(9, model=first, source="benchmark_app", **LOG)
    fast = result(1, model=second, source="trtexec", device="A GPU", device_id="gpu", **LOG)
    report = lab_of(slow, fast).report()
    assert len(report.sections) == sections
    if sections == 1:
        assert report.sections[0].title == "det.xml or det.onnx (from benchmark_app and trtexec)"
        assert report.sections[0].charts[0].title == "A GPU on m ran 9.00x as fast as Some CPU on m"


def test_a_log_with_no_batch_shows_its_calls_a_second():
    log = replace(result(4, source="perf_test", **LOG), batch=None, samples_per_s=None)
    assert column(lab_of(log).report().sections[0].table, "Calls/s") == ["250"]


def test_the_slowest_layer_is_named_by_its_node_though_it_has_no_macs():
    layers = [("Resize", 6, {"name": "fused_7", "nodes": ["/neck/upsample"]}), ("Conv", 3, {"macs": 10**8})]
    lab = lab_of(details(result(10), layers=layers), ceilings=[ceiling("compute", 100)])
    bars = chart(lab, "Time by layer")
    assert bars.title == "/neck/upsample takes 60% of a call"
    assert [(bar.text, bar.note) for bar in bars.bars] == [
        ("6.00 ms, 60%", "Resize, floor unknown"),
        ("3.00 ms, 30%", "Conv, floor 2.00 ms"),
    ]


def test_a_fused_layer_is_stored_with_the_name_of_the_models_node():
    node = NodeWork("/stem/Conv", "Conv", 100, 4, 4, True, aliases=("/stem/Conv", "stem_out"))
    fused = Layer("stem_out_nchwc", "Conv", None, "fp32", 1.0, origins=("stem_out",))
    (stored,) = traced_layers([fused], Work([node], [], 4, 4), "fp32")
    assert (stored.name, stored.nodes) == ("stem_out_nchwc", ["/stem/Conv"])


@pytest.mark.parametrize(
    ("other", "names"),
    [
        ({"machine": "n", "device_id": "n"}, ["m", "n"]),
        ({"device_id": "cpu2"}, ["Some CPU on m (cpu)", "Some CPU on m (cpu2)"]),
        ({"runtime_version": "2"}, ["version 1", "version 2"]),
        ({"sweep": "t"}, ["sweep s", "sweep t"]),
        ({"measured_at": WHEN + timedelta(days=1)}, ["2026-01-01 00:00", "2026-01-02 00:00"]),
    ],
)
def test_results_are_named_by_what_differs(other, names):
    first = result(1, runtime_version="1")
    pair = [first, replace(first, result_id="res_other", **other)]
    assert list(map(Names(pair).of, pair)) == names


GPU = {"device": "A GPU", "device_id": "gpu", "device_kind": "dgpu"}


def test_an_imported_curve_is_explained_as_a_whole():
    (first, *_) = lab_of(*curve([100, 400, 700, 705], source="trtexec", **LOG)).explain().findings
    assert (first.evidence["batch"], first.evidence["ratio"]) == ((1, 4), pytest.approx(7))
    assert first.status == "suspected" and "--rounds" not in first.advice


@pytest.mark.parametrize("source", [{}, {"source": "trtexec", **LOG}])
def test_findings_and_tooltips_name_their_device_and_the_choices_findings_stand_apart(source):
    lab = lab_of(*curve([100, 700], **source), *curve([500, 1000], **GPU | source))
    (section,) = lab.report().sections
    assert section.findings and all(finding.place.startswith("A GPU on m") for finding in section.findings)
    assert {finding.place.partition(",")[0] for finding in section.other_findings} == {"Some CPU on m"}
    tooltips = [trace["hovertext"][0] for trace in chart(lab, "By batch").figure["data"]]
    assert [tooltip.partition(" (")[0] for tooltip in tooltips] == ["A GPU on m, batch 1", "Some CPU on m, batch 1"]


def test_a_device_that_misses_a_limit_is_shown_by_its_nearest_miss():
    lab = lab_of(*curve([10, 11, 12]), result(5, **GPU))
    assert chart(lab, "Throughput", max_latency_ms=50).bars[1].label == "Some CPU on m, batch 1"
    (section,) = lab.report(max_latency_ms=50).sections
    (of_devices,) = [finding for finding in section.other_findings if "device" in finding.evidence]
    assert of_devices.about == "Some CPU on m, batch 1"


def test_a_cost_shows_its_price(three_machines):
    (section,) = three_machines.report(by="cost").sections
    assert "for 1.00 an hour" in section.headlines[0].figures[-1].note
    assert column(section.table, "Price an hour") == ["1.00", "1.00", "10.0", "10.0", "-", "-"]
    bars = [(bar.label, bar.note.partition(", ")[2]) for bar in section.charts[0].bars]
    assert bars == [("cheap, threads 2", "at 1.00 an hour"), ("dear, threads 2", "at 10.0 an hour")]


@pytest.mark.parametrize(("state", "said"), [(SweepState.RUNNING, "not ended"), (SweepState.CANCELLED, "cancelled")])
def test_a_sweep_that_has_only_ceilings_says_that_it_is_unfinished(state, said):
    lab = lab_of(ceilings=[ceiling("memory", 200)])
    status = lab_of(result(5), state=state).status()
    lab.status = lambda sweep=None: status
    report = lab.report()
    assert all(said in text and "GB/s" in text for text in (report.html(), report.markdown()))


@pytest.mark.parametrize(("fate", "said"), [(Fate.NO_GAIN, "tried batch 4 already"), (Fate.OUT_OF_TIME, "--batch")])
def test_a_step_that_the_ladder_tried_is_not_advised(fate, said):
    given = result(10, macs=1000, weight_bytes=1000)
    tried = result(40, 4, workload="the samples that choose")
    rung = Rung(step="batch", against_id=given.result_id, result_id=tried.result_id, fate=fate)
    ladder = Ladder(first_id=given.result_id, best_id=given.result_id, rungs=(rung,))
    lab = lab_of(replace(given, ladder=codec.to_data(ladder)), tried)
    finding = Finding(UNEXPLAINED, [], [COME_NEARER], Impact(Severity.NOTE), result_ids=(given.result_id,))
    (checked,) = Explainer(Experiments(lab), lab.rows[:1]).checked([finding], confirm=False)
    assert said in word(checked).advice


def test_the_terms_in_use_are_explained():
    terms = generated.of_devices(1).report().glossary
    assert {"Error", "Cost a million"} <= terms.keys() and "KL" not in terms


def test_names_stay_text_in_markdown_and_html():
    report = lab_of(result(1, model="<b>|*`x`", machine="<i>"), result(2, model="<b>|*`x`", threads=2)).report()
    assert r"\<b\>\|\*\`x\`" in report.markdown() and "<i>" not in report.markdown() + report.html()


def test_the_command_repeats_the_sweep():
    spec = SweepSpec(
        models=["a b.onnx"], batch=[1, 4], dim={"n": [8, 9]}, shape="x[1,3]", input="d.npy", calibrate=False
    )
    expected = "ridgeline sweep 'a b.onnx' --batch 1,4 --input d.npy --dim n=8,9 --shape 'x[1,3]' --no-calibrate"
    assert repeat_command(spec) == expected


def test_a_finding_names_its_model_even_if_that_looks_like_an_id():
    finding = replace(word(diagnose(PLANTED["compute_bound"])[0]), about="res_net.onnx")
    of_logs = replace(finding, about=by_ids(finding.result_ids))
    listed = pages.HTML.get_template("parts.html").module.findings
    assert "res_net.onnx:" in listed([finding])
    assert f"{of_logs.about}:" not in listed([of_logs])
