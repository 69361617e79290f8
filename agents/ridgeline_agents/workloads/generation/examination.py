"""Examines a point that generates: its logits are checked, for the first and the last sequence of its batch."""

from dataclasses import replace

from ridgeline_agents.checks import ReferenceRequest
from ridgeline_agents.machine import host
from ridgeline_agents.protocol.measurements import Check
from ridgeline_agents.tasks.examination import BaseExaminer, Reference
from ridgeline_agents.trial.loading import LocalModel
from ridgeline_agents.trial.tensors import Feed, load_outputs
from ridgeline_agents.workloads.generation import logits
from ridgeline_agents.workloads.generation.trial import sequence_numbers


class Examiner(BaseExaminer):
    def checked_calls(self) -> list[list[int]]:
        return [] if self.local.binding.scores_apart else [sequence_numbers(self.job.settings.batch)]

    def _generating(self, model: LocalModel) -> LocalModel:
        """With no shared buffer, so that the reference also checks the sharing."""
        asked = self.job.settings
        assert self.job.decoder
        settings = replace(model.settings, prompt=asked.prompt, generate=asked.generate, depth=asked.depth)
        return replace(model, settings=settings, decoder=replace(self.job.decoder, can_share_cache=False))

    def _scoring(self, model: LocalModel) -> ReferenceRequest:
        """It is the same whatever the point's batch, threads and lengths, so that those share it."""
        settings = replace(model.settings, batch=1, prompt=1, generate=2, depth=0, threads=host.usable_cores())
        specs = tuple(replace(spec, shape=(1, 1)) for spec in model.inputs.specs)
        model = replace(model, settings=settings, inputs=replace(model.inputs, specs=specs))
        return ReferenceRequest(model=model, samples=[0], tokens=self.job.checked_tokens)

    def compare(self, outputs: list[Feed], reference: Reference) -> Check:
        if self.local.binding.scores_apart:
            own = reference.make(logits.SCORE, self._scoring(self.local.model(self.variant.path)))
            outputs, made = load_outputs(str(own.path)), reference.make(logits.SCORE, self._scoring(reference.model))
        else:
            model, samples = self._generating(reference.model), list(range(len(outputs)))
            request = ReferenceRequest(model=model, samples=samples, tokens=self.job.checked_tokens)
            made = reference.make(logits.REFERENCE, request)
        got = [sequence["logits"] for sequence in outputs]
        expected = [sequence["logits"] for sequence in load_outputs(str(made.path))]
        sketch = made.product.sketch
        sketch = replace(sketch, erratic=self.job.erratic, answers=logits.record(got[0], sketch.inputs_sha256))
        return replace(logits.compare(got, expected, self.job.tolerance), sketch=sketch)
