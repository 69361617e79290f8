"""How each runtime is set up as a result had it: in a saved folder's settings, and in code that the user can paste.

Every reader of results loads this module, so what needs numpy is imported where it is used.
"""

import base64
from collections.abc import Callable
from dataclasses import asdict, dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, cast

from ridgeline.core.records import Result
from ridgeline.deploy import saving_of
from ridgeline.explain.rules import kernels
from ridgeline_agents.protocol.checkpoints import UNSAFE_KEYS
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import DeviceKind, Feeding, IoMode, Precision
from ridgeline_agents.protocol.runtime_options import TORCH_TYPES, mnn_config, openvino_config
from ridgeline_agents.protocol.settings import Settings, parts_of

SCRIPTS = Path(__file__).with_name("scripts")
# llama.cpp rounds each sequence's context up to this.
CONTEXT_STEP = 256
ONNXRUNTIME_PACKAGES: dict[str | None, str] = {
    "cuda": "onnxruntime-gpu[cuda,cudnn]",
    "directml": "onnxruntime-directml",
    "qnn": "onnxruntime-qnn",
}
OPENVINO_DEVICES: dict[str | None, str] = {DeviceKind.CPU: "CPU", DeviceKind.NPU: "NPU"}


@dataclass(frozen=True, kw_only=True)
class Build:
    """What a result ran. `file` is the one that its runtime opens, and `inputs` are as the saved settings give them."""

    result: Result
    settings: Settings
    binding: RuntimeBinding
    file: Path
    inputs: dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Runtime:
    """Another package registers one under the entry point group `ridgeline.scripts`, by its runtime's name."""

    # The file whose Python defines `load()` in a saved folder.
    script: Path
    # What its script needs to open a session. That reads it as SESSION.
    session: Callable[[Build], dict[str, Any]]
    # Lines of Python that load `model`.
    snippet: Callable[[Result], list[str]] = lambda result: []
    # Lines of requirements.txt.
    requirements: Callable[[Build], list[str]] = lambda build: []
    # Whether a session takes a batch smaller than the one that was measured.
    takes_smaller_batches: bool = False
    # Whether it is a program that takes requests itself. Its script is then the whole of `run.py`, and its session
    # has the `command` that starts it.
    is_server: bool = False

    @property
    def passes(self) -> Path:
        """The file that runs a decoder's passes: its own, beside its script, or else one that passes arrays."""
        own = self.script.with_name(self.script.name.replace(".py", ".passes.py"))
        return own if own.exists() else SCRIPTS / "passes.py.txt"


def _option(result: Result, name: str) -> str | None:
    return (result.options or {}).get(name)


def _settings(result: Result) -> Settings:
    """From its own fields, which a result from a log has too."""
    precision, options = cast(Precision, result.precision), result.options or {}
    return Settings(precision=precision, threads=result.threads, streams=result.streams or 1, options=options)


def right_on(result: Result) -> str | None:
    """For int8 on a CPU: the CPUs on which its answers are as good as was measured."""
    from ridgeline_agents.checks import saturation
    from ridgeline_agents.runtimes.ort_options import EXACT_INT8

    is_int8 = result.precision in (Precision.INT8, Precision.MIXED) and saving_of(result).INT8_CAN_SATURATE
    if not is_int8 or result.device_kind != DeviceKind.CPU:
        return None
    is_exact = result.weight_bits == saturation.SAFE_BITS or _option(result, EXACT_INT8) == "1"
    met_the_worst = result.saturation_error is not None
    return saturation.RIGHT_ON[saturation.SAFE_BITS if is_exact or met_the_worst else saturation.FULL_BITS]


def _onnxruntime_session(build: Build) -> dict[str, Any]:
    from ridgeline_agents.checks import saturation
    from ridgeline_agents.runtimes import Load
    from ridgeline_agents.runtimes.ort_options import Target, ort_options

    shapes = {name: spec["shape"] for name, spec in build.inputs.items()}
    varying = {name: [axis for axis, size in enumerate(shape) if size is None] for name, shape in shapes.items()}
    request = Load(str(build.file), build.binding.target, build.settings, shapes, varying_axes=varying)
    target = Target.parse(request.target)
    session = asdict(ort_options(request)) | {"provider": target.provider, "plugin": target.plugin}
    session["device_type"] = target.kind and {"cpu": "CPU", "npu": "NPU"}.get(target.kind, "GPU")
    if build.settings.io == IoMode.DEVICE and not build.binding.on_cpu:
        session["buffers"] = "bound"
    if right_on(build.result) == saturation.RIGHT_ON[saturation.FULL_BITS]:  # the script sees if it needs exact sums
        model = base64.b64encode(saturation.probe_model()).decode()
        session["saturation_probe"] = {"model": model, "side": saturation.SIDE, "sum": saturation.EXACT_SUM}
    return session


def _onnxruntime_snippet(result: Result) -> list[str]:
    lines = ["options = onnxruntime.SessionOptions()"]
    if result.threads:
        threads_a_stream = max(1, result.threads // (result.streams or 1))
        lines.append(f"options.intra_op_num_threads = {threads_a_stream}")
    if kernels.flushes_denormals(result):
        lines.append('options.add_session_config_entry("session.set_denormal_as_zero", "1")')
    provider: object = "CPUExecutionProvider"
    if result.provider == "cuda":
        use_tf32, use_graph = int(result.precision == Precision.TF32), int(_option(result, "cuda_graph") == "1")
        provider = ("CUDAExecutionProvider", {"use_tf32": use_tf32, "enable_cuda_graph": use_graph})
    elif result.provider is not None:
        lines.append(f"# Add the {result.provider} provider to the options.")
        return [*lines, "session = onnxruntime.InferenceSession(model, options)"]
    return [*lines, f"session = onnxruntime.InferenceSession(model, options, providers=[{provider!r}])"]


def _openvino_session(build: Build) -> dict[str, Any]:
    device, has_fp16 = build.binding.target, Precision.FP16 in build.binding.recipes
    return {"device": device, "config": openvino_config(build.settings, device, has_fp16=has_fp16)}


def _openvino_snippet(result: Result) -> list[str]:
    device = OPENVINO_DEVICES.get(result.device_kind, "GPU")
    config = openvino_config(_settings(result), device, has_fp16=True)
    return [f"config = {config!r}", f"compiled = openvino.Core().compile_model(model, {device!r}, config)"]


def _mnn_session(build: Build) -> dict[str, Any]:
    return {"config": mnn_config(build.settings, build.binding.target)}


def _mnn_snippet(result: Result) -> list[str]:
    config = mnn_config(_settings(result), "CPU" if result.threads else "OPENCL")
    return [f"session = MNN.Interpreter(model).createSession({config!r})"]


def _device_alone(build: Build) -> dict[str, Any]:
    return {"device": build.binding.target}


def _tensorrt_snippet(result: Result) -> list[str]:
    shapes = [f"{name}:{'x'.join(map(str, shape))}" for name, shape in (result.shapes or {}).items()]
    flags = ["--saveEngine=model.engine", "--stronglyTyped", *[f"--shapes={','.join(shapes)}"] * bool(shapes)]
    if result.precision != Precision.TF32:
        flags.append("--noTF32")
    return [f'subprocess.run(["trtexec", f"--onnx={{model}}", *{flags!r}])']


def _armnn_snippet(result: Result) -> list[str]:
    return [f"backends = [pyarmnn.BackendId({result.provider!r})]"] if result.provider else []


def _torch_session(build: Build) -> dict[str, Any]:
    options = build.settings.options
    return {
        "device": build.binding.target,
        "dtype": TORCH_TYPES.get(build.settings.precision, "float32"),
        "unsafe_keys": UNSAFE_KEYS,
        "varies": any(None in spec["shape"] for spec in build.inputs.values()),
        **{name: options.get(name) == "1" for name in ("compile", "flush_denormals")},
    }


def _llama_flags(result: Result) -> list[str]:
    from ridgeline_agents.runtimes.llamacpp.tools import flags

    tokens = (result.depth or 0) + (result.prompt_tokens or 0) + (result.generated_tokens or 0)
    context, batch = CONTEXT_STEP * (tokens // CONTEXT_STEP + 1), result.batch or 1
    settings = Settings(threads=result.threads, options=result.options or {})
    return [*flags(settings), "--parallel", str(batch), "--ctx-size", str(batch * context)]


def _llama_session(build: Build) -> dict[str, Any]:
    model = ["--model", build.file.name, "--device", build.binding.target]
    return {"command": ["llama-server", *model, *_llama_flags(build.result)]}


def _llama_snippet(result: Result) -> list[str]:
    flags = ["--device", "none"] * (result.device_kind == DeviceKind.CPU) + _llama_flags(result)
    return [f'subprocess.Popen(["llama-server", "--model", model, *{flags!r}])']


def _pinned(package: str, *others: str) -> Callable[[Build], list[str]]:
    """At the version that was measured, without the name of its build."""
    return lambda build: [f"{package}=={(build.result.runtime_version or '').partition('+')[0]}", *others]


def _onnxruntime_packages(build: Build) -> list[str]:
    plugins = ["onnxruntime-ep-webgpu"] * (build.binding.provider == "webgpu")
    return _pinned(ONNXRUNTIME_PACKAGES.get(build.binding.provider, "onnxruntime"), *plugins)(build)


def _tensorrt_packages(build: Build) -> list[str]:
    is_rtx = "+rtx" in (build.result.runtime_version or "")
    return _pinned("tensorrt-rtx" if is_rtx else "tensorrt", "cuda-bindings")(build)


RUNTIMES: dict[str | None, Runtime] = {
    "onnxruntime": Runtime(
        SCRIPTS / "onnxruntime.py.txt", _onnxruntime_session, _onnxruntime_snippet, _onnxruntime_packages, True
    ),
    "openvino": Runtime(SCRIPTS / "openvino.py.txt", _openvino_session, _openvino_snippet, _pinned("openvino")),
    "mnn": Runtime(SCRIPTS / "mnn.py.txt", _mnn_session, _mnn_snippet, _pinned("MNN")),
    "tensorrt": Runtime(SCRIPTS / "tensorrt.py.txt", _device_alone, _tensorrt_snippet, _tensorrt_packages),
    "armnn": Runtime(SCRIPTS / "armnn.py.txt", _device_alone, _armnn_snippet),
    "llamacpp": Runtime(SCRIPTS / "llamacpp.py.txt", _llama_session, _llama_snippet, is_server=True),
    "torch": Runtime(
        SCRIPTS / "torch.py.txt",
        _torch_session,
        requirements=_pinned("torch", "transformers>=5.27,<6", "timm"),
        takes_smaller_batches=True,
    ),
}


def runtime_of(result: Result) -> Runtime | None:
    if result.runtime in RUNTIMES:
        return RUNTIMES[result.runtime]
    return next((entry.load() for entry in entry_points(group="ridgeline.scripts", name=result.runtime or "")), None)


def snippet(result: Result) -> list[str]:
    """Lines of Python that load `model` as this result did. A runtime that we have no code for gets only comments."""
    lines = []
    if (result.batch or 1) > 1:
        is_sorted = Feeding.SORTED in parts_of(result.settings.get("requests"))
        lines.append(f"# Feed batches of {result.batch}{', of like length' * is_sorted}.")
    runtime = runtime_of(result)
    if result.kind.axes and not (runtime and runtime.is_server):
        lines.append("# `recommend --save` writes the loop that generates, with its cache bound to the session.")
    if (result.streams or 1) > 1:
        lines.append(f"# Keep {result.streams} calls in flight.")
    if result.recipe:
        lines.append(f"# `model` is a derived file: {result.recipe}. `recommend --save` writes it.")
    if result.io == IoMode.DEVICE and result.device_kind != DeviceKind.CPU:
        lines.append("# Keep inputs and outputs on the device.")
    if result.options:
        options = [f"{name}={value}" for name, value in result.options.items()]
        lines.append(f"# Options: {', '.join(options)}.")
    return lines + runtime.snippet(result) if runtime else lines
