"""The small models that probes run: their graphs, data, work and right answers. Needs only numpy."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from ridgeline_agents.onnx_writer import GraphWriter
from ridgeline_agents.protocol.enums import TextEnum
from ridgeline_agents.protocol.measurements import ON_EACH_CORE, CurvePoint
from ridgeline_agents.trial.tensors import Array, Feed

# Random values repeat after this many, a prime, so that no two pages are alike and large arrays fill quickly.
PERIOD = 1_000_003
# Each seed starts this much further into the period.
SEED_STEP = 7919
# The cases that move memory do so in rows of this many floats, which is one page.
ROW = 1024
ROW_BYTES = ROW * 4
# The input of the cases whose operators should cost next to nothing.
TINY_SHAPE = (1, 8)
KERNEL_SIDE = 3
CONV_WINDOW = {"kernel_shape": [KERNEL_SIDE] * 2, "pads": [1] * 4}
# The steps of quantized operands, whose real values lie in -1..1.
STEP = np.float32(1 / 64)
UNSIGNED_ZERO = 128
# So many columns of a `read` are checked. All of them would take as long as the probe.
CHECKED_COLUMNS = 16


class Form(TextEnum):
    """What a case computes. Beside each is what its `sizes` are."""

    MATMUL = "matmul"  # rows, inner, columns
    CONV = "conv"  # batch, channels, side
    CHAIN = "chain"  # the number of Softmax operators
    ROTATIONS = "rotations"  # the number of Gather operators
    READ = "read"  # rows
    ADD = "add"  # rows
    UPLOAD = "upload"  # rows
    DOWNLOAD = "download"  # rows


class Numbers(TextEnum):
    """The operands' types. `u8s8` is unsigned inputs and signed weights."""

    FP32 = "fp32"
    FP16 = "fp16"
    U8S8 = "u8s8"
    S8S8 = "s8s8"


@dataclass(frozen=True)
class Case:
    """With `integer`, eight-bit numbers use integer operators. Otherwise they are quantized inside a float model."""

    form: Form
    sizes: tuple[int, ...]
    numbers: Numbers = Numbers.FP32
    integer: bool = False

    @property
    def name(self) -> str:
        return f"{self.form} {'x'.join(map(str, self.sizes))}"

    @property
    def file(self) -> str:
        return f"{self.name} {self.numbers}.onnx"

    @property
    def flops(self) -> int:
        if self.form == Form.CONV:
            batch, channels, side = self.sizes
            return 2 * batch * channels**2 * KERNEL_SIDE**2 * side**2
        return 2 * math.prod(self.sizes)

    @property
    def bytes(self) -> int:
        """Read plus written, each once."""
        arrays = 3 if self.form == Form.ADD else 1
        return self.sizes[0] * ROW_BYTES * arrays

    def is_on_curve_at(self, point: CurvePoint) -> bool:
        """A compute curve has each case's name, and a memory curve its form and bytes."""
        if point.case == self.form:
            return point.size == self.bytes
        return point.case.removesuffix(ON_EACH_CORE) == self.name

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of its inputs, by name."""
        rows = self.sizes[0]
        match self.form:
            case Form.MATMUL:
                return {"x": self.sizes[:2]}
            case Form.CONV:
                batch, channels, side = self.sizes
                return {"x": (batch, channels, side, side)}
            case Form.READ:
                return {"v": (1, rows), "x": (rows, ROW)}
            case Form.ADD:
                return {"x": (rows, ROW), "z": (rows, ROW)}
            case Form.UPLOAD:
                return {"x": (rows, ROW)}
            case Form.DOWNLOAD:
                return {"x": (1, ROW)}
            case Form.CHAIN | Form.ROTATIONS:
                return {"x": TINY_SHAPE}

    @property
    def input_type(self) -> str:
        if self.integer:
            return "uint8" if self.numbers == Numbers.U8S8 else "int8"
        return "float16" if self.numbers == Numbers.FP16 else "float32"


@functools.cache
def _period(dtype: str) -> Array:
    """Drawn once, since copying is many times as quick as drawing or converting."""
    values = np.random.default_rng(0).random(PERIOD, np.float32) * 2 - 1
    return (values / STEP if dtype == "int8" else values).astype(dtype)


def random_values(shape: tuple[int, ...], seed: int, dtype: str = "float32") -> Array:
    """In -1..1, or as int8 in -63..63. Never all zeros or ones, on which a GPU draws less power and runs faster."""
    count, start = math.prod(shape), seed * SEED_STEP % PERIOD
    values = _period(dtype)[start:]
    if count > len(values):
        values = np.roll(_period(dtype), -start)
    return np.resize(values[:count], shape)


def _zero_point(dtype: str) -> int:
    return UNSIGNED_ZERO if dtype == "uint8" else 0


def _quantize(values: Array, dtype: str) -> Array:
    return (np.rint(values / STEP) + _zero_point(dtype)).astype(dtype)


def _dequantize(values: Array, step: np.float32) -> Array:
    return (values.astype(np.float32) - _zero_point(values.dtype.name)) * step


def _conv_output_step(case: Case) -> np.float32:
    """Five standard deviations of a convolution's output fit in eight bits."""
    channels = case.sizes[1]
    return np.float32(math.sqrt(channels) * 5 / 127)


def _weights(case: Case) -> Array:
    if case.form == Form.CONV:
        channels = case.sizes[1]
        return random_values((channels, channels, KERNEL_SIDE, KERNEL_SIDE), seed=0)
    return random_values(case.sizes[1:], seed=0)


def _product(net: GraphWriter, case: Case) -> None:
    op, window = ("Conv", CONV_WINDOW) if case.form == Form.CONV else ("MatMul", {})
    if case.numbers in (Numbers.FP32, Numbers.FP16):
        net.op(op, "x", net.constant(_weights(case).astype(case.input_type)), **window)
        return
    unsigned = case.numbers == Numbers.U8S8
    step = net.constant(STEP)
    zero = net.constant(np.uint8(UNSIGNED_ZERO) if unsigned else np.int8(0))
    w = net.constant(_quantize(_weights(case), "int8"))
    w_zero = net.constant(np.int8(0))
    if not case.integer:
        x = net.op("DequantizeLinear", net.op("QuantizeLinear", "x", step, zero), step, zero)
        net.op(op, x, net.op("DequantizeLinear", w, step, w_zero), **window)
    elif case.form == Form.CONV:
        # Each of the input, the weights and the output has a step and a zero point.
        operands = ["x", step, zero, w, step, w_zero, net.constant(_conv_output_step(case)), zero]
        net.op("QLinearConv", *operands, **CONV_WINDOW)
    elif unsigned:
        net.op("MatMulInteger", "x", w, zero)
    else:
        net.op("MatMulInteger", "x", w)


def build(case: Case) -> bytes:
    """As an ONNX model."""
    net = GraphWriter()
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
    output_type = "int32" if case.integer and case.form == Form.MATMUL else case.input_type
    return net.finish(case.shapes, case.input_type, output_type)


def feed(case: Case) -> Feed:
    values = {name: random_values(shape, seed) for seed, (name, shape) in enumerate(case.shapes.items(), 1)}
    if case.integer:
        return {name: _quantize(array, case.input_type) for name, array in values.items()}
    return {name: array.astype(case.input_type, copy=False) for name, array in values.items()}


def feed_from(pool: Array, case: Case) -> Feed:
    """Inputs that lie one after another in `pool`, which is flat and holds floats."""
    fed = {}
    for name, shape in case.shapes.items():
        values, pool = np.split(pool, [math.prod(shape)])
        fed[name] = values.reshape(shape)
    return fed


def _expected_part(case: Case, fed: Feed) -> Array:
    """The right values for a part of the output's last row, small enough to work out with no matrix library."""
    last_row: Array = _dequantize(fed["x"][-1], STEP) if case.integer else fed["x"][-1].astype(np.float32)
    expected = last_row
    match case.form:
        case Form.MATMUL:
            expected = np.einsum("k,kn->n", last_row, _weights(case))
        case Form.CONV:
            expected = np.einsum("chw,ochw->o", last_row[:, :KERNEL_SIDE, :KERNEL_SIDE], _weights(case))
        case Form.READ:
            expected = np.einsum("k,kn->n", fed["v"][0], fed["x"][:, -CHECKED_COLUMNS:])
        case Form.CHAIN:
            for _ in range(case.sizes[0]):
                expected = np.exp(expected) / np.exp(expected).sum()
        case Form.ROTATIONS:
            expected = np.roll(last_row, -case.sizes[0])
        case Form.ADD:
            expected = last_row + fed["z"][-1]
    return expected


def _output_part(case: Case, output: Array) -> Array:
    """The same part of the output, as real values."""
    part: Array = output[-1]
    if case.form == Form.CONV:
        part = part[:, 1, 1]  # the first place whose window has no padding
    elif case.form == Form.READ:
        part = part[-CHECKED_COLUMNS:]
    if not case.integer:
        return part.astype(np.float32)
    return _dequantize(part, _conv_output_step(case) if case.form == Form.CONV else STEP * STEP)


def error(case: Case, fed: Feed, output: Array) -> float:
    """The relative L2 error of a part of the output."""
    expected = _expected_part(case, fed)
    with np.errstate(all="ignore"):  # a broken kernel's output can be anything
        return math.sqrt(np.square(_output_part(case, output) - expected).sum() / np.square(expected).sum())
