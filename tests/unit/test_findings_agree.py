"""A finding, a table or a chart claims no more than its own figures show."""

import random
from dataclasses import replace

import pytest

from generated import lab_of
from planted import CPU, ON_GPU, PLANTED, PRODUCT, WORK
from ridgeline.cli.commands.explain import print_call_times
from ridgeline.core.limits import Limits
from ridgeline.core.records import Price
from ridgeline.decide.capacity import cost_per_million
from ridgeline.explain import confirmation
from ridgeline.explain.advice import BATCH_GAINED_LITTLE, NOT_SETTLED, USE_THE_BEST, Loss, advised
from ridgeline.explain.breakdown import break_down
from ridgeline.explain.engine import contrast, diagnose
from ridgeline.explain.findings import UNEXPLAINED, Advice, Certainty, Finding, Impact, Kind, Proposal, Severity, Step
from ridgeline.explain.rules.batch import KNEE, SMALL_BATCH_UNDERFILLS, Shape, bend_of
from ridgeline.measure.experiments import Experiments
from ridgeline.stats.gap import layer_changes
from ridgeline.stats.roofline import Roof, against_ceilings
from ridgeline.views.answers.explain import Explainer
from ridgeline.views.answers.one_result import slowest_layers
from ridgeline.views.judged import by_cost
from ridgeline.views.sentences import BEATS_ITS_FLOOR, HAS_NO_FLOOR, word
from rows import ceiling, details, result

SEEDS = range(300)
# Each of these says how a result stands against its ceilings.
FROM_FLOORS = {"compute_bound", "memory_bound", "layer_traffic", "slow_kernel", "underfilled", "denormals"}


def causes(found):
    return {finding.cause: finding for finding in diagnose(found)}


def invented(seed, ceilings):
    """An int8 result of any intensity and efficiency, placed as the coordinator would. Its mean is not its median."""
    draw = random.Random(seed)
    latency_ms, macs, weights = 10 ** draw.uniform(-1, 2), int(10 ** draw.uniform(5, 9)), int(10 ** draw.uniform(4, 8))
    row = result(latency_ms, precision="int8", macs=macs, weight_bytes=weights)
    row = replace(row, calls_per_s=row.calls_per_s * draw.uniform(0.8, 1))
    in_product = draw.random()
    layers = [("Conv", latency_ms * in_product, {"macs": macs, "bytes": weights, "precision": "int8"})]
    moved = {"macs": 0, "bytes": int(latency_ms * 10 ** draw.uniform(5, 7.5))}
    layers += [("Add", latency_ms * (1 - in_product) / 4, moved)] * 4
    return details(against_ceilings(row, Roof(ceilings, "cpu")), ceilings, layers, denormals=draw.random() < 0.3)


# Floors


def test_a_convolution_is_not_blamed_on_its_memory_floor_alone():
    layers = [("Convolution", 182, {"macs": 10**10, "bytes": 56_000_000, "precision": "int8"})]
    row = result(190, precision="int8", macs=10**10, weight_bytes=25_000_000)
    found = details(row, [row for row in CPU if row.precision != "int8"], layers)
    assert {cause: word(finding).evidence for cause, finding in causes(found).items()} == {
        "unexplained": {"missing": "ceilings"}
    }
    assert [bar.floor for bar in slowest_layers(found, "it").bars] == [None]


def test_a_kernel_that_is_slower_than_fp32s_needs_no_ceiling_of_its_own():
    slow = replace(PLANTED["no_fast_path"], ceilings=[row for row in CPU if row.precision != "int8"])
    assert "no_fast_path" in causes(slow)


@pytest.mark.parametrize("lacking", ["compute", "memory"])
def test_nothing_rests_on_a_floor_that_lacks_a_ceiling(lacking):
    for seed in SEEDS:
        found = invented(seed, [row for row in CPU if row.kind != lacking])
        parts = break_down(found)
        assert (found.result.ceiling_share, found.costs[0].floor_ms) == (None, 0), seed
        assert parts.compute == parts.memory == parts.layer_traffic == 0, seed
        # A layer that does no arithmetic needs no ceiling for it.
        blamed = [word(finding) for cause, finding in causes(found).items() if cause in FROM_FLOORS]
        assert all(lacking == "compute" and "Add" in finding.summary for finding in blamed), seed


def test_a_layer_on_the_host_has_no_floor_from_the_device():
    found = details(result(9, **WORK), CPU, [("MatMul", 9, PRODUCT | {"on_host": True})])
    assert found.costs[0].floor_ms == 0


@pytest.mark.parametrize("recalibrated", [1, 1.5])
def test_a_result_has_one_share_of_its_roof(recalibrated):
    seen = set()
    for seed in SEEDS:
        found = invented(seed, CPU)
        found = replace(found, ceilings=[replace(row, value=row.value * recalibrated) for row in CPU])
        share, bound = found.result.ceiling_share, found.result.bound
        assert found.share(getattr(break_down(found), bound)) == pytest.approx(min(share, 1)), seed
        for cause, finding in causes(found).items():
            evidence = word(finding).evidence
            if cause in ("compute_bound", "memory_bound"):
                assert (cause, evidence["share"]) == (f"{bound}_bound", pytest.approx(share)), seed
            assert evidence.get("ceiling_share", share) == pytest.approx(share), seed
            seen.add(cause)
    assert seen >= {"compute_bound", "memory_bound", "layer_traffic"}


def test_traffic_that_a_layer_cannot_have_had_explains_nothing():
    fused = [replace(layer, bytes=10 * layer.bytes) for layer in PLANTED["layer_traffic"].layers]
    assert break_down(replace(PLANTED["layer_traffic"], layers=fused)).layer_traffic == 0


@pytest.mark.parametrize(("time_ms", "beaten"), [(4, True), (8, False)])
def test_a_layer_that_beats_its_floor_is_remarked_on(time_ms, beaten, capsys):
    found = details(result(12, **WORK), CPU, [("Conv", time_ms, PRODUCT)])
    chart = slowest_layers(found, "it")
    assert (BEATS_ITS_FLOOR in chart.notes, chart.bars[0].floor is None) == (beaten, beaten)
    print_call_times(lab_of(found, ceilings=CPU).explain(found.result).call, verbose=True)
    assert ("Winograd" in capsys.readouterr().out) == beaten


def test_a_few_slow_calls_are_a_part_of_their_own_and_no_layers_fault(capsys):
    row = replace(result(7, **WORK), calls_per_s=25)
    found = details(against_ceilings(row, Roof(CPU, "cpu")), CPU, [("Conv", 9, PRODUCT)])
    parts = break_down(found)
    assert (parts.slow_calls, found.costs[0].time_ms) == (pytest.approx(33), pytest.approx(7))
    assert found.share(parts.compute) == pytest.approx(found.result.ceiling_share)
    (said,) = causes(found)["unexplained"].facts
    assert sum(said.figures[name] for name in ("ceiling_share", "slow_share", "share")) == pytest.approx(1, abs=0.01)
    print_call_times(lab_of(found, ceilings=CPU).explain(found.result).call, verbose=True)
    assert {"40.0", "7.00"} <= set(capsys.readouterr().out.partition("where it goes")[0].split())


def test_a_call_with_only_doubtful_ceilings_says_that_it_has_no_floor(capsys):
    busy = [replace(row, under_load=True) for row in CPU]
    found = details(result(7, **WORK), busy)
    print_call_times(lab_of(found, ceilings=busy).explain(found.result).call, verbose=True)
    assert HAS_NO_FLOOR in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("op", "variant"),
    [("MaxPool", "NhwcMaxPool"), ("Gelu", "BiasGelu"), ("LayerNormalization", "SkipLayerNormalization")],
)
def test_an_operator_under_another_name_adds_no_time(op, variant):
    changes = layer_changes(*(details(result(5), CPU, [(name, 5, {})]) for name in (op, variant)))
    assert [(change.name, change.base_ms, change.time_ms) for change in changes] == [(op, 5, 5)]


# Status


def after_its_experiment(found, cause, gain, spread=0.01):
    """The finding, once the changed copy has turned out `gain` times as fast."""
    finding, same = causes(found)[cause], found.result
    change = {finding.experiment.setting: finding.experiment.value}
    batches = change.get("batch", 1)
    options = {} if change.keys() <= vars(same).keys() else {"options": change}
    changed = result(same.latency_ms * batches / gain, spread=spread, **options or change)
    before = details(result(same.latency_ms, spread=spread, precision=same.precision))
    return finding, confirmation.tested(finding, same=before, changed=details(changed), target=None)


@pytest.mark.parametrize(
    ("fp32_gain", "certainty"), [(1, Certainty.CONFIRMED), (2, Certainty.CONFIRMED), (0.5, Certainty.RULED_OUT)]
)
def test_no_fast_path_is_ruled_out_only_if_the_lower_precision_gains(fp32_gain, certainty):
    ceilings = [ceiling("compute", 112), ceiling("compute", 110, precision="int8"), ceiling("memory", 25)]
    derived = details(result(7, **WORK, precision="int8", settings={"precision": "int8"}), ceilings)
    assert after_its_experiment(derived, "no_fast_path", fp32_gain)[1].certainty == certainty


@pytest.mark.parametrize(("gain", "certainty"), [(1, Certainty.RULED_OUT), (0.3, Certainty.CONFIRMED)])
def test_waking_is_confirmed_only_if_gaps_slow_a_call(gain, certainty):
    assert after_its_experiment(PLANTED["wake_up"], "wake_up", gain)[1].certainty == certainty


def test_conversions_that_were_timed_are_not_ruled_out_by_a_gain():
    row = result(10, **WORK, precision="int8", settings={"precision": "int8"})
    found = details(row, CPU, [("QuantizeLinear", 4, {}), ("QLinearConv", 6, PRODUCT | {"precision": "int8"})])
    before, after = after_its_experiment(found, "conversion_overhead", 0.5)
    assert (after.certainty, after.facts[0], after.advice) == (Certainty.SUSPECTED, before.facts[0], before.advice)
    assert after_its_experiment(found, "conversion_overhead", 2)[1].certainty == Certainty.CONFIRMED


@pytest.mark.parametrize(("gain", "certainty"), [(1.4, Certainty.SUSPECTED), (2.5, Certainty.RULED_OUT)])
def test_a_ceiling_is_ruled_out_only_by_a_gain_that_it_has_no_room_for(gain, certainty):
    found = details(result(12, **WORK), CPU)
    assert 1.4 < 1 / found.ceiling_share < 2.5
    assert after_its_experiment(found, "compute_bound", gain)[1].certainty == certainty


@pytest.mark.parametrize(("spread", "certainty"), [(0.01, Certainty.RULED_OUT), (0.4, Certainty.SUSPECTED)])
def test_no_fast_path_never_heads_a_sweep_in_which_int8_is_the_faster(spread, certainty):
    ceilings = [ceiling("compute", 112), ceiling("compute", 110, precision="int8"), ceiling("memory", 25)]
    int8 = result(7, **WORK, spread=spread, precision="int8", settings={"precision": "int8"})
    lab = lab_of(result(10, **WORK, spread=spread), int8, ceilings=ceilings)
    *others, last = lab.explain().findings
    assert (last.cause, last.status) == ("no_fast_path", certainty)
    assert last.evidence["experiment_ratio"] == pytest.approx(0.7)
    # Nor does a gain that the compute ceiling cannot give confirm that arithmetic binds.
    assert others and Certainty.CONFIRMED not in [finding.status for finding in others]


def can_be_ruled_out(cause):
    experiment = causes(PLANTED[cause])[cause].experiment
    return experiment and (experiment.helps or experiment.allowed_gain < 2)


@pytest.mark.parametrize("cause", list(filter(can_be_ruled_out, PLANTED)))
def test_a_cause_that_is_ruled_out_is_neither_claimed_nor_acted_on(cause):
    outcomes = [after_its_experiment(PLANTED[cause], cause, gain) for gain in (0.3, 1, 3)]
    assert {after.certainty for _, after in outcomes} == {Certainty.CONFIRMED, Certainty.RULED_OUT}
    for before, after in outcomes:
        is_ruled_out = after.certainty == Certainty.RULED_OUT
        assert word(after).evidence.items() >= word(before).evidence.items()
        assert any(fact.wording and fact in after.facts for fact in before.facts) != is_ruled_out
        if is_ruled_out:
            assert after.advice != before.advice
            assert not after.advice.proposal or not after.tried_in_vain


@pytest.mark.parametrize(
    ("setting", "base", "changed"),
    [
        ("io", ON_GPU, ON_GPU | {"io": "device"}),
        ("flush_denormals", {"options": {"flush_denormals": "0"}}, {"options": {"flush_denormals": "1"}}),
        ("idle_ms", {"idle_ms": 100}, {}),
        ("offered_rate", {"offered_rate": 10, "arrivals": "poisson"}, {"offered_rate": 1, "arrivals": "poisson"}),
    ],
)
@pytest.mark.parametrize(
    ("gain", "spread", "other", "is_ruled_out"),
    [(1, 0.01, {}, True), (1.12, 0.04, {}, False), (1, 0.01, {"threads": 7}, False)],
)
def test_a_setting_that_did_not_gain_is_ruled_out_or_left_open(
    setting, base, changed, gain, spread, other, is_ruled_out
):
    first, second = result(10, spread=spread, **base), result(10 / gain, spread=spread, **changed | other)
    (finding,) = contrast(details(first), details(second), setting)
    assert (finding.certainty == Certainty.RULED_OUT, finding.kind == Kind.OPEN) == (is_ruled_out, not is_ruled_out)


# Curves


def curve(rates, spread=0.01, **fields):
    return [result(1e3 * 4**place / rate, 4**place, spread=spread, **fields) for place, rate in enumerate(rates)]


@pytest.mark.parametrize(
    ("rates", "shape", "fall"),
    [
        ([948e3, 369e3, 284e3], Shape.FALLS, (1, 16)),
        ([200e3, 948e3, 369e3, 284e3], Shape.FALLS, (4, 64)),
        ([50, 92, 100, 85], Shape.FALLS, (16, 64)),
        ([100, 50, 102], Shape.DIPS, (1, 4)),
        ([100, 200, 195], Shape.KNEE, None),
        ([100, 50, 300], Shape.RISING, None),
    ],
)
def test_a_curve_that_falls_is_said_to_fall(rates, shape, fall):
    lab = lab_of(*curve(rates))
    (finding,) = [each for each in Explainer(Experiments(lab), lab.rows).findings_of_all() if each.pair]
    said = finding.facts[0].figures
    assert (said["shape"], said["fall"] and (said["fall"].high.batch, said["fall"].low.batch)) == (shape, fall)
    (plot,) = [chart for chart in lab.report().sections[0].charts if chart.subject.startswith("By batch")]
    assert (shape in plot.title) == (shape != Shape.KNEE)


def test_a_sure_fall_is_told_though_the_rise_before_it_is_not_settled():
    lab = lab_of(*curve([100, 120, 40], spread=0.15))
    pairs = [(each.kind, each.evidence["batch"]) for each in lab.explain().findings if "batch" in each.evidence]
    assert set(pairs) == {(Kind.OPEN, (1, 4)), (Kind.CAUSE, (4, 16))}


def test_any_curve_has_the_shape_of_its_figures():
    seen = set()
    for seed in SEEDS:
        draw = random.Random(seed)
        rates = [draw.choice([30, 60, 95, 100, 103]) for _ in range(draw.randint(2, 5))]
        rows = curve(rates, draw.choice([0.01, 0.01, 0.2]))
        bend = bend_of([details(row) for row in rows])
        later = rates[rows.index(bend.at) :]
        seen.add(bend.shape)
        match bend.shape:
            case Shape.KNEE | Shape.LEVEL:
                assert min(later) >= KNEE * max(rates), seed
            case Shape.RISING:
                assert rates[-1] > max(rates[:-1]), seed
            case Shape.FALLS:
                assert rates[-1] < KNEE * max(rates), seed
            case Shape.DIPS:
                assert min(later) < KNEE * max(rates) and rates[-1] > min(later), seed
    assert seen == set(Shape)


def test_a_fall_does_not_confirm_that_arithmetic_binds():
    rows = [result(7, **WORK), result(7 * 4 * 3, 4, **WORK | {"macs": 4 * WORK["macs"]})]
    (finding,) = contrast(*(details(row, CPU) for row in rows), "batch")
    assert (finding.cause, finding.advice.proposal.value) == ("unexplained", 1)


@pytest.mark.parametrize(("precision", "is_said"), [("fp32", True), ("int8", False)])
def test_a_gain_that_may_be_another_settings_shows_no_underfilling(precision, is_said):
    (finding,) = contrast(details(result(10)), details(result(20, 16, precision=precision)), "batch")
    assert (SMALL_BATCH_UNDERFILLS.of(small=1) in finding.facts) == is_said


# Advice


def advice_on(lab, subject, *proposals, verdict=None):
    """What becomes of remedies with these proposals, in a finding about `subject`."""
    experiments = Experiments(lab)
    remedies = [Advice("As proposed.", proposal) for proposal in proposals]
    finding = Finding(UNEXPLAINED, [], remedies, Impact(Severity.NOTE), result_ids=(subject.result_id,))
    (checked,) = advised([finding], [verdict or experiments.verdict(lab.rows, Limits())], experiments.details_of)
    return checked.advice


def test_advice_on_one_result_names_the_rival_that_is_not_settled():
    lab = lab_of(result(10, spread=0.5, **WORK), result(41, 4, spread=0.5, **WORK), ceilings=CPU)
    assert advice_on(lab, lab.rows[0], Proposal(Step.MORE, "batch")) == NOT_SETTLED.of(
        name="batch", value=4, is_log=False
    )


def test_advice_against_a_larger_batch_gives_the_last_step():
    lab = lab_of(*curve([100, 108]))
    advice = advice_on(lab, lab.rows[1], Proposal(Step.MORE, "batch"))
    assert advice == BATCH_GAINED_LITTLE.of(small=1, large=4, gain=pytest.approx(1.08))


def test_a_remedy_that_lost_gives_way_to_the_next_and_one_that_won_does_not():
    remedies = Proposal(Step.MORE, "batch"), Proposal(Step.OTHER, "runtime")
    lost, won = lab_of(*curve([100, 50])), lab_of(*curve([100, 200]))
    assert advice_on(lost, lost.rows[0], *remedies).proposal == remedies[1]
    assert advice_on(won, won.rows[0], *remedies) == replace(USE_THE_BEST, proposal=Proposal(Step.USE, "batch", 4))


# Lossy variants

SCORED = {"fills": {"x": "file"}, "scored_samples": 500}


@pytest.mark.parametrize(
    ("latency_ms", "scores", "loss"),
    [
        (5, SCORED | {"top1_agreement": 0.8}, Loss.LOSES_QUALITY),
        (5, {"output_error": 0.01}, Loss.NOT_SCORED),
        (9.6, SCORED | {"cosine": 0.999}, Loss.NOT_WORTH_ITS_LOSS),
    ],
)
def test_advice_gives_the_verdicts_reason_for_passing_over_a_precision(latency_ms, scores, loss):
    lab = lab_of(result(10, **SCORED), result(latency_ms, precision="int8", **scores))
    advice = advice_on(lab, lab.rows[0], Proposal(Step.TRY, "precision", "int8"))
    assert (advice.proposal.value, advice.figures["loss"]) == ("fp32", loss)


def test_a_report_without_limits_says_of_nothing_that_it_misses_one():
    rows = [*curve([100, 200], **SCORED), *curve([200, 400], precision="int8", top1_agreement=0.8, **SCORED)]
    section = lab_of(*rows).report().sections[0]
    said = repr([section.charts, section.table]).lower()
    assert "passed over" in said and "miss" not in said


# By cost, under a rate


@pytest.mark.parametrize(
    ("fields", "standing", "loss"),
    [
        ({"latency_ms": 12, "batch": 2}, "no cheaper", Loss.NO_CHEAPER),
        ({"latency_ms": 60, "batch": 32}, "misses a limit", Loss.MISSES_LIMITS),
        # Its call is quick enough, but its batch fills too slowly.
        ({"latency_ms": 45, "batch": 64}, "misses a limit", Loss.MISSES_LIMITS),
        ({"latency_ms": 4, "batch": 2, "peak_memory_mb": 900}, "misses a limit", Loss.MISSES_LIMITS),
        ({"latency_ms": 4, "batch": 2, "peak_memory_mb": None}, "misses a limit", Loss.UNKNOWN_FIGURE),
    ],
)
def test_only_a_row_that_meets_the_limits_is_no_cheaper(fields, standing, loss):
    rows = [result(5, peak_memory_mb=100), result(**{"peak_memory_mb": 100} | fields)]
    rows = [replace(row, cost_per_million=cost_per_million(Price(1), row.samples_per_s, None)) for row in rows]
    lab, limits = lab_of(*rows, prices={"cpu": Price(1)}), {"rate": 600, "max_latency_ms": 50, "max_memory_mb": 500}
    table = lab.report(by="cost", **limits).sections[0].table
    assert [row.cells[1].text for row in table.rows] == ["the choice", standing]

    verdict = by_cost(Experiments(lab), rows, Limits(**limits))
    assert (
        advice_on(lab, rows[0], Proposal(Step.USE, "batch", fields["batch"]), verdict=verdict).figures["loss"] == loss
    )
