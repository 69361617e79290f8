"""The work that an agent does in its slot, and what it lends to that work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

from ridgeline_agents.file_cache import AnyProduct, Files, files_of_product
from ridgeline_agents.processes.program import MakeRequest, Program
from ridgeline_agents.processes.runner import Imports, Runner
from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.files import ModelFiles, digest
from ridgeline_agents.protocol.settings import Input, parts_of
from ridgeline_agents.protocol.tasks import Job
from ridgeline_agents.trial.loading import LocalModel
from ridgeline_agents.trial.tensors import LocalInputs

AnyMakeRequest = TypeVar("AnyMakeRequest", bound=MakeRequest)
SAFE_TO_FORK = ("onnxruntime", "openvino", "torch")
IMPORTED_BY_TRIALS = ("numpy.random", "ridgeline_agents.trial.main")


def is_onnx(files: ModelFiles) -> bool:
    """Whether the agent's ONNX tools can open it. A model in any other format is left to its runtime."""
    return files.format == "onnx"


@dataclass(frozen=True)
class TaskContext:
    """`adapters` has each runtime's module, and `pythons` each named environment's interpreter."""

    files: Files
    runner: Runner
    adapters: Mapping[str, str]
    pythons: Mapping[str, str]

    def interpreter(self, binding: RuntimeBinding) -> str | None:
        """None is the agent's own."""
        return self.pythons.get(binding.python) if binding.python else None

    def shared_imports(self, binding: RuntimeBinding) -> Imports:
        """What the binding's processes may be forked after. Empty unless that is known to start no driver."""
        if not binding.on_cpu or binding.runtime not in SAFE_TO_FORK:
            return ()
        return (*IMPORTED_BY_TRIALS, self.adapters[binding.runtime])


@dataclass(frozen=True)
class Made(Generic[AnyProduct]):
    """An entry of the cache: its key, its main file, and what its maker said of it."""

    key: str
    path: Path
    product: AnyProduct


@dataclass(frozen=True)
class LocalJob:
    """A job on the machine that runs it: where its files are, and the cached files that are made for it."""

    job: Job
    binding: RuntimeBinding
    context: TaskContext

    @property
    def adapter(self) -> str:
        return self.context.adapters[self.binding.runtime]

    @property
    def interpreter(self) -> str | None:
        return self.context.interpreter(self.binding)

    def path(self, files: ModelFiles) -> Path:
        return self.context.files.path(files)

    @property
    def single_inputs(self) -> tuple[Input, ...]:
        """The job's inputs at batch 1."""
        return tuple(spec.single for spec in self.job.inputs)

    def locate(self, inputs: Sequence[Input]) -> LocalInputs:
        paths = {spec.name: str(self.path(spec.samples.file)) for spec in inputs if spec.samples}
        return LocalInputs(tuple(inputs), paths)

    def model(self, path: Path) -> LocalModel:
        """The file at `path`, to be run as the job asks."""
        has_delay = self.job.settings.batch_delay_ms is not None
        return LocalModel(
            path=str(path),
            adapter=self.adapter,
            target=self.binding.target,
            settings=self.job.settings,
            inputs=replace(self.locate(self.job.inputs), feeding=parts_of(self.job.settings.requests)),
            partial_batches=has_delay and self.binding.takes_varying_shapes and not self.job.rebatch,
            decoder=self.job.decoder,
        )

    def make(
        self,
        program: Program[AnyMakeRequest, AnyProduct],
        request: AnyMakeRequest,
        *,
        depends_on: Sequence[object],
        timeouts: int = 1,
        interpreter: str | None = None,
        hashed: bool = False,
        fork_after: Imports = (),
    ) -> Made[AnyProduct]:
        """Run the program, unless the cache has what it made from the same `depends_on`.

        It may take so many `timeouts` of a trial. With `hashed`, the product gets the hash of its files.
        """
        context, key = self.context, digest(codec.to_data([program.module, depends_on]))

        def run(folder: Path) -> AnyProduct:
            asked = replace(request, folder=str(folder))
            product = context.runner.run(program, asked, self.job.timeout_s * timeouts, interpreter, fork_after)
            return replace(product, sha256=files_of_product(folder, product.main).sha256) if hashed else product

        folder, product = context.files.product(key, run, program.reply, self.job.sweep_id)
        return Made(key, folder / product.main, product)
