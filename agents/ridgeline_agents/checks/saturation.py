"""Whether this CPU's int8 sums saturate, and how far that moves a file's outputs.

Without VNNI, x86 adds each pair of products of u8 and s8 in 16 bits. Weights of 7 bits always fit.
"""

from dataclasses import replace

import numpy as np

from ridgeline_agents.checks import ReferenceRequest, verify
from ridgeline_agents.onnx_writer import GraphWriter
from ridgeline_agents.processes.program import Program
from ridgeline_agents.protocol.enums import CheckVerdict
from ridgeline_agents.protocol.measurements import Check
from ridgeline_agents.runtimes.ort_options import EXACT_INT8
from ridgeline_agents.trial.loading import open_session
from ridgeline_agents.trial.tensors import Feed, Feeder, numeric

# The probe multiplies the largest u8 by the largest s8, in a square of this side.
SIDE = 16
EXACT_SUM = SIDE * 255 * 127
FULL_BITS, SAFE_BITS = 8, 7
# The CPUs on which a file is right, by the bits of its weights.
RIGHT_ON = {
    SAFE_BITS: "any CPU",
    FULL_BITS: "Arm, and x86 with VNNI. On other x86 CPUs its int8 sums may saturate",
}


def probe_model() -> bytes:
    graph = GraphWriter()
    graph.op("MatMulInteger", "x", graph.constant(np.full((SIDE, SIDE), 127, np.int8)))
    return graph.finish({"x": (SIDE, SIDE)}, "uint8", "int32")


def cpu_saturates() -> bool:
    """It is tried, since a system may hide a CPU's flags, and an emulator shows those of its host."""
    import onnxruntime  # an agent may do without it

    session = onnxruntime.InferenceSession(probe_model(), providers=["CPUExecutionProvider"])
    (sums,) = session.run(None, {"x": np.full((SIDE, SIDE), 255, np.uint8)})
    return bool((sums != EXACT_SUM).any())


PROGRAM = Program(__name__, ReferenceRequest, Check)


def run(request: ReferenceRequest) -> Check:
    """An int8 file on ONNX Runtime's CPU provider, against the same file with exact sums."""
    if not cpu_saturates():
        return Check(CheckVerdict.UNVERIFIED, "this CPU's sums cannot saturate")
    feeder = Feeder(request.model.inputs)
    feeds = [feeder.feed(number) for number in request.samples]

    def outputs(options: dict[str, str]) -> list[Feed]:
        model = replace(request.model, settings=replace(request.model.settings, options=options))
        session, _ = open_session(model, feeds[0])
        return [numeric(session.outputs(feed)) for feed in [*feeds, feeds[0]]]

    planned = verify.plan(1, request.samples, feeder.token_masks(request.samples))
    return verify.compare(planned, outputs({}), outputs({EXACT_INT8: "1"}), np.inf, erratic=None)
