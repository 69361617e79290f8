"""Builds a case as an ONNX model."""

import numpy as np

from ridgeline_agents.onnx_writer import GraphWriter
from ridgeline_agents.probes.cases import (
    KERNEL_SIDE,
    ROW,
    STEP,
    TINY_SHAPE,
    UNSIGNED_ZERO,
    Case,
    Form,
    Numbers,
    conv_output_step,
    quantize,
    weights,
)

CONV_WINDOW = {"kernel_shape": [KERNEL_SIDE] * 2, "pads": [1] * 4}


def _float_product(net: GraphWriter, case: Case, x: str, w: str) -> None:
    if case.form == Form.CONV:
        net.op("Conv", x, w, **CONV_WINDOW)
    else:
        net.op("MatMul", x, w)


def _product(net: GraphWriter, case: Case) -> None:
    if case.numbers in (Numbers.FP32, Numbers.FP16):
        _float_product(net, case, "x", net.constant(weights(case).astype(case.input_type)))
        return
    unsigned = case.numbers == Numbers.U8S8
    step = net.constant(STEP)
    zero = net.constant(np.uint8(UNSIGNED_ZERO) if unsigned else np.int8(0))
    w = net.constant(quantize(weights(case), "int8"))
    w_zero = net.constant(np.int8(0))
    if not case.integer:
        x = net.op("DequantizeLinear", net.op("QuantizeLinear", "x", step, zero), step, zero)
        _float_product(net, case, x, net.op("DequantizeLinear", w, step, w_zero))
    elif case.form == Form.CONV:
        # Each of the input, the weights and the output has a step and a zero point.
        operands = ["x", step, zero, w, step, w_zero, net.constant(conv_output_step(case)), zero]
        net.op("QLinearConv", *operands, **CONV_WINDOW)
    elif unsigned:
        net.op("MatMulInteger", "x", w, zero)
    else:
        net.op("MatMulInteger", "x", w)


def _add_nodes(net: GraphWriter, case: Case) -> None:
    count = case.sizes[0]
    x = "x"
    match case.form:
        case Form.MATMUL | Form.CONV:
            _product(net, case)
        case Form.CHAIN:
            for _ in range(count):
                x = net.op("Softmax", x)  # which no runtime merges with the next
        case Form.ROTATIONS:
            rotated = net.constant(np.roll(np.arange(TINY_SHAPE[1], dtype=np.int64), -1))
            for _ in range(count):
                x = net.op("Gather", x, rotated, axis=1)
        case Form.UPLOAD:  # only the last row comes back
            start, end, axis = (net.constant(np.array([value], np.int64)) for value in (count - 1, count, 0))
            net.op("Slice", x, start, end, axis)
        case Form.DOWNLOAD:  # only one row goes in
            net.op("Expand", x, net.constant(np.array([count, ROW], np.int64)))
        case Form.READ:
            net.op("MatMul", "v", x)
        case Form.ADD:
            net.op("Add", x, "z")


def build(case: Case) -> bytes:
    net = GraphWriter()
    _add_nodes(net, case)
    output_type = "int32" if case.integer and case.form == Form.MATMUL else case.input_type
    return net.finish(case.shapes, case.input_type, output_type)
