"""Examines a point of calls: checks its outputs, scores it on the real samples, and looks for why an int8 is wrong."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ridgeline_agents.checks import ReferenceRequest, saturation, verify
from ridgeline_agents.errors import JobError
from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.enums import CheckVerdict, Precision
from ridgeline_agents.protocol.measurements import AnswerRecord, Check, Examination, Layer, Scores
from ridgeline_agents.protocol.settings import QUERIES_FILE, SECONDS_FILE, Audio, Settings
from ridgeline_agents.protocol.texts import Transcripts, rank_agreement
from ridgeline_agents.runtimes.ort_options import EXACT_INT8
from ridgeline_agents.tasks import LocalJob, Made, is_onnx
from ridgeline_agents.tasks.examination import BaseExaminer, Reference, on_the_cpu
from ridgeline_agents.tasks.variants import Variant, blame_for
from ridgeline_agents.trial.requests import spread_order
from ridgeline_agents.trial.tensors import Feed, Feeder, load_outputs
from ridgeline_agents.workloads.calls import evaluation, scores
from ridgeline_agents.workloads.calls.evaluation import Evaluation, EvaluationRequest, Reading
from ridgeline_agents.workloads.calls.scores import Answers

# A run over all the samples may take this many times as long as a trial is allowed.
EVALUATION_TIMEOUTS = 12
# Without labels, a mean over more samples than these, or than the reference runs in this time, would add little.
MOST_UNLABELLED, UNLABELLED_LIMIT_S = 5000, 20.0
# Where no score rests on them, samples are run only so long, for a later `check` to compare with.
RECORD_LIMIT_S = 2.0
# Made-up samples have one size, and a few even out a model whose durations are random.
MADE_UP_CLIPS = 4


def _evaluated(reference: Reference, reading: Reading, count: int, limit_s: float | None) -> Made[Evaluation]:
    request = EvaluationRequest(model=reference.model, count=count, reading=reading, limit_s=limit_s)
    return reference.make(evaluation.EVALUATE, request, evaluation.EDITION, timeouts=EVALUATION_TIMEOUTS)


class Examiner(BaseExaminer):
    def __init__(self, local: LocalJob, variant: Variant) -> None:
        super().__init__(local, variant)
        self._planned = verify.plan_for(local.job.inputs)
        # The reference's outputs for the checked samples, once it has run.
        self._singles: list[Feed] = []

    @cached_property
    def _feeder(self) -> Feeder:
        return Feeder(self.local.locate(self.local.single_inputs))

    @property
    def _seen_in_calibration(self) -> list[int]:
        """Of the checked samples. A lone real sample must do for both."""
        count = self._feeder.count
        if count <= 1:
            return []
        return [number for number in self._planned.samples if number % count in self.variant.calibrated_on]

    def checked_calls(self) -> list[list[int]]:
        return self._planned.calls

    def compare(self, outputs: list[Feed], reference: Reference) -> Check:
        job, samples = self.job, self._planned.samples
        made = reference.make(evaluation.REFERENCE, ReferenceRequest(model=reference.model, samples=samples))
        self._singles = load_outputs(str(made.path))
        padded, masks = self._feeder.varies and self._planned.batch > 1, self._feeder.token_masks(samples)
        planned = replace(self._planned, masks=masks, padded=padded, left_out=self._seen_in_calibration)
        check = verify.compare(planned, outputs, self._singles, job.tolerance, job.erratic, job.ranked_outputs)
        erratic = job.erratic if verify.is_repeatable(self._singles) else verify.RANDOM_OUTPUTS
        return replace(check, sketch=replace(made.product.sketch, erratic=erratic))

    def all_outputs(self) -> Made[Evaluation]:
        return self._evaluate(self._feeder.count, reading=None)

    def look_further(self, found: Examination) -> Examination:
        job = self.job
        if self._singles and self._feeder.count and (job.labels or verify.is_repeatable(self._singles)):
            found = self._with_scores(found)
        if (seconds := self._feeder.fact(SECONDS_FILE)) is not None:
            found = replace(found, audio_s=float(seconds.mean()))
        elif self._singles and job.audio:
            with self.step("The length of its sound is unknown"):
                found = replace(found, audio_s=self._audio_s(job.audio))
        if self._may_saturate(found.layers):
            with self.step("Whether its int8 sums saturate is unknown"):
                request = ReferenceRequest(model=on_the_cpu(self.local, job.model), samples=self._planned.samples)
                measured = self.local.context.runner.run(saturation.PROGRAM, request, job.timeout_s)
                found = replace(found, saturation_error=measured.error)
        we_quantized_it = job.settings.precision == Precision.INT8 and job.file_precision != Precision.INT8
        was_asked_for = not job.calibration  # an optimization goes on to other recipes instead
        if we_quantized_it and was_asked_for and found.check.verdict == CheckVerdict.WRONG:
            unseen = [number for number in self._planned.samples if number not in self._seen_in_calibration]
            with self.step("The layers at fault could not be found"):
                found = replace(found, blame=blame_for(self.local, unseen))
        return found

    def _may_saturate(self, layers: Sequence[Layer]) -> bool:
        """Whether the user's own ONNX file ran on the CPU's quickest int8 kernels."""
        is_own_int8 = self.job.file_precision == Precision.INT8 and is_onnx(self.job.model) and not self.job.decoder
        ran_in_int8 = any(layer.is_matrix and layer.precision == Precision.INT8 for layer in layers)
        is_exact = self.job.settings.options.get(EXACT_INT8) == "1"
        return is_own_int8 and ran_in_int8 and self.local.binding.on_cpu and not is_exact

    def _evaluate(self, count: int, reading: Reading | None) -> Made[Evaluation]:
        """On the point's own device. Points that differ only in threads, streams or load share it."""
        local = self.local
        model = replace(local.model(self.variant.path), partial_batches=False)
        asked = model.settings
        alike = Settings(asked.runtime, asked.precision, asked.batch, io=asked.io, options=asked.options)
        alike = replace(alike, max_tokens=asked.max_tokens)
        return local.make(
            evaluation.EVALUATE,
            EvaluationRequest(model=model, count=count, reading=reading),
            depends_on=[self.variant.key, local.binding, alike, model.inputs, count, reading, evaluation.EDITION],
            timeouts=EVALUATION_TIMEOUTS,
            interpreter=local.interpreter,
        )

    def _with_scores(self, found: Examination) -> Examination:
        try:
            scored, answers = self._score()
        except JobError as error:
            self.notes.append(f"It could not be scored on the samples: {error}")
            return replace(found, unscored_reason=self.notes[-1])
        assert found.check.sketch
        check = replace(found.check, sketch=replace(found.check.sketch, answers=answers))
        return replace(found, scores=scored, check=check)

    def _extent(self, is_scored: bool) -> tuple[int, float | None]:
        """How many samples to run, and for how long at most."""
        if self.job.scores_all or (is_scored and self.job.labels):
            return self._feeder.count, None
        return min(self._feeder.count, MOST_UNLABELLED), UNLABELLED_LIMIT_S if is_scored else RECORD_LIMIT_S

    def _answers(self, path: Path, reading: Reading) -> Answers:
        answers = Answers.load(path)
        return scores.as_classes(answers, self._singles[0][reading.classes]) if reading.classes else answers

    def _reading(self, transcripts: Transcripts | None, has_queries: bool) -> Reading:
        job = self.job
        if job.decoder or (job.audio and job.audio.name in self._singles[0] and not job.labels):
            return Reading()  # a decoder's tokens need no output named
        if transcripts:
            return scores.reading_of_letters(self._singles[0])
        return scores.reading_for(self._singles, self._feeder.token_mask(0), job.labels is not None, has_queries)

    def _score(self) -> tuple[Scores | None, AnswerRecord]:
        """Scores need labels, or fp32 to compare with."""
        job, total, reference = self.job, self._feeder.count, Reference(self.local)
        queries = self._feeder.fact(QUERIES_FILE)
        transcripts = labels = None
        if job.labels and job.labels.format == "json":
            transcripts = codec.decode(Transcripts, self.local.path(job.labels).read_bytes())
        reading = self._reading(transcripts, has_queries=queries is not None and len(set(queries.tolist())) < total)
        has_answers = reading != Reading() or job.decoder is not None
        if job.labels and reading.classes:
            labels = np.load(self.local.path(job.labels), allow_pickle=False)
            scores.check_labels(labels, self._singles[0][reading.classes])

        is_scored = has_answers and reference.is_fp32
        if job.parent:
            of_file = _evaluated(Reference(self.local, use_parent=False), Reading(), *self._extent(is_scored=False))
        else:
            of_file = _evaluated(reference, reading, *self._extent(is_scored))
        record = AnswerRecord(total=total, of_file=of_file.product.of_outputs, of_point=[], classes=[])
        if not has_answers:
            return None, record

        of_fp32 = None
        count = total if job.labels else record.of_file[-1].samples
        if is_scored:
            of_fp32 = self._answers(_evaluated(reference, reading, *self._extent(is_scored)).path, reading)
            count = len(of_fp32)
        of_point = self._evaluate(count, reading)
        answers = self._answers(of_point.path, reading)
        record = replace(record, of_point=of_point.product.of_directions, classes=answers.classes.astype(int).tolist())
        order = spread_order(total)[:count]
        if reading.relevance and queries is not None:
            relevance = np.nan_to_num(answers.relevance).tolist()
            record = replace(record, relevance=relevance, queries=queries[order].tolist())
        if not job.labels and of_fp32 is None:
            return None, record
        calibrating = {place for place, number in enumerate(order) if number in self.variant.calibrated_on}
        scored = scores.score(answers, of_fp32, None if labels is None else labels[order], calibrating)
        if transcripts:
            scored = scores.with_word_errors(scored, answers, of_fp32, transcripts, order)
        if of_fp32 and record.queries:
            unseen = [place for place in range(count) if place not in calibrating]
            columns = (record.relevance, of_fp32.relevance, record.queries)
            each = (np.array(values)[unseen].tolist() for values in columns)
            scored = replace(scored, rank_agreement=rank_agreement(*each))
        return scored, record

    def _audio_s(self, audio: Audio) -> float:
        """The seconds of sound in an average sample, with no padding. Sound lies along an array's longest axis."""
        feeder, single = self._feeder, self._singles[0]
        for spec in self.job.inputs:
            if spec.name == audio.name:
                return float(np.mean(feeder.shapes(spec).max(axis=1))) / audio.hz
        if audio.name not in single:
            raise JobError(f"{audio.name} is not an array of numbers.")
        reading = Reading(audio=audio.name, names=tuple(single))
        count = min(feeder.count, MOST_UNLABELLED) or MADE_UP_CLIPS
        lengths = Answers.load(_evaluated(Reference(self.local), reading, count, UNLABELLED_LIMIT_S).path).audio_lengths
        # Where the time allowed only some requests, the others are taken to give sound in proportion to their size.
        sizes = feeder.call_sizes(1) if feeder.varies else np.ones(len(lengths))
        return float(lengths.mean() * sizes.mean() / sizes[spread_order(len(sizes))[: len(lengths)]].mean()) / audio.hz
