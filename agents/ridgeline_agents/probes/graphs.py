"""Builds a case as an ONNX model."""

import numpy as np
import onnx
from onnx import helper

from ridgeline_agents.prepare.builder import GraphBuilder
from ridgeline_agents.probes.cases import ROW, STEP, Case, conv_output_step, quantize, weights


def _product(net: GraphBuilder, case: Case) -> None:
    op, window = ("Conv", {"kernel_shape": [3, 3], "pads": [1] * 4}) if case.form == "conv" else ("MatMul", {})
    if case.numbers in ("fp32", "fp16"):
        net.op(op, "x", net.constant(weights(case).astype(case.input_type)), **window)
        return
    step, zero = net.constant(STEP), net.constant(np.uint8(128) if case.numbers == "u8s8" else np.int8(0))
    w, w_zero = net.constant(quantize(weights(case), "int8")), net.constant(np.int8(0))
    if not case.integer:
        x = net.op("DequantizeLinear", net.op("QuantizeLinear", "x", step, zero), step, zero)
        net.op(op, x, net.op("DequantizeLinear", w, step, w_zero), **window)
    elif op == "Conv":
        net.op("QLinearConv", "x", step, zero, w, step, w_zero, net.constant(conv_output_step(case)), zero, **window)
    else:
        net.op("MatMulInteger", "x", w, *([zero] if case.numbers == "u8s8" else []))


def build(case: Case) -> onnx.ModelProto:
    net = GraphBuilder()
    if case.form in ("matmul", "conv"):
        _product(net, case)
    elif case.form == "chain":
        x = "x"
        for _ in range(case.sizes[0]):
            x = net.op("Softmax", x)  # which no runtime merges with the next
    elif case.form == "rotations":
        x, rotated = "x", net.constant(np.roll(np.arange(case.shapes["x"][1]), -1))
        for _ in range(case.sizes[0]):
            x = net.op("Gather", x, rotated, axis=1)
    elif case.form == "upload":
        net.op("Slice", "x", *(net.constant([value]) for value in (case.sizes[0] - 1, case.sizes[0], 0)))
    elif case.form == "download":
        net.op("Expand", "x", net.constant([case.sizes[0], ROW]))
    else:
        net.op(*{"read": ("MatMul", "v", "x"), "add": ("Add", "x", "z")}[case.form])
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(case.input_type))
    inputs = [helper.make_tensor_value_info(name, kind, shape) for name, shape in case.shapes.items()]
    result = onnx.TensorProto.INT32 if case.integer and case.form == "matmul" else kind
    return net.finish("probe", inputs, [helper.make_tensor_value_info(net.nodes[-1].output[0], result, None)])
