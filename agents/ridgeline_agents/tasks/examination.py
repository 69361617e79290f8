"""What is done once for a point, after its first trial: check its outputs against a reference, and take a profile."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ridgeline_agents.errors import JobError, Unsupported
from ridgeline_agents.file_cache import AnyProduct, files_of_product
from ridgeline_agents.machine import host
from ridgeline_agents.processes.program import Program
from ridgeline_agents.processes.runner import Child
from ridgeline_agents.protocol.enums import CheckVerdict, Precision, Rewrite, Wanted
from ridgeline_agents.protocol.files import ModelFiles
from ridgeline_agents.protocol.measurements import CachedFiles, Check, Examination, Layer
from ridgeline_agents.protocol.settings import Settings
from ridgeline_agents.runtimes.ort_options import CPU, EXACT_INT8
from ridgeline_agents.tasks import AnyMakeRequest, LocalJob, Made, is_onnx
from ridgeline_agents.tasks.variants import Variant, needs_rebatching, rewritten
from ridgeline_agents.trial.loading import LocalModel
from ridgeline_agents.trial.tensors import Feed, load_outputs

# What runs the reference for an ONNX file.
RUNTIME = "onnxruntime"
ADAPTER = "ridgeline_agents.runtimes.onnxruntime"


def on_the_cpu(local: LocalJob, files: ModelFiles) -> LocalModel:
    return LocalModel(
        path=str(local.path(files)),
        decoder=local.job.decoder,
        adapter=ADAPTER,
        target=CPU,
        settings=Settings(runtime=RUNTIME, threads=host.usable_cores(), max_tokens=local.job.settings.max_tokens),
        inputs=local.locate(local.single_inputs),
    )


class Reference:
    """A job's float `model`, at batch 1 on the CPU. What it makes is cached, for all of the model's points."""

    def __init__(self, local: LocalJob, use_parent: bool = True) -> None:
        """Raises JobError if nothing here can run it."""
        self._local = local
        job, binding = local.job, local.binding
        parent = job.parent if use_parent else None
        files = parent or job.model
        # A quantized file with no parent is its own reference.
        self.is_fp32 = parent is not None or job.is_widest or job.file_precision in (Precision.FP32, Precision.FP64)
        self.model = on_the_cpu(local, files)
        if job.outputs:
            wanted = rewritten(local, Variant(local.path(files), files.sha256), (Rewrite.OUTPUTS,))
            self.model = replace(self.model, path=str(wanted.path))
        self._interpreter = self._version = None
        lacks_usual_runtime = binding.reference is not None and find_spec(RUNTIME) is None
        if not is_onnx(files) or lacks_usual_runtime or binding.scores_apart:  # the point's own runtime then gives it
            if binding.reference is None:
                raise JobError(f"{binding.runtime} names no device for a reference")
            self.model = on_the_cpu(local, job.original or files)
            settings = replace(self.model.settings, runtime=binding.runtime)
            self.model = replace(self.model, adapter=local.adapter, target=binding.reference, settings=settings)
            self._interpreter, self._version = local.interpreter, binding.version
        elif not self.is_fp32:  # or it would saturate just as the point does
            self.model = replace(self.model, settings=replace(self.model.settings, options={EXACT_INT8: "1"}))

    def make(
        self, program: Program[AnyMakeRequest, AnyProduct], request: AnyMakeRequest, edition: int = 0, timeouts: int = 1
    ) -> Made[AnyProduct]:
        # Made-up inputs come from numpy's generator, which may change between its versions.
        depends_on = [request, edition, self._version, version("numpy")]
        local, python = self._local, self._interpreter
        is_like_the_trial = (self.model.adapter, python) == (local.adapter, local.interpreter)
        fork_after = local.context.shared_imports(local.binding) if is_like_the_trial else ()
        return local.make(
            program, request, depends_on=depends_on, timeouts=timeouts, interpreter=python, fork_after=fork_after
        )


def _against_itself(check: Check) -> Check:
    """A file that was its own reference can show a wrong answer, but not its distance from fp32."""
    if check.verdict == CheckVerdict.WRONG:
        return Check(CheckVerdict.WRONG, check.reason, sketch=check.sketch)
    reason = check.reason or "this file has no float reference. Name its float model with --parent"
    return Check(CheckVerdict.UNVERIFIED, reason, sketch=check.sketch)


def _cached_files(key: str, main: Path) -> CachedFiles:
    return CachedFiles(key, files_of_product(main.parent, main.name))


class BaseExaminer(ABC):
    """Each workload has an `Examiner` that extends this. A step that fails leaves a note, and the others go on."""

    def __init__(self, local: LocalJob, variant: Variant) -> None:
        self.local = local
        self.job = local.job
        self.variant = variant
        self.notes = list(variant.notes)

    @abstractmethod
    def checked_calls(self) -> list[list[int]]:
        """The samples of each call whose outputs the trial is to save."""

    @abstractmethod
    def compare(self, outputs: list[Feed], reference: Reference) -> Check:
        """Run the reference, and set what the trial saved against it. Raises JobError if the reference fails."""

    def look_further(self, found: Examination) -> Examination:
        """Add to the check and the profile, such as scores."""
        return found

    def all_outputs(self) -> Made[Any]:
        """For every real sample."""
        raise Unsupported("Its outputs cannot be kept sample by sample.")

    @contextlib.contextmanager
    def step(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except JobError as error:
            self.notes.append(f"{consequence}: {error}")

    def _check(self, outputs: list[Feed]) -> Check:
        try:
            reference = Reference(self.local)
            check = self.compare(outputs, reference)
        except JobError as error:
            return Check(CheckVerdict.UNVERIFIED, f"the reference did not run ({str(error).rstrip('.')})")
        return check if reference.is_fp32 else _against_itself(check)

    def _offered(self) -> dict[str, CachedFiles]:
        """Of the files that the lab wants back, those that were made here."""
        wanted, variant = self.job.wanted, self.variant
        offered: dict[str, CachedFiles] = {}
        model = variant.built_from or variant
        if Wanted.MODEL in wanted and model.sha256:
            offered[Wanted.MODEL] = _cached_files(model.key, model.path)
        if Wanted.BUILT in wanted and variant.built_from:
            offered[Wanted.BUILT] = _cached_files(variant.key, variant.path)
        if Wanted.OUTPUTS in wanted:
            outputs = self.all_outputs()
            offered[Wanted.OUTPUTS] = _cached_files(outputs.key, outputs.path)
        return offered

    def examine(self, outputs_path: str, profile: Child[list[Layer]]) -> Examination:
        """`outputs_path` has what the trial saved of the checked calls. The `profile` is waiting to run."""
        variant = self.variant
        found = Examination(
            check=self._check(load_outputs(outputs_path)),
            layers=[],
            notes=self.notes,
            recipe="; ".join(variant.recipes) or None,
            variant_sha256=variant.sha256,
            build_ms=variant.build_ms,
            blame=variant.blame,
            weight_bits=variant.weight_bits,
            weight_types=variant.weight_types,
            rebatched=needs_rebatching(self.job),
        )
        with self.step("The profiling run failed, so what executed is unknown"):
            profile.release()
            found = replace(found, layers=profile.reply())
        if self.job.wanted:  # it was examined in full when it was first measured
            return replace(found, offered=self._offered())
        return found if self.job.skips_scores else self.look_further(found)
