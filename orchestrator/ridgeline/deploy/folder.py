"""Writes a result's model into a folder, with its settings, some example inputs, and a script that runs it."""

import contextlib
import functools
import json
import re
import shlex
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ridgeline import real_data
from ridgeline.core.errors import RidgelineError
from ridgeline.core.records import Result
from ridgeline.deploy import saving_of
from ridgeline.deploy.runtimes import SCRIPTS, Build, Runtime, right_on, runtime_of
from ridgeline.formats import Port, read_settings
from ridgeline.formats.sources import split_hub_name, stays_inside
from ridgeline.measure.base_lab import BaseLab
from ridgeline.measure.experiments import Experiments
from ridgeline.measure.experiments.replay import download
from ridgeline.measure.planning.spec import TOOLS, own_name
from ridgeline.real_data.serving import TOKENIZER_FILE, TOOLS_FILE, write_tools
from ridgeline.real_data.tools import Destination
from ridgeline_agents.file_cache import describe_file
from ridgeline_agents.protocol.devices import RuntimeBinding, device_id
from ridgeline_agents.protocol.enums import Status, Wanted
from ridgeline_agents.protocol.files import ModelFiles, digest
from ridgeline_agents.protocol.tasks import Job
from ridgeline_agents.trial.tensors import Feed, save_outputs

SETTINGS_FILE, SCRIPT_FILE, EXAMPLES_FILE = "settings.json", "run.py", "examples.npz"
REQUIREMENTS_FILE, COMMAND_FILE = "requirements.txt", "command.txt"
OWN_FILES = (SETTINGS_FILE, EXAMPLES_FILE, REQUIREMENTS_FILE, TOKENIZER_FILE)
# The script imports what the sweep's owner sent, so that may name only these.
PROCESSOR = re.compile(r"(models\.\w+\.)?image_processing_\w+:\w*Pil(Backend)?|:\w+FeatureExtractor")
# What each tool needs.
PACKAGES = {
    "text": ["tokenizers>=0.21"],
    "pictures": ["pillow>=11.3", "transformers>=5.27,<6"],
    "sound": ["scipy", "soundfile>=0.13", "transformers>=5.27,<6"],
}
# Python would import such a file in place of a library, since it lies beside the script.
CODE_SUFFIXES = (".py", ".pyc", ".pyw", ".pyd", ".so", ".dll", ".dylib")
# Under this key lies a hash of the other settings, among which are the hashes of the other files.
MARK = "saved_by_ridgeline"
# The fields of a result that the settings hold: how it was run, and under `measured`, where and how well.
ASKED = (
    *("runtime", "runtime_version", "provider", "precision", "recipe"),
    *("batch", "threads", "streams", "io", "options", "batch_delay_ms"),
)
MEASURED = (
    *("result_id", "sweep", "model", "machine", "device", "device_kind"),
    *("latency_ms", "p99_ms", "samples_per_s", "offered_rate"),
    *("output_error", "cosine", "accuracy", "accuracy_drop", "word_error_rate", "rank_agreement"),
)


def _hashes(folder: Path, names: Iterable[str]) -> dict[str, str]:
    return {name: describe_file(folder / name, name).sha256 for name in names if (folder / name).exists()}


def _in_use(folder: Path, why: str) -> RidgelineError:
    return RidgelineError(f"{folder} is in use: {why}. Save into a new folder.")


def check_folder(folder: Path) -> set[str]:
    """Returns the names of the files that an earlier save wrote. Only those are ever replaced, and only unchanged."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return set()
    if not folder.is_dir():
        raise _in_use(folder, "it is a file")
    saved = None
    with contextlib.suppress(OSError, ValueError, TypeError):
        settings = dict(json.loads((folder / SETTINGS_FILE).read_text("utf-8")))
        saved = dict(settings["files"]) if settings.pop(MARK, None) == digest(settings) else None
    if saved is None or not all(map(stays_inside, saved)):
        raise _in_use(folder, f"it has other files, or a {SETTINGS_FILE} that is not as this version saves it")
    for name, sha256 in _hashes(folder, saved).items():
        if sha256 != saved[name]:
            raise _in_use(folder, f"its {name} has been changed")
    return {*saved, SETTINGS_FILE}


def _device_folders(folder: Path) -> list[Path]:
    """Empty unless it holds only folders that were saved before, one for each device."""
    inner = list(folder.iterdir()) if folder.is_dir() else []
    return inner if all((path / SETTINGS_FILE).is_file() for path in inner) else []


def check_destination(folder: Path) -> None:
    for each in _device_folders(folder) or [folder]:
        check_folder(each)


def folders_for(results: Sequence[Result], folder: Path) -> list[Path]:
    """For several, or beside other devices' folders, one inside it that is named for each machine and device."""
    names = [
        re.sub(r"[^a-z0-9]+", "-", f"{result.machine} {result.device_kind}".lower()).strip("-") for result in results
    ]
    if len(results) == 1 and not (folder / names[0]).is_dir() and not _device_folders(folder):
        return [folder]
    return [
        folder / (name if names.count(name) == 1 else f"{name}-{result.device_id[4:10]}")
        for name, result in zip(names, results, strict=True)
    ]


def _files_in(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _binding(lab: BaseLab, result: Result, job: Job) -> RuntimeBinding:
    for machine in lab.machines():
        for device in machine.devices:
            for binding in device.bindings:
                if device_id(machine.id, device.key) == result.device_id and binding.serves(job.settings):
                    return binding
    raise RidgelineError(f"{result.machine} no longer offers {result.runtime} on the device of {result.short_id}.")


def _download_model(lab: BaseLab, files: ModelFiles, folder: Path) -> Path:
    """The graph is called `model`. Weights keep the names by which it knows them."""
    names = [
        f"model{file.path.removeprefix('_main')}" if file.path.startswith(("_main.", "_main-")) else file.path
        for file in files.files
    ]
    for name in names:
        if PurePosixPath(name.lower()).suffix in CODE_SUFFIXES or name.lower() in OWN_FILES:
            raise RidgelineError(f"The model has a file called {name}, which cannot lie beside its script.")
    return download(lab, files, folder, names)


def _save_model(experiments: Experiments, result: Result, job: Job, binding: RuntimeBinding, folder: Path) -> Path:
    """Returns the file that the runtime opens: the model, or what was compiled from it."""
    sent = {}
    if result.variant_sha256 or binding.compiles:
        sent = experiments.replays.have_sent(result, [Wanted.MODEL, Wanted.BUILT])
    model, built = sent.get(Wanted.MODEL, job.model), sent.get(Wanted.BUILT)
    if job.original and not result.variant_sha256:
        return _download_model(experiments.lab, job.original, folder)
    if model.sha256 != (result.variant_sha256 or result.model_sha256) or (binding.compiles and not built):
        raise RidgelineError(f"{result.machine} did not send the file that {result.short_id} ran.")
    path = _download_model(experiments.lab, model, folder)
    return _download_model(experiments.lab, built, folder) if built else path


def _widened(feed: Feed) -> Feed:
    """numpy has no bfloat16 of its own."""
    return feed | {name: array.astype(np.float32) for name, array in feed.items() if array.dtype.name == "bfloat16"}


def _script(result: Result, runtime: Runtime, reads: str | None = None) -> str:
    """It holds nothing from the lab: all that differs is in the settings."""
    if runtime.is_server:
        return runtime.script.read_text("utf-8")
    steps = [Path(real_data.__file__).with_name("picture_steps.py")] * (reads == "pictures")
    parts = {
        "COMMON": [SCRIPTS / "common.py.txt"],
        "RUNTIME": [runtime.script],
        "READING": [*steps, SCRIPTS / f"{reads or 'arrays'}.py.txt"],
        "BATCHING": [SCRIPTS / "batching.py.txt"],
        "DECODING": [SCRIPTS / "decoding.py.txt", runtime.passes],
    }
    lines = Path(saving_of(result).__file__).with_name("run.py.txt").read_text("utf-8").splitlines(keepends=True)
    return "".join(
        "\n\n".join(path.read_text("utf-8") for path in parts.get(line.strip(), ())) or line for line in lines
    )


def _tools_from_the_hub(result: Result, job: Job, folder: Path) -> Path | None:
    """For a sweep that had no raw samples, and so did not look for them."""
    if not (result.model or "").startswith("hf:"):
        return None
    ports = [Port(spec.name, spec.dtype, None if job.decoder else spec.shape) for spec in job.inputs]
    destination = Destination([ports], homes=[f"hf:{split_hub_name(result.model or '')[0]}"])
    return write_tools(None, None, destination, folder).get(TOOLS_FILE)


def _save_tools(lab: BaseLab, result: Result, job: Job, folder: Path) -> dict[str, Any]:
    """The tokenizer is a file of its own. The rest joins the settings."""
    files = lab.submission(result.sweep_id).files.get(own_name(TOOLS, result.model or ""))
    is_whole = files and [file.path for file in files.files] in ([TOOLS_FILE], [TOOLS_FILE, TOKENIZER_FILE])
    path = download(lab, files, folder) if files and is_whole else _tools_from_the_hub(result, job, folder)
    tools = read_settings(path) if path else {}
    (folder / TOOLS_FILE).unlink(missing_ok=True)
    for how in (tools[kind] for kind in ("pictures", "sound") if "class" in tools.get(kind, ())):
        if not PROCESSOR.fullmatch(f"{how.get('module', '')}:{how['class']}"):
            raise RidgelineError(f"The sweep of {result.short_id} names a processor that is not one of transformers'.")
    return tools


def _write(experiments: Experiments, result: Result, runtime: Runtime, folder: Path, with_samples: bool) -> None:
    lab, saving = experiments.lab, saving_of(result)
    job = lab.job(result.result_id)
    binding = _binding(lab, result, job)
    tools = {} if runtime.is_server else _save_tools(lab, result, job, folder)
    file = _save_model(experiments, result, job, binding, folder)
    with tempfile.TemporaryDirectory() as scratch:
        fetch = functools.cache(lambda files: str(download(lab, files, Path(scratch, files.sha256))))
        if not runtime.is_server:
            save_outputs(str(folder / EXAMPLES_FILE), map(_widened, saving.examples(job, fetch, with_samples)))
        of_workload = saving.settings(job, binding, fetch, tools)
    build = Build(result=result, settings=job.settings, binding=binding, file=file, inputs=of_workload["inputs"])
    session, reads = runtime.session(build), of_workload["reads"]
    (folder / SCRIPT_FILE).write_text(_script(result, runtime, reads), "utf-8")
    if runtime.is_server:
        (folder / COMMAND_FILE).write_text(shlex.join(session["command"]) + "\n", "utf-8")
    used = [kind for kind in PACKAGES if kind in tools and (kind == reads or (kind == "text" and job.decoder))]
    packages = [
        *["numpy>=2"] * (not runtime.is_server),
        *runtime.requirements(build),
        *(package for kind in used for package in PACKAGES[kind]),
    ]
    (folder / REQUIREMENTS_FILE).write_text("".join(f"{package}\n" for package in packages), "utf-8")
    settings = {
        "file": file.name,
        "model_sha256": result.variant_sha256 or result.model_sha256,
        **{name: getattr(result, name) for name in ASKED},
        "right_on": right_on(result),
        **({} if runtime.is_server else of_workload),
        "whole_batches": job.rebatch or session.get("fixed_sizes") is not None or not runtime.takes_smaller_batches,
        "session": session,
        "tools": tools,
        "measured": {name: getattr(result, name) for name in (*MEASURED, *saving.MEASURED)},
        "files": _hashes(folder, _files_in(folder)),
    }
    settings = json.loads(json.dumps(settings))  # as it will be read, for its hash
    (folder / SETTINGS_FILE).write_text(json.dumps(settings | {MARK: digest(settings)}, indent=2) + "\n", "utf-8")


def save(experiments: Experiments, result: Result, folder: Path, with_samples: bool = False) -> Path:
    """Nothing in the folder changes until every file has arrived."""
    if result.status != Status.OK:
        raise RidgelineError(f"{result.short_id} is {result.status}, so there is nothing to ship.")
    runtime = runtime_of(result)
    if runtime is None:
        raise RidgelineError(f"Ridgeline has no script for {result.runtime}, so it cannot save {result.short_id}.")
    if _device_folders(folder):
        (folder,) = folders_for([result], folder)
    earlier = check_folder(folder)
    parent = folder.absolute().parent
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder if folder.exists() else parent, prefix=".ridgeline-") as partial:
        _write(experiments, result, runtime, Path(partial), with_samples)
        names = _files_in(Path(partial))
        earlier = check_folder(folder) if earlier else earlier  # that may have taken minutes
        for name in names:
            if name not in earlier and (folder / name).exists():
                raise _in_use(folder, f"it has a {name} of its own")
        usual_mode = Path(partial, SCRIPT_FILE).stat().st_mode  # a download is private until it is whole
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Path(partial, name).chmod(usual_mode)
            Path(partial, name).replace(folder / name)
    for name in earlier.difference(names):
        (folder / name).unlink(missing_ok=True)
    return folder
