"""What a saved folder holds for calls on tensors: see `deploy.Saving`."""

from collections.abc import Mapping
from dataclasses import asdict, astuple
from typing import Any

from ridgeline.deploy import Fetch
from ridgeline.real_data.tools import TOKEN_INPUTS
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import Feeding
from ridgeline_agents.protocol.settings import parts_of
from ridgeline_agents.protocol.tasks import Job
from ridgeline_agents.trial.requests import spread_over
from ridgeline_agents.trial.tensors import Feed, Feeder, LocalInputs

MEASURED = ()
INT8_CAN_SATURATE = True
NO_OUTPUTS = None
# Enough calls of varying sizes for their median to be that of all, where they are small enough.
MOST_EXAMPLES, MOST_EXAMPLE_BYTES, LEAST_EXAMPLES = 63, 2**25, 7


def _feeder(job: Job, fetch: Fetch, sizes_only: bool) -> Feeder:
    paths = {spec.name: fetch(spec.samples.file) for spec in job.inputs if spec.samples}
    return Feeder(LocalInputs(job.inputs, paths, parts_of(job.settings.requests)), sizes_only)


def _sources(job: Job, tools: Mapping[str, Any]) -> tuple[str | None, dict[str, str]]:
    """The tool that reads a request, and for each input that it feeds, the name of its array. The main one has none."""
    named = {
        spec.name: key for spec in job.inputs for key, spelling in TOKEN_INPUTS.items() if spelling.fullmatch(spec.name)
    }
    if len(job.inputs) == 1 and "int" in job.inputs[0].dtype and len(job.inputs[0].shape) == 2:
        named = {job.inputs[0].name: "input_ids"}
    if "text" in tools and "input_ids" in named.values():
        return "text", named
    reads = next((kind for kind in ("pictures", "sound") if kind in tools), None)
    main, *others = sorted(job.inputs, key=lambda spec: (not spec.samples, -len(spec.shape)))
    return reads, {main.name: ""} | {spec.name: spec.name for spec in others if spec.samples} if reads else {}


def settings(job: Job, binding: RuntimeBinding, fetch: Fetch, tools: Mapping[str, Any]) -> dict[str, Any]:
    feeding, feeder = parts_of(job.settings.requests), _feeder(job, fetch, sizes_only=True)
    reads, sources = _sources(job, tools) if job.inputs else (None, {})
    inputs = {}
    for spec in job.inputs:
        follows = {axis.axis: astuple(axis.follows) for axis in spec.varying}
        inputs[spec.name] = {
            "dtype": spec.dtype,
            "shape": [None if axis in follows else size for axis, size in enumerate(spec.shape)],
            "batch_axis": spec.batch_axis,
            "pad": feeder.pad_of(spec),
            "is_real": spec.samples is not None,
            "fill": asdict(spec.fill),
            "follows": follows,
            "length_of": spec.length_of and astuple(spec.length_of),
            **({"from": sources[spec.name]} if spec.name in sources else {}),
        }
    for name, pixels in feeder.pixels().items() if Feeding.UINT8 in feeding else ():
        inputs[name] |= {"dtype": "uint8", "pixels": pixels.tolist()}
    return {
        "inputs": inputs,
        "reads": reads,
        "sorts": Feeding.SORTED in feeding,
        "decodes_small": Feeding.JPEG in feeding,
    }


def examples(job: Job, fetch: Fetch, with_samples: bool) -> list[Feed]:
    feeder = _feeder(job, fetch, sizes_only=not with_samples)
    feed_bytes = sum(array.nbytes for array in feeder.average_feed().values())
    count = min(MOST_EXAMPLES, max(MOST_EXAMPLE_BYTES // max(feed_bytes, 1), LEAST_EXAMPLES))
    if not feeder.varies:
        return feeder.rotation()[:count]
    sizes = feeder.call_sizes(feeder.batch)
    return [feeder.feed(place * feeder.batch) for place in spread_over(sizes, min(count, len(sizes)), 0.5)]
