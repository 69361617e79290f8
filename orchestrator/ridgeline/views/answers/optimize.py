"""What an optimization found on each device: its ladder of steps, and the build that it hands over."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ridgeline.core.errors import RidgelineError
from ridgeline.core.limits import Limits
from ridgeline.core.metrics import COST, LATENCY, THROUGHPUT
from ridgeline.core.records import Result
from ridgeline.core.text import capital, number
from ridgeline.core.values import distinct
from ridgeline.decide.choice import Reading, assess, unmet
from ridgeline.decide.deciding import decide
from ridgeline.decide.judging import judging
from ridgeline.decide.ladder import (
    OWN_AIMS,
    Fate,
    Judge,
    Ladder,
    Rung,
    is_lossy,
    ladders_in,
    quality_readings,
    without_quality,
)
from ridgeline.decide.remarks import Doubt
from ridgeline.measure.base_lab import BaseLab
from ridgeline.stats.compare import group, speed
from ridgeline.stats.statistics import Estimate
from ridgeline.views import figures, labels
from ridgeline.views.choices import miss_clauses, word, word_cost, word_limits_met, word_miss
from ridgeline.views.table import Cell, Column, Table, words
from ridgeline_agents.protocol.enums import Status
from ridgeline_agents.protocol.settings import parts_of

AIMS = {"throughput": THROUGHPUT, "latency": LATENCY, "cost": COST}
NAMED_AXES = ("precision", "batch", "streams", "threads")
# For each word of `rewrite` and `requests`.
CHANGES = {
    "outputs": "only the outputs asked for",
    "weights": "listed weights made constant",
    "positions": "only the needed positions",
    "fusion": "fused attention",
    "sorted": "sorted by length",
    "uint8": "uint8 pictures",
    "jpeg": "JPEGs decoded small",
}
# For a step that was not tried. Any other goes by its name.
STEPS = {
    "precision": "lower precision",
    "runtime": "other runtimes",
    "batch": "batching",
    "int8_recipes": "other int8 recipes",
    "float_layers": "int8 with layers in float",
    "cuda_graph": "CUDA graphs",
    "options": "the runtime's options",
    "pytorch": "PyTorch",
    "attention": "flash attention and the cache's type",
    "prompt_batch": "the prompt's batch",
    "threads": "threads and streams",
    **CHANGES,
}
REASONS = {
    Fate.NO_GAIN: "too little gain",
    Fate.UNSURE: "its gain is not sure",
    Fate.BEATEN: "the one that was kept gained more",
    Fate.UNDONE_FOR_LIMIT: "undone, since it missed a limit when measured afresh",
    Fate.UNDONE_FOR_SPEED: "undone, since no gain was sure when measured afresh",
    Fate.NO_SAMPLES: "not tried, without 8 or more real samples from --input",
    Fate.LITTLE_TO_GAIN: "not tried, with too little left to gain",
    Fate.OUT_OF_TIME: "not tried, within the --time-limit",
}
REASON_CHARS = 160
# As a share of the model's own time.
NOTABLE_PREPARING = 0.05


@dataclass(frozen=True, kw_only=True)
class TriedStep:
    """One change. `gain` is its speed over the build before it, on the samples that chose."""

    name: str
    gain: float | None
    gain_low: float | None
    gain_high: float | None
    kept: bool
    # Why it was not kept. For one that was, what it is a gain in, if that is not the aim.
    reason: str | None
    result_id: str | None


@dataclass(frozen=True, kw_only=True)
class Build:
    """The fastest on one device that is still right. `speedup` is over `baseline`, the model as given."""

    machine: str | None
    device: str | None
    result: Result
    baseline: Result
    speedup: Estimate | None
    steps: list[TriedStep]
    # It runs, and meets the limits.
    fits: bool
    # Whether its figures are from the last measurement. Until then they are the search's own.
    finished: bool
    # The total, then its quality, its limits and how far it is from the ceiling.
    summary: list[str]
    table: Table
    folder: Path | None = None

    @property
    def title(self) -> str:
        return f"{labels.model_title(self.result)}: {labels.device_label(self.result)}"

    @property
    def lost(self) -> list[str]:
        """A sentence for each reason, with the steps that it kept out."""
        return _by_reason([step for step in self.steps if step.result_id and not step.kept])


def _by_reason(steps: Sequence[TriedStep]) -> list[str]:
    sentences = []
    for reason, alike in group(steps, lambda step: step.reason).items():
        names = [f"{step.name} ({number(step.gain)}x)" if step.gain else step.name for step in alike]
        sentences.append(f"{capital(reason or '')}: {'; '.join(distinct(names))}.")
    return sentences


@dataclass(frozen=True)
class Optimization:
    """A build for each device, the best first. `sweep` names the sweep that holds every trial."""

    sweep: str
    builds: list[Build] = field(default_factory=list)


def _name(new: Result, old: Result) -> str:
    """By what it changes."""
    was = old.settings
    changed = {name: value for name, value in new.settings.items() if value != was.get(name)}
    said = [labels.setting_label(changed[name], name) for name in NAMED_AXES if name in changed]
    if changed.get("quantize"):
        said = [str(new.precision), *parts_of(changed["quantize"])]
    for axis in ("rewrite", "requests"):
        said += [CHANGES[word] for word in parts_of(changed.get(axis)) if word not in parts_of(was.get(axis))]
    said += [f"{key}={value}" for key, value in changed.get("options", {}).items() if was["options"].get(key) != value]
    if changed.keys().isdisjoint(("runtime", "provider", "python")):
        return ", ".join(said)
    runtime = " ".join(filter(None, [new.runtime, new.provider]))
    return f"{', '.join(said)} on {runtime}" if said else runtime


def _gain_cell(step: TriedStep) -> Cell:
    if step.gain is None:
        return Cell()
    gain = figures.times(Estimate(step.gain, step.gain_low, step.gain_high))
    return Cell(f"{gain} {step.reason}" if step.reason else gain, step.gain)


def _quality_miss(result: Result, limits: Limits) -> str:
    if result.status != Status.OK:
        return "its outputs are wrong" if result.status == Status.WRONG_OUTPUT else "it failed"
    misses = [word_miss(miss, result, with_flag=False) for miss in unmet(quality_readings(result, limits))]
    return misses[0] if misses else "its answers could not be scored"


class _Wording:
    def __init__(self, lab: BaseLab, ladder: Ladder, results: Mapping[str, Result], by: str, limits: Limits) -> None:
        self._ladder, self._results, self._limits = ladder, results, limits
        self._baseline, self._build = (results[key] for key in ladder.baseline_and_build)
        trials = lab.trials(list(ladder.baseline_and_build), raw=limits.needs_each_call)
        self._judge = Judge(by=by, limits=limits, given=self._baseline.settings, trials=trials)
        self._before, self._after = (
            assess(result, [trial for trial in trials if trial.result_id == result.result_id], without_quality(limits))
            for result in (self._baseline, self._build)
        )

    @property
    def _quality_unmet(self) -> list[Reading]:
        """Of the limits that were given. An exact build may miss one too, or lack its figure."""
        return unmet(quality_readings(self._build, self._limits)) if self._limits.has_quality_limit else []

    def _reason(self, rung: Rung, result: Result | None) -> str | None:
        if rung.fate == Fate.KEPT:
            return f"in {OWN_AIMS[rung.aim].title}" if rung.aim else None
        if rung.fate == Fate.NO_GAIN and rung.gain and rung.gain.value < 1:
            return "no faster"
        if rung.fate == Fate.UNDONE_FOR_QUALITY:
            fresh = [self._results[key] for key in self._ladder.fresh_ids if key in self._results]
            lossy = [each for each in fresh if is_lossy(each.settings, self._baseline.settings)][-1]
            return f"undone, since on the held-out samples {_quality_miss(lossy, self._limits)}"
        if result is None or rung.fate in REASONS:
            return REASONS.get(rung.fate or Fate.OUT_OF_TIME)
        if rung.fate == Fate.LOSES_QUALITY:
            return _quality_miss(result, self._limits)
        if rung.fate == Fate.MISSES_LIMIT:
            return next(iter(miss_clauses(assess(result, [], without_quality(self._limits)))), "it misses a limit")
        if result.status == Status.UNSUPPORTED:
            return "it does not apply here"
        return f"it failed ({textwrap.shorten(result.reason or result.status, REASON_CHARS, placeholder=' ...')})"

    def _untried_name(self, untried: Rung) -> str:
        name = STEPS.get(untried.step, untried.step)
        is_begun = any(rung.step == untried.step and rung.result_id for rung in self._ladder.rungs)
        return f"{name} (in part)" if is_begun else name

    def _step(self, rung: Rung) -> TriedStep:
        result, gain = self._results.get(rung.result_id or ""), rung.gain
        against = self._results.get(rung.against_id, self._baseline)
        return TriedStep(
            name=_name(result, against) if result else self._untried_name(rung),
            gain=gain.value if gain else None,
            gain_low=gain.low if gain else None,
            gain_high=gain.high if gain else None,
            kept=rung.fate == Fate.KEPT,
            reason=self._reason(rung, result),
            result_id=rung.result_id,
        )

    def _table(self, steps: Sequence[TriedStep]) -> Table:
        kept = [step for step in steps if step.kept]
        first = self._results[self._ladder.first_id]
        start = f"as given: {labels.describe(first, ['runtime', 'provider', 'precision', 'batch', 'threads'])}"
        gains = Column("gain (95% interval)", [Cell(), *map(_gain_cell, kept)], is_figure=True)
        return Table([words("step", [start, *(step.name for step in kept)]), gains])

    def _total(self, speedup: Estimate | None) -> str:
        build, metric = self._build, self._judge.metric(self._before)
        if build.status != Status.OK:
            return f"No build runs here: {build.reason or build.status}"
        name = judging(build).latency_name if metric is LATENCY else judging(build).throughput_name
        ours, theirs = (
            each.latency_ms if metric is LATENCY else each.throughput for each in (self._after, self._before)
        )
        name = f"modelled {name}" if metric is LATENCY and self._after.modelled else name
        figure = f"{name} {number(ours)} {labels.unit_of(metric, build)}"
        had_time = all(rung.fate != Fate.OUT_OF_TIME for rung in self._ladder.rungs)
        if build is self._baseline and self._ladder.chosen_id and self._after.fits and had_time:
            return f"The model as given is the fastest that is still right: {figure}."
        if build is self._baseline:
            return f"No step has been kept, so this is the model as given: {figure}."
        if speedup is None:
            return f"The model as given does not run here. This build has {figure}."
        when = "Measured afresh" if self._ladder.chosen_id else "So far"
        return f"{when}, it is {figures.times(speedup)} as fast as given: {figure}, from {number(theirs)}."

    def _quality(self) -> str:
        build = self._build
        if not is_lossy(build.settings, self._baseline.settings):
            error = "" if build.output_error is None else f" (relative error {figures.error(build.output_error)})"
            return "" if build is self._baseline else f"Every step is exact{error}."
        scores = figures.quality(build, against_fp32=True)
        if not scores or self._limits.max_error is not None:
            scores.append(f"relative error {figures.error(build.output_error)} on the few that are checked")
        count = f"{build.scored_samples:,.0f} " if build.scored_samples else ""
        kind = f"{build.kind.sample}s"
        samples = f"{count}held-out {kind}" if self._ladder.chosen_id else f"the {count}{kind} that chose it"
        is_close = any(reading.is_close for reading in quality_readings(build, self._limits))
        return f"On {samples}: {', '.join(scores)}." + " More samples are needed to be sure of the limit." * is_close

    def _doubts(self) -> list[str]:
        """Of its verdict's doubts, only other work. The gain has its interval, and each limit its own sentence."""
        both = [self._build] if self._build is self._baseline else [self._baseline, self._build]
        verdict = decide(both, self._judge.trials, self._limits)
        doubts = [doubt for doubt in verdict.doubts if doubt.kind == Doubt.OTHER_WORK]
        return [f"These figures are not sure: {word(doubt)}." for doubt in doubts]

    def _besides(self) -> list[str]:
        build, baseline, said = self._build, self._baseline, self._doubts()
        said += [f"It misses a limit: {clause}." for clause in miss_clauses(self._after)]
        for miss in self._quality_unmet:
            lead = f"{miss.limit.flag} was not applied" if miss.value is None else "It misses a limit"
            said.append(f"{lead}: {word_miss(miss, build, with_flag=False)}.")
        said += [f"{capital(clause)}." for clause in word_limits_met(self._after, self._limits) if self._after.fits]
        if build.ttft_ms:
            before = f", from {number(baseline.ttft_ms)}" if build is not baseline else ""
            said.append(f"The first token takes {number(build.ttft_ms)} ms{before}.")
        if build.ceiling_share:
            said.append(f"It reaches {build.ceiling_share:.0%} of the device's ceiling on {build.bound}.")
        if (build.preprocess_ms or 0) * (build.samples_per_s or 0) > NOTABLE_PREPARING * 1e3:
            where = f"on one core of {build.preprocess_machine}"
            said.append(f"Preparing a request takes {number(build.preprocess_ms)} ms more, {where}.")
        if build.cost_per_million:
            said.append(f"It costs {word_cost(build)}.")
        elif self._judge.by == "cost":
            said.append("Its cost is not known. Give its machine one with `ridgeline price`.")
        return said

    def build(self) -> Build:
        build, ladder = self._build, self._ladder
        speedup = Estimate(1.0, 1.0, 1.0) if build is self._baseline else self._judge.gain(self._after, self._before)
        steps = [self._step(rung) for rung in ladder.rungs if rung.fate]
        summary = [self._total(speedup), *([self._quality(), *self._besides()] if build.status == Status.OK else [])]
        summary += _by_reason([step for step in steps if not step.result_id])
        if not ladder.chosen_id:
            summary.append("The search has not ended, so these figures are its own, and may flatter the build.")
        return Build(
            machine=build.machine,
            device=build.device,
            result=build,
            baseline=self._baseline,
            speedup=speedup if build.status == Status.OK else None,
            steps=steps,
            fits=self._after.fits and all(miss.value is None for miss in self._quality_unmet),
            finished=bool(ladder.chosen_id),
            summary=list(filter(None, summary)),
            table=self._table(steps),
        )


def _place(build: Build, by: str) -> tuple[bool, float]:
    """The lowest comes first."""
    figure = speed(build.result, AIMS[by])
    return not build.fits, -figure.value if figure else 0


def builds_in(lab: BaseLab, results: Sequence[Result]) -> list[Build]:
    """Of the optimizations among these results. In each, those that fit come first, by the aim."""
    builds = []
    for sweep_id, own in group(results, lambda result: result.sweep_id).items():
        by_id = {result.result_id: result for result in own}
        # One whose best build is being tried again, after a crash, has no figures meanwhile.
        ladders = [ladder for ladder in ladders_in(own) if {ladder.best_id, *ladder.baseline_and_build} <= by_id.keys()]
        if ladders and (spec := lab.submission(sweep_id).spec).optimize:
            found = [_Wording(lab, ladder, by_id, spec.optimize, spec.limits).build() for ladder in ladders]
            builds += sorted(found, key=partial(_place, by=spec.optimize))
    return builds


def optimization(lab: BaseLab, sweep: str | None) -> Optimization:
    status = lab.status(sweep)
    if not lab.submission(status.id).spec.optimize:
        raise RidgelineError(f"{status.name} is not an optimization. For its best result, use `recommend`.")
    return Optimization(status.name, builds_in(lab, lab.results(status.id)))
