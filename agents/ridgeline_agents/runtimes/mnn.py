"""MNN. It raises almost nothing, so every return code is read."""

import os
import statistics
from collections import defaultdict
from typing import Any

import numpy as np

from ridgeline_agents.protocol.devices import DetectedDevice, RuntimeBinding
from ridgeline_agents.protocol.enums import Compilation, DeviceKind
from ridgeline_agents.protocol.runtime_options import mnn_config
from ridgeline_agents.runtimes import Call, Executed, Feed, Layer, Load, Unsupported, now, one_stream, require

# Never MNN.tools: importing that installs a package and reports to outside hosts.
MNN = require("MNN", "pip install MNN")

BACKEND_INFO, OPENCL = 2, 3
FILE = "_main.mnn"


def _binding(backend: str, recipes: dict[str, str]) -> RuntimeBinding:
    return RuntimeBinding("mnn", MNN.version(), backend, recipes, compiles=Compilation.ONCE, takes_varying_shapes=True)


def sightings(providers: object) -> list[DetectedDevice]:
    found = [DetectedDevice(DeviceKind.CPU, binding=_binding("CPU", {}))]
    if MNN.Interpreter.createRuntime(({"backend": "OPENCL"},))[1][0]:
        found.append(DetectedDevice(DeviceKind.GPU, binding=_binding("OPENCL", {"fp16": ""})))
    return found


def build(request: Load, folder: str) -> str:
    """The converter reports success for any file, and aborts on some; its product is the only evidence."""
    product = os.path.join(folder, FILE)
    arguments = ["-f", "ONNX", "--modelFile", request.path, "--MNNModel", product, "--bizCode", "ridgeline"]
    require("_tools", "pip install MNN").mnnconvert(["mnnconvert", *arguments])
    if not os.path.exists(product):
        raise Unsupported("MNN cannot convert this model. Most likely it lacks one of the operators.")
    return FILE


def _host_tensor(array: Any) -> Any:
    kinds = {"f": (np.float32, MNN.Halide_Type_Float), "u": (np.uint8, MNN.Halide_Type_Uint8)}
    dtype, kind = kinds.get(array.dtype.kind, (np.int32, MNN.Halide_Type_Int))  # it narrows 64-bit integers
    return MNN.Tensor(array.shape, kind, np.ascontiguousarray(array, dtype), MNN.Tensor_DimensionType_Caffe)


class MnnSession:
    def __init__(self, request: Load) -> None:
        one_stream(request.settings, "MNN")
        self._settings, self._on_cpu = request.settings, request.target == "CPU"
        if request.target not in ("CPU", "OPENCL"):
            raise Unsupported(f"MNN has no backend {request.target}.")
        if request.settings.io == "device":
            raise Unsupported("MNN needs its inputs copied in for every call: use --io host.")
        self._net = MNN.Interpreter(request.path)
        self._session = self._net.createSession(mnn_config(request.settings, request.target))
        self._inputs = {name: self._net.getSessionInput(self._session, name) for name in request.shapes}
        self._resize(request.shapes)
        if not self._on_cpu and self._net.getSessionInfo(self._session, BACKEND_INFO) != OPENCL:
            raise Unsupported("This build of MNN has no OpenCL, and would run on the CPU.")

    def _resize(self, shapes: dict[str, tuple[int, ...]]) -> None:
        self._shapes = shapes
        for name, shape in shapes.items():
            self._net.resizeTensor(self._inputs[name], tuple(shape))
        self._net.resizeSession(self._session)
        self._outputs = self._net.getSessionOutputAll(self._session)
        self._copies = {
            name: _host_tensor(np.zeros(tensor.getShape(), tensor.getNumpyData().dtype if self._on_cpu else np.float32))
            for name, tensor in self._outputs.items()
        }

    def _check(self, code: int) -> None:
        if code:
            raise Unsupported(f"MNN could not run the model at these shapes (error code {code}).")

    def _copy_in(self, tensors: dict[str, Any]) -> None:
        for name, tensor in tensors.items():
            self._inputs[name].copyFrom(tensor)

    def bind(self, stream: int, feed: Feed) -> Call:
        tensors = {name: _host_tensor(array) for name, array in feed.items()}
        shapes = {name: array.shape for name, array in feed.items()}

        def call() -> None:
            if shapes != self._shapes:  # a service pays for this too, whenever a request's size is not the last one's
                self._resize(shapes)
            self._copy_in(tensors)
            self._check(self._net.runSession(self._session))
            for name, tensor in self._outputs.items():  # on a GPU this is also what waits for the work
                tensor.copyToHostTensor(self._copies[name])

        return call

    def outputs(self, feed: Feed) -> Feed:
        self.bind(0, feed)()
        return {name: np.array(tensor.getNumpyData()) for name, tensor in self._copies.items()}

    def profile(self, feed: Feed, runs: int) -> list[Layer]:
        tensors = {name: _host_tensor(array) for name, array in feed.items()}
        times: list[dict[tuple[str, str], float]] = []
        start = 0.0

        def before(_: object, op: Any) -> bool:
            nonlocal start
            start = now()
            return True

        def after(_: object, op: Any) -> bool:
            elapsed_ms = (now() - start) * 1e3
            times[-1][op.getName(), op.getType()] += elapsed_ms
            return True

        for _ in range(runs + 1):
            times.append(defaultdict(float))
            self._copy_in(tensors)
            self._check(self._net.runSessionWithCallBackInfo(self._session, before, after))
        counted = times[1:]  # the first run is cold
        return [self._layer(name, op, [run[name, op] for run in counted]) for name, op in times[-1]]

    def _layer(self, name: str, op: str, times_ms: list[float]) -> Layer:
        """On a GPU, the callbacks time only the enqueueing, and nothing says what precision ran."""
        float_precision = "fp32" if self._on_cpu else None
        return Layer(
            name=name,
            op=op,
            kernel=op,
            precision="int8" if "Int8" in op else float_precision,
            time_ms=statistics.median_low(times_ms) if self._on_cpu else None,
            origins=(name.removesuffix("__matmul_converted"),),
        )

    def executed(self) -> Executed:
        threads = self._settings.threads if self._on_cpu else None
        return Executed(MNN.version(), threads, "copy in, runSession(), copy out")


load = MnnSession
