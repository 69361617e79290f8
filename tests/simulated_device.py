"""A device whose every layer takes a known time, so that a prediction has a right answer."""

import random
from dataclasses import asdict

import rows
from ridgeline_agents.agent import Agent
from ridgeline_agents.probes.layers.catalogue import catalogue
from ridgeline_agents.protocol.measurements import Ceiling, CurvePoint
from ridgeline_agents.protocol.network import Arithmetic
from ridgeline_agents.protocol.tasks import PROBE, ProbeOutcome

CALL_MS, MACS_A_MS, WRITTEN_A_MS = 0.3, 5e7, 2e6
SPEEDUPS = {"float": 1, "int8": 3, "rounding": 2, "packed8": 1.5, "packed4": 2.5}
KINDS = {"fp32": ["float", "packed8", "packed4"], "int8": ["int8", "rounding"]}


def time_ms(nodes, threads=1):
    """Products take time for their arithmetic, and pools for what they read; threads share it."""
    products_ms = sum(node.macs / MACS_A_MS / SPEEDUPS[node.arithmetic] for node in nodes)
    pools_ms = sum(node.inputs[0].size / WRITTEN_A_MS for node in nodes if node.op.endswith("Pool"))
    return CALL_MS + (products_ms + pools_ms) / (threads or 1)


def curve(precision, threads, noise=0.0, on_cpu=True):
    draw = random.Random(0)
    cases = [case for kind in KINDS[precision] for case in catalogue(Arithmetic(kind), on_cpu).values()]
    return [
        CurvePoint(case.name, 1, time_ms(case.build().nodes, threads) * draw.lognormvariate(0, noise)) for case in cases
    ]


def table(precision="fp32", threads=1, noise=0.0, **fields):
    points = [asdict(point) for point in curve(precision, threads, noise, on_cpu=threads is not None)]
    fields = {"device_kind": "cpu"} | fields
    return rows.ceiling("layers", len(points), precision=precision, threads=threads, curve=points, **fields)


class SimulatedProbes(Agent):
    """Its sweeps are real."""

    def run(self, task, request):
        if task != PROBE:
            return super().run(task, request)
        probe, precision = request.job.probe, request.job.settings.precision
        ceilings = []
        if probe == "layers" and precision in KINDS:
            ceilings = [Ceiling("layers", 1, "cases", precision, threads=1, curve=curve(precision, 1, noise=0.03))]
        elif probe == "compute":
            ceilings = [Ceiling("compute", 2 * MACS_A_MS / 1e6, "GFLOP/s", precision)]
        return ProbeOutcome("ok", ceilings=ceilings)
