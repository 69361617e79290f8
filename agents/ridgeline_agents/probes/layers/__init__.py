"""Times a table of small stacks of layers, from which a lab predicts models that have not run on this device.

A stack is timed whole, so its time holds what the runtime fuses, reorders and launches.
"""

from __future__ import annotations

import gc
import random
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ridgeline_agents.errors import Unsupported
from ridgeline_agents.probes.cases import Case, random_values
from ridgeline_agents.probes.layers.catalogue import BlockCase, catalogue
from ridgeline_agents.probes.layers.writing import write
from ridgeline_agents.probes.runner import ProbeRunner
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import CeilingKind, Precision
from ridgeline_agents.protocol.measurements import Ceiling, CurvePoint
from ridgeline_agents.protocol.network import Arithmetic
from ridgeline_agents.protocol.tasks import ProbeJob
from ridgeline_agents.trial import timing
from ridgeline_agents.trial.tensors import Feed

# It starts no case after so long. Where each must be compiled first, it is given longer.
MOST_S, MOST_COMPILING_S = 50, 600
WARM_S, TIMED_S = 0.004, 0.016
WARM_CALLS, TIMED_CALLS = 2, 3
PACKED: dict[str, Arithmetic] = {Precision.INT8: Arithmetic.PACKED_8, Precision.INT4: Arithmetic.PACKED_4}


def cases(job: ProbeJob, binding: RuntimeBinding) -> list[Case]:
    """None is cached: together they are large, and each is quick to write."""
    return []


def _shuffled(runner: ProbeRunner) -> list[BlockCase]:
    """So that a probe that runs out of time, or meets a slow spell, treats all kinds of layer alike."""
    precision = runner.job.settings.precision
    kinds = [Arithmetic.INTEGER, Arithmetic.ROUNDING] if precision == Precision.INT8 else [Arithmetic.FLOAT]
    if precision == Precision.FP32:  # which the other layers of a model with packed weights run in
        kinds += [PACKED[name] for name in runner.binding.packed]
    chosen = [case for kind in kinds for case in catalogue(kind, runner.binding.on_cpu).values()]
    return random.Random(0).sample(chosen, len(chosen))


def _call_ms(runner: ProbeRunner, path: Path, feed: Feed, threads: int | None) -> float:
    session = runner.open(path, {name: values.shape for name, values in feed.items()}, threads)
    if not all(np.isfinite(output).all() for output in session.outputs(feed).values()):
        raise Unsupported("Its output is not finite.")
    call = session.bind(0, feed)
    timing.run_for([call], WARM_S, WARM_CALLS)
    return 1e3 * statistics.median(timing.run_for([call], TIMED_S, TIMED_CALLS).times_s)


def _time_case(runner: ProbeRunner, case: BlockCase) -> dict[int | None, CurvePoint]:
    """By the count of threads."""
    net, path = case.build(), Path("case.onnx").absolute()
    path.write_bytes(write(net, runner.binding.recipes.get(runner.job.settings.precision, "")))
    feed = {tensor.name: random_values(tensor.shape, seed=0) for tensor in net.inputs}
    macs = sum(node.macs for node in net.nodes)
    points = {}
    for threads in runner.thread_counts:
        points[threads] = CurvePoint(case.name, macs, _call_ms(runner, path, feed, threads))
        gc.collect(0)  # ends the session, whose threads would spin beside the next
    return points


def measure(runner: ProbeRunner, _: Sequence[Case]) -> Iterator[Ceiling]:
    ends_at = timing.now() + (runner.job.seconds or (MOST_COMPILING_S if runner.binding.compiles else MOST_S))
    timed: list[dict[int | None, CurvePoint]] = []
    refusal = ""
    for case in _shuffled(runner):
        try:
            timed.append(_time_case(runner, case))
        except Exception as error:  # runtimes refuse in types of their own; such a layer then stays unknown
            refusal = f"{case.name}: {error}"
        if timing.now() > ends_at:
            break
    if not timed:
        raise Unsupported(f"No case ran. The last was {refusal}")
    for threads in runner.thread_counts:
        curve = [points[threads] for points in timed]
        yield Ceiling(
            CeilingKind.LAYERS, len(curve), "cases", runner.job.settings.precision, None, threads, curve=curve
        )
