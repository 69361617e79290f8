"""Reads what TensorRT's engine inspector says of a layer."""

from __future__ import annotations

import re
from typing import Any

from ridgeline_agents.protocol.measurements import Layer

# The signs of each precision in a kernel's name or a tensor's format. The first that matches wins.
PRECISION_SIGNS = {
    "int8": "int8|i8i8|_i8|imma",
    "bf16": "bf16|bfloat",
    "fp16": "fp16|f16f16|half|h884|h1688",
    "tf32": "tf32",
    "fp32": "fp32|f32f32|float",
}
OPERATORS = {"correlation": "Convolution", "deconv": "Deconvolution"}
# The graph compiler's layers have these types whatever they do, so only their names show matrix work.
GENERATED = ("kgen", "fusion")
GENERATED_OPERATORS = {
    "Attention": re.compile(r"_mha"),
    "Convolution": re.compile(r"(?i:_conv(?!ert)|fprop)|Conv|Corr"),
    "MatMul": re.compile(r"(?i:gemm|gemv)|Fc"),
}


def _operator(layer_type: str, names: str) -> str:
    if layer_type not in GENERATED:
        return OPERATORS.get(layer_type, layer_type)
    return next((op for op, signs in GENERATED_OPERATORS.items() if signs.search(names)), layer_type)


def _precision(text: str) -> str | None:
    return next((name for name, signs in PRECISION_SIGNS.items() if re.search(signs, text, re.IGNORECASE)), None)


def read_layer(name: str, described: dict[str, Any], time_ms: float) -> Layer:
    kernel = described.get("TacticName") or ""
    first_input: dict[str, str] = next(iter(described.get("Inputs", [])), {})
    operand = first_input.get("Format/Datatype") or first_input.get("Datatype") or ""
    onnx_nodes = re.findall(r"\[ONNX Layer: ([^\]]+)\]", described.get("Metadata", ""))
    return Layer(
        name=name,
        op=_operator(described.get("LayerType", "unknown"), kernel or name),
        kernel=kernel or None,
        precision=_precision(kernel) or _precision(operand),
        time_ms=time_ms,
        origins=(*onnx_nodes, *name.split(" + ")),
    )
