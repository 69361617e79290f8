"""Narrower numbers. The usual recipes come first, and others only where those were faster but lost quality."""

import re

from ridgeline.core.axes import joined
from ridgeline.core.metrics import Bound
from ridgeline.core.records import Result
from ridgeline.decide.choice import LEAST_GAIN
from ridgeline.decide.ladder import Fate
from ridgeline.measure.optimizing.steps import Change, Proposed, Situation
from ridgeline_agents.checks.saturation import SAFE_BITS
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import Precision, Quantize, Recipe, Status
from ridgeline_agents.runtimes.ort_options import EXACT_INT8

FLOATS = (Precision.FP16, Precision.BF16, Precision.TF32)
# A runtime that is this near to the best in fp32 may pass it in another precision.
NEAR = 0.8
PRODUCT = re.compile("MatMul|Gemm|FullyConnected")
# A transformer may begin with so many convolutions, and a convolutional network end with so many products.
MOST_STEM = 2
# Below so many FLOPs for each byte, reading the weights takes most of a call, and smaller weights pay.
FEW_FLOPS_A_BYTE = 10


def _near_bindings(now: Situation) -> list[RuntimeBinding]:
    """The best build's, and those that were not far behind it or have not been tried."""
    behind = [
        result.settings
        for rung, result in now.tried.items()
        if rung.step == "runtime" and (result.status != Status.OK or (rung.gain and rung.gain.value < NEAR))
    ]
    names = {(each["runtime"], each["provider"]) for each in behind}
    others = [each for each in now.bindings if each != now.binding and "onnx" in each.formats]
    return [now.binding] + [each for each in others if (each.runtime, now.on_binding(each)["provider"]) not in names]


def _has_faster_arithmetic(now: Situation, binding: RuntimeBinding, precision: Precision) -> bool:
    """With no ceiling to go by: on a CPU, a runtime that takes the fp32 file as it is offers only what the CPU has."""
    narrow, wide = now.roof.gflops(precision), now.roof.gflops(Precision.FP32)
    return narrow > LEAST_GAIN * wide if narrow and wide else not now.on_cpu or not binding.recipes.get(precision)


def _reads_weights(now: Situation) -> bool:
    best = now.best
    return bool(best.kind.axes) or best.bound == Bound.MEMORY or (best.intensity or FEW_FLOPS_A_BYTE) < FEW_FLOPS_A_BYTE


def usual(now: Situation) -> Proposed:
    if now.model.precision != Precision.FP32 or all("gguf" in each.formats for each in now.bindings):
        return []
    if not now.has_samples:
        return Fate.NO_SAMPLES
    if now.spec.precision:
        ways = now.spec.quantize or [None]
        asked = [{"precision": each, "quantize": way} for each in now.spec.precision for way in ways]
        return [now.on_binding(binding) | change for binding in _near_bindings(now) for change in asked]
    if now.best.max_tokens and (by_rows := _by_rows(now)):  # its trials are long, and most of a call is its encoder
        return by_rows
    changes: list[Change] = []
    for binding in _near_bindings(now):
        floats = [each for each in FLOATS if each in binding.recipes and _has_faster_arithmetic(now, binding, each)]
        changes += [now.on_binding(binding) | {"precision": each} for each in (*floats[:1], Precision.INT8)]
    will_batch = now.spec.optimize != "latency" and not now.best.kind.axes
    return changes + [{"precision": Precision.INT4}] * (_reads_weights(now) and not will_batch)


def _as_in(now: Situation, result: Result, *words: Quantize) -> Change:
    """With another recipe. Exact sums are slower, and go only with weights of full range, unless the user set them."""
    kept = ("runtime", "provider", "python", "rewrite", "precision")
    of_old_recipe = {EXACT_INT8} - now.spec.option.keys()
    options = {name: value for name, value in result.settings["options"].items() if name not in of_old_recipe}
    if Quantize.FULL_RANGE in words:
        options[EXACT_INT8] = "1"
    return {name: result.settings[name] for name in kept} | {"quantize": joined(Quantize, words), "options": options}


def _by_rows(now: Situation) -> list[Change]:
    """On the runtime that has dynamic int8, if there is one."""
    change = {"precision": Precision.INT8, "quantize": joined(Quantize, [Quantize.DYNAMIC, Quantize.ROWS])}
    able = [binding for binding in now.bindings if binding.recipes.get(Precision.INT8) == Recipe.INT8]
    return [now.on_binding(binding) | change for binding in able[:1]]


def other_recipes(now: Situation) -> Proposed:
    if not now.has_samples or now.spec.quantize:
        return []
    if now.best.max_tokens:
        return [] if now.best.precision == Precision.INT8 else [{"precision": Precision.INT8}]
    if now.best.kind.axes:  # a decoder's usual int8 rounds only weights, which does not speed up its prompt
        return _by_rows(now)
    if not (lost := now.faster_but_wrong([Precision.INT8], by=LEAST_GAIN)):
        return []
    convolutions = sum("Conv" in layer.op for layer in now.layers)
    changes = [_as_in(now, lost, Quantize.STATIC, Quantize.PERCENTILE)] if convolutions > MOST_STEM else []
    if sum(PRODUCT.search(layer.op) is not None for layer in now.layers) > MOST_STEM:
        changes += _by_rows(now)
    if lost.weight_bits == SAFE_BITS and lost.runtime == "onnxruntime":  # with sums that cannot saturate
        changes.append(_as_in(now, lost, Quantize.FULL_RANGE))
    return changes


def last_resorts(now: Situation) -> Proposed:
    lost = now.faster_but_wrong([Precision.INT8], by=LEAST_GAIN)
    if not lost or now.best.precision != now.model.precision or now.best.kind.axes:
        return []
    mixed = _as_in(now, lost) | {"precision": Precision.MIXED}
    return [mixed, _as_in(now, lost, Quantize.WEIGHTS)] if _reads_weights(now) else [mixed]
