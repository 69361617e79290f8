"""What can be said of a model from its description alone."""

import functools
from dataclasses import dataclass, field, replace

from ridgeline.explain.rules.kernels import LISTED_WEIGHTS_WARNING, NOTABLE_LISTED_SHARE
from ridgeline.formats.ports import Size, UnboundSizes
from ridgeline.formats.sources import open_model
from ridgeline.measure.planning.binder import Call, bind, with_own_workload
from ridgeline.measure.planning.files import SweepFiles, destination_of
from ridgeline.measure.planning.spec import SweepSpec
from ridgeline_agents.protocol.files import ModelFiles

HEAVIEST = 5


@dataclass(frozen=True)
class InspectedInput:
    """While sizes are unbound, `shape` is as the file declares it: None stands for a size, or a rank, with no name."""

    name: str
    dtype: str
    shape: list[Size] | None
    batch_axis: int | None
    fill: str | None = None


@dataclass(frozen=True)
class HeavyNode:
    name: str
    op: str
    macs: int
    bytes: int


@dataclass(frozen=True, kw_only=True)
class Inspection:
    """One call's work. A count is None if the model's format does not give it, and those of a call while `unbound`."""

    model: str
    precision: str
    batch: int
    inputs: list[InspectedInput]
    parameters: int | None = None
    nodes: int | None = None
    macs: int | None = None
    bytes: int | None = None
    weight_bytes: int | None = None
    heaviest: list[HeavyNode] = field(default_factory=list)
    uncounted: list[str] = field(default_factory=list)
    warnings: list[str]
    unbound: bool = False
    # What its counts are of.
    call: str = "call"


def _warnings(call: Call) -> list[str]:
    warnings = list(call.notes)
    if call.job.shape_count:
        warnings.append(f"Its calls have {call.job.shape_count} shapes. These are of the one nearest to the average.")
    if call.refusal:
        warnings.append(call.refusal)
    if call.job.rebatch and call.model.format.is_rewritable:
        warnings.append("The file is fixed at batch 1. For other batches it is rewritten, and the outputs are checked.")
    if call.work and call.work.uncounted:
        warnings.append(f"The work of {', '.join(call.work.uncounted)} is not counted, so the total is a lower bound.")
    return warnings


def inspect_model(spec: SweepSpec) -> Inspection:
    """For the spec's first model, at its first batch and sizes."""
    model, files = open_model(spec.models[0]), SweepFiles()
    spec = with_own_workload(spec, [model])
    files.add_samples(spec, destination_of(spec, [model]))
    # The model is not hashed, since that would read all its weights.
    files.models, files.named[model.name] = [model], ModelFiles(())
    listed = [LISTED_WEIGHTS_WARNING] if model.listed_weight_share >= NOTABLE_LISTED_SHARE else []
    described = functools.partial(
        Inspection, model=model.name, precision=model.precision, parameters=model.parameters, nodes=model.nodes
    )
    inputs = []
    try:
        call = bind(spec, files)[0]
    except UnboundSizes as unbound:
        for port in model.inputs:
            shape = None if port.sizes is None else list(port.sizes)
            inputs.append(InspectedInput(port.name, str(port.dtype), shape, unbound.batch_axes.get(port.name)))
        return described(batch=[*spec.batch, 1][0], inputs=inputs, warnings=[str(unbound), *listed], unbound=True)
    for fed in call.job.inputs:
        fill = f"file:{fed.samples.count}" if fed.samples else str(fed.fill)
        inputs.append(InspectedInput(fed.name, fed.dtype, list(fed.shape), fed.batch_axis, fill))
    warnings = _warnings(call) + listed
    found = described(batch=call.job.settings.batch, inputs=inputs, warnings=warnings, call=spec.kind.call)
    if (work := call.work) is None:
        return found
    found = replace(found, macs=work.macs, bytes=work.moved_bytes, weight_bytes=work.weight_bytes)
    nodes = [HeavyNode(node.name, node.op, node.macs, node.weight_bytes + node.data_bytes) for node in work.nodes]
    nodes.sort(key=lambda node: (-node.macs, -node.bytes))
    return replace(found, heaviest=nodes[:HEAVIEST], uncounted=work.uncounted)
