"""The blocks that convolutional models are made of. Each takes feature maps, and is stacked a few times."""

from ridgeline_agents.probes.layers.builder import Builder
from ridgeline_agents.protocol.network import Tensor


def plain(net: Builder, x: Tensor, kernel: int, activation: str) -> Tensor:
    return net.activation(net.conv(x, x.shape[1], kernel), activation)


def residual(net: Builder, x: Tensor) -> Tensor:
    inner = net.conv(plain(net, x, 3, "Relu"), x.shape[1], 3)
    return net.op("Relu", net.op("Add", inner, x))


def bottleneck(net: Builder, x: Tensor, narrowing: int, group: int) -> Tensor:
    width = x.shape[1] // narrowing
    inner = net.op("Relu", net.conv(x, width))
    inner = net.op("Relu", net.conv(inner, width, 3, group=group))
    return net.op("Relu", net.op("Add", net.conv(inner, x.shape[1]), x))


def grouped(net: Builder, x: Tensor, group_width: int) -> Tensor:
    channels = max(x.shape[1] // group_width, 2) * group_width
    return net.op("Relu", net.conv(net.op("Relu", net.conv(x, channels)), channels, 3, group=channels // group_width))


def widening(net: Builder, x: Tensor, kernel: int, stride: int) -> Tensor:
    return net.op("Relu", net.conv(x, 2 * x.shape[1], kernel, stride))


def stem(net: Builder, x: Tensor, channels: int, kernel: int, stride: int, pooled: int) -> Tensor:
    x = net.op("Relu", net.conv(x, channels, kernel, stride))
    return net.pool("MaxPool", x, pooled, 2) if pooled else x


def depthwise(net: Builder, x: Tensor, kernel: int, stride: int) -> Tensor:
    return net.op("Relu", net.depthwise(x, kernel, stride))


def excitation(net: Builder, x: Tensor, gate: str) -> Tensor:
    squeezed = net.op("Relu", net.conv(net.global_pool(x), max(8, x.shape[1] // 32 * 8)))
    return net.op("Mul", x, net.op(gate, net.conv(squeezed, x.shape[1])))


def inverted(net: Builder, x: Tensor, growth: int, kernel: int, activation: str, gate: str) -> Tensor:
    inner = net.activation(net.conv(x, growth * x.shape[1]), activation)
    inner = net.activation(net.depthwise(inner, kernel), activation)
    inner = excitation(net, inner, gate) if gate else inner
    return net.op("Add", net.conv(inner, x.shape[1]), x)


def scaled(net: Builder, x: Tensor, kernel: int, activation: str) -> Tensor:
    """A learned scale and shift after the activation, where no convolution can absorb them."""
    x = net.activation(net.depthwise(x, kernel) if kernel > 1 else net.conv(x, x.shape[1]), activation)
    return net.op("Add", net.op("Mul", x, net.stored(1)), net.stored(1))


def dense(net: Builder, x: Tensor) -> Tensor:
    inner = net.op("Relu", net.conv(net.op("Relu", net.batch_norm(x)), 128))
    return net.concat([x, net.conv(inner, 32, 3)], axis=1)


def branches(net: Builder, x: Tensor, pool: str) -> Tensor:
    quarter = x.shape[1] // 4
    narrow = net.op("Relu", net.conv(x, quarter))
    pooled = net.pool(pool, x, 3, 1) if pool else x
    parts = [net.conv(pooled, quarter), net.conv(narrow, 2 * quarter, 3), net.conv(x, quarter)]
    return net.concat([net.op("Relu", part) for part in parts], axis=1)


def shuffle(net: Builder, x: Tensor, group: int) -> Tensor:
    batch, channels, side, _ = x.shape
    inner = net.reshape(net.op("Relu", net.conv(x, channels, group=group)), batch, 2, channels // 2, side, side)
    inner = net.reshape(net.transpose(inner, 0, 2, 1, 3, 4), *x.shape)
    return net.op("Relu", net.op("Add", net.conv(net.depthwise(inner, 3), channels, group=group), x))


def halves(net: Builder, x: Tensor, kernel: int) -> Tensor:
    half = x.shape[1] // 2
    changed = plain(net, net.part(x, 1, half, 2 * half), kernel, "Relu")
    return net.concat([net.part(x, 1, 0, half), changed], axis=1)


def pooling(net: Builder, x: Tensor, pool: str, kernel: int) -> Tensor:
    return net.pool(pool, plain(net, x, 1, "Relu"), kernel, 2)


def pyramid(net: Builder, x: Tensor, mode: str) -> Tensor:
    smaller = net.conv(x, x.shape[1], 2, 2)
    larger = net.conv_transpose(smaller, x.shape[1]) if mode == "learned" else net.double(smaller, mode)
    return net.op("Add", larger, x)


def response_norm(net: Builder, x: Tensor) -> Tensor:
    return net.op("LRN", plain(net, x, 1, "Relu"), size=5)


def channels_last(net: Builder, x: Tensor) -> Tensor:
    inner = net.layer_norm(net.transpose(net.depthwise(x, 7), 0, 2, 3, 1))
    inner = net.linear(net.activation(net.linear(inner, 4 * x.shape[1]), "Gelu"), x.shape[1])
    return net.op("Add", net.transpose(inner, 0, 3, 1, 2), x)
