"""What an agent can be asked to do: each kind of task, its request and its reply, and their JSON.

A new kind is a request, a reply and a row of `TASKS` here, and a handler in `ridgeline_agents.agent`.
"""

from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.decoders import Decoder
from ridgeline_agents.protocol.devices import WITH_FP16_CACHE, Environment, RuntimeBinding
from ridgeline_agents.protocol.enums import GGUF_TYPES, DeviceKind, FailureCode, Precision, Probe, Status, Wanted
from ridgeline_agents.protocol.files import MissingFile, ModelFiles
from ridgeline_agents.protocol.measurements import (
    Ceiling,
    CurvePoint,
    Examination,
    Executed,
    SensorSummary,
    Slice,
    Timing,
)
from ridgeline_agents.protocol.settings import Audio, Input, Settings
from ridgeline_agents.protocol.workload import workload_of


@dataclass(frozen=True)
class Job:
    """One trial of one point. The queue stores it as JSON, so a new field needs a default, and none is renamed."""

    device_key: str
    settings: Settings
    model: ModelFiles
    inputs: tuple[Input, ...]
    timeout_s: float
    file_precision: Precision = Precision.FP32
    # The float model that a quantized file came from.
    parent: ModelFiles | None = None
    # Whether the file is fixed at batch 1, and must be rewritten for a larger batch.
    rebatch: bool = False
    # How far the outputs may be from the reference's, as a relative L2 error.
    tolerance: float = 0.01
    # Why the outputs may differ without being wrong, if they may.
    erratic: str | None = None
    # Whether to check the outputs and take a profile too, as in a point's first round.
    examine: bool = False
    # The outputs whose rows are in the order of their scores, so that near ties may change places.
    ranked_outputs: tuple[str, ...] = ()
    # A .npy file with the class of each real sample, or a .json file of `Transcripts`.
    labels: ModelFiles | None = None
    audio: Audio | None = None
    # For packed requests: the share of its calls' values that is padding, and how many shapes those calls have.
    padding_share: float | None = None
    shape_count: int | None = None
    # The files to send back to the lab.
    wanted: tuple[Wanted, ...] = ()
    # For generation. `inputs` then has only the tokens and any constants, and so many positions' logits are checked.
    decoder: Decoder | None = None
    checked_tokens: int = 0
    # That of the products with packed weights in the file that runs, if it has any.
    accuracy_level: int | None = None
    # The latency that was predicted, from which a search starts.
    predicted_ms: float | None = None
    # Given when the trial is asked for. What the agent makes for it goes when its sweep does.
    sweep_id: str = ""
    # Whether to run every real sample, even where there are no labels and that takes long.
    scores_all: bool = False
    # What the model was exported from, where the runtime takes that instead. The export is still the reference.
    original: ModelFiles | None = None
    # What making one request's arrays took, and on which machine.
    preprocess_ms: float | None = None
    preprocess_machine: str | None = None
    # The same under `Feeding.JPEG`.
    jpeg_ms: float | None = None
    # Whether the output check is enough, as for an exact step of an optimization.
    skips_scores: bool = False
    # The outputs that count, if not all do.
    outputs: tuple[str, ...] = ()
    # The inputs whose samples calibrate a conversion, at batch 1. By default its own do.
    calibration: tuple[Input, ...] = ()
    # If set, `mixed` has so long to halve the error of int8, in place of meeting the tolerance.
    mixing_s: float | None = None
    # Whether the file is its own reference, though it is not fp32.
    is_widest: bool = False

    def recipe_on(self, binding: RuntimeBinding) -> str | None:
        """How the binding reaches the job's precision from an fp32 file. None if it cannot."""
        return workload_of(self.settings).recipe_for(binding, self.settings)

    @property
    def packs_weights(self) -> bool:
        """Whether the file that runs is made from the user's, by packing its weights."""
        packs = self.settings.precision in GGUF_TYPES or workload_of(self.settings).packs(self.settings)
        return self.settings.precision != self.file_precision and packs

    def has_fp16_cache(self, binding: RuntimeBinding) -> bool:
        """Whether the decoder that runs is made with one, from the user's file."""
        return self.settings.precision != self.file_precision and self.recipe_on(binding) in WITH_FP16_CACHE

    @property
    def counted_precision(self) -> Precision:
        """That in which the bytes of its work are counted."""
        return self.settings.precision if self.packs_weights else self.file_precision

    @property
    def files(self) -> tuple[ModelFiles, ...]:
        """The model, its original and its parent, the inputs' samples and their labels, each once."""
        samples = [spec.samples.file for spec in (*self.inputs, *self.calibration) if spec.samples]
        return tuple(dict.fromkeys(filter(None, [self.model, self.original, self.parent, *samples, self.labels])))


@dataclass(frozen=True)
class ProbeJob:
    """One probe. `settings.threads` is all of a CPU's usable cores. `seconds` is for those that run a set time."""

    device_key: str
    settings: Settings
    probe: Probe
    device_kind: DeviceKind
    memory_mb: float | None
    timeout_s: float
    seconds: float = 0
    fast_cores: int | None = None
    # The probe gives up while other work keeps more cores than this busy.
    most_other_load: float | None = None


@dataclass(frozen=True)
class Request:
    """What every request can say."""

    @property
    def files(self) -> tuple[ModelFiles, ...]:
        """What the agent must have before it starts."""
        return ()


@dataclass(frozen=True)
class Reply:
    """How a task ended. A kind's own fields all have defaults, so that a failure is a reply of any kind."""

    status: Status
    reason: str | None = None
    environment: Environment = field(default_factory=Environment)
    # The cores that other processes kept busy meanwhile.
    other_load: float | None = None
    load_average: float | None = None
    elapsed_s: float = 0.0
    # If there are any, the task did not start: send these files and ask again.
    missing: tuple[MissingFile, ...] = ()
    failure_code: FailureCode | None = None


@dataclass(frozen=True, kw_only=True)
class Outcome(Reply):
    """What one trial measured, with an `examination` if the job asked for one and `sensors` if the device has any."""

    timing: Timing | None = None
    executed: Executed | None = None
    examination: Examination | None = None
    sensors: SensorSummary | None = None
    # Shared by the trials that took turns with each other, whose slices can therefore be paired.
    group_id: str | None = None
    # Those of its yardstick, turn for turn. Empty if it had none, or that failed.
    yardstick_slices: list[Slice] = field(default_factory=list)
    # It failed because a process ended without an answer.
    crashed: bool = False


@dataclass(frozen=True)
class ProbeRequest(Request):
    job: ProbeJob
    binding: RuntimeBinding


@dataclass(frozen=True, kw_only=True)
class ProbeOutcome(Reply):
    """What one probe measured. A `reason` beside the status `ok` is a caveat."""

    ceilings: list[Ceiling] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Yardstick:
    """The case of a probe that gave a ceiling, to be timed again beside a trial. `variant` is that ceiling's."""

    probe: ProbeRequest
    point: CurvePoint
    variant: str | None
    threads: int | None


@dataclass(frozen=True)
class GroupMember:
    job: Job
    binding: RuntimeBinding
    yardstick: Yardstick | None = None


@dataclass(frozen=True)
class GroupRequest(Request):
    """Trials to measure, side by side if their scenarios allow. `round` varies the CPU that one-thread trials share."""

    members: tuple[GroupMember, ...]
    round: int

    @property
    def files(self) -> tuple[ModelFiles, ...]:
        return tuple(dict.fromkeys(files for member in self.members for files in member.job.files))


@dataclass(frozen=True, kw_only=True)
class GroupOutcome(Reply):
    """If its own status is `ok`, it has an outcome for each member, in their order."""

    outcomes: list[Outcome] = field(default_factory=list)


@dataclass(frozen=True)
class ReadRequest(Request):
    """For a piece of a file that an examination offered."""

    key: str
    path: str
    offset: int


@dataclass(frozen=True, kw_only=True)
class Piece(Reply):
    base64: str = ""


@dataclass(frozen=True, kw_only=True)
class TidyRequest(Request):
    """Says what is to go from the cache, by the hashes of files that were sent and the ids of sweeps.

    That is what only the `gone` have used; or with `all_but`, everything that none of those has.
    """

    gone: tuple[str, ...] = ()
    all_but: tuple[str, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class Tidied(Reply):
    freed_bytes: int = 0


AnyRequest = TypeVar("AnyRequest", bound=Request)
AnyReply = TypeVar("AnyReply", bound=Reply)


@dataclass(frozen=True)
class Task(Generic[AnyRequest, AnyReply]):
    """One kind of work. It needs no version, since a lab admits only agents that have its own code."""

    kind: str
    request: type[AnyRequest]
    reply: type[AnyReply]


SIDE_BY_SIDE = Task("side_by_side", GroupRequest, GroupOutcome)
PROBE = Task("probe", ProbeRequest, ProbeOutcome)
READ = Task("read", ReadRequest, Piece)
TIDY = Task("tidy", TidyRequest, Tidied)
TASKS: list[Task[Any, Any]] = [SIDE_BY_SIDE, PROBE, READ, TIDY]


def encode_request(task: Task[AnyRequest, Any], request: AnyRequest) -> str:
    return codec.encode({task.kind: request})


def decode_request(message: str) -> tuple[Task[Any, Any], Request]:
    """Raises CodecError."""
    by_kind = codec.decode(dict[str, Any], message)
    for task in TASKS:
        if task.kind in by_kind:
            return task, codec.from_data(task.request, by_kind[task.kind])
    raise codec.CodecError("it is of no known kind")
