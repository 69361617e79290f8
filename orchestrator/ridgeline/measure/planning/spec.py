"""A sweep as asked for, and as it reaches a lab. Flags, YAML and Python all arrive here, so they accept the same."""

import re
import reprlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from ridgeline.core.axes import AXIS_NAMED, SWEPT_AXES, Axis, AxisValues, RuntimeValues
from ridgeline.core.errors import RidgelineError, choices
from ridgeline.core.limits import Limits
from ridgeline.core.owners import user_name
from ridgeline.core.values import (
    FillRule,
    Listed,
    NonEmpty,
    NotNegative,
    Positive,
    Seconds,
    Size,
    Strict,
    Text,
    Word,
    as_assignments,
    as_list,
    as_optionally_named,
    as_shapes,
    as_sizes,
    as_text,
    as_texts,
    distinct,
)
from ridgeline.formats import DEFAULT_FORMAT, format_named, format_run_by
from ridgeline.formats.sources import SCHEMES, stays_inside, with_scheme
from ridgeline.measure.planning.given import as_label_file, as_sample_files
from ridgeline.measure.search import search_batches
from ridgeline_agents.protocol.enums import GGUF_TYPES, Precision, TextEnum, Wanted
from ridgeline_agents.protocol.files import ModelFiles
from ridgeline_agents.scenarios import Scenario, selected_by

DAY_S = 86_400
MOST_TAGS = 32
MAX_FILE_BYTES = 256 * 1024
YAML_NULLS = ("", "null", "~")
# In a lab, the name of labels that came with the samples, which no flag named.
OWN_LABELS = "the samples' own labels"
# As `own_name` takes them: an optimization's two shares of the samples, and what makes arrays from a model's requests.
CHOOSING, HELD_OUT, TOOLS = "the samples that choose", "the held-out samples", "the tokenizer or processor"
SHA256 = "^[0-9a-f]{64}$"
# Precisions that have no tolerance of their own.
JUDGED_LIKE = {
    Precision.FP64: Precision.FP32,
    Precision.INT16: Precision.INT8,
    Precision.MIXED: Precision.INT8,
    Precision.FP8: Precision.INT8,
    Precision.FP4: Precision.INT4,
    Precision.INT2: Precision.INT4,
    **dict.fromkeys(GGUF_TYPES, Precision.INT4),
    Precision.Q8_0: Precision.INT8,
}

Spec = TypeVar("Spec", bound=Strict)
Shape = Annotated[tuple[Size, ...], BeforeValidator(as_sizes)]
# A tolerance with the name "" is for every precision.
ToleranceName = Annotated[Precision | Literal[""], Field(union_mode="left_to_right")]
File = Annotated[Text, BeforeValidator(as_text)]
LabelFile = Annotated[Text, BeforeValidator(as_label_file)]


def _as_columns(value: Any) -> Mapping[Any, Any]:
    """Headings with no role are the text's, and then its pair's."""
    if isinstance(value, Mapping):
        return value
    roles = iter(("text", "text_pair"))
    return as_assignments([item if "=" in str(item) else f"{next(roles, 'text')}={item}" for item in as_list(value)])


def _as_tags(given: Any) -> dict[Any, Any]:
    """A program may give a build's number as a number, and a shell may expand a variable to nothing."""
    tags = {}
    for key, value in as_assignments(given).items():
        if key == "" or value == "":
            raise ValueError(f"{key} has no value" if key else "write KEY=VALUE")
        tags[key] = str(value) if isinstance(value, int | float) else value
    return tags


class Samples(Strict):
    """A sweep's --input, and what turns it into arrays."""

    input: Annotated[dict[str, Text], BeforeValidator(as_sample_files)] = {}
    tokenizer: File | None = None
    preprocess: File | None = None
    column: Annotated[dict[Literal["text", "text_pair", "file", "label"], Text], BeforeValidator(_as_columns)] = {}


class Labels(Strict):
    labels: LabelFile | None = None


class Selection(RuntimeValues):
    """Where to run. An empty list takes its default."""

    machine: Listed[Text] = []
    device: Listed[Text] = []
    label: Annotated[dict[Text, Listed[Text]], BeforeValidator(as_assignments)] = {}
    wait: Annotated[Seconds, Field(ge=0, le=30 * DAY_S)] = 600

    @property
    def runtime_names(self) -> list[str]:
        """Without their environments."""
        return [runtime.partition("@")[0] for runtime in self.runtime]


class SweepSpec(Samples, AxisValues, Selection, Limits):
    """Models times settings times devices. An empty axis takes its default.

    With `search`, only enough is measured to find the best point that meets the goal. Without, `rate` is a load to
    measure under.
    """

    models: Annotated[list[Text], BeforeValidator(as_texts), Field(min_length=1), AfterValidator(distinct)]
    name: Annotated[Text, Field(max_length=200)] | None = None
    dim: Annotated[dict[Text, NonEmpty[Size]], BeforeValidator(as_assignments)] = {}
    shape: Annotated[dict[str, Shape], BeforeValidator(as_shapes)] = {}
    option: Annotated[dict[Word, NonEmpty[Word]], BeforeValidator(as_assignments)] = {}
    fill: Annotated[dict[Text, FillRule], BeforeValidator(as_assignments)] = {}
    parent: File | None = None
    labels: LabelFile | None = None
    audio: Annotated[dict[Text, Positive], BeforeValidator(as_assignments), Field(max_length=1)] = {}
    tolerance: Annotated[dict[ToleranceName, NotNegative], BeforeValidator(as_optionally_named)] = {}
    rounds: Annotated[int, Field(ge=1, le=1000)] | None = None
    budget: Annotated[Seconds, Field(gt=0, le=DAY_S)] = 3
    timeout: Annotated[Seconds, Field(gt=0, le=DAY_S)] = 300
    calibrate: bool = True
    search: bool = False
    # What `Lab.optimize` aims at. The sweep is then a search that makes its own points, for `time_limit` seconds.
    optimize: Literal["throughput", "latency", "cost"] | None = None
    time_limit: Annotated[Seconds, Field(gt=0, le=DAY_S)] = 600
    output: Listed[Text] = []
    tag: Annotated[dict[Text, Text], BeforeValidator(_as_tags), Field(max_length=MOST_TAGS)] = {}

    @model_validator(mode="before")
    @classmethod
    def _add_what_is_implied(cls, given: Any) -> Any:
        """An optimization is a search. A goal has one rate, so several can only be loads."""
        if not isinstance(given, Mapping):
            return given
        implied: dict[str, Any] = {"search": True} if given.get("optimize") else {}
        if given.get("rate") is not None:
            rates = as_list(given["rate"])
            implied |= {"rate": rates[0]} if len(rates) == 1 else {"rate": None, "offered_rate": rates}
        return {**given, **implied}

    @property
    def start(self) -> "SweepSpec":
        """What is planned first. An optimization starts from the model as given, at the first value of each flag."""
        if not self.optimize:
            return self
        firsts = {name: getattr(self, name)[:1] for name in ("io", "threads", "streams")}
        firsts |= {name: [] for name in ("precision", "rewrite", "quantize", "requests")}
        options = {name: values[:1] for name, values in self.option.items()}
        return self.as_plain_sweep(**firsts, batch=sorted(self.batch)[:1], option=options, optimize=self.optimize)

    def as_plain_sweep(self, **changes: Any) -> "SweepSpec":
        """With no search, and so no limits."""
        unlimited = Limits(arrivals=self.arrivals).model_dump()
        return self.model_copy(update={**unlimited, "search": False, "optimize": None, **changes})

    def values_on(self, axis: Axis) -> list[Any]:
        if axis.name == "offered_rate" and self.rate and not self.search:
            return [self.rate]
        return super().values_on(axis)

    @property
    def batches(self) -> list[int]:
        """Those to plan. Empty if none was asked for."""
        return search_batches(self.batch) if self.search else self.batch

    @property
    def scenarios(self) -> list[Scenario]:
        """Those that it asks for by their axes."""
        return selected_by({axis.name: any(self.values_on(axis)) for axis in SWEPT_AXES})

    @property
    def first_dims(self) -> dict[str, int]:
        return {name: sizes[0] for name, sizes in self.dim.items()}

    def tolerance_for(self, precision: Precision, usual: Mapping[Precision, float]) -> float:
        """That of --tolerance, or else the workload's `usual` one."""
        if precision == Precision.MIXED and precision not in self.tolerance:
            precision = Precision.INT8
        for_any_precision = self.tolerance.get("", usual[JUDGED_LIKE.get(precision, precision)])
        return self.tolerance.get(precision, for_any_precision)


class Purpose(TextEnum):
    """Of a sweep that serves another. Such a sweep is never taken for the latest."""

    EXPERIMENT = "experiment"
    CHECK = "check"


def sent_name(wanted: str) -> str:
    return f"{wanted}, from its agent"


def own_name(what: str, model: str) -> str:
    """Among a sweep's files, that of one that is for this model alone."""
    return f"{what} of {model}"


def checked(model_files: ModelFiles) -> ModelFiles:
    names = [file.path for file in model_files.files]
    if not names or len(set(names)) < len(names):
        raise ValueError("a model needs files with distinct names")
    for file in model_files.files:
        if not stays_inside(file.path) or not re.fullmatch(SHA256, file.sha256):
            raise ValueError("a file needs a path inside its model's folder, and a SHA-256 hash")
    return model_files


class Submission(BaseModel):
    """`files` has the files behind each name in the spec, by their content, so it cannot point at any on a server.

    Machines are shared fairly between `owner`s.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    spec: SweepSpec
    files: dict[Text, Annotated[ModelFiles, AfterValidator(checked)]]
    owner: Text = Field(default_factory=user_name)
    purpose: Purpose | None = None
    # For each model's name, a hash of where its file lies.
    locations: dict[Text, Word] = {}
    # What its agent is to send back. The files are then among those of the stored sweep, under `sent_name`.
    wanted: list[Wanted] = []
    # What was left out of the samples. Each result then has these among its warnings.
    notes: Annotated[list[Text], Field(max_length=100)] = []
    # The same, for each model that has samples of its own.
    own_notes: dict[Text, Annotated[list[Text], Field(max_length=100)]] = {}
    # By the hash of packed samples, what making one request took, and on which machine.
    preprocess_ms: dict[Word, Positive] = {}
    preprocess_machine: Text | None = None

    @property
    def is_check(self) -> bool:
        return self.purpose == Purpose.CHECK

    @property
    def runtimes(self) -> frozenset[str] | None:
        """Those that the sweep may use. None stands for any."""
        if self.spec.optimize and not self.spec.runtime:
            return None
        formats = [self.files[name].format for name in self.spec.models if name in self.files] or [DEFAULT_FORMAT]
        named = self.spec.runtime_names or [runtime for name in formats for runtime in format_named(name).runtimes]
        if all(format_run_by(runtime).runs_probes for runtime in named):
            return frozenset(named)
        return frozenset([*named, *format_named(DEFAULT_FORMAT).runtimes])

    def on_share(self, share: str) -> "Submission":
        """With that share of the samples, if they were divided."""
        inputs = {key: own_name(f"--input {key}", share) for key in self.spec.input}
        if not inputs or not all(name in self.files for name in inputs.values()):
            return self
        labels = own_name("--labels", share) if self.spec.labels else None
        return self.model_copy(update={"spec": self.spec.model_copy(update={"input": inputs, "labels": labels})})


def named_files(entries: Sequence[Any], where: str = "--input") -> dict[str, Any]:
    """Those of --input. A program's list may hold requests instead, so a command's is read here first."""
    try:
        return as_optionally_named(entries)
    except ValueError as error:
        raise RidgelineError(f"{where} cannot be {reprlib.repr(entries)}: {error}.") from None


def flag_for(name: str) -> str:
    """The flag that sets a field of a spec."""
    return AXIS_NAMED[name].flag if name in AXIS_NAMED else "--" + name.replace("_", "-")


def parse_spec(values: Mapping[str, Any], origin: str | None = None) -> SweepSpec:
    return parse(SweepSpec, values, origin)


def parse_limits(values: Mapping[str, Any]) -> Limits:
    """One that is None is not set."""
    return parse(Limits, {name: value for name, value in values.items() if value is not None})


def parse(kind: type[Spec], values: Mapping[str, Any], origin: str | None = None) -> Spec:
    """Validate, with one plain message about the first fault. `origin` names the file; without it, keys are flags."""
    try:
        return kind.model_validate(values)
    except ValidationError as invalid:
        faults = invalid.errors()
    misspelt = [fault for fault in faults if fault["type"] == "extra_forbidden"]
    key = str((misspelt or faults)[0]["loc"][0])
    where = f"{origin}: {key}" if origin else flag_for(key)
    if misspelt:
        raise RidgelineError(f"{where} is not a setting. {choices(key, kind.model_fields)}")
    # Where a value may have several forms, the form that was read furthest has the real fault.
    fault = max((fault for fault in faults if fault["loc"][0] == key), key=lambda fault: len(fault["loc"]))
    if key == "models" and fault["type"] in ("missing", "too_short"):
        raise RidgelineError(f"{origin or 'The sweep'} names no models.")
    message = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    raise RidgelineError(f"{where} cannot be {reprlib.repr(fault['input'])}: {message.partition(', unable to')[0]}.")


class _YamlLoader(yaml.BaseLoader):
    """Keeps every value as text, since YAML would read `no` as false and `010` as 8. Refuses a repeated key."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def is_sweep_file(argument: str) -> bool:
    return argument.lower().endswith((".yaml", ".yml"))


def _beside(folder: Path, reference: Any, may_be_on_hub: bool = False) -> Any:
    """A relative path starts from `folder`. Anything else stays as it is."""
    if not isinstance(reference, str) or reference.startswith((*SCHEMES, "~")):
        return reference
    on_hub = with_scheme(reference, folder) if may_be_on_hub else reference
    return str(folder / reference) if on_hub == reference else on_hub


def read_yaml(path: Path) -> Any:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise RidgelineError(f"{path} is over the limit of {MAX_FILE_BYTES // 1024} KiB.")
    try:
        return yaml.load(path.read_bytes(), _YamlLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise RidgelineError(f"{path}{line}: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError, ValueError):
        raise RidgelineError(f"{path} is not YAML text. Save it as UTF-8.") from None


def read_sweep_file(path: Path) -> dict[str, Any]:
    """Its settings, not yet validated. Paths in it are relative to the file."""
    document = read_yaml(path)
    if not isinstance(document, dict):
        raise RidgelineError(f"{path} should hold settings, such as `models: [model.onnx]` and `batch: [1, 4]`.")
    values = {key.replace("-", "_"): value for key, value in document.items() if value not in YAML_NULLS}
    if "models" in values:
        values["models"] = [_beside(path.parent, model, may_be_on_hub=True) for model in as_texts(values["models"])]
    for key in values.keys() & {"parent", "tokenizer", "preprocess", "labels"}:
        values[key] = [_beside(path.parent, file) for file in as_texts(values[key])]
    if "input" in values:
        inputs = values["input"]
        named = inputs if isinstance(inputs, dict) else named_files(as_texts(inputs), f"{path}: input")
        values["input"] = {name: [_beside(path.parent, file) for file in as_texts(named[name])] for name in named}
    return values
