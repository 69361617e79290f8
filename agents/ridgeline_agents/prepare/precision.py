"""Derives fp16, int8 and int4 variants."""

import inspect
import logging
import os
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

from ridgeline_agents.checks.saturation import FULL_BITS, RIGHT_ON, SAFE_BITS, cpu_saturates
from ridgeline_agents.checks.verify import calibration_samples
from ridgeline_agents.errors import Unsupported
from ridgeline_agents.prepare import MAIN_FILE, ConvertRequest, graphs
from ridgeline_agents.prepare.graphs import Editor, is_large, save
from ridgeline_agents.protocol.decoders import BLOCK_SIZE, ENCODER_FILE, INT8_LEVEL
from ridgeline_agents.protocol.devices import WITH_FP16_CACHE
from ridgeline_agents.protocol.enums import Quantize, Recipe
from ridgeline_agents.protocol.measurements import Product
from ridgeline_agents.protocol.network import CONVOLUTION_REUSE
from ridgeline_agents.trial.tensors import Feed, Feeder

# Per-channel quantization needs opset 13. An older model is converted to one that every runtime reads.
LEAST_OPSET = 13
CONVERTED_OPSET = 17

# Made-up samples are all alike, so a few give the ranges.
CALIBRATION_SAMPLES = 8
# Made-up samples from this number on are used for nothing else, so the check never sees the calibration data.
FIRST_CALIBRATION_SAMPLE = 2**20
# To find a percentile, ONNX Runtime holds every activation of every sample at once.
MOST_HELD = 8
# So that a row of zeros can be divided by its peak.
LEAST_PEAK = 1e-12
QUANTIZABLE = ("Conv", "MatMul", "Gemm", "LSTM", "Attention")
# In the process's scratch folder.
QUANTIZED_FILE, RANGES_FILE = "int8.onnx", "ranges.json"
# In the file's metadata.
RIGHT_ON_KEY = "ridgeline.right_on"
RANDOM_CALIBRATION = (
    "int8 was calibrated on random data, so it is evidence of speed only. Give real samples with --input."
)
METHODS_TUNED = {Quantize.ROWS: Quantize.DYNAMIC, Quantize.PERCENTILE: Quantize.STATIC}
PACKED_BITS: dict[str, int] = {
    Recipe.INT8_WEIGHTS: 8,
    Recipe.INT8_WEIGHTS_FP16: 8,
    Recipe.INT4_WEIGHTS: 4,
    Recipe.INT4_WEIGHTS_FP16: 4,
}


def _fold_constants(source: str, target: str) -> None:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = target
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "simple.bin")
    ort.InferenceSession(source, options, ["CPUExecutionProvider"], disabled_optimizers=["MatMulAddFusion"])


def _simplified(source: Path, large: bool) -> Path:
    """A copy in the scratch folder with constants folded and batch norms merged. Else the quantizer misses weights."""
    named = graphs.load(source)
    graphs.unlist_weights(named)
    has_weight_files = len(os.listdir(source.parent)) > 1
    ir.save(named, "named.onnx", external_data="named.bin" if large or has_weight_files else None)
    _fold_constants("named.onnx", "simple.onnx")
    model = onnx.load("simple.onnx", load_external_data=not large)
    if any(entry.version < LEAST_OPSET for entry in model.opset_import if entry.domain in ("", "ai.onnx")):
        model = onnx.version_converter.convert_version(model, CONVERTED_OPSET)
    onnx.save(model, "simple.onnx")
    return Path("simple.onnx")


class _Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeder: Feeder, samples: Sequence[int]) -> None:
        self._feeds = (feeder.feed(number) for number in samples)

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


def _weights_by_operator(graph: onnx.GraphProto) -> Counter[str]:
    counts = {tensor.name: int(np.prod(tensor.dims)) for tensor in graph.initializer}
    weights = Counter[str]()
    for node in graph.node:
        weights[node.op_type] += sum(counts.get(name, 0) for name in node.input)
    return weights


def _scale_each_row(model: ir.Model) -> None:
    """Dynamic int8 has one scale for all of an activation, so one large token leaves the others few levels.

    Each row is divided by its own peak before it is rounded, and multiplied by it after the product.
    """
    for rounding in [node for node in model.graph if node.op_type == "DynamicQuantizeLinear"]:
        edit, given = Editor(rounding), rounding.inputs[0]
        sizes = edit.op("Abs", given)
        if model.opset_imports[""] >= 18:
            peaks = edit.op("ReduceMax", sizes, [-1])
        else:
            peaks = edit.op("ReduceMax", sizes, axes=[-1])
        peaks = edit.op("Max", peaks, np.float32(LEAST_PEAK))
        rounding.replace_input_with(0, edit.op("Div", given, peaks))
        for product in rounding.outputs[0].consumers():
            (cast,) = product.outputs[0].consumers()
            (scaling,) = cast.outputs[0].consumers()
            scaled, uses = scaling.outputs[0], list(scaling.outputs[0].uses())
            after = Editor(scaling, after=True)
            restored = after.op("Mul", scaled, peaks)
            for node, place in uses:
                node.replace_input_with(place, restored)
            if scaled.is_graph_output():
                after.take_over_output(scaled, restored, scaled.shape)


def _check_tuning(request: ConvertRequest, method: Quantize) -> None:
    for word, needed in METHODS_TUNED.items():
        if word in request.tuning and method != needed:
            raise Unsupported(f"`{word}` is for {needed} int8, and this is {method}. Write --quantize {needed}+{word}.")


class Quantizer:
    """Writes QUANTIZED_FILE, as often as asked. `graph` is the float model's, and `samples` are for calibration.

    ONNX Runtime's own defaults can be four times slower than fp32, so we choose.
    """

    def __init__(self, request: ConvertRequest) -> None:
        self._large = is_large(Path(request.source))
        self.float_path = _simplified(Path(request.source), self._large)
        self.graph = onnx.load(self.float_path, load_external_data=False).graph
        weights = _weights_by_operator(self.graph)
        if not any(weights[op] for op in QUANTIZABLE):
            raise Unsupported("The model has no convolution or matrix weights to quantize.")
        self._convolutional = weights["Conv"] * CONVOLUTION_REUSE > weights["MatMul"] + weights["LSTM"]
        is_usually_dynamic = request.recipe == Recipe.INT8 and not self._convolutional
        self._dynamic = is_usually_dynamic or request.recipe == Recipe.INT8_DYNAMIC
        _check_tuning(request, Quantize.DYNAMIC if self._dynamic else Quantize.STATIC)
        self._convolutional &= not self._dynamic  # ONNX Runtime's dynamic convolution is slower than fp32
        self._symmetric, self._tuning = request.recipe == Recipe.INT8_SYMMETRIC, request.tuning
        needs_room = request.cpu and Quantize.FULL_RANGE not in request.tuning and cpu_saturates()
        self.weight_bits = SAFE_BITS if needs_room else FULL_BITS
        self.feeder = Feeder(request.calibration)
        self.samples = [FIRST_CALIBRATION_SAMPLE + index for index in range(CALIBRATION_SAMPLES)]
        if self.feeder.count:
            self.samples = calibration_samples(self.feeder.count)

    @property
    def operators(self) -> list[str]:
        """Those whose weights it quantizes. The quantizer would take any Attention for ONNX Runtime's own."""
        if self._convolutional:
            return ["Conv", "ConvTranspose", "MatMul", "Gemm"]
        if not self._dynamic:
            return ["MatMul", "Gemm"]
        has_others_attention = any(node.op_type == "Attention" and not node.domain for node in self.graph.node)
        return ["MatMul", "Gemm", "LSTM"] if has_others_attention else ["MatMul", "Gemm", "LSTM", "Attention"]

    @property
    def product(self) -> Product:
        made = Product(main=MAIN_FILE, weight_bits=self.weight_bits)
        weights = f"{self.weight_bits}-bit weights, per channel"
        if self._dynamic:
            scales = ", a scale for each row" * (Quantize.ROWS in self._tuning)
            return replace(made, recipe=f"dynamic u8s8, {weights}, matrix products only{scales}")
        weights += ", ranges by percentile" * (Quantize.PERCENTILE in self._tuning)
        made = replace(made, recipe=f"static {'s8s8' if self._symmetric else 'u8s8'} QDQ, {weights}")
        if self.feeder.count:
            return replace(made, calibrated_on=tuple(self.samples))
        return replace(made, note=RANDOM_CALIBRATION)

    def write(self, float_nodes: Collection[str] = ()) -> None:
        options: dict[str, Any] = {
            "per_channel": True,
            "reduce_range": self.weight_bits == SAFE_BITS,
            "weight_type": quantization.QuantType.QInt8,
            "use_external_data_format": self._large,
            # The dynamic quantizer first makes a MatMul of each Gemm, under this name.
            "nodes_to_exclude": [*float_nodes, *(f"{name}_MatMul" for name in float_nodes)],
        }
        Path(f"{QUANTIZED_FILE}.data").unlink(missing_ok=True)  # or the weights would be appended to the last ones
        if self._dynamic:
            operators = [operator for operator in self.operators if operator != "Gemm"]
            quantization.quantize_dynamic(self.float_path, QUANTIZED_FILE, operators, **options)
        else:
            self._write_static(options)

    def written(self) -> ir.Model:
        model = graphs.load(QUANTIZED_FILE)
        if Quantize.ROWS in self._tuning:
            _scale_each_row(model)
        model.metadata_props[RIGHT_ON_KEY] = RIGHT_ON[self.weight_bits]
        return model

    def _write_static(self, options: dict[str, Any]) -> None:
        extra: dict[str, Any] = {"ActivationSymmetric": self._symmetric, "QuantizeBias": not self._symmetric}
        if not self._convolutional:  # quantizing what lies between a transformer's products ruins its outputs
            extra |= {"MatMulConstBOnly": True, "OpTypesToExcludeOutputQuantization": self.operators}
        if "calibration_cache_path" in inspect.signature(quantization.quantize_static).parameters:
            options["calibration_cache_path"] = RANGES_FILE  # older releases measure the ranges again each time
        if Quantize.PERCENTILE in self._tuning:
            options["calibrate_method"] = quantization.CalibrationMethod.Percentile
        quantization.quantize_static(
            self.float_path,
            QUANTIZED_FILE,
            _Calibration(self.feeder, self.samples[:MOST_HELD] if "calibrate_method" in options else self.samples),
            op_types_to_quantize=None if self._convolutional else self.operators,
            activation_type=quantization.QuantType.QInt8 if self._symmetric else quantization.QuantType.QUInt8,
            extra_options=extra,
            **options,
        )


def _packed(source: Path, bits: int) -> ir.Model:
    """With the weights of matrix products rounded, and nothing else. It needs no samples."""
    # Older releases of ONNX Runtime lack this quantizer.
    from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig, MatMulNBitsQuantizer

    config = DefaultWeightOnlyQuantConfig(BLOCK_SIZE, is_symmetric=True, accuracy_level=INT8_LEVEL, bits=bits)
    quantizer = MatMulNBitsQuantizer(onnx.load(_simplified(source, is_large(source))), bits, algo_config=config)
    quantizer.model.replace_gemm_with_matmul()
    quantizer.process()
    model = graphs.from_proto(quantizer.model.model)
    products = [node for node in model.graph.all_nodes() if node.op_type == "MatMulNBits"]
    if not products:
        raise Unsupported("The model has no matrix weights to pack.")
    for node in products:  # so that a profile names the model's own nodes
        node.name = (node.name or "").removesuffix(f"_Q{bits}")
    return model


def _to_fp16(model: ir.Model, source: Path, in_fp32: bool | list[str]) -> ir.Model:
    """`in_fp32` names the inputs and outputs that keep their type, or is True for all."""
    with_weights = ir.to_proto(ir.external_data.load_to_model(model))
    converted = convert_float_to_float16(with_weights, keep_io_types=in_fp32, disable_shape_infer=is_large(source))
    return graphs.from_proto(converted)


def _convert(request: ConvertRequest) -> Product:
    source = Path(request.source)
    if request.recipe == Recipe.FP16:
        save(_to_fp16(graphs.load(source), source, in_fp32=True), request)
        return Product(main=MAIN_FILE, recipe="fp16 weights and activations, fp32 inputs and outputs")
    in_fp32 = list(request.outputs_in_fp32)
    if request.recipe == Recipe.FP16_WITH_CACHE:
        save(_to_fp16(graphs.load(source), source, in_fp32), request)
        return Product(main=MAIN_FILE, recipe="fp16 weights, activations and cache, fp32 logits")
    if bits := PACKED_BITS.get(request.recipe):
        _check_tuning(request, Quantize.WEIGHTS)
        model, recipe = _packed(source, bits), f"{bits}-bit weights of matrix products, in blocks of {BLOCK_SIZE}"
        if request.recipe in WITH_FP16_CACHE:
            model, recipe = _to_fp16(model, source, in_fp32), f"{recipe}, fp16 activations and cache"
        save(model, request)
        return Product(main=MAIN_FILE, recipe=recipe)
    quantizer = Quantizer(request)
    quantizer.write()
    save(quantizer.written(), request)
    return quantizer.product


def run(request: ConvertRequest) -> Product:
    logging.disable(logging.WARNING)
    encoder = Path(request.source).with_name(ENCODER_FILE)
    if not encoder.exists():
        return _convert(request)
    of_encoder = _convert(replace(request, source=str(encoder)))
    if request.recipe != Recipe.INT8_DYNAMIC:
        return _convert(request)
    # A decoder's step is bound by memory, so rounding its activations would lose quality for nothing.
    of_decoder = _convert(replace(request, recipe=Recipe.INT8_WEIGHTS, tuning=()))
    return replace(of_encoder, recipe=f"encoder: {of_encoder.recipe}; decoder: {of_decoder.recipe}")
