"""A decoder's cache on ONNX Runtime, bound to the session so that it never leaves the device."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ridgeline_agents.onnx_writer import GraphWriter
from ridgeline_agents.protocol.decoders import Decoder
from ridgeline_agents.protocol.enums import CacheUse
from ridgeline_agents.runtimes import Array, Call, Feed, Layer, Unsupported
from ridgeline_agents.runtimes.ort_options import CPU, Target
from ridgeline_agents.runtimes.ort_session import assigned_parts, open_session, ort, placed
from ridgeline_agents.runtimes.sequences import GraphSequences

ELEMENT_TYPES = {"tensor(float)": "float32", "tensor(float16)": "float16"}

Profile = Callable[[Call, int], list[Layer]]


def _output_type(session: Any, name: str) -> str:
    declared = next(output.type for output in session.get_outputs() if output.name == name)
    if declared not in ELEMENT_TYPES:
        raise Unsupported(f"{name} is a {declared}. Generation takes a cache and logits in fp32 or fp16.")
    return ELEMENT_TYPES[declared]


def _attends_on_cpu(session: Any) -> bool:
    """Such attention fetches the whole cache for each token, wherever it lies."""
    on_cpu = [node for part in assigned_parts(session) if part.ep_name == CPU for node in part.get_nodes()]
    return any(node.op_type.endswith("Attention") for node in on_cpu)


class _LastPosition:
    """Picks the last position's logits on a GPU. Those of a whole prompt can take longer to copy than to compute."""

    def __init__(self, target: Target, dtype: str) -> None:
        graph = GraphWriter()
        self._output = graph.op("Gather", "logits", graph.constant(np.int64(-1)), axis=1)
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = open_session(graph.finish({"logits": None}, dtype, dtype), options, target)

    def of(self, logits: Any) -> Array:
        binding = self._session.io_binding()
        binding.bind_ortvalue_input("logits", logits)
        binding.bind_output(self._output, "cpu")
        self._session.run_with_iobinding(binding)
        last: Array = binding.copy_outputs_to_cpu()[0]
        return last


class BoundCache(GraphSequences):
    """The logits are the first output that is bound, and the cache's parts follow in their order.

    Where the graph can share it, one buffer is both past and present, and the mask says how much of it is in use.
    Otherwise each pass makes a longer present, which becomes the next past where it lies.
    """

    def __init__(
        self, session: Any, target: Target, decoder: Decoder, batch: int, capacity: int, profile: Profile
    ) -> None:
        super().__init__(decoder, batch, capacity)
        self._session, self._target, self._profile = session, target, profile
        self._memory, self._binding = target.memory, session.io_binding()
        dtype, logits_type = _output_type(session, decoder.cache[0].present), _output_type(session, decoder.logits)
        self.token_bytes = sum(math.prod(part.sizes) for part in decoder.cache) * np.dtype(dtype).itemsize
        self.cache_use = CacheUse.SHARED if decoder.can_share_cache else CacheUse.COPIED
        in_cpu_memory = self._memory[0] == "cpu"
        if target.provider != CPU and (in_cpu_memory or _attends_on_cpu(session)):
            self.cache_use = CacheUse.ON_HOST
        self._last_position = None if in_cpu_memory else _LastPosition(target, logits_type)
        # Steps write to one array, so that each needs no new output.
        self._step_logits = np.zeros((batch, 1, decoder.vocabulary), logits_type)
        self._bind_step_logits()
        # Values that are held here, so that they stay on the device.
        self._held: dict[str, Any] = {}
        self._empty = [np.zeros(part.shape(batch, 0), dtype) for part in decoder.cache]
        for part in decoder.cache if decoder.can_share_cache else ():
            # Unlike np.zeros, np.full touches its pages before anything is timed.
            self._hold(part.past, np.full(part.shape(batch, capacity), 0, dtype))
            self._binding.bind_ortvalue_output(part.present, self._held[part.past])
        self.reset()

    def _hold(self, name: str, array: Array) -> None:
        self._held[name] = placed(array, self._session, self._target)
        self._binding.bind_ortvalue_input(name, self._held[name])

    def attend_to(self, encoded: Feed) -> None:
        for name, array in self._attended(encoded).items():
            self._hold(name, array)

    def _bind_step_logits(self) -> None:
        array = self._step_logits
        self._binding.bind_output(self._decoder.logits, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)

    def _run_on_prompt(self) -> Array:
        self._binding.bind_output(self._decoder.logits, *self._memory)
        self._session.run_with_iobinding(self._binding)
        # `get_outputs` would wrap every part of the cache too.
        logits = ort.OrtValue(self._binding.get_outputs_as_ortvaluevector()[0])
        last: Array = self._last_position.of(logits) if self._last_position else logits.numpy()[:, -1].copy()
        self._bind_step_logits()
        return last

    def _forward(self, feed: Feed) -> Array:
        for name, array in feed.items():
            self._binding.bind_cpu_input(name, array)
        if feed[self._decoder.tokens.name].shape[1] > 1:
            logits = self._run_on_prompt()
        else:
            self._session.run_with_iobinding(self._binding)
            logits = self._step_logits[:, 0]
        if not self._decoder.can_share_cache:
            for part, present in zip(self._decoder.cache, self._binding.get_outputs()[1:], strict=True):
                if not (part.of_encoder and self._length):
                    self._binding.bind_ortvalue_input(part.past, present)
                self._binding.bind_output(part.present, *self._memory)
        return logits

    def reset(self) -> None:
        super().reset()
        if not self._decoder.can_share_cache:
            for part, empty in zip(self._decoder.cache, self._empty, strict=True):
                self._binding.bind_cpu_input(part.past, empty)
                self._binding.bind_output(part.present, *self._memory)

    def profile(self, call: Call, runs: int) -> list[Layer]:
        return self._profile(call, runs)
