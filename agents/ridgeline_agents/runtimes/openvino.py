"""OpenVINO on CPUs, Intel GPUs and NPUs."""

from functools import partial
from typing import Any

from ridgeline_agents.drivers import pci_address, vendor_named
from ridgeline_agents.errors import Unsupported, plain_message
from ridgeline_agents.protocol.devices import DetectedDevice, RuntimeBinding
from ridgeline_agents.protocol.enums import DeviceKind
from ridgeline_agents.protocol.runtime_options import OPENVINO_OPTIONS, openvino_config
from ridgeline_agents.runtimes import Array, Call, Executed, Feed, Layer, Load, require
from ridgeline_agents.runtimes.openvino_decoder import StateCache, make_stateful, unfuse
from ridgeline_agents.runtimes.openvino_profile import read_layers
from ridgeline_agents.runtimes.sequences import Sequences
from ridgeline_agents.trial.tensors import from_bfloat16

ov = require("openvino", "pip install openvino")

VERSION = ov.__version__.partition("-")[0]
ANY_SIZE = -1
INTEL_DRIVER = "vendor=0x8086"
GPU_KINDS = {"INTEGRATED": DeviceKind.IGPU, "DISCRETE": DeviceKind.DGPU}


def _property(core: Any, target: str, name: str) -> Any:
    return core.get_property(target, name) if name in core.get_property(target, "SUPPORTED_PROPERTIES") else None


def _capabilities(core: Any, target: str) -> list[str]:
    return _property(core, target, "OPTIMIZATION_CAPABILITIES") or []


def _lacks_intel_driver(core: Any, target: str) -> bool:
    return INTEL_DRIVER not in (_property(core, target, "DEVICE_ARCHITECTURE") or INTEL_DRIVER)


def _binding(core: Any, target: str) -> RuntimeBinding:
    floats = {name: "" for name in ("fp16", "bf16") if name.upper() in _capabilities(core, target)}
    options = tuple(OPENVINO_OPTIONS) if target == "CPU" else ("hint",)
    recipes = floats | {"int8": "int8-static"}
    return RuntimeBinding(
        "openvino",
        VERSION,
        target,
        recipes,
        options=options,
        formats=("onnx", "xml", "tflite"),
        reference="CPU",
        takes_varying_shapes=not target.startswith("NPU"),
        generates=not target.startswith("NPU"),
        packed=("int8", "int4"),
    )


def _detected(core: Any, target: str) -> DetectedDevice:
    if target == "CPU":
        return DetectedDevice(DeviceKind.CPU, binding=_binding(core, target))
    read = partial(_property, core, target)
    name = read("FULL_DEVICE_NAME").replace(" (iGPU)", "").replace(" (dGPU)", "")
    gpu_kind = GPU_KINDS.get(getattr(read("DEVICE_TYPE"), "name", ""), DeviceKind.GPU)
    vendor, pci, memory = vendor_named(name), read("DEVICE_PCI_INFO"), read("GPU_DEVICE_TOTAL_MEM_SIZE")
    return DetectedDevice(
        kind=DeviceKind.NPU if target.startswith("NPU") else gpu_kind,
        name=name,
        vendor=vendor,
        pci=pci_address(pci.domain, pci.bus, pci.device, pci.function) if pci else None,
        memory_mb=round(memory / 1e6) if memory else None,
        capabilities=("matrix engines",) if "GPU_HW_MATMUL" in _capabilities(core, target) else (),
        # It lists any OpenCL GPU, but runs only on Intel's.
        binding=_binding(core, target) if vendor == "intel" else None,
    )


def sightings(providers: object) -> list[DetectedDevice]:
    core = ov.Core()
    return [_detected(core, target) for target in core.available_devices]


def _shape(request: Load, name: str) -> Any:
    varying = request.varying_axes.get(name, ())
    return ov.PartialShape([ANY_SIZE if axis in varying else size for axis, size in enumerate(request.shapes[name])])


def _name_of(port: Any, unnamed: str) -> str:
    """Only a port with a name can be given a device's tensor."""
    if not port.names:
        port.get_tensor().set_names({unnamed})
    return str(port.any_name)


def _tensor(array: Array) -> Any:
    if array.dtype.name == "bfloat16":  # which OpenVINO takes as its bits
        return ov.Tensor(array.view("uint16"), list(array.shape), ov.Type.bf16)
    return ov.Tensor(array)


class OpenVinoSession:
    def __init__(self, request: Load) -> None:
        self._core, self._settings, self._target = ov.Core(), request.settings, request.target
        self._on_cpu = request.target == "CPU"
        self._decoder = request.decoder
        if request.target not in self._core.available_devices:
            raise Unsupported(f"OpenVINO has no device {request.target}.")
        if request.target.startswith("NPU") and request.settings.precision == "fp32":
            raise Unsupported("An NPU has no fp32. Ask for --precision fp16 or int8.")
        has_fp16 = request.target.startswith("GPU") and "FP16" in _capabilities(self._core, request.target)
        config = {"PERF_COUNT": request.profiling} | openvino_config(request.settings, request.target, has_fp16)
        model = self._core.read_model(request.path)
        ports = {name: port for port in model.inputs for name in (port.node.friendly_name, *port.names)}
        try:
            model.reshape({ports[name]: _shape(request, name) for name in request.shapes})
        except RuntimeError as error:
            raise Unsupported(f"OpenVINO cannot reshape the model: {plain_message(error)[-300:]}") from None
        self._places = {name: model.inputs.index(ports[name]) for name in request.shapes}
        self._input_names = {name: _name_of(ports[name], name) for name in request.shapes}
        self._output_names = [_name_of(port, str(index)) for index, port in enumerate(model.outputs)]
        if request.decoder and not self._on_cpu and _lacks_intel_driver(self._core, request.target):
            unfuse(model)
            config["GPU_ENABLE_SDPA_OPTIMIZATION"] = False
        if request.decoder:
            make_stateful(model, request.decoder)
        self._compiled = self._core.compile_model(model, request.target, config)
        chooses = request.settings.options.get("hint", "").lower() == "throughput" and request.settings.streams == 1
        self._queue = ov.AsyncInferQueue(self._compiled, 0 if chooses else request.settings.streams)
        self.streams = len(self._queue)

    def _device_tensor(self, kind: Any, shape: Any) -> Any:
        if self._on_cpu:
            return ov.Tensor(kind, shape)
        context = self._core.get_default_context(self._target)
        if self._target.startswith("NPU"):  # it has no memory of its own, and reads its driver's host memory in place
            return context.create_host_tensor(kind, shape)
        return context.create_tensor(kind, shape, {})

    def _call(self, request: Any, inputs: dict[int, Any] | None) -> Call:
        if self.streams == 1 and self._on_cpu:
            return partial(request.infer, inputs, share_inputs=True, share_outputs=True)
        return lambda: (request.start_async(inputs, share_inputs=True), request.wait())

    def _bound(self, stream: int, feed: Feed) -> tuple[Call, Any, dict[str, Any]]:
        """A call, its request, and the tensors on the device that it writes to. With none, the request has them."""
        if self._settings.io == "host":
            request = self._queue[stream]
            inputs = {
                self._places[name]: _tensor(array) if array.dtype.name == "bfloat16" else array
                for name, array in feed.items()
            }
            return self._call(request, inputs), request, {}
        request = self._compiled.create_infer_request()  # one of its own, whose tensors stay where they are
        for name, array in feed.items():
            host = _tensor(array)
            tensor = self._device_tensor(host.element_type, host.shape)
            host.copy_to(tensor)
            request.set_tensor(self._input_names[name], tensor)  # the only setter that takes a GPU's tensor
        return self._call(request, None), request, {} if self._on_cpu else self._place_outputs(request)

    def _place_outputs(self, request: Any) -> dict[str, Any]:
        placed = {}
        for name, port in zip(self._output_names, self._compiled.outputs, strict=True):
            if port.get_partial_shape().is_dynamic:
                raise Unsupported(f"The size of output {name} depends on the data, so it needs --io host.")
            placed[name] = self._device_tensor(port.element_type, port.shape)
            request.set_tensor(name, placed[name])
        return placed

    def bind(self, stream: int, feed: Feed) -> Call:
        return self._bound(stream, feed)[0]

    def outputs(self, feed: Feed) -> Feed:
        call, request, on_device = self._bound(0, feed)
        call()
        found = {}
        for index, name in enumerate(self._output_names):
            tensor = on_device[name] if on_device else request.get_output_tensor(index)
            host = ov.Tensor(self._compiled.output(index).element_type, tensor.get_shape())
            tensor.copy_to(host)
            is_bfloat16 = host.element_type == ov.Type.bf16  # whose bits `data` gives as another type
            found[name] = from_bfloat16(host.data.tobytes(), list(host.shape)) if is_bfloat16 else host.data.copy()
        return found

    def sequences(self, batch: int, capacity: int) -> Sequences:
        assert self._decoder
        return StateCache(self._compiled, self._decoder, batch, capacity, self._target)

    def profile(self, feed: Feed, runs: int) -> list[Layer]:
        call, request, _ = self._bound(0, feed)
        return read_layers(self._compiled, request, self._target, call, runs)

    def executed(self) -> Executed:
        threads = int(self._compiled.get_property("INFERENCE_NUM_THREADS")) if self._on_cpu else None
        timers = {"host": "infer(): arrays in, arrays out", "device": "infer() on tensors that stay on the device"}
        return Executed(VERSION, threads or None, timers[self._settings.io], self.streams)


load = OpenVinoSession
