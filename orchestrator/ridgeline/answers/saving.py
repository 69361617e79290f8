"""Writes a result's model into a folder, with its settings, some of its inputs, and a script that runs it."""

import contextlib
import tempfile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ridgeline.base_lab import BaseLab
from ridgeline.errors import RidgelineError
from ridgeline.experiments import Experiments
from ridgeline.experiments.downloading import download
from ridgeline.present import deployment
from ridgeline.records import Result
from ridgeline_agents.protocol.decoders import Lengths
from ridgeline_agents.protocol.devices import RuntimeBinding, device_id
from ridgeline_agents.protocol.enums import Status, Wanted
from ridgeline_agents.protocol.files import ModelFiles
from ridgeline_agents.protocol.tasks import Job
from ridgeline_agents.trial.requests import spread_over
from ridgeline_agents.trial.sequences import sequence_numbers, tokens_of
from ridgeline_agents.trial.tensors import Feeder, LocalInputs

SETTINGS_FILE, SCRIPT_FILE, EXAMPLES_FILE = "settings.json", "run.py", "examples.npz"
# Enough calls of varying sizes for their median to be that of all, where they are small enough.
MOST_EXAMPLES, MOST_EXAMPLE_BYTES, LEAST_EXAMPLES = 63, 2**25, 7
# Python would import such a file in place of a library, since it lies beside the script.
CODE_SUFFIXES = (".py", ".pyc", ".pyw", ".pyd", ".so", ".dll", ".dylib")


def check_folder(folder: Path) -> None:
    """Only what an earlier save wrote is ever replaced."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    with contextlib.suppress(OSError, ValueError, TypeError):
        if deployment.is_as_saved(*((folder / name).read_text("utf-8") for name in (SETTINGS_FILE, SCRIPT_FILE))):
            return
    raise RidgelineError(f"{folder} is in use: it has other files, or ones that were edited. Save into a new folder.")


def _binding(lab: BaseLab, result: Result, job: Job) -> RuntimeBinding:
    for machine in lab.machines():
        for device in machine.devices:
            for binding in device.routes:
                if device_id(machine.id, device.key) == result.device_id and binding.serves(job.settings):
                    return binding
    raise RidgelineError(f"{result.machine} no longer offers {result.runtime} on the device of {result.short_id}.")


def _download_model(lab: BaseLab, files: ModelFiles, folder: Path) -> Path:
    """The graph is called `model`. Weights keep the names by which it knows them."""
    names = [
        f"model{file.path.removeprefix('_main')}" if file.path.startswith("_main.") else file.path
        for file in files.files
    ]
    for name in names:
        if PurePosixPath(name.lower()).suffix in CODE_SUFFIXES or name.lower() in (SETTINGS_FILE, EXAMPLES_FILE):
            raise RidgelineError(f"The model has a file called {name}, which cannot lie beside its script.")
    return download(lab, files, folder, names)


def _save_examples(lab: BaseLab, job: Job, path: Path) -> None:
    """Calls such as were timed, under the keys `number/name`."""
    with tempfile.TemporaryDirectory() as scratch:
        needed = {spec.name: spec.samples.file for spec in job.inputs if spec.samples}
        paths = {files: str(download(lab, files, Path(scratch, files.sha256))) for files in set(needed.values())}
        feeder = Feeder(LocalInputs(job.inputs, {name: paths[files] for name, files in needed.items()}))
        feed_bytes = sum(array.nbytes for array in feeder.average_feed().values())
        count = min(MOST_EXAMPLES, max(MOST_EXAMPLE_BYTES // max(feed_bytes, 1), LEAST_EXAMPLES))
        if feeder.varies:
            sizes = feeder.call_sizes(feeder.batch)
            feeds = [feeder.feed(place * feeder.batch) for place in spread_over(sizes, min(count, len(sizes)), 0.5)]
        else:
            feeds = feeder.rotation()[:count]
        del feeder  # Windows removes no file that is still mapped
    arrays: dict[str, Any] = {f"{place}/{name}": feed[name] for place, feed in enumerate(feeds) for name in feed}
    np.savez(path, **arrays)


def _save_prompt(lab: BaseLab, job: Job, path: Path) -> None:
    assert job.decoder
    samples = job.inputs[0].samples
    with tempfile.TemporaryDirectory() as scratch:
        text = str(download(lab, samples.file, Path(scratch))) if samples else None
        numbers, length = sequence_numbers(job.settings.batch), Lengths.of(job.settings).given
        arrays: dict[str, Any] = {"0/input_ids": tokens_of(text, job.decoder.vocabulary, numbers, length)}
    np.savez(path, **arrays)


def _write(experiments: Experiments, result: Result, folder: Path) -> None:
    lab = experiments.lab
    job = lab.job(result.result_id)
    binding = _binding(lab, result, job)
    sent = {}
    if result.variant_sha256 or binding.compiles:
        sent = experiments.replays.have_sent(result, [Wanted.MODEL, Wanted.BUILT])
    model = sent.get(Wanted.MODEL, job.model)
    if model.sha256 != (result.variant_sha256 or result.model_sha256) or (
        binding.compiles and Wanted.BUILT not in sent
    ):
        raise RidgelineError(f"{result.machine} did not send the file that {result.short_id} ran.")
    opened = _download_model(lab, model, folder)
    if Wanted.BUILT in sent:
        opened = _download_model(lab, sent[Wanted.BUILT], folder)
    save_inputs = _save_prompt if job.decoder else _save_examples
    save_inputs(lab, job, folder / EXAMPLES_FILE)
    settings = deployment.settings_text(result, job, binding, file=opened.name, sha256=model.sha256)
    (folder / SETTINGS_FILE).write_text(settings, "utf-8")
    (folder / SCRIPT_FILE).write_text(deployment.script(result), "utf-8")


def save(experiments: Experiments, result: Result, folder: Path) -> Path:
    """Nothing in the folder changes until every file has arrived."""
    if result.status != Status.OK:
        raise RidgelineError(f"{result.short_id} is {result.status}, so there is nothing to ship.")
    deployment.check_has_script(result)
    check_folder(folder)
    parent = folder.absolute().parent
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder if folder.exists() else parent, prefix=".ridgeline-") as partial:
        _write(experiments, result, Path(partial))
        usual_mode = Path(partial, SCRIPT_FILE).stat().st_mode  # a download is private until it is whole
        for path in [path for path in Path(partial).rglob("*") if path.is_file()]:
            target = folder / path.relative_to(partial)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.chmod(usual_mode)
            path.replace(target)
    return folder
