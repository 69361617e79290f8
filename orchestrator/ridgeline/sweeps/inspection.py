"""What can be said of a model from its graph alone."""

import math
from typing import Any

from ridgeline.models.sources import open_model
from ridgeline.models.work import count_work
from ridgeline.sweeps.binding import Model, SweepFiles, bind
from ridgeline.sweeps.gather import gather
from ridgeline.sweeps.spec import SweepSpec
from ridgeline_agents.protocol.files import ModelFiles

HEAVIEST = 5


def inspect_model(spec: SweepSpec) -> dict[str, Any]:
    """For the spec's first model, at its first batch and sizes."""
    # Nothing is hashed unless real inputs are given, since that would read all the weights.
    sweep_files = (
        gather(spec).bound.files
        if spec.input
        else SweepFiles([Model(open_model(spec.models[0]).graph, ModelFiles(()))])
    )
    graph, load = sweep_files.models[0].graph, bind(spec, sweep_files).workloads[0][0]
    known = graph.format == "onnx"
    work = count_work(graph, load.inputs, load.rebatch)
    warnings = [*load.guesses, *filter(None, [load.refusal])]
    if load.rebatch and known:
        warnings.append("The file is fixed at batch 1. For other batches it is rewritten, and the outputs are checked.")
    if work.uncounted:
        warnings.append(f"The work of {', '.join(work.uncounted)} is not counted, so the total is a lower bound.")
    heaviest = sorted(work.nodes, key=lambda node: (-node.macs, -node.weight_bytes - node.data_bytes))[:HEAVIEST]
    found = {
        "model": graph.name,
        "precision": graph.precision,
        "batch": load.batch,
        "inputs": [
            {"name": i.name, "dtype": i.dtype, "shape": list(i.shape), "batch_axis": i.batch_axis}
            | {"fill": f"file:{i.samples.count}" if i.samples else str(i.fill)}
            for i in load.inputs
        ],
        "parameters": sum(math.prod(tensor.dims) for tensor in graph.tensors()),
        "nodes": len(graph.nodes),
        "macs": work.macs,
        "bytes": work.moved_bytes,
        "weight_bytes": work.weight_bytes,
        "heaviest": [
            {"name": n.name, "op": n.op, "macs": n.macs, "bytes": n.weight_bytes + n.data_bytes} for n in heaviest
        ],
        "uncounted": work.uncounted,
        "warnings": warnings,
    }
    return found if known else found | dict.fromkeys(["parameters", "nodes", "macs", "bytes", "weight_bytes"])
