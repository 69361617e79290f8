"""What a point's settings come to in OpenVINO's, MNN's and PyTorch's terms, for an adapter and a laptop alike."""

from typing import Any

from ridgeline_agents.protocol.settings import Settings

TORCH_TYPES = {"fp16": "float16", "bf16": "bfloat16"}
PRECISION_HINTS = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}
# What a sweep may set, and OpenVINO's names for it.
OPENVINO_OPTIONS = {
    "hint": "PERFORMANCE_HINT",
    "pinning": "ENABLE_CPU_PINNING",
    "flush_denormals": "CPU_DENORMALS_OPTIMIZATION",
}
SWITCHES = {"0": "NO", "1": "YES"}


def openvino_config(settings: Settings, target: str, has_fp16: bool) -> dict[str, Any]:
    config: dict[str, Any] = {}
    if not target.startswith("NPU"):
        # Left alone, it runs fp32 files as bf16 or fp16. What int8 leaves in float runs at a GPU's fastest.
        float_type = "f16" if has_fp16 and target != "CPU" else "f32"
        config["INFERENCE_PRECISION_HINT"] = PRECISION_HINTS.get(settings.precision, float_type)
        if "hint" not in settings.options:
            config["NUM_STREAMS"] = str(settings.streams)
    if target != "CPU":  # or hint=throughput gathers calls into larger batches, and waits a second for each to fill
        config["ALLOW_AUTO_BATCHING"] = False
    if target == "CPU" and settings.threads:
        config["INFERENCE_NUM_THREADS"] = settings.threads
    for name, value in settings.options.items():
        if name in OPENVINO_OPTIONS:  # a result from a log may have others
            config[OPENVINO_OPTIONS[name]] = SWITCHES.get(value, value.upper())
    return config


def mnn_config(settings: Settings, backend: str) -> dict[str, Any]:
    on_threads = {"numThread": settings.threads or 1} if backend == "CPU" else {}
    return {"backend": backend, **on_threads, "precision": "low" if settings.precision == "fp16" else "high"}
