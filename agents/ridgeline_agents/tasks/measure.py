"""The steps of one job on an agent: prepare the model, run the trial, and for a new point examine it."""

import math
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ridgeline_agents import prepare
from ridgeline_agents.cache.files import ABOUT, Files
from ridgeline_agents.cache.store import describe_file
from ridgeline_agents.errors import JobError, Unsupported
from ridgeline_agents.machine import host, sensors
from ridgeline_agents.processes.runner import Died, Runner
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import CheckVerdict, Status
from ridgeline_agents.protocol.environment import Environment, ProcessConditions
from ridgeline_agents.protocol.files import ModelFiles, digest
from ridgeline_agents.protocol.measurements import Check, Examination, Executed, Layer, Timing
from ridgeline_agents.protocol.settings import Input, Settings
from ridgeline_agents.protocol.tasks import Job, MeasureRequest, Outcome
from ridgeline_agents.tasks import verify
from ridgeline_agents.tasks.workplace import Workplace
from ridgeline_agents.trial import timing
from ridgeline_agents.trial.tensors import load_outputs

# Converting a model may take this many times as long as a trial is allowed.
PREPARE_TIMEOUTS = 4
# The profile covers about this long, within the two bounds on its calls.
PROFILE_MS, PROFILE_RUNS = 100, (1, 15)
# The most values in an input that sets shapes, by TensorRT's own limit.
SHORT_INPUT = 64
REFERENCE_ADAPTER, REFERENCE_TARGET = "ridgeline_agents.runtimes.onnxruntime", "CPUExecutionProvider"


@dataclass(frozen=True)
class Variant:
    """The file to run. `sha256` is None when it is the user's own."""

    path: Path
    key: str
    sha256: str | None = None
    recipes: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    build_ms: float | None = None


class Measurement:
    def __init__(
        self, job: Job, binding: RuntimeBinding, adapter: str, python: str | None, files: Files, runner: Runner
    ) -> None:
        self._job, self._binding, self._files, self._runner = job, binding, files, runner
        self._adapter, self._python = adapter, python
        self._in_use = [bundle.sha256 for bundle in job.files]
        self._singles = [spec.single for spec in job.inputs]
        self._rewritten = job.rebatch and job.settings.batch > 1 and job.model.format == "onnx"

    def _describe(self, inputs: Sequence[Input]) -> list[dict[str, Any]]:
        """As a Feeder reads them."""
        described = [asdict(spec) for spec in inputs]
        for item, spec in zip(described, inputs, strict=True):
            if spec.samples:
                item["samples"]["path"] = str(self._files.path(spec.samples.file))
        return described

    def _derive(self, source: Variant, module: str, python: str | None = None, **request: Any) -> Variant:
        def make(folder: Path) -> dict[str, Any]:
            paths = {"model": str(source.path), "folder": str(folder)}
            about = self._runner.run(module, request | paths, self._job.timeout_s * PREPARE_TIMEOUTS, python)
            if "build_ms" in about:  # the same model in the runtime's own format
                return {**about, "sha256": source.sha256}
            main = folder / about.setdefault("main", prepare.MAIN_FILE)
            rest = [path for path in folder.rglob("*") if path.is_file() and path != main and path.name != ABOUT]
            made = ModelFiles(tuple(describe_file(path, str(path.relative_to(folder))) for path in [main, *rest]))
            return {**about, "sha256": made.sha256}

        key = digest([source.key, module, request, prepare.EDITION])
        self._in_use.append(key)
        folder, about = self._files.product(key, make, self._in_use)
        recipes, notes = (tuple(filter(None, [about.get(name)])) for name in ("recipe", "note"))
        return Variant(
            folder / about["main"],
            key,
            about["sha256"],
            source.recipes + recipes,
            source.notes + notes,
            about.get("build_ms"),
        )

    def _variant(self) -> Variant:
        job, precision = self._job, self._job.settings.precision
        variant = Variant(self._files.path(job.model), job.model.sha256)
        if precision != job.file_precision and (recipe := self._binding.recipes.get(precision)):
            calibration = [] if recipe == "fp16" else self._describe(self._singles)
            try:
                variant = self._derive(variant, "ridgeline_agents.prepare.precision", recipe=recipe, inputs=calibration)
            except JobError as error:
                raise JobError(f"Converting to {precision}: {error}", error.status) from None
        if self._rewritten:
            singles = self._describe(self._singles)
            variant = self._derive(
                variant, "ridgeline_agents.prepare.rebatch", batch=job.settings.batch, inputs=singles
            )
            variant = replace(variant, recipes=(*variant.recipes, f"rewritten for batch {job.settings.batch}"))
        return self._built(variant) if self._binding.compiles else variant

    def _built(self, variant: Variant) -> Variant:
        binding, asked = self._binding, self._job.settings
        settings, inputs = Settings(binding.runtime), list[Input]()
        if binding.compiles == "per shape":
            settings, inputs = Settings(binding.runtime, asked.precision, options=asked.options), list(self._job.inputs)
        short = [spec for spec in inputs if len(spec.shape) <= 1 and math.prod(spec.shape) <= SHORT_INPUT]
        request = {
            "adapter": self._adapter,
            "target": binding.target,
            "version": binding.version,
            "sensor": binding.sensor,
            "settings": asdict(settings),
            "shapes": {spec.name: spec.shape for spec in inputs},
            "short_inputs": self._describe(short),
        }
        try:
            return self._derive(variant, "ridgeline_agents.trial.building", self._python, **request)
        except Died as error:
            raise Unsupported(f"{binding.runtime} crashed while converting the model. {error}") from None

    def _reference(self, samples: list[int]) -> Path:
        model = self._job.parent or self._job.model
        own = model.format != "onnx"  # only its own runtime can read it
        request = {
            "adapter": self._adapter if own else REFERENCE_ADAPTER,
            "target": self._binding.reference if own else REFERENCE_TARGET,
            "model": str(self._files.path(model)),
            "settings": asdict(Settings(self._binding.runtime if own else "onnxruntime", threads=host.usable_cores())),
            "inputs": self._describe(self._singles),
            "samples": samples,
        }

        def make(folder: Path) -> Any:
            return self._runner.run(
                "ridgeline_agents.trial.reference",
                request | {"folder": str(folder)},
                self._job.timeout_s,
                self._python if own else None,
            )

        key = digest([request, own and self._binding.version, version("numpy")])
        return self._files.product(key, make, self._in_use)[0] / "outputs.npz"

    def _check(self, planned: verify.Plan, outputs: str) -> Check:
        job = self._job
        try:
            singles = load_outputs(str(self._reference(planned.samples)))
        except JobError as error:
            if error.status == Status.CANCELLED:
                raise
            return Check(CheckVerdict.UNVERIFIED, f"the reference did not run ({str(error).rstrip('.')})")
        check = verify.compare(planned, load_outputs(outputs), singles, job.tolerance, job.erratic)
        if job.parent or job.file_precision == "fp32":
            return check
        if check.verdict == CheckVerdict.WRONG:
            return Check(CheckVerdict.WRONG, check.reason)
        return Check(
            CheckVerdict.UNVERIFIED,
            check.reason or "this file has no fp32 reference. Name its float model with --parent",
        )

    def _examine(self, variant: Variant, request: dict[str, Any], check: Check, call_ms: float) -> Examination:
        layers, notes = [], list(variant.notes)
        runs = max(PROFILE_RUNS[0], min(int(PROFILE_MS / call_ms), PROFILE_RUNS[1]))
        try:
            found = self._runner.run(
                "ridgeline_agents.trial.profiling", request | {"runs": runs}, self._job.timeout_s, self._python
            )
            layers = [Layer(**layer) for layer in found]
        except JobError as error:
            if error.status == Status.CANCELLED:
                raise
            notes.append(f"The profiling run failed, so what executed is unknown: {error}")
        return Examination(check, layers, notes, "; ".join(variant.recipes) or None, variant.sha256, variant.build_ms)

    def _trial(self, request: dict[str, Any]) -> Outcome:
        meter, start = host.LoadMeter(), time.monotonic()
        try:
            with sensors.sampling(self._binding.sensor) as readings:
                answer = self._runner.run("ridgeline_agents.trial.main", request, self._job.timeout_s, self._python)
        except JobError as error:
            if self._rewritten and error.status == Status.FAILED and not isinstance(error, Died):
                raise Unsupported(f"The file is fixed at batch 1, and rewriting it failed. {error}") from None
            raise
        return Outcome(
            Status.OK,
            timing=Timing(**answer["timing"]),
            executed=Executed(**answer["executed"]),
            environment=Environment(process=ProcessConditions(**answer["environment"])),
            other_load=meter.other_cores(answer["cpu_s"]),
            elapsed_s=time.monotonic() - start,
            sensors=sensors.summarize(readings, *answer["window"]),
        )

    def run(self) -> Outcome:
        job, variant = self._job, self._variant()
        request = {
            "adapter": self._adapter,
            "target": self._binding.target,
            "model": str(variant.path),
            "settings": asdict(job.settings),
            "inputs": self._describe(job.inputs),
            "window_s": timing.WINDOW_S if self._binding.on_cpu else timing.DEVICE_WINDOW_S,
        }
        if not job.examine:
            return self._trial(request)
        batch = max((spec.shape[spec.batch_axis] for spec in job.inputs if spec.batch_axis is not None), default=1)
        planned = verify.plan(batch)
        with tempfile.TemporaryDirectory(dir=self._runner.scratch()) as folder:
            keep = {"path": str(Path(folder) / "outputs.npz"), "first_samples": planned.first_samples}
            outcome = self._trial(request | {"keep": keep})
            check = self._check(planned, str(keep["path"]))
        assert outcome.timing
        return replace(outcome, examination=self._examine(variant, request, check, min(outcome.timing.times_ms)))


def run(request: MeasureRequest, workplace: Workplace) -> Outcome:
    binding = request.binding
    adapter, python = workplace.adapter(binding), workplace.interpreter(binding)
    return Measurement(request.job, binding, adapter, python, workplace.files, workplace.runner).run()
