"""Writes a small TFLite file for tests."""

import flatbuffers
import numpy as np
import tflite


def convolutions(path, side, weights):
    """A chain of 3x3 convolutions from `t0`, with weights in ONNX's order."""
    builder = flatbuffers.Builder()

    def table(kind, **fields):
        getattr(tflite, f"{kind}Start")(builder)
        for name, value in fields.items():
            getattr(tflite, f"{kind}Add{name}")(builder, value)
        return getattr(tflite, f"{kind}End")(builder)

    def numbers(values):
        return builder.CreateNumpyVector(np.int32(values))

    def vector(offsets):
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    buffers, tensors, operators = [table("Buffer")], [], []

    def tensor(name, shape, array=None):
        if array is not None:
            buffers.append(table("Buffer", Data=builder.CreateByteVector(np.float32(array).tobytes())))
        place = 0 if array is None else len(buffers) - 1
        tensors.append(table("Tensor", Name=builder.CreateString(name), Shape=numbers(shape), Buffer=place))
        return len(tensors) - 1

    shape = [1, side, side, len(weights[0])]
    last = tensor("t0", shape)
    for index, kernel in enumerate(array.transpose(0, 2, 3, 1) for array in weights):
        operands = [
            last,
            tensor(f"w{index}", kernel.shape, kernel),
            tensor(f"b{index}", shape[-1:], np.zeros(shape[-1])),
        ]
        last = tensor(f"t{index + 1}", shape)
        options = {
            "BuiltinOptionsType": tflite.BuiltinOptions.Conv2DOptions,
            "BuiltinOptions": table("Conv2DOptions", StrideW=1, StrideH=1),
        }
        operators.append(table("Operator", Inputs=numbers(operands), Outputs=numbers([last]), **options))
    graph = table(
        "SubGraph", Tensors=vector(tensors), Operators=vector(operators), Inputs=numbers([0]), Outputs=numbers([last])
    )
    code = table(
        "OperatorCode", DeprecatedBuiltinCode=tflite.BuiltinOperator.CONV_2D, BuiltinCode=tflite.BuiltinOperator.CONV_2D
    )
    model = table("Model", Version=3, OperatorCodes=vector([code]), Subgraphs=vector([graph]), Buffers=vector(buffers))
    builder.Finish(model, b"TFL3")
    path.write_bytes(builder.Output())
    return str(path)
