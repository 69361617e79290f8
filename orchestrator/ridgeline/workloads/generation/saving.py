"""What a saved folder holds for generation: see `deploy.Saving`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ridgeline.deploy import Fetch
from ridgeline_agents.protocol.decoders import Lengths
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.tasks import Job
from ridgeline_agents.trial.tensors import Feed
from ridgeline_agents.workloads.generation.trial import sequence_numbers, tokens_of

MEASURED = ("prompt_tokens", "generated_tokens", "depth", "ttft_ms", "kl_divergence")
INT8_CAN_SATURATE = False
NO_OUTPUTS = "generates text, so it has no outputs for samples. `save` gives its file."


def of_decoder(job: Job, binding: RuntimeBinding) -> dict[str, Any]:
    """All the decoder's inputs, and the output that gives back each part of its cache."""
    decoder = job.decoder
    assert decoder
    dtypes = {part.past: "float16" if job.has_fp16_cache(binding) else part.dtype for part in decoder.cache}
    for group in (decoder.by_token, decoder.constants, decoder.attended):
        dtypes |= {given.name: given.dtype for given in group}
    inputs: dict[str, dict[str, Any]] = {}
    for name, sizes in decoder.shapes(job.settings.batch, new=1, past=1).items():
        varying = decoder.varying_axes.get(name, [])
        shape = [None if axis in varying else size for axis, size in enumerate(sizes)]
        inputs[name] = {"dtype": dtypes.get(name, "bool"), "shape": shape}
    for part in decoder.cache:
        inputs[part.past]["batch_axis"] = part.batch_axis
    for given in decoder.constants:
        inputs[given.name]["value"] = given.fill.low
    return {
        "inputs": inputs,
        "logits": decoder.logits,
        "cache": {part.past: part.present for part in decoder.cache},
        "of_encoder": [part.past for part in decoder.cache if part.of_encoder],
        "shares_cache": decoder.can_share_cache,
        "takes_padding": bool(decoder.mask and decoder.positions and not decoder.can_share_cache),
    }


def settings(job: Job, binding: RuntimeBinding, fetch: Fetch, tools: Mapping[str, Any]) -> dict[str, Any]:
    decoder = of_decoder(job, binding)
    return {"inputs": decoder["inputs"], "decoder": decoder, "reads": "text"}


def examples(job: Job, fetch: Fetch, with_samples: bool) -> list[Feed]:
    """One prompt for each sequence."""
    assert job.decoder
    samples = job.inputs[0].samples if with_samples else None
    text = np.load(fetch(samples.file), allow_pickle=False).ravel() if samples else None
    numbers, length = sequence_numbers(job.settings.batch), Lengths.of(job.settings).given
    return [{"input_ids": tokens_of(text, job.decoder.vocabulary, numbers, length)}]
