"""What a saved folder holds for an encoder with a decoder: see `deploy.Saving`."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ridgeline.deploy import Fetch
from ridgeline.workloads.calls import saving as calls
from ridgeline.workloads.generation.saving import of_decoder
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.tasks import Job

MEASURED = ("answer_tokens",)
NO_OUTPUTS = None
INT8_CAN_SATURATE = False
examples = calls.examples


def settings(job: Job, binding: RuntimeBinding, fetch: Fetch, tools: Mapping[str, Any]) -> dict[str, Any]:
    assert job.decoder and job.decoder.answering
    attended = {each.name: each.source for each in job.decoder.attended}
    decoder = of_decoder(job, binding) | {"attended": attended, "answering": asdict(job.decoder.answering)}
    return calls.settings(job, binding, fetch, tools) | {"decoder": decoder, "max_tokens": job.settings.max_tokens}
