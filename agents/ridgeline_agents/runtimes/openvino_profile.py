"""Reads OpenVINO's layers and their times. A call is made `runs` times after a first one."""

import itertools
import statistics
from collections import defaultdict
from dataclasses import replace
from typing import Any

from ridgeline_agents.runtimes import Call, Layer

PRECISIONS = {"f32": "fp32", "f16": "fp16", "bf16": "bf16", "i8": "int8", "u8": "int8", "i4": "int4", "u4": "int4"}
# The ends of a GPU's graph. They run no kernel, and carry the time of a wait or of the layer before.
ENDS = ("Input", "Result")
COUNTER_STEP_MS = 0.001


def _layer(node: Any) -> Layer:
    """A node of the compiled graph, with its time in the latest call. Text that OpenVINO does not give is empty."""
    told = node.get_rt_info()

    def text(key: str) -> str:
        return str(told[key].astype(str)) if key in told else ""

    microseconds = text("execTimeMcs")  # or `not_executed`
    return Layer(
        name=node.friendly_name,
        op=text("layerType"),
        kernel=text("primitiveType"),
        precision=PRECISIONS.get(text("runtimePrecision")),
        origins=tuple(name.removesuffix("/WithoutBiases") for name in text("originalLayersNames").split(",")),
        time_ms=int(microseconds) / 1e3 if microseconds.isdecimal() else None,
    )


def _graph(compiled: Any) -> list[Layer]:
    try:
        return [_layer(node) for node in compiled.get_runtime_model().get_ordered_ops()]
    except RuntimeError:  # an NPU's graph is opaque
        return []


def operators(compiled: Any) -> set[str]:
    return {node.op for node in _graph(compiled)}


def _gpu_layers(compiled: Any, call: Call, runs: int) -> list[Layer]:
    """From the compiled graph. A GPU's counters go by name, and lose a layer that shares one with its reorder."""
    call()
    graphs = []
    for _ in range(runs):
        call()
        graphs.append(_graph(compiled))
    layers = []
    for in_each_call in zip(*graphs, strict=True):
        node = in_each_call[0]
        times_ms = [seen.time_ms for seen in in_each_call if seen.time_ms is not None]
        if times_ms and node.op not in ENDS:
            layers.append(replace(node, time_ms=statistics.median_low(times_ms)))
    return layers


def typical_cpu_ms(running_means_ms: list[float], calls_before: int = 0) -> float:
    """Of a layer, without its cold first call. The CPU's counters are means over all calls so far: undo that."""
    totals_ms = [count * mean_ms for count, mean_ms in enumerate(running_means_ms, calls_before + 1)]
    warm_ms = [max(0.0, after - before) for before, after in itertools.pairwise(totals_ms)] or running_means_ms
    median_ms, mean_ms = statistics.median_low(warm_ms), statistics.fmean(warm_ms)
    # The means are in whole microseconds, so for a short layer their differences are mostly rounding.
    rounding_ms = (calls_before + len(running_means_ms)) * COUNTER_STEP_MS
    return mean_ms if abs(mean_ms - median_ms) <= rounding_ms else median_ms


def read_layers(compiled: Any, request: Any, target: str, call: Call, runs: int, calls_before: int = 0) -> list[Layer]:
    """On a CPU or an NPU, from the counters of the `request` that `call` uses."""
    if target.startswith("GPU"):
        return _gpu_layers(compiled, call, runs)
    reported_ms: dict[str, list[float]] = defaultdict(list)
    for _ in range(runs + 1):
        call()
        counters = [counter for counter in request.profiling_info if counter.status.name == "EXECUTED"]
        for counter in counters:
            reported_ms[counter.node_name].append(counter.real_time.total_seconds() * 1e3)
    nodes = {node.name: node for node in _graph(compiled)}
    layers = []
    for counter in counters:
        node = nodes.get(counter.node_name, Layer(counter.node_name, op="", kernel=None, precision=None, time_ms=None))
        reported = reported_ms[node.name]
        time_ms = typical_cpu_ms(reported, calls_before) if target == "CPU" else statistics.median_low(reported)
        layers.append(replace(node, op=node.op or counter.node_type, kernel=counter.exec_type, time_ms=time_ms))
    return layers
