"""A decoder's cache on OpenVINO. It turns any ONNX attention into one that concatenates, so nothing is shared."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ridgeline_agents.protocol.decoders import Decoder
from ridgeline_agents.protocol.enums import CacheUse
from ridgeline_agents.protocol.measurements import Layer
from ridgeline_agents.runtimes import require
from ridgeline_agents.runtimes.openvino_profile import counted_layers, gpu_layers
from ridgeline_agents.trial.tensors import Array, Feed
from ridgeline_agents.trial.timing import Call

ov = require("openvino", "pip install openvino")

# Makes a tensor of an element type and a shape, on the device.
Allocate = Callable[[Any, Any], Any]


class AlternatingCache:
    """Two sets of tensors on the device take turns as past and present. Each keeps its room when its shape changes."""

    use = CacheUse.COPIED

    def __init__(
        self, compiled: Any, allocate: Allocate, decoder: Decoder, batch: int, capacity: int, *, on_cpu: bool
    ) -> None:
        self._compiled, self._decoder, self._batch, self._on_cpu = compiled, decoder, batch, on_cpu
        self._request = compiled.create_infer_request()
        kind = compiled.output(decoder.cache[0].present).element_type
        self.token_bytes: int = sum(math.prod(part.sizes) for part in decoder.cache) * kind.size
        self._past, self._present = (
            [allocate(kind, ov.Shape(part.shape(batch, capacity))) for part in decoder.cache] for _ in range(2)
        )
        self._empty = [ov.Tensor(kind, part.shape(batch, 0)) for part in decoder.cache]
        self._ports = [(compiled.input(part.past), compiled.output(part.present)) for part in decoder.cache]
        self._length = 0
        self._passes = 0

    def _bind_cache(self, new_length: int) -> None:
        pasts = self._past if self._length else self._empty
        for part, ports, past, present in zip(self._decoder.cache, self._ports, pasts, self._present, strict=True):
            present.set_shape(part.shape(self._batch, new_length))
            self._request.set_tensor(ports[0], past)
            self._request.set_tensor(ports[1], present)

    def forward(self, feed: Feed) -> Array:
        request = self._request
        new_length = self._length + feed[self._decoder.tokens.name].shape[1]
        self._bind_cache(new_length)
        for name, array in feed.items():
            request.set_tensor(name, ov.Tensor(array))
        request.start_async()  # `infer` would wrap every output
        request.wait()
        self._past, self._present = self._present, self._past
        self._length = new_length
        self._passes += 1
        logits: Array = request.get_tensor(self._decoder.logits).data[:, -1]
        return logits

    def clear(self) -> None:
        self._length = 0

    def profile(self, call: Call, runs: int) -> list[Layer]:
        if not self._on_cpu:
            return gpu_layers(self._compiled, call, runs)
        return counted_layers(self._compiled, self._request, call, runs, on_cpu=True, calls_before=self._passes)
