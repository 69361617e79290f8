"""llama.cpp, as the machine has it. `llama-server` is timed, and `llama-perplexity` gives the logits."""

import contextlib
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ridgeline_agents.drivers import cuda, vendor_named, vulkan
from ridgeline_agents.errors import JobError, Unsupported
from ridgeline_agents.protocol.decoders import GPU_LAYERS, Lengths
from ridgeline_agents.protocol.enums import GGUF_TYPES, DeviceKind, Precision, Recipe, Status
from ridgeline_agents.protocol.measurements import Product
from ridgeline_agents.runtimes import Array, DetectedDevice, Executed, Load, RuntimeBinding, Settings
from ridgeline_agents.runtimes.llamacpp import tools
from ridgeline_agents.runtimes.llamacpp.server import Server, ServerSequences, read_log

HAS_PROFILE = False
QUANTIZER = "llama-quantize"
TIMER = "token to token, by llama-server's clock"
# Those below q2_k, and the smallest above it, need a matrix of importance.
DERIVED = [each for each in GGUF_TYPES if re.match(r"q[3-8]|q2_k$|iq4|iq3_[ms]$", each)]
TOOL_NAMES: dict[str, str] = {Precision.FP16: "f16", Precision.BF16: "bf16"} | {each: each for each in DERIVED}
LISTED_DEVICE = re.compile(r"^ +(([A-Za-z]+?)(?:GPU)?(\d*)): (.+) \((\d+) MiB, \d+ MiB free\)", re.MULTILINE)
DRIVERS: dict[str, Callable[[], Sequence[DetectedDevice]]] = {"CUDA": cuda.devices, "Vulkan": vulkan.devices}
NOT_GPUS = ("BLAS", "CPU", "RPC", "ZenDNN")
# By numpy's names, and then llama.cpp's. Its quantized products are several times as slow without these.
VECTOR_INSTRUCTIONS = {"AVX2": "AVX2", "ASIMDDP": "DOTPROD"}
# Without these, a CPU widens such weights to fp32 as it reads them.
NARROW_ARITHMETIC = {Precision.FP16: "FP16_VA", Precision.BF16: "AVX512_BF16"}
# llama.cpp's own default, for the tokens that one call may hold.
LEAST_BATCH_SIZE = 2048
# llama-perplexity keeps no odds below a floor. They are taken to be so many nats under it.
BELOW_FLOOR = 3


def _version(devices: str) -> str:
    """`devices` is a log that lists them. A BLAS changes how fast a CPU reads a prompt."""
    version = re.search(r"^version: (.+?)\r?$", tools.run(tools.SERVER, "--version"), re.MULTILINE)
    return (version[1] if version else "unknown") + " with BLAS" * bool(re.search(r" BLAS *: ", devices))


def _gpu(listed: re.Match[str], earlier: list[DetectedDevice]) -> DetectedDevice:
    """With its driver's account of it where there is one, which tells two like cards apart."""
    _, backend, _, name, mebibytes = listed.groups()
    by_driver = DRIVERS[backend]() if backend in DRIVERS else ()
    place = sum(each.name == name and each.platform == backend for each in earlier)
    alike = [each for each in by_driver if each.name == name][place:]
    found = alike[0] if alike else DetectedDevice(DeviceKind.GPU, name, vendor_named(name))
    return replace(found, memory_mb=round(int(mebibytes) * 2**20 / 1e6), platform=backend)


def sightings(providers: object) -> list[DetectedDevice]:
    listing = tools.run(tools.SERVER, "--list-devices")
    recipes: dict[str, str] = {}
    with contextlib.suppress(Unsupported):
        tools.find(QUANTIZER)
        recipes = dict.fromkeys(TOOL_NAMES, Recipe.BY_RUNTIME)
    on_cpu = RuntimeBinding(
        "llamacpp",
        _version(listing),
        tools.NO_GPU,
        recipes,
        provider="cpu",
        options=tuple(name for name in tools.OPTIONS if name != GPU_LAYERS),
        formats=("gguf",),
        reference=tools.NO_GPU,
        generates=True,
        scores_apart=True,
    )
    found = [DetectedDevice(DeviceKind.CPU, binding=on_cpu)]
    for listed in LISTED_DEVICE.finditer(listing):
        if listed[2] not in NOT_GPUS:
            provider, options = listed[2].lower().replace("mtl", "metal"), tuple(tools.OPTIONS)
            binding = replace(on_cpu, target=listed[1], provider=provider, options=options, splits_layers=True)
            found.append(replace(_gpu(listed, found), binding=binding))
    return found


def derive(request: Load, folder: str) -> Product:
    precision, file = request.settings.precision, "_main.gguf"
    target = os.path.join(folder, file)
    log = tools.run(QUANTIZER, "--allow-requantize", request.path, target, TOOL_NAMES[precision])
    types = dict(re.findall(r"\] +(\S+) +- \[.*converting to (\w+)", log))
    note = None
    fell_back = re.search(r"(\d+) of (\d+) tensor\(s\) required fallback", log)
    if fell_back and int(fell_back[1]) > int(fell_back[2]) / 10:
        note = f"{fell_back[1]} of {fell_back[2]} tensors do not fit {precision}'s blocks, and got wider types."
    return Product(main=file, recipe=f"{precision} by {QUANTIZER}", note=note, weight_types=types)


def _read_logits(path: Path) -> Array:
    """llama-perplexity's file: three sizes, the tokens, and for each position a scale, a floor and 16-bit steps."""
    length, vocabulary, chunks = np.fromfile(path, np.int32, 3, offset=len("_logits_")).tolist()
    row = np.dtype([("scale", np.float32), ("floor", np.float32), ("steps", np.uint16, vocabulary + vocabulary % 2)])
    rows = np.fromfile(path, row, offset=len("_logits_") + 4 * (3 + length * chunks))
    steps = rows["steps"][:, :vocabulary]
    # The least likely token has no steps either, where it lies above the floor.
    is_cut = (steps == 0) & (rows["scale"][:, None] * 65535 > 15.99)
    logits: Array = rows["floor"][:, None] + rows["scale"][:, None] * steps - np.float32(BELOW_FLOOR) * is_cut
    return logits


def _on_the_cpu(settings: Settings, log: str) -> Executed:
    built = re.search(r"system_info: n_threads = (\d+)(.*)", log)
    if not built:
        return Executed("", settings.threads, TIMER)
    has = re.findall(r"(\w+) = 1", built[2])
    present = np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
    missing = [theirs for ours, theirs in VECTOR_INSTRUCTIONS.items() if present.get(ours) and theirs not in has]
    is_widened = settings.precision in NARROW_ARITHMETIC and NARROW_ARITHMETIC[settings.precision] not in has
    arithmetic = Precision.FP32 if is_widened else None
    return Executed("", int(built[1]), TIMER, missing_instructions=next(iter(missing), None), arithmetic=arithmetic)


class LlamaSession:
    def __init__(self, request: Load) -> None:
        self._request, settings = request, request.settings
        lengths = Lengths.of(settings)
        self._capacity = lengths.total
        sizes = {
            "--parallel": settings.batch,
            "--ctx-size": settings.batch * (lengths.total + 2),  # it stops short of the last places
            "--batch-size": max(LEAST_BATCH_SIZE, settings.batch * lengths.given),
        }
        self._flags = ["--model", request.path, "--device", request.target, *tools.flags(settings)]
        fitting = ["--fit", "off"] if request.target == tools.NO_GPU else []
        self._server = Server([*self._flags, *fitting, *(str(word) for pair in sizes.items() for word in pair)])
        self._executed = self._as_loaded()

    def _as_loaded(self) -> Executed:
        request, log = self._request, read_log()
        if request.target == tools.NO_GPU:
            return _on_the_cpu(request.settings, log)
        offloaded = re.search(r"offloaded (\d+)/(\d+) layers", self._server.log)
        if not offloaded or not int(offloaded[1]):
            raise Unsupported("llama.cpp put none of its layers on this device. Sweep it on the CPU.")
        # Such a layer of a mixture has its experts on the CPU.
        overflowing = re.findall(r"layers \( *(\d+) overflowing", log) or ["0"]
        gpu_layers = int(offloaded[1]) - int(overflowing[-1])
        cpu_layers = int(offloaded[2]) - gpu_layers
        if cpu_layers and request.has_company and request.settings.options.get(GPU_LAYERS, "auto") == "auto":
            raise JobError("It does not fit on the device beside the others.", Status.OUT_OF_MEMORY)
        return Executed("", None, TIMER, gpu_layers=gpu_layers, cpu_layers=cpu_layers)

    def executed(self) -> Executed:
        """The version takes another process, which is no part of loading."""
        return replace(self._executed, runtime_version=_version(read_log()))

    def sequences(self, batch: int, capacity: int) -> ServerSequences:
        return ServerSequences(self._server, batch, self._capacity)

    def tokenize(self, text: str) -> list[int]:
        return self._server.tokenize(text, add_special=True)

    def score(self, tokens: list[int]) -> Array:
        """llama-perplexity takes only text, and wants twice as much as it reads."""
        first = self.tokenize("")  # which it puts before the text itself
        own = tokens[len(first) :] if tokens[: len(first)] == first else tokens
        text = self._server.post("/detokenize", tokens=own)[0]["content"]
        length = min(len(tokens), len(self.tokenize(text)))
        self._server.stop()
        Path("text").write_bytes(text.encode() * 3)
        sizes = ["--ctx-size", str(length), "--batch-size", str(length), "--chunks", "1"]
        files = ["--file", "text", "--save-all-logits", "logits"]
        tools.run("llama-perplexity", *self._flags, *sizes, *files, "--offline", "--no-warmup")
        return _read_logits(Path("logits"))


load = LlamaSession
