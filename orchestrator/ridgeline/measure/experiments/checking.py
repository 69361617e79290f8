"""Replays a sweep for `check`, and sets each of its points against the replay's.

A lab that imported its baseline has none of its files, so those are found first.
"""

import contextlib
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ridgeline.core.errors import RidgelineError
from ridgeline.core.limits import Limits, OwnLimits
from ridgeline.core.point_key import SHORT_HASH, PointKey, has_files_precision
from ridgeline.core.records import Machine, Result
from ridgeline.core.sweeps import SERVES_TAG
from ridgeline.decide.ladder import concluded
from ridgeline.decide.outputs import Recorded, compare_answers, judge_outputs, judge_quality
from ridgeline.decide.regression import Judgement, judge, judge_gone
from ridgeline.formats import OTHER_FORMATS, Port
from ridgeline.formats.sources import SCHEMES, TWIN_SUFFIX, open_model
from ridgeline.measure.base_lab import BaseLab
from ridgeline.measure.experiments import Experiments
from ridgeline.measure.experiments.replay import asking_only_for, submission_of
from ridgeline.measure.planning.binder import binder_of
from ridgeline.measure.planning.files import SweepFiles, destination_of
from ridgeline.measure.planning.spec import (
    CHOOSING,
    HELD_OUT,
    Purpose,
    Samples,
    Submission,
    SweepSpec,
    own_name,
    parse_spec,
)
from ridgeline.real_data.tools import Destination
from ridgeline.stats.compare import group
from ridgeline_agents.protocol.devices import Device, RuntimeBinding, runtime_label
from ridgeline_agents.protocol.enums import Precision, Status
from ridgeline_agents.protocol.files import ModelFiles

# Where there is no twin, no pairing cancels drift, so a replay takes more rounds than a sweep needs.
CHECK_ROUNDS = 12
# A check may be given another file for the model, and a reinstalled machine has new ids under its old names.
MAY_CHANGE_IN_CHECK = ("model_sha256", "parent_sha256", "workload", "fills", "runtime_version", "device_id", "dims")


@dataclass(frozen=True, kw_only=True)
class Given:
    """What the user adds to a baseline. Without a tokenizer or a preprocessor, `samples` take the baseline's."""

    model: str | None = None
    baseline_model: str | None = None
    samples: Samples | None = None
    labels: str | None = None
    new_outputs: bool = False
    limits: Limits = field(default_factory=Limits)


def _labels(lab: BaseLab, replay: Submission) -> list[int] | None:
    """In the order of a record of answers."""
    import numpy as np  # reading results does without it

    from ridgeline_agents.trial.requests import spread_order

    if not replay.spec.labels or replay.files[replay.spec.labels].format != "npy":
        return None
    stored = b"".join(lab.download(replay.files[replay.spec.labels].files[0]))
    labels = np.load(io.BytesIO(stored), allow_pickle=False)
    return [int(labels[number]) for number in spread_order(len(labels))]


def _contents(files: ModelFiles) -> set[str]:
    return {file.sha256 for file in files.files}


def _with_baseline_model(lab: BaseLab, baseline: Submission, reference: str) -> Submission:
    """Sends the file. It is known by its contents, since an anonymous bundle has other names for its weights."""
    sent = lab.send_model(reference)
    same = [name for name in baseline.spec.models if _contents(baseline.files[name]) == _contents(sent)]
    if not same:
        measured = baseline.files[baseline.spec.models[0]].sha256
        raise RidgelineError(
            f"{reference}, given with --baseline-model, is not the file that the baseline measured: its hash begins "
            f"with {sent.sha256[:SHORT_HASH]}, and the baseline's with {measured[:SHORT_HASH]}."
        )
    return baseline.model_copy(update={"files": baseline.files | dict.fromkeys(same, sent)})


def _inputs_that_ran(result: Result) -> list[Port]:
    """Where no file is at hand. Its sizes may have been free, so only those that show a picture's layout are kept."""
    ports = []
    for name, shape in (result.shapes or {}).items():
        sizes = tuple(size if len(shape) == 4 and size <= 3 else None for size in shape)
        ports.append(Port(name, None, sizes))
    return ports


def _destination(given: Given, baseline: SweepSpec, results: Sequence[Result]) -> Destination:
    """For new samples or labels. A model on the hub is at hand by its name."""
    on_hub = [name for name in baseline.models if name.startswith("hf:") and len(baseline.models) == 1]
    with contextlib.suppress(RidgelineError):
        for reference in [given.model] if given.model else on_hub:
            return destination_of(baseline, [open_model(reference, baseline.runtime_names)])
    ports = list(map(_inputs_that_ran, results))
    return replace(destination_of(baseline, []), models=ports, generates=bool(baseline.max_tokens))


def _add_samples(
    files: SweepFiles, given: Given, baseline: SweepSpec, results: Sequence[Result]
) -> tuple[dict[str, str], str | None]:
    """Their names in the lab, and that of the labels."""
    if not given.samples and not given.labels:
        return {}, None
    samples, destination = given.samples or Samples(), _destination(given, baseline, results)
    tools = {name: getattr(samples, name) or getattr(baseline, name) for name in ("tokenizer", "preprocess", "column")}
    samples = samples.model_copy(update=tools)
    inputs = files.add_samples(samples, destination, bool(given.labels)) if given.samples else {}
    return inputs, files.add_labels(given.labels, destination, tools["tokenizer"])


def _still_missing(lab: BaseLab, baseline: Submission) -> Sequence[str]:
    """After fetching what has a name. A model that has changed since, or cannot be had, stays missing."""
    for name in lab.missing_files(baseline):
        if name.startswith(SCHEMES):
            with contextlib.suppress(RidgelineError):
                lab.send_model(name)
    return lab.missing_files(baseline)


def _supply(lab: BaseLab, baseline: Submission, results: Sequence[Result], given: Given) -> tuple[Submission, bool]:
    """The baseline with what was given in place of its own files, and whether the lab has its own models too.

    Sends what was given, and says what is lacking.
    """
    spec, files, added = baseline.spec, dict(baseline.files), SweepFiles()
    if given.model:
        if len(spec.models) > 1:
            raise RidgelineError("The baseline has several models, so one file cannot stand in for them.")
        model = added.add_model(given.model, spec.runtime_names)
        for what in OTHER_FORMATS:
            files.pop(own_name(what, spec.models[0]), None)
            if other := added.named.get(own_name(what, model.name)):
                files[own_name(what, spec.models[0])] = other
        files[spec.models[0]] = added.named.pop(model.name)
    inputs, labels = _add_samples(added, given, spec, results)
    if inputs and baseline.on_share(HELD_OUT) is not baseline:  # divided as the baseline's were
        first = next(iter(added.arrays.values()))[0]
        count = first.shape[0] if first.shapes is None else len(first.shapes)
        added.add_shares(inputs, labels, None if binder_of(spec.kind).READS_WHOLE_TEXT else count)
        inputs = {key: own_name(f"--input {key}", HELD_OUT) for key in inputs}
        labels = labels and own_name("--labels", HELD_OUT)
    inputs = inputs or spec.input
    files |= added.named
    for file, path in added.paths.items():
        lab.upload(file, path)

    missing = _still_missing(lab, baseline)
    missing_models = [name for name in spec.models if name in missing]
    if missing_models and not given.model:
        raise RidgelineError(
            f"This lab does not have {missing_models[0]}: it was removed, or came in a bundle, which holds no weights. "
            "Give the file to check with --model, and the baseline's own with --baseline-model."
        )
    missing_samples = [name for name in inputs.values() if name in missing]
    if missing_samples and not given.samples:
        raise RidgelineError(
            f"The baseline ran on {missing_samples[0]}, and a bundle holds no samples. Give that file with --input."
        )
    # A retrained model has a new parent, and an fp32 file needs none.
    parent = None if spec.parent in missing or given.new_outputs else spec.parent
    if parent and given.model and open_model(given.model).precision == Precision.FP32:
        parent = None
    old_samples = [baseline.files[name] for name in spec.input.values()]
    if not labels and spec.labels not in missing and [files[name] for name in inputs.values()] == old_samples:
        labels = spec.labels
    own = [*OTHER_FORMATS, *["--labels"] * (not given.samples and not given.labels)]
    own += [] if given.samples else [f"--input {key}" for key in inputs]
    used = {*spec.models, *inputs.values(), parent, labels}
    used |= {own_name(each, name) for each in own for name in spec.models}
    used |= {own_name(f"--input {key}", CHOOSING) for key in inputs}
    files = {name: stored for name, stored in files.items() if name in used}
    spec = spec.model_copy(update={"input": inputs, "parent": parent, "labels": labels})
    return baseline.model_copy(update={"spec": spec, "files": files, "notes": added.notes}), not missing_models


# A twin is the baseline, run again beside its replay wherever its file and its runtime are still to be had


def is_twin(model: str | None) -> bool:
    """A baseline has twins of its own if it was itself a replay."""
    return bool(model and model.endswith(TWIN_SUFFIX))


def own_devices(old: Result, machines: Sequence[Machine]) -> list[Device]:
    """The lab's devices that have the name of the result's, in a machine of the same name."""
    devices = [device for machine in machines if machine.name == old.machine for device in machine.devices]
    return [device for device in devices if device.name == old.device]


def _old_runtime(old: Result, machines: Sequence[Machine]) -> RuntimeBinding | None:
    """The runtime's version that a result was measured with, in its own environment or else in any other."""
    devices = own_devices(old, machines) or [
        device for machine in machines for device in machine.devices if device.kind == old.device_kind
    ]
    bindings = [binding for device in devices for binding in device.bindings]
    same = [binding for binding in bindings if (binding.runtime, binding.version) == (old.runtime, old.runtime_version)]
    return max(same, key=lambda binding: binding.python == old.python, default=None)


@dataclass(frozen=True)
class Twins:
    """How a baseline runs again. `pythons` has the environment of each result whose runtime has moved to another."""

    copies_models: bool
    pythons: dict[str, str | None]

    @classmethod
    def of(cls, baseline: Sequence[Result], machines: Sequence[Machine], has_new_model: bool) -> "Twins":
        found = [(old, binding) for old in baseline if (binding := _old_runtime(old, machines))]
        pythons = {old.result_id: binding.python for old, binding in found if binding.python != old.python}
        return cls(copies_models=has_new_model or len(found) > len(pythons), pythons=pythons)

    def added_to(self, replay: Submission, baseline: Sequence[Result], files: Mapping[str, ModelFiles]) -> Submission:
        """`files` are the baseline's."""
        spec = replay.spec
        copies = {name + TWIN_SUFFIX: files[name] for name in spec.models} if self.copies_models else {}
        runtimes = list(spec.runtime)
        if self.pythons:
            runtimes = runtimes or [runtime_label(old.runtime or "", old.python) for old in baseline]
            runtimes += [
                runtime_label(old.runtime or "", self.pythons.get(old.result_id, old.python)) for old in baseline
            ]
        spec = spec.model_copy(update={"models": [*spec.models, *copies], "runtime": list(dict.fromkeys(runtimes))})
        for twin in list(copies):
            for what in OTHER_FORMATS:
                if other := files.get(own_name(what, twin.removesuffix(TWIN_SUFFIX))):
                    copies[own_name(what, twin)] = other
        return replay.model_copy(update={"spec": spec, "files": replay.files | copies})

    def of_result(self, old: Result) -> Result | None:
        """The baseline's result, with the name and the environment that its twin has, if it has one."""
        if not self.copies_models and old.result_id not in self.pythons:
            return None
        model = f"{old.model}{TWIN_SUFFIX}" if self.copies_models else old.model
        return replace(
            old, model=model, settings=old.settings | {"python": self.pythons.get(old.result_id, old.python)}
        )


class _Baseline:
    """A sweep's successful results, and how they are asked for again in a lab that has these machines."""

    def __init__(self, results: Sequence[Result], machines: Sequence[Machine]) -> None:
        self._results = results
        self._kinds_offered = {device.kind for machine in machines for device in machine.devices}
        # As on a fresh CI runner. Its points then go to any device of their kind.
        self._has_moved = not any(own_devices(old, machines) for old in results)
        # A new file is then run in its own precision too, and not converted to the baseline's.
        self._in_files_precision = all(map(has_files_precision, results))

    def replay_spec(self, spec: SweepSpec, rounds: int) -> SweepSpec:
        models = [name for name in spec.models if not is_twin(name)]
        changes: dict[str, Any] = {"models": models, "name": None, "rounds": rounds, "calibrate": False}
        changes["tag"] = {SERVES_TAG: self._results[0].sweep_id}
        if spec.search:  # it is replayed as a plain sweep of the batches that it measured
            spec = spec.as_plain_sweep(batch=sorted({result.batch or 1 for result in self._results}))
        if self._in_files_precision:
            changes["precision"] = []
        threads = sorted({old.settings["threads"] for old in self._results if old.settings.get("threads")})
        if self._has_moved or len(threads) == 1:  # the default follows the machine's cores, which may have changed
            changes["threads"] = threads
        if self._has_moved:
            kinds = sorted({old.device_kind for old in self._results if old.device_kind})
            offered = [kind for kind in kinds if kind in self._kinds_offered]
            changes |= {"machine": [], "label": {}, "device": offered or kinds}
        return spec.model_copy(update=changes)

    def identity(self, result: Result, *, apart_from: Sequence[str] = ()) -> str | None:
        """Equal for a point and its replay."""
        may_change = [*MAY_CHANGE_IN_CHECK, *apart_from]
        if self._has_moved:
            may_change += ["machine", "device"]
        if self._in_files_precision:
            may_change.append("precision")
        return PointKey.asked(result).identity(apart_from=may_change)

    def with_other_shapes(self, old: Result, replayed: Sequence[Result]) -> Result | None:
        wanted = self.identity(old, apart_from=["shapes"])
        return next((new for new in replayed if self.identity(new, apart_from=["shapes"]) == wanted), None)


def _file_precision(result: Result) -> Precision:
    return Precision(result.settings["precision"]) if has_files_precision(result) else Precision.FP32


def _recorded(lab: BaseLab, result: Result) -> Recorded:
    return Recorded(result, lab.output_sketch(result.result_id))


def _with_answers(
    lab: BaseLab, judgement: Judgement, twin: Result | None, spec: SweepSpec, given: Given, labels: Sequence[int] | None
) -> Judgement:
    """A twin's outputs count even where its speed does not."""
    if judgement.replay is None or judgement.replay.status != Status.OK:
        return judgement
    old, new = _recorded(lab, judgement.baseline), _recorded(lab, judgement.replay)
    # A twin had the very inputs and machine of the replay. For the same file, only the record can show a change.
    if twin and (judgement.has_new_file or not old.has_inputs_of(new)):
        of_twin = _recorded(lab, twin)
        old = of_twin if of_twin.sketch else old
    needs_accuracy = bool(given.labels) or (given.new_outputs and judgement.baseline.accuracy is not None)
    limits = given.limits
    if isinstance(limits, OwnLimits):  # its scores are of no one result
        own_score = limits.score(new.result)
        limits = limits.model_copy(update={"score": lambda _: own_score})
    quality = judge_quality(compare_answers(old, new, labels), limits, given.new_outputs, needs_accuracy)
    precisions = [_file_precision(each.result) for each in (old, new)]
    tolerance = max(binder_of(spec.kind).distance_tolerance(spec, precision) for precision in precisions)
    outputs = judge_outputs(old, new, quality, given.limits, given.new_outputs, tolerance)
    return replace(judgement, outputs=outputs, quality=quality)


@dataclass(frozen=True)
class Checked:
    # The name of the replay.
    sweep: str
    judgements: list[Judgement]
    notes: list[str]


def check_against(experiments: Experiments, sweep: str, given: Given, threshold: float, rounds: int | None) -> Checked:
    """`threshold` is the share of slowdown that counts. An optimization's builds are each replayed alone."""
    lab = experiments.lab
    results = concluded(lab.results(sweep), with_baselines=False)
    results = [old for old in results if old.status == Status.OK and not is_twin(old.model)]
    if not results:
        raise RidgelineError("The baseline has no successful result to check against.")
    before = lab.submission(results[0].sweep_id)
    if not before.spec.optimize:
        return _check(experiments, results, before, given, threshold, rounds)
    each, tools = [], before.spec.model_dump(include={"tokenizer", "preprocess", "column"})
    for build in results:
        own = submission_of(lab, build)
        own = own.model_copy(update={"spec": parse_spec(asking_only_for(build, own.spec) | tools)})
        each.append(_check(experiments, [build], own, given, threshold, rounds))
    return replace(each[-1], judgements=[judgement for checked in each for judgement in checked.judgements])


def _check(
    experiments: Experiments,
    results: Sequence[Result],
    before: Submission,
    given: Given,
    threshold: float,
    rounds: int | None,
) -> Checked:
    lab, details_of = experiments.lab, experiments.details_of
    precision = open_model(given.model, before.spec.runtime_names).precision if given.model else Precision.FP32
    narrow = [old for old in results if precision != Precision.FP32 and old.precision == precision]
    if narrow and len(narrow) < len(results):  # no other precision can be derived from such a file
        results = narrow
        before = before.model_copy(update={"spec": before.spec.model_copy(update={"precision": [precision]})})
    with lab.about_to_measure():
        if given.baseline_model:
            before = _with_baseline_model(lab, before, given.baseline_model)
        machines = lab.machines_for(before.runtimes)
        baseline = _Baseline(results, machines)
        spec = baseline.replay_spec(before.spec, rounds or CHECK_ROUNDS)
        again = before.model_copy(update={"spec": spec, "purpose": Purpose.CHECK})
        candidate, has_baseline_models = _supply(lab, again, results, given)
        twins = Twins(copies_models=False, pythons={})
        if has_baseline_models:
            twins = Twins.of(results, machines, has_new_model=bool(given.model))
        queued = lab.enqueue(twins.added_to(candidate, results, before.files))
        ended = lab.wait(queued.id, experiments.on_progress)

    replayed, labels = lab.results(ended.id), _labels(lab, candidate)
    by_identity = group(replayed, baseline.identity)

    def replay_of(old: Result, beside: Result) -> Result | None:
        """Of several devices that match, the one that measured `beside`, or else the likest to its own."""
        matches = by_identity.get(baseline.identity(old), [])
        return max(matches, key=lambda new: (new.device_id == beside.device_id, new.device == old.device), default=None)

    judgements = []
    for old in results:
        new = replay_of(old, beside=old)
        if new is None:
            judgements.append(judge_gone(old, baseline.with_other_shapes(old, replayed)))
            continue
        as_twin = twins.of_result(old)
        twin = replay_of(as_twin, beside=new) if as_twin else None
        judgement = judge(details_of(old), details_of(new), threshold, details_of(twin) if twin else None)
        judgements.append(_with_answers(lab, judgement, twin, spec, given, labels))
    return Checked(ended.name, judgements, candidate.notes)
