"""PyTorch, on the checkpoint that a model was exported from: eager, or with `compile=1` through `torch.compile`."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from ridgeline_agents.drivers import cuda
from ridgeline_agents.protocol.checkpoints import FORMAT
from ridgeline_agents.protocol.devices import DetectedDevice, RuntimeBinding
from ridgeline_agents.protocol.enums import CacheUse, DeviceKind, IoMode, Precision
from ridgeline_agents.protocol.runtime_options import TORCH_TYPES
from ridgeline_agents.runtimes import Array, Call, Executed, Feed, Layer, Load, Unsupported, is_on, one_stream
from ridgeline_agents.runtimes.sequences import Sequences
from ridgeline_agents.runtimes.torch_models import HIDDEN, Network, Tensors, torch

VERSION = str(torch.__version__)
COMPILE, FLUSH = "compile", "flush_denormals"
PRODUCT = re.compile(r"linear|matmul|(add|b|badd)?b?mm")


def _binding(target: str, precisions: list[Precision]) -> RuntimeBinding:
    return RuntimeBinding(
        "torch",
        VERSION,
        target,
        dict.fromkeys(precisions, ""),
        provider=None if target == "cpu" else "cuda",
        options=(COMPILE, FLUSH) if target == "cpu" else (COMPILE,),
        formats=(FORMAT,),
        reference="cpu",
        takes_varying_shapes=True,
        generates=True,
    )


def sightings(providers: object) -> list[DetectedDevice]:
    found = [DetectedDevice(DeviceKind.CPU, binding=_binding("cpu", [Precision.BF16]))]
    for index, card in enumerate(cuda.devices() if torch.cuda.is_available() else ()):
        newer = [Precision.TF32, Precision.BF16] if "TF32" in card.capabilities else []
        found.append(replace(card, binding=_binding(f"cuda:{index}", [Precision.FP16, *newer])))
    return found


def _array(tensor: Any) -> Array:
    array: Array = (tensor.float() if tensor.is_floating_point() else tensor).cpu().numpy()
    return array


class TorchSession:
    # Its GELU does on any model's ordinary values, so the CPU's flag says nothing of the products.
    makes_denormals = True

    def __init__(self, request: Load) -> None:
        self._settings, self._target = request.settings, request.target
        one_stream(request.settings, "PyTorch")
        self._on_cpu = request.target == "cpu"
        if not self._on_cpu and request.target not in [f"cuda:{index}" for index in range(torch.cuda.device_count())]:
            raise Unsupported(f"PyTorch has no device {request.target}.")
        compiles = is_on(request.settings, COMPILE)
        torch.set_flush_denormal(is_on(request.settings, FLUSH))
        torch.set_num_threads(request.settings.threads or torch.get_num_threads())
        allows_tf32 = request.settings.precision == Precision.TF32  # cuDNN would use it unasked
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allows_tf32
        self._type = getattr(torch, TORCH_TYPES.get(request.settings.precision, "float32"))
        network = Network(request.path)
        network.model.to(request.target, self._type)
        self.forward: Callable[..., Any] = network.call
        self.step: Callable[..., Any] = network.step
        if compiles:
            compiled = partial(torch.compile, dynamic=bool(request.varying_axes))
            self.forward, self.step = compiled(network.call), compiled(network.step)
        self.encoder = _Encoder(self) if network.has_encoder else None

    def placed(self, array: Array) -> Any:
        return torch.from_numpy(array).to(self._target, self._type if array.dtype.kind == "f" else None)

    def run(self, feed: Feed) -> Tensors:
        with torch.inference_mode():
            outputs: Tensors = self.forward({name: self.placed(array) for name, array in feed.items()})
        return outputs

    def wait(self) -> None:
        if not self._on_cpu:
            torch.cuda.synchronize(self._target)

    def bind(self, stream: int, feed: Feed) -> Call:
        if self._settings.io == IoMode.HOST:
            return partial(self.outputs, feed)
        tensors = {name: self.placed(array) for name, array in feed.items()}

        def call() -> None:
            with torch.inference_mode():
                self.forward(tensors)
            self.wait()

        return call

    def outputs(self, feed: Feed) -> Feed:
        return {name: _array(tensor) for name, tensor in self.run(feed).items()}

    def sequences(self, batch: int, capacity: int) -> Sequences:
        return _Sequences(self)

    def profile(self, feed: Feed, runs: int) -> list[Layer]:
        return self.profile_of(self.bind(0, feed), runs)

    def profile_of(self, call: Call, runs: int) -> list[Layer]:
        """The operators that Python calls, each with those inside it. A compiled kernel is none of them."""
        times_us = defaultdict(list)
        call()
        for _ in range(runs):
            with torch.profiler.profile() as profiler:
                call()
            seen = Counter[str]()
            for event in profiler.events():
                is_inner = event.cpu_parent is not None and event.cpu_parent.name.startswith("aten::")
                if event.name.startswith("aten::") and not is_inner:
                    seen[event.name] += 1
                    time_us = event.cpu_time_total if self._on_cpu else event.device_time_total
                    times_us[event.name, seen[event.name]].append(time_us)
        layers = []
        for (kernel, number), each in times_us.items():
            name = kernel.removeprefix("aten::")
            op = "MatMul" if PRODUCT.fullmatch(name) else name.title().replace("_", "")
            # The export numbers its weighted layers so, which gives each its work.
            origins = (f"{name}_{number - 1}".removesuffix("_0"),) if name in ("linear", "conv2d") else ()
            time_ms = statistics.median_low(each) / 1e3
            layers.append(Layer(f"{name} #{number}", op, kernel, self._settings.precision, time_ms, origins=origins))
        return layers

    def executed(self) -> Executed:
        timer = "forward(): arrays in, arrays out" if self._settings.io == IoMode.HOST else "forward() to completion"
        return Executed(VERSION, torch.get_num_threads() if self._on_cpu else None, timer)


class _Encoder:
    """Its outputs stay on the device."""

    def __init__(self, session: TorchSession) -> None:
        self._session = session
        self.profile = session.profile

    def outputs(self, feed: Feed) -> Tensors:
        outputs = self._session.run(feed)
        self._session.wait()
        return outputs


class _Sequences(Sequences):
    """On transformers' own cache, which it joins anew at each step."""

    cache_use = CacheUse.COPIED

    def __init__(self, session: TorchSession) -> None:
        self._session = session
        self._attended: Tensors = {}
        self._cache: Any = None
        self.token_bytes = 0

    def attend_to(self, encoded: Feed) -> None:
        masks = {name: self._session.placed(array) for name, array in encoded.items() if name == "attention_mask"}
        self._attended = {HIDDEN: encoded[HIDDEN], **masks}

    def append(self, tokens: Array) -> Array:
        with torch.inference_mode():
            placed = self._session.placed(tokens.astype("int64"))
            logits, self._cache = self._session.step(placed, self._cache, self._attended)
        if not self.token_bytes:
            layers = getattr(self._cache, "self_attention_cache", self._cache).layers
            self.token_bytes = sum(layer.keys[0, :, 0].nbytes + layer.values[0, :, 0].nbytes for layer in layers)
        return _array(logits[:, 0])

    def reset(self) -> None:
        self._cache = None

    def profile(self, call: Call, runs: int) -> list[Layer]:
        return self._session.profile_of(call, runs)


load = TorchSession
