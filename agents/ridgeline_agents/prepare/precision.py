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

from ridgeline_agents.cache.product import Product
from ridgeline_agents.errors import Unsupported
from ridgeline_agents.prepare import MAIN_FILE, ConvertRequest, opening
from ridgeline_agents.prepare.flow import name_nodes
from ridgeline_agents.protocol.enums import Recipe
from ridgeline_agents.trial.tensors import Feed, Feeder, LocalInputs

# Per-channel quantization needs opset 13. An older model is converted to one that every runtime reads.
LEAST_OPSET = 13
CONVERTED_OPSET = 17
# Before this IR version, a graph lists every weight among its inputs.
IR_WITH_UNLISTED_WEIGHTS = 4
# Made-up samples are all alike, so a few give the ranges.
CALIBRATION_SAMPLES = 8
# Made-up samples from this number on are used for nothing else, so the check never sees the calibration data.
FIRST_CALIBRATION_SAMPLE = 2**20
# A larger model keeps its weights in a file of their own, since protobuf stops at 2 GiB.
INLINE_BYTES = 2**30
# A convolution uses each weight about this many times, so even a few of them are most of the work.
CONVOLUTION_REUSE = 50
QUANTIZABLE = ("Conv", "MatMul", "Gemm", "LSTM", "Attention")
# In the process's scratch folder.
QUANTIZED_FILE = "int8.onnx"
RANDOM_CALIBRATION = (
    "int8 was calibrated on random data, so it is evidence of speed only. Give real samples with --input."
)


def _opset(model: onnx.ModelProto) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), CONVERTED_OPSET)


def _fold_constants(source: str, target: str) -> None:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = target
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "simple.bin")
    ort.InferenceSession(source, options, ["CPUExecutionProvider"], disabled_optimizers=["MatMulAddFusion"])


def _simplified(source: Path, large: bool) -> Path:
    """A copy in the scratch folder with constants folded and batch norms merged. Else the quantizer misses weights."""
    named = opening.load(source)
    name_nodes(named)
    has_weight_files = len(os.listdir(source.parent)) > 1
    ir.save(named, "named.onnx", external_data="named.bin" if large or has_weight_files else None)
    _fold_constants("named.onnx", "simple.onnx")
    model = onnx.load("simple.onnx", load_external_data=not large)
    weights = {tensor.name for tensor in model.graph.initializer} | named.graph.initializers.keys()
    true_inputs = [value for value in model.graph.input if value.name not in weights]
    model.graph.ClearField("input")
    model.graph.input.extend(true_inputs)
    model.ir_version = max(model.ir_version, IR_WITH_UNLISTED_WEIGHTS)
    if _opset(model) < LEAST_OPSET:
        model = onnx.version_converter.convert_version(model, CONVERTED_OPSET)
    onnx.save(model, "simple.onnx")
    return Path("simple.onnx")


class _Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    """The user's samples if there are any, and otherwise made-up ones."""

    def __init__(self, inputs: LocalInputs) -> None:
        feeder = Feeder(inputs)
        self._feeds: Iterator[Feed]
        if inputs.sample_paths:
            self._feeds = iter(feeder.rotation())
        else:
            self._feeds = (feeder.feed(FIRST_CALIBRATION_SAMPLE + index) for index in range(CALIBRATION_SAMPLES))

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


def _weights_by_operator(path: Path) -> Counter[str]:
    graph = onnx.load(path, load_external_data=False).graph
    counts = {tensor.name: int(np.prod(tensor.dims)) for tensor in graph.initializer}
    weights = Counter[str]()
    for node in graph.node:
        weights[node.op_type] += sum(counts.get(name, 0) for name in node.input)
    return weights


def _weight_options(large: bool) -> dict[str, Any]:
    return {"per_channel": True, "weight_type": quantization.QuantType.QInt8, "use_external_data_format": large}


def _quantize_dynamically(simple: Path, large: bool) -> Product:
    """The quantizer goes by an operator's name alone, and would take ONNX's own Attention for ONNX Runtime's."""
    nodes = onnx.load(simple, load_external_data=False).graph.node
    operators = ["MatMul", "LSTM"]
    if all(node.domain == "com.microsoft" for node in nodes if node.op_type == "Attention"):
        operators.append("Attention")
    quantization.quantize_dynamic(simple, QUANTIZED_FILE, operators, **_weight_options(large))
    return Product(main=MAIN_FILE, recipe="dynamic u8s8, per channel, matrix products only")


def _quantize_statically(simple: Path, request: ConvertRequest, *, large: bool, convolutional: bool) -> Product:
    symmetric = request.recipe == Recipe.INT8_SYMMETRIC
    extra: dict[str, Any] = {"ActivationSymmetric": symmetric, "QuantizeBias": not symmetric}
    if not convolutional:  # quantizing what lies between a transformer's products ruins its outputs
        extra |= {"MatMulConstBOnly": True, "OpTypesToExcludeOutputQuantization": ["MatMul", "Gemm"]}
    quantization.quantize_static(
        simple,
        QUANTIZED_FILE,
        _Calibration(request.calibration),
        op_types_to_quantize=None if convolutional else ["MatMul", "Gemm"],
        activation_type=quantization.QuantType.QInt8 if symmetric else quantization.QuantType.QUInt8,
        extra_options=extra,
        **_weight_options(large),
    )
    numbers = "s8s8" if symmetric else "u8s8"
    note = None if request.calibration.sample_paths else RANDOM_CALIBRATION
    return Product(main=MAIN_FILE, recipe=f"static {numbers} QDQ, per channel", note=note)


def _to_int8(request: ConvertRequest, large: bool) -> tuple[ir.Model, Product]:
    simple = _simplified(Path(request.source), large)
    weights = _weights_by_operator(simple)
    if not any(weights[op] for op in QUANTIZABLE):
        raise Unsupported("The model has no convolution or matrix weights to quantize.")
    convolutional = weights["Conv"] * CONVOLUTION_REUSE > weights["MatMul"] + weights["LSTM"]
    if request.recipe == Recipe.INT8 and not convolutional:
        product = _quantize_dynamically(simple, large)
    else:
        product = _quantize_statically(simple, request, large=large, convolutional=convolutional)
    return opening.load(QUANTIZED_FILE), product


def _to_fp16(request: ConvertRequest, large: bool) -> tuple[ir.Model, Product]:
    named = opening.load(request.source)
    name_nodes(named)
    with_weights = ir.to_proto(ir.external_data.load_to_model(named))
    converted = convert_float_to_float16(with_weights, keep_io_types=True, disable_shape_infer=large)
    product = Product(main=MAIN_FILE, recipe="fp16 weights and activations, fp32 inputs and outputs")
    return opening.from_proto(converted), product


def _make_portable(model: ir.Model, ir_version: int) -> None:
    """Undo what the converters add, so that whatever read the source reads this too."""
    model.graph.sort()
    used_domains = {node.domain for node in model.graph.all_nodes()} | {""}
    for unused in model.opset_imports.keys() - used_domains:
        del model.opset_imports[unused]
    model.ir_version = ir_version
    if ir_version < IR_WITH_UNLISTED_WEIGHTS:
        listed = set(model.graph.inputs)
        model.graph.inputs.extend(value for value in model.graph.initializers.values() if value not in listed)


def run(request: ConvertRequest) -> Product:
    logging.disable(logging.WARNING)
    source = Path(request.source)
    large = sum(path.stat().st_size for path in source.parent.rglob("*")) > INLINE_BYTES
    ir_version = onnx.load(source, load_external_data=False).ir_version
    convert = _to_fp16 if request.recipe == Recipe.FP16 else _to_int8
    model, product = convert(request, large)
    _make_portable(model, ir_version)
    ir.save(model, Path(request.folder) / product.main, external_data="weights.bin" if large else None)
    return product
