"""The blocks that transformers are made of. Each takes a batch of sequences, and is stacked a few times."""

from ridgeline_agents.probes.layers.builder import Builder
from ridgeline_agents.protocol.network import Tensor


def linear(net: Builder, x: Tensor, width: int) -> Tensor:
    return net.linear(x, width or x.shape[-1])


def feed_forward(net: Builder, x: Tensor, growth: int, activation: str) -> Tensor:
    inner = net.activation(net.linear(x, growth * x.shape[-1]), activation)
    return net.layer_norm(net.op("Add", net.linear(inner, x.shape[-1]), x))


def _attend(net: Builder, queries: Tensor, keys: Tensor, values: Tensor, head: int) -> Tensor:
    batch, tokens, width = queries.shape

    def by_head(x: Tensor, *axes: int) -> Tensor:
        return net.transpose(net.reshape(x, batch, tokens, width // head, head), *axes)

    scores = net.matmul(by_head(queries, 0, 2, 1, 3), by_head(keys, 0, 2, 3, 1))
    scores = net.op("Add", net.op("Div", scores, net.constant(8.0)), net.input(batch, 1, 1, tokens))
    mixed = net.matmul(net.op("Softmax", scores, axis=3), by_head(values, 0, 2, 1, 3))
    return net.reshape(net.transpose(mixed, 0, 2, 1, 3), batch, tokens, width)


def attention(net: Builder, x: Tensor, head: int) -> Tensor:
    queries, keys, values = (net.linear(x, x.shape[-1]) for _ in range(3))
    mixed = _attend(net, queries, keys, values, head)
    return net.layer_norm(net.op("Add", net.linear(mixed, x.shape[-1]), x))


def scores(net: Builder, x: Tensor, head: int) -> Tensor:
    """Attention with no weights."""
    return _attend(net, x, net.input(*x.shape), net.input(*x.shape), head)


def recall(net: Builder, x: Tensor, past: int) -> Tensor:
    """Attention to a cache, as in a step of decoding."""
    batch, tokens, width = x.shape
    heads = width // 64
    weights = net.matmul(net.reshape(x, batch, heads, tokens, 64), net.input(batch, heads, 64, past))
    mixed = net.matmul(net.op("Softmax", weights, axis=3), net.input(batch, heads, past, 64))
    return net.reshape(mixed, *x.shape)


def operator(net: Builder, x: Tensor, kind: str) -> Tensor:
    """One layer with no matrix work."""
    batch, tokens, width = x.shape
    match kind:
        case "Norm":
            return net.layer_norm(x)
        case "Softmax":
            return net.op(kind, x, axis=2)
        case "Transpose":
            return net.reshape(net.transpose(x, 0, 2, 1), *x.shape)
        case "Swap":
            return net.concat([net.part(x, 2, width // 2, width), net.part(x, 2, 0, width // 2)], axis=2)
        case "Add":
            return net.op(kind, x, net.input(*x.shape))
        case "Mul":
            return net.op("Add", net.op(kind, x, net.input(batch, tokens, 1)), net.stored(width))
        case "Mean":
            return net.op("Sub", x, net.op("ReduceMean", x, shape=(batch, tokens, 1), axes=[2]))
    return net.activation(x, kind)
