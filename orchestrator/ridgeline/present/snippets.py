"""A result's settings as code that the user can paste."""

from ridgeline.records import Result

PROVIDERS = {None: "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
OPENVINO_TYPES = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}


def _onnxruntime(result: Result) -> list[str]:
    options, lines = result.options or {}, ["options = onnxruntime.SessionOptions()"]
    if result.threads:
        lines.append(f"options.intra_op_num_threads = {max(1, result.threads // (result.streams or 1))}")
    if options.get("flush_denormals") == "1":
        lines.append('options.add_session_config_entry("session.set_denormal_as_zero", "1")')
    if result.provider not in PROVIDERS:
        return [
            *lines,
            f"# Add the {result.provider} provider to the options.",
            "session = onnxruntime.InferenceSession(model, options)",
        ]
    provider: object = PROVIDERS[result.provider]
    if result.provider == "cuda":
        provider = (
            provider,
            {"use_tf32": int(result.precision == "tf32"), "enable_cuda_graph": int(options.get("cuda_graph") == "1")},
        )
    return [*lines, f"session = onnxruntime.InferenceSession(model, options, providers=[{provider!r}])"]


def _openvino(result: Result) -> list[str]:
    config: dict[str, object] = {"NUM_STREAMS": str(result.streams or 1)}
    if hint := (result.options or {}).get("hint"):
        config = {"PERFORMANCE_HINT": hint.upper()}
    if result.threads:
        config["INFERENCE_NUM_THREADS"] = result.threads
    if result.device_kind != "npu":
        rest = "f32" if result.device_kind == "cpu" else "f16"
        config["INFERENCE_PRECISION_HINT"] = OPENVINO_TYPES.get(result.precision or "", rest)
    device = {"cpu": "CPU", "npu": "NPU"}.get(result.device_kind or "", "GPU")
    return [f"config = {config!r}", f"compiled = openvino.Core().compile_model(model, {device!r}, config)"]


def _mnn(result: Result) -> list[str]:
    config: dict[str, object] = (
        {"backend": "CPU", "numThread": result.threads} if result.threads else {"backend": "OPENCL"}
    )
    config["precision"] = "low" if result.precision == "fp16" else "high"
    return [f"session = MNN.Interpreter(model).createSession({config!r})"]


def _tensorrt(result: Result) -> list[str]:
    shapes = ",".join(f"{name}:{'x'.join(map(str, shape))}" for name, shape in (result.shapes or {}).items())
    flags = [f"--shapes={shapes}", *["--noTF32"] * (result.precision != "tf32")]
    return [
        f'subprocess.run(["trtexec", f"--onnx={{model}}", "--saveEngine=model.engine", "--stronglyTyped", *{flags!r}])'
    ]


def _armnn(result: Result) -> list[str]:
    return [f"backends = [pyarmnn.BackendId({result.provider!r})]"]


WRITERS = {"onnxruntime": _onnxruntime, "openvino": _openvino, "mnn": _mnn, "tensorrt": _tensorrt, "armnn": _armnn}


def snippet(result: Result) -> list[str]:
    lines = [
        f"# Feed batches of {result.batch}."
        + (f" Keep {result.streams} calls in flight." if (result.streams or 1) > 1 else "")
    ]
    if result.recipe:
        lines.append(f"# `model` is a derived file: {result.recipe}.")
    if result.io == "device":
        lines.append("# Keep inputs and outputs on the device.")
    if result.options:
        lines.append(f"# Options: {', '.join(f'{name}={value}' for name, value in result.options.items())}.")
    return lines + (WRITERS[result.runtime](result) if result.runtime in WRITERS else [])
