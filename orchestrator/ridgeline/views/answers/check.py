"""The release gate: is a model, or the software under it, worse than in a baseline?"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ridgeline.core.errors import RidgelineError
from ridgeline.core.metrics import METRICS
from ridgeline.core.records import Result
from ridgeline.core.text import capital, counted, number
from ridgeline.decide.choice import Reading
from ridgeline.decide.outputs import IF_INTENDED, OutputComparison, Outputs, Quality
from ridgeline.decide.regression import Change, Judgement, Reason, SetupChange, Speed, gravest
from ridgeline.decide.remarks import CheckStatus
from ridgeline.formats.sources import model_name
from ridgeline.measure.experiments import Experiments
from ridgeline.measure.experiments.checking import Given, check_against
from ridgeline.stats.statistics import Estimate
from ridgeline.views import labels, pages
from ridgeline.views.choices import word, word_miss
from ridgeline.views.figures import error, times
from ridgeline.views.labels import Names
from ridgeline.views.table import Cell, Column, Table, metric_column, ratio_column, words

# In percent.
LEAST_THRESHOLD, MOST_THRESHOLD = 0.1, 1000
MOST_ROUNDS = 1000
# A shared machine's speed drifts by less than this factor.
MACHINE_CHANGED = 1.25
# The figures that the usual limits are on, from the best measure of quality to the roughest.
SCORES = ("accuracy_drop", "wer_rise", "kl_divergence", "rank_agreement", "cosine", "top1_agreement")


@dataclass(frozen=True, kw_only=True)
class WordedJudgement:
    """A judgement as it is shown. The fields are those of `check --json`."""

    verdict: CheckStatus
    # The model, the device and the settings.
    point: str
    reason: str
    baseline_id: str
    result_id: str | None
    slowdown: Estimate | None
    machine: Estimate | None
    changes: list[str]
    # The result of the baseline's own replay, if the verdict rests on that.
    twin_id: str | None
    # The relative L2 error from the baseline's outputs, where they were compared.
    output_distance: float | None
    # For generation, where `slowdown` is that of the time between tokens.
    first_token_slowdown: Estimate | None = None
    # The real samples whose answers were compared with the baseline's; for generation, the tokens.
    compared_samples: int | None = None
    accuracy: float | None = None
    baseline_accuracy: float | None = None
    agreement: float | None = None
    cosine: float | None = None
    kl_divergence: float | None = None
    word_error_rate: float | None = None
    rank_agreement: float | None = None


@dataclass(frozen=True, kw_only=True)
class Check:
    # The gravest of its judgements.
    verdict: CheckStatus
    # The name of the replay.
    sweep: str
    # The name of the sweep that it repeats.
    baseline: str
    # The name of the model that stood in for the baseline's, if one did.
    model: str | None
    # The slowdown that counts, in percent.
    threshold: float
    # One for each successful point of the baseline.
    judgements: list[WordedJudgement]
    # What was left out of the samples and labels that were given.
    notes: list[str]
    # The gravest point's trouble, what to do about it, and any warning. `check --json` leaves this out.
    summary: list[str]
    # A row for each point. It leaves this out too.
    table: Table

    @property
    def passed(self) -> bool:
        return self.verdict == CheckStatus.PASS

    @property
    def changes(self) -> list[str]:
        """All that differs from the baseline in files, runtimes, machines and kernels."""
        return list(dict.fromkeys(change for judgement in self.judgements for change in judgement.changes))

    @property
    def tally(self) -> str:
        """Such as `1 regression, 3 pass`."""
        counts = Counter(judgement.verdict for judgement in self.judgements)
        gravest_first = [status for status in reversed(CheckStatus) if counts[status]]
        return ", ".join(f"{counts[status]} {status.replace('_', ' ')}" for status in gravest_first)

    def markdown(self) -> str:
        """For a pull request."""
        order = list(reversed(CheckStatus))
        gravest_first = sorted(self.judgements, key=lambda judgement: order.index(judgement.verdict))
        return pages.markdown("check.md", check=self, judgements=gravest_first)


def _drift(speed: Speed) -> str:
    machine = speed.machine if speed.twin and speed.slowdown and speed.slowdown.high else None
    if not machine or 1 / MACHINE_CHANGED < machine.value < MACHINE_CHANGED:
        return ""
    return (
        f"The baseline itself takes {number(machine.value)}x as long as it did: "
        "the machine has changed, or something that is not recorded."
    )


def _slowdown(speed: Speed, what: str) -> list[str]:
    """Empty if it has no interval."""
    slowdown, machine, adjusted = speed.slowdown, speed.machine, speed.adjusted
    if not slowdown or slowdown.high is None:
        return []
    if speed.twin:
        ratio = f"{slowdown.value:.3f}x as long ({slowdown.low:.3f}-{slowdown.high:.3f})"
        return [f"{what} takes {ratio} as the baseline's, which ran again beside it."]
    said = [f"{what} takes {times(slowdown)} as long as the baseline's stored times."]
    if machine and adjusted:
        said.append(f"The control takes {number(machine.value)}x as long, which leaves {times(adjusted)}.")
    return said


def _speeds(judgement: Judgement) -> list[str]:
    speed, of_token = judgement.speed, judgement.first_token
    sentences = [*_slowdown(speed, f"A {judgement.baseline.kind.call}"), word(speed.reason.of(**vars(judgement)))]
    if of_token and of_token.slowdown:
        sentences.append(f"The first token takes {times(of_token.slowdown)} as long.")
        if of_token.reason != speed.reason:
            sentences.append(of_token.reason.wording)
    return [*sentences, _drift(speed)]


def _so_many(count: int, total: int, noun: str = "sample") -> str:
    if count < total:
        return f"{count:,} of the {counted(total, noun)}"
    return f"{'all ' if count > 1 else ''}{counted(count, noun)}"


def _scores(quality: Quality) -> list[str]:
    scores, said = quality.scores, []
    if scores.accuracy is not None:
        said.append(f"its accuracy is {scores.accuracy:.1%}, against the baseline's {quality.baseline_accuracy:.1%}")
    elif scores.word_error_rate is not None:
        before = scores.word_error_rate - (scores.wer_rise or 0)
        said.append(f"its word error rate is {scores.word_error_rate:.1%}, against the baseline's {before:.1%}")
    elif scores.top1_agreement is not None:
        said.append(f"{scores.top1_agreement:.1%} of its answers are the baseline's")
    if scores.rank_agreement is not None:
        said.append(f"{scores.rank_agreement:.1%} of a query's pairs of passages keep the baseline's order")
    if scores.cosine is not None:
        said.append(f"its mean cosine to the baseline is about {scores.cosine:.4f}")
    if scores.kl_divergence is not None:
        said.append(f"its KL divergence from the baseline is about {error(scores.kl_divergence)}")
    return said


def _missed(miss: Reading, replay: Result) -> str:
    if miss.value is not None:
        return f"{capital(word_miss(miss, replay, with_flag=True))}."
    record = "a record of the baseline's answers to the same samples, which --baseline-model gives"
    needs = ", and ".join(filter(None, [miss.limit.needs, record]))
    return f"Its {miss.limit.metric.title} is unknown. {replay.unscored_reason or f'That needs {needs}.'}"


def _compared_on(judgement: Judgement) -> str:
    """Such as `all 500 samples`. Empty if nothing was compared."""
    quality, outputs, baseline = judgement.quality, judgement.outputs, judgement.baseline
    if quality.samples:
        noun = baseline.kind.sample if baseline.has_real_samples else f"made-up {baseline.kind.sample}"
        return _so_many(quality.samples, quality.total, noun)
    return _inputs(outputs, judgement.replay) if outputs and judgement.replay and outputs.distance is not None else ""


def _inputs(compared: OutputComparison, replay: Result) -> str:
    if compared.samples:
        return _so_many(*compared.samples)
    return "the first samples" if replay.has_real_samples else "made-up inputs"


def _losses(quality: Quality, replay: Result) -> list[str]:
    said = [_missed(miss, replay) for miss in quality.misses]
    if broken := quality.broken:
        had = "put there" if quality.scores.accuracy is None else "had right"
        said.append(f"Class {broken.number} loses {broken.lost:,} of the {broken.count:,} that the baseline {had}.")
    return said


def _how_far(compared: OutputComparison) -> str:
    if not compared.distance:
        return "the same as the baseline's"
    tolerance = "" if compared.tolerance == math.inf else f"; the tolerance is {compared.tolerance:g}"
    return f"about {error(compared.distance)} from the baseline's (relative L2){tolerance}"


def _outputs(judgement: Judgement, replay: Result) -> str:
    compared, found, quality = judgement.outputs, judgement.outputs_found, judgement.quality
    if not compared or not found:
        return ""
    if found == Outputs.EXPECTED_TO_DIFFER and quality.samples:
        scores = quality.scores
        lacks_labels = scores.accuracy is None and scores.wer_rise is None and scores.top1_agreement is not None
        return "--new-outputs accepts other answers. Only --labels can show if they are worse." if lacks_labels else ""
    said = word(found.of(**vars(compared), inputs=_inputs(compared, replay), how_far=_how_far(compared)))
    may_be_intended = found == Outputs.TOO_FAR and judgement.has_new_file and quality.status != CheckStatus.REGRESSION
    return f"{said} {IF_INTENDED}" if may_be_intended else said


def _about_the_file(judgement: Judgement, replay: Result) -> str:
    if judgement.has_widened:
        return f"The baseline's file is {judgement.baseline.precision}, and the new one is {replay.precision}."
    if judgement.has_lost_its_batch:
        return f"The new file is fixed at batch 1, and took batch {replay.batch} only after Ridgeline rewrote it."
    return ""


def _reason(judgement: Judgement) -> str:
    """What decided it comes first."""
    sentences = _speeds(judgement)
    if replay := judgement.replay:
        scores, losses = ", and ".join(_scores(judgement.quality)), _losses(judgement.quality, replay)
        answers = [scores and f"On {_compared_on(judgement)}, {scores}.", *losses, _outputs(judgement, replay)]
        outputs_are_news = judgement.outputs and judgement.outputs.found.status != CheckStatus.PASS
        sentences = answers + sentences if outputs_are_news or losses else sentences + answers
        sentences.insert(0, _about_the_file(judgement, replay))
    return " ".join(filter(None, sentences))


def _trouble(judgement: Judgement) -> str:
    """The part of its reason that is not in its row of the table. Empty if all is well."""
    sentences = []
    if replay := judgement.replay:
        sentences = [_about_the_file(judgement, replay), *_losses(judgement.quality, replay)]
        if judgement.outputs_found != Outputs.SAME:
            sentences.append(_outputs(judgement, replay))
    speed, reasons = judgement.speed, dict.fromkeys(judgement.reasons)
    deciding = [reason for reason in reasons if reason != Reason.AS_FAST and reason.status == judgement.verdict]
    if deciding and not speed.twin:  # the row has neither the stored times nor the control
        sentences += _slowdown(speed, f"A {judgement.baseline.kind.call}")
    sentences += [word(reason.of(**vars(judgement))) or "It is slower than --threshold allows." for reason in deciding]
    return " ".join(filter(None, [*sentences, _drift(speed)]))


def _summary(judgements: Sequence[Judgement], names: Names) -> list[str]:
    order = list(CheckStatus)
    worst = max(judgements, key=lambda judgement: (order.index(judgement.verdict), bool(_trouble(judgement))))
    said = [f"{names.of(worst.baseline)}: {_trouble(worst)}" if len(judgements) > 1 else _trouble(worst)]
    if worst.verdict != CheckStatus.PASS and worst.changes:
        said.append(f"Changed since the baseline: {'; '.join(map(_describe_change, worst.changes))}.")
    if Reason.SLOWER in worst.reasons and worst.replay:
        old = worst.speed.twin or worst.baseline
        said.append(f"Next: To see why, run `ridgeline explain {worst.replay.short_id} --vs {old.short_id}`.")
    return said if _trouble(worst) else []


def _table(judgements: Sequence[Judgement], worded: Sequence[WordedJudgement], names: Names) -> Table:
    """Its measure of quality is the best that any point has."""
    scores = [judgement.quality.scores for judgement in judgements]
    measures = [METRICS[name] for name in SCORES if any(getattr(each, name) is not None for each in scores)]
    points = words("point", [names.with_id(judgement.baseline) for judgement in judgements])
    calls = ratio_column("relative time", [each.slowdown for each in worded])
    first_tokens = ratio_column("first token", [each.first_token_slowdown for each in worded])
    errors = Column("relative error", [Cell(error(each.output_distance)) for each in worded], is_figure=True)
    quality = [metric_column(measure, scores) for measure in measures[:1]]
    inputs = words("compared on", map(_compared_on, judgements))
    verdicts = words("verdict", [each.verdict.replace("_", " ") for each in worded])
    replays = Names([judgement.replay or judgement.baseline for judgement in judgements])
    columns = [points, calls, first_tokens, errors, *quality, inputs, verdicts]
    return Table(columns, shared=replays.shared()).without_empty_columns()


def _describe_change(change: Change) -> str:
    if isinstance(change, SetupChange):
        return str(change)
    cost = f"{change.time_ms - change.base_ms:+.3g} ms a sample"
    if not change.base_kernels:
        return f"new layer {change.name}: {change.kernels} ({cost})"
    if not change.kernels:
        return f"layer {change.name} is gone ({cost})"
    return f"kernel of {change.name}: {change.base_kernels} became {change.kernels} ({cost})"


def word_judgement(judgement: Judgement, axes: Sequence[str] = ("batch",)) -> WordedJudgement:
    """`axes` are the settings that tell the baseline's points apart."""
    old, speed, quality, outputs = judgement.baseline, judgement.speed, judgement.quality, judgement.outputs
    return WordedJudgement(
        verdict=judgement.verdict,
        point=", ".join(filter(None, [old.model, labels.device_label(old), labels.describe(old, axes)])),
        reason=_reason(judgement),
        baseline_id=old.result_id,
        result_id=judgement.replay.result_id if judgement.replay else None,
        slowdown=speed.slowdown,
        machine=speed.machine,
        changes=[_describe_change(change) for change in judgement.changes],
        twin_id=speed.twin.result_id if speed.twin else None,
        output_distance=outputs.distance if outputs else None,
        first_token_slowdown=judgement.first_token.slowdown if judgement.first_token else None,
        compared_samples=quality.samples or (outputs.samples[0] if outputs and outputs.samples else None),
        accuracy=quality.scores.accuracy,
        baseline_accuracy=quality.baseline_accuracy,
        agreement=quality.scores.top1_agreement,
        cosine=quality.scores.cosine,
        kl_divergence=quality.scores.kl_divergence,
        word_error_rate=quality.scores.word_error_rate,
        rank_agreement=quality.scores.rank_agreement,
    )


def check(experiments: Experiments, baseline: str, given: Given, threshold: float, rounds: int | None) -> Check:
    """`threshold` is in percent."""
    if not LEAST_THRESHOLD <= threshold <= MOST_THRESHOLD:
        raise RidgelineError(
            f"The threshold is in percent, from {LEAST_THRESHOLD} to {MOST_THRESHOLD}; not {threshold}."
        )
    if rounds is not None and not 1 <= rounds <= MOST_ROUNDS:
        raise RidgelineError(f"The rounds must be from 1 to {MOST_ROUNDS}, not {rounds}.")
    checked = check_against(experiments, baseline, given, threshold / 100, rounds)
    results = [judgement.baseline for judgement in checked.judgements]
    axes, names = labels.varying(results) or ["batch"], Names(results)
    worded = [word_judgement(judgement, axes) for judgement in checked.judgements]
    return Check(
        verdict=gravest(judgement.verdict for judgement in checked.judgements),
        sweep=checked.sweep,
        baseline=results[0].sweep,
        model=model_name(given.model) if given.model else None,
        threshold=threshold,
        notes=checked.notes,
        judgements=worded,
        summary=_summary(checked.judgements, names),
        table=_table(checked.judgements, worded, names),
    )
