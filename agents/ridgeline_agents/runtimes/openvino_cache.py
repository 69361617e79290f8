"""A decoder's cache on OpenVINO, as the state of a request, which stays on the device."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ridgeline_agents.protocol.decoders import Decoder
from ridgeline_agents.protocol.enums import CacheUse
from ridgeline_agents.protocol.measurements import Layer
from ridgeline_agents.runtimes import require
from ridgeline_agents.runtimes.openvino_profile import counted_layers, gpu_layers, operators
from ridgeline_agents.trial.tensors import Array, Feed
from ridgeline_agents.trial.timing import Call

ops = require("openvino.opset13", "pip install openvino")
passes = require("openvino.passes", "pip install openvino")

# What a GPU makes of a state that it can add to in place.
IN_PLACE = "KVCache"


def make_stateful(model: Any, decoder: Decoder) -> None:
    """In place. Each past and its present become one state, which starts empty.

    Only the last position's logits are given out, since those of a whole prompt can be slow to copy from a GPU.
    """
    result = model.output(decoder.logits).get_node()
    every_position = result.input_value(0)
    last = ops.gather(every_position, np.array([-1]), 1).output(0)
    every_position.set_names(set())
    result.input(0).replace_source_output(last)
    result.output(0).set_names({decoder.logits})
    manager = passes.Manager()
    manager.register_pass(passes.MakeStateful({part.past: part.present for part in decoder.cache}))
    manager.run_passes(model)
    model.validate_nodes_and_infer_types()


class StateCache:
    def __init__(self, compiled: Any, decoder: Decoder, on_cpu: bool) -> None:
        self._compiled, self._decoder, self._on_cpu = compiled, decoder, on_cpu
        self._request = compiled.create_infer_request()
        self._passes = 0
        self.use = CacheUse.SHARED if IN_PLACE in operators(compiled) else CacheUse.COPIED
        element_bytes = compiled.get_property("INFERENCE_PRECISION_HINT").size
        self.token_bytes: int = sum(math.prod(part.sizes) for part in decoder.cache) * element_bytes

    def forward(self, feed: Feed) -> Array:
        self._request.infer(feed, share_inputs=True, share_outputs=True)
        self._passes += 1
        logits: Array = self._request.get_tensor(self._decoder.logits).data[:, -1]
        return logits

    def clear(self) -> None:
        self._request.reset_state()

    def profile(self, call: Call, runs: int) -> list[Layer]:
        if not self._on_cpu:
            return gpu_layers(self._compiled, call, runs)
        return counted_layers(self._compiled, self._request, call, runs, on_cpu=True, calls_before=self._passes)
