"""A decoder's cache on OpenVINO, as the state of a request, which stays on the device."""

import math
from typing import Any

import numpy as np

from ridgeline_agents.protocol.decoders import Decoder
from ridgeline_agents.protocol.enums import CacheUse
from ridgeline_agents.runtimes import Array, Call, Feed, Layer, Unsupported, require
from ridgeline_agents.runtimes.openvino_profile import operators, read_layers
from ridgeline_agents.runtimes.sequences import GraphSequences

ops = require("openvino.opset13", "pip install openvino")
passes = require("openvino.passes", "pip install openvino")

# What a GPU makes of a state that it can add to in place.
IN_PLACE = "KVCache"

# Tensors are laid out as batch, head, token and channel.
HEAD_AXIS, TOKEN_AXIS, CHANNEL_AXIS = 1, 2, 3
COSINES, SINES = 7, 8
# Attributes that would need more operators, with the values that need none.
PLAIN = {"rotary_interleaved": False, "local_window_size": -1, "softcap": 0}
FAR_BELOW = -1e4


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


class StateCache(GraphSequences):
    def __init__(self, compiled: Any, decoder: Decoder, batch: int, capacity: int, target: str) -> None:
        super().__init__(decoder, batch, capacity)
        self._compiled, self._target = compiled, target
        self._request = compiled.create_infer_request()
        self._passes = 0
        self.cache_use = CacheUse.SHARED if IN_PLACE in operators(compiled) else CacheUse.COPIED
        element_bytes = compiled.get_property("INFERENCE_PRECISION_HINT").size
        self.token_bytes = sum(math.prod(part.sizes) for part in decoder.cache) * element_bytes

    def _forward(self, feed: Feed) -> Array:
        self._request.infer(feed, share_inputs=True, share_outputs=True)
        self._passes += 1
        logits: Array = self._request.get_tensor(self._decoder.logits).data[:, -1]
        return logits

    def reset(self) -> None:
        super().reset()
        self._request.reset_state()

    def profile(self, call: Call, runs: int) -> list[Layer]:
        return read_layers(self._compiled, self._request, self._target, call, runs, self._passes)


def _length(tensor: Any) -> Any:
    return ops.gather(ops.shape_of(tensor), TOKEN_AXIS, 0)


def _rotated(tensor: Any, cosines: Any, sines: Any) -> Any:
    first, second = ops.split(tensor, CHANNEL_AXIS, 2).outputs()
    turned = [
        ops.subtract(ops.multiply(first, cosines), ops.multiply(second, sines)),
        ops.add(ops.multiply(first, sines), ops.multiply(second, cosines)),
    ]
    return ops.concat(turned, CHANNEL_AXIS)


def _plain_attention(node: Any) -> list[Any]:
    """The node's three outputs: what was attended to, and the present keys and values."""
    asked, inputs = node.get_attributes(), node.input_values()
    if any(asked.get(name, usual) != usual for name, usual in PLAIN.items()):
        raise Unsupported("OpenVINO runs this model's attention on a GPU only with Intel's own driver.")
    queries, keys, values, past_keys, past_values = inputs[:5]
    kind, head_size = queries.get_element_type(), past_keys.get_partial_shape()[CHANNEL_AXIS].get_length()
    total = ops.add(_length(past_keys), _length(queries))
    places = ops.range(_length(past_keys), total, ops.constant(np.int64(1)), "i64")
    if asked["do_rotary"]:
        angles = [ops.gather(inputs[table], places, 0) for table in (COSINES, SINES)]
        queries, keys = _rotated(queries, *angles), _rotated(keys, *angles)
    keys, values = ops.concat([past_keys, keys], TOKEN_AXIS), ops.concat([past_values, values], TOKEN_AXIS)

    heads = np.arange(asked["num_heads"]) * asked["kv_num_heads"] // asked["num_heads"]
    scores = ops.matmul(queries, ops.gather(keys, heads, HEAD_AXIS), False, True)
    scores = ops.multiply(scores, ops.constant(asked["scale"] or head_size**-0.5, kind))
    all_places = ops.range(ops.constant(np.int64(0)), total, ops.constant(np.int64(1)), "i64")
    is_later = ops.greater(all_places, ops.unsqueeze(places, 1))
    shares = ops.softmax(ops.select(is_later, ops.constant(FAR_BELOW, kind), scores), CHANNEL_AXIS)
    mixed = ops.matmul(shares, ops.gather(values, heads, HEAD_AXIS), False, False)
    by_token = ops.transpose(mixed, np.array([0, TOKEN_AXIS, HEAD_AXIS, CHANNEL_AXIS]))
    return [ops.reshape(by_token, np.array([0, 0, asked["num_heads"] * head_size]), True), keys, values]


def unfuse(model: Any) -> None:
    """In place, spell out fused attention in plain operators, for a GPU whose OpenCL driver is not Intel's.

    OpenVINO's only kernel for it uses Intel's sub-groups, and its switch for that kernel does not reach a decoder's.
    """
    for node in model.get_ordered_ops():
        if node.get_type_name() == "GroupQueryAttention":
            for fused, plain in zip(node.outputs(), _plain_attention(node), strict=True):
                fused.replace(plain.output(0))
    model.validate_nodes_and_infer_types()
