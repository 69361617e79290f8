"""Derives fp16 and int8 variants. The quantizer's own defaults can be four times slower than fp32, so we choose."""

import logging
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

from ridgeline_agents.errors import Unsupported
from ridgeline_agents.prepare import MAIN_FILE
from ridgeline_agents.prepare.flow import name_nodes
from ridgeline_agents.trial.tensors import Feed, Feeder

# Per-channel quantization needs opset 13.
LEAST_OPSET, PINNED_OPSET = 13, 17
CALIBRATION_SAMPLES = 8
# Made-up samples from this number on are used for nothing else, so the check never sees the calibration data.
FIRST_CALIBRATION_SAMPLE = 2**20
# Protobuf stops at 2 GiB.
INLINE_BYTES = 2**30


def _opset(model: onnx.ModelProto) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), PINNED_OPSET)


def _simplified(source: Path, large: bool) -> Path:
    """Constants folded and batch norms merged, or weights hide from the quantizer. Into the job's scratch folder."""
    named = ir.load(source)
    name_nodes(named)
    ir.save(named, "named.onnx", external_data="named.bin" if large or len(os.listdir(source.parent)) > 1 else None)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = "simple.onnx"
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "simple.bin")
    ort.InferenceSession("named.onnx", options, ["CPUExecutionProvider"], disabled_optimizers=["MatMulAddFusion"])
    model = onnx.load("simple.onnx", load_external_data=not large)
    stored = {tensor.name for tensor in model.graph.initializer}
    weights = stored | named.graph.initializers.keys()
    fed = [value for value in model.graph.input if value.name not in weights]
    model.graph.ClearField("input")
    model.graph.input.extend(fed)
    model.ir_version = max(model.ir_version, 4)
    if _opset(model) < LEAST_OPSET:
        model = onnx.version_converter.convert_version(model, PINNED_OPSET)
    onnx.save(model, "simple.onnx")
    return Path("simple.onnx")


class _Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeder: Feeder, real: bool) -> None:
        made_up = (feeder.feed(FIRST_CALIBRATION_SAMPLE + index) for index in range(CALIBRATION_SAMPLES))
        self._feeds: Iterator[Feed] = iter(feeder.rotation()) if real else made_up

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


def _int8(source: Path, large: bool, request: dict[str, Any]) -> tuple[ir.Model, dict[str, Any]]:
    simple, recipe = _simplified(source, large), request["recipe"]
    graph = onnx.load(simple, load_external_data=False).graph
    stored = {tensor.name: int(np.prod(tensor.dims)) for tensor in graph.initializer}
    weights = Counter[str]()
    for node in graph.node:
        weights[node.op_type] += sum(stored.get(name, 0) for name in node.input)
    # Convolutions use each weight many times, so even a few of them are most of the work.
    convolutional = weights["Conv"] * 50 > weights["MatMul"] + weights["LSTM"]
    if not any(weights[op] for op in ("Conv", "MatMul", "Gemm", "LSTM", "Attention")):
        raise Unsupported("The model has no convolution or matrix weights to quantize.")
    common = {"per_channel": True, "weight_type": quantization.QuantType.QInt8, "use_external_data_format": large}
    if recipe == "int8" and not convolutional:
        quantization.quantize_dynamic(simple, "int8.onnx", ["MatMul", "LSTM", "Attention"], **common)
        return ir.load("int8.onnx"), {"recipe": "dynamic u8s8, per channel, matrix products only"}
    symmetric, real = recipe == "int8-symmetric", any(item["samples"] for item in request["inputs"])
    extra: dict[str, Any] = {"ActivationSymmetric": symmetric, "QuantizeBias": not symmetric}
    if not convolutional:  # quantizing what lies between a transformer's products ruins its outputs
        extra |= {"MatMulConstBOnly": True, "OpTypesToExcludeOutputQuantization": ["MatMul", "Gemm"]}
    quantization.quantize_static(
        simple,
        "int8.onnx",
        _Calibration(Feeder(request["inputs"]), real),
        op_types_to_quantize=None if convolutional else ["MatMul", "Gemm"],
        activation_type=quantization.QuantType.QInt8 if symmetric else quantization.QuantType.QUInt8,
        extra_options=extra,
        **common,
    )
    about = {"recipe": f"static {'s8s8' if symmetric else 'u8s8'} QDQ, per channel"}
    note = "int8 was calibrated on random data, so it is evidence of speed only. Give real samples with --input."
    return ir.load("int8.onnx"), about if real else about | {"note": note}


def _fp16(source: Path, large: bool) -> tuple[ir.Model, dict[str, Any]]:
    named = ir.load(source)
    name_nodes(named)
    converted = convert_float_to_float16(
        ir.to_proto(ir.external_data.load_to_model(named)), keep_io_types=True, disable_shape_infer=large
    )
    return ir.from_proto(converted), {"recipe": "fp16 weights and activations, fp32 inputs and outputs"}


def run(request: dict[str, Any]) -> dict[str, Any]:
    logging.disable(logging.WARNING)
    source = Path(request["model"])
    large = sum(path.stat().st_size for path in source.parent.rglob("*")) > INLINE_BYTES
    original = onnx.load(source, load_external_data=False).ir_version
    model, about = _fp16(source, large) if request["recipe"] == "fp16" else _int8(source, large, request)
    model.graph.sort()
    used = {node.domain for node in model.graph.all_nodes()} | {""}
    for unused in model.opset_imports.keys() - used:
        del model.opset_imports[unused]
    model.ir_version = original
    if original < 4:  # which lists every weight as an input
        listed = set(model.graph.inputs)
        model.graph.inputs.extend(value for value in model.graph.initializers.values() if value not in listed)
    ir.save(model, Path(request["folder"]) / MAIN_FILE, external_data="weights.bin" if large else None)
    return about
