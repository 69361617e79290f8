"""A stand-in for the part of TensorRT that Ridgeline uses. Its engines are ONNX models, run by ONNX Runtime.

Every public name here is checked against the real packages, in tests/emulated/test_standin_signatures.py.
"""

import ctypes
import enum
import json
import pickle
import time
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime

import standin_gpu as _gpu

__version__ = "0.0-stand-in"

_UNSUPPORTED, _PLUGINS, _DATA_DEPENDENT = {"Det"}, {"RoiAlign"}, {"NonZero"}
_LAYER_TYPES = {"Conv": "CaskConvolution", "MatMul": "gemm"}

BuilderFlag = enum.Enum("BuilderFlag", "TF32")
DataType = enum.Enum("DataType", {"FLOAT": "float32", "HALF": "float16", "INT32": "int32", "INT64": "int64"})
LayerInformationFormat = enum.Enum("LayerInformationFormat", "JSON")
NetworkDefinitionCreationFlag = enum.IntEnum("NetworkDefinitionCreationFlag", "STRONGLY_TYPED")
ProfilingVerbosity = enum.Enum("ProfilingVerbosity", "LAYER_NAMES_ONLY DETAILED")
TensorIOMode = enum.Enum("TensorIOMode", "INPUT OUTPUT")


def nptype(trt_type):
    return np.dtype(trt_type.value).type


def init_libnvinfer_plugins(logger, namespace: str):
    _gpu.machine.plugins_loaded = True
    return True


class ILogger:
    Severity = enum.Enum("Severity", "INTERNAL_ERROR ERROR WARNING")

    def log(self, severity, msg: str):
        raise NotImplementedError


class IProfiler:
    def report_layer_time(self, layer_name: str, ms):
        raise NotImplementedError


def _complain(logger, message):
    logger.log(ILogger.Severity.WARNING, "This is only a warning.")
    logger.log(ILogger.Severity.ERROR, f"{message} In check at /_src/standin.cpp:1")


def _numpy_type(port):
    return onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)


def _sets_shapes(model, name):
    return any(node.op_type == "Reshape" and node.input[1] == name for node in model.graph.node)


@dataclass
class ITensor:
    name: str = ""
    is_shape_tensor: bool = False


class INetworkDefinition:
    _model = None

    @property
    def num_inputs(self):
        return len(self._model.graph.input)

    def get_input(self, index):
        name = self._model.graph.input[index].name
        return ITensor(name, _sets_shapes(self._model, name))


class OnnxParser:
    def __init__(self, network, logger):
        self._network, self._logger, self._errors = network, logger, []

    def parse_from_file(self, model: str):
        try:
            self._network._model = onnx.load(model)
        except OSError:
            _complain(self._logger, f"Could not open file {model}")
            return False
        refused = _UNSUPPORTED if _gpu.machine.plugins_loaded else _UNSUPPORTED | _PLUGINS
        operators = [node.op_type for node in self._network._model.graph.node]
        self._errors = [f"In node with operator: {op}: UNSUPPORTED_NODE" for op in operators if op in refused]
        return not self._errors

    @property
    def num_errors(self):
        return len(self._errors)

    def get_error(self, index):
        return self._errors[index]


class IOptimizationProfile:
    def __init__(self):
        self._shapes, self._values = {}, {}

    def set_shape(self, input: str, min, opt, max):
        self._shapes[input] = tuple(opt)

    def set_shape_input(self, input: str, min, opt, max):
        self._values[input] = [list(min), list(opt), list(max)]


class IBuilderConfig:
    builder_optimization_level = 3
    profiling_verbosity = ProfilingVerbosity.LAYER_NAMES_ONLY
    _tf32 = True

    def set_flag(self, flag):
        self._tf32 = True

    def clear_flag(self, flag):
        self._tf32 = False

    def add_optimization_profile(self, profile):
        self._profile = profile


class Builder:
    def __init__(self, logger):
        self._logger = logger

    def create_network(self, flags):
        assert flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED
        return INetworkDefinition()

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        engine = ICudaEngine(network._model.SerializeToString(), config)
        try:
            engine._output_shapes()
        except Exception as error:
            _complain(self._logger, f"Error Code 4: API Usage Error ({type(error).__name__})")
            return None
        return pickle.dumps((network._model.SerializeToString(), config))


class Runtime:
    def __init__(self, logger):
        if _gpu.machine.driver_version // 1000 < 13:
            _complain(logger, "CUDA initialization failure with error: 35.")
            raise TypeError("pybind11::init(): factory function returned nullptr")
        self._logger = logger

    def deserialize_cuda_engine(self, serialized_engine):
        try:
            return ICudaEngine(*pickle.loads(serialized_engine), self._logger)
        except pickle.UnpicklingError:
            _complain(self._logger, "Serialization assertion failed. Magic tag does not match.")
            return None


class ICudaEngine:
    def __init__(self, model, config, logger=None):
        self._model, self._config, self._logger = onnx.load_from_string(model), config, logger
        self._device = _gpu.machine.current_device
        self._session = onnxruntime.InferenceSession(model)
        self._inputs = {port.name: port for port in self._model.graph.input}
        self._ports = self._inputs | {port.name: port for port in self._model.graph.output}

    def _run(self, feed):
        typed = {name: array.astype(_numpy_type(self._inputs[name])) for name, array in feed.items()}
        names = [port.name for port in self._model.graph.output]
        return dict(zip(names, self._session.run(None, typed), strict=True))

    def _output_shapes(self):
        profile = self._config._profile
        feed = {name: np.zeros(profile._shapes[name]) for name in self._inputs}
        feed |= {name: np.array(profile._values[name][1]) for name in self._inputs if self.is_shape_inference_io(name)}
        unknown = any(node.op_type in _DATA_DEPENDENT for node in self._model.graph.node)
        return {name: (-1,) * array.ndim if unknown else array.shape for name, array in self._run(feed).items()}

    @property
    def num_io_tensors(self):
        return len(self._ports)

    def get_tensor_name(self, index):
        return list(self._ports)[index]

    def get_tensor_mode(self, name: str):
        return TensorIOMode.INPUT if name in self._inputs else TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name: str):
        return DataType(_numpy_type(self._ports[name]).name.replace("float64", "float32"))

    def is_shape_inference_io(self, name: str):
        return _sets_shapes(self._model, name)

    def get_tensor_profile_values(self, profile_index, name: str):
        return self._config._profile._values[name]

    def create_execution_context(self):
        if _gpu.machine.used_bytes >= _gpu.machine.memory_bytes:
            _complain(self._logger, "Requested amount of GPU memory could not be allocated.")
            return None
        return IExecutionContext(self)

    def create_engine_inspector(self):
        return EngineInspector(self)


class IExecutionContext:
    profiler = None

    def __init__(self, engine):
        self._engine, self._addresses = engine, {}
        self._shapes = engine._output_shapes()

    def set_input_shape(self, name: str, shape):
        self._shapes[name] = tuple(shape)
        return self._shapes[name] == self._engine._config._profile._shapes[name]

    def get_tensor_shape(self, name: str):
        return self._shapes[name]

    def set_tensor_address(self, name: str, memory):
        self._addresses[name] = memory
        return True

    def _tensor(self, name):
        dtype, shape = np.dtype(nptype(self._engine.get_tensor_dtype(name))), self._shapes[name]
        memory = (ctypes.c_char * (int(np.prod(shape)) * dtype.itemsize)).from_address(self._addresses[name])
        return np.frombuffer(memory, dtype).reshape(shape)

    def _is_in_place(self, name):
        on_host = self._engine.is_shape_inference_io(name)
        return name in self._addresses and _gpu.machine.is_here(self._addresses[name]) != on_host

    def execute_async_v3(self, stream_handle):
        engine, stream = self._engine, _gpu.machine.streams[stream_handle]
        if not engine._device == stream.device == _gpu.machine.current_device:
            _complain(engine._logger, "Cuda Runtime (invalid resource handle)")
            return False
        if not all(map(self._is_in_place, engine._ports)):
            _complain(engine._logger, "API Usage Error (a tensor has no address, or one in the wrong memory)")
            return False
        tensors = {name: self._tensor(name) for name in engine._ports}
        stream.waiting.append(lambda: self._compute(tensors))
        return True

    def _compute(self, tensors):
        start = time.perf_counter()
        for name, array in self._engine._run({name: tensors[name] for name in self._engine._inputs}).items():
            tensors[name][...] = array
        layers = _layers(self._engine)
        for layer in layers if self.profiler else ():
            self.profiler.report_layer_time(layer["Name"], (time.perf_counter() - start) * 1e3 / len(layers))


def _layers(engine):
    graph = engine._model.graph
    kernel = "tf32f32" if engine._config._tf32 else "f32f32"
    if any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in graph.initializer):
        kernel = "f16f16"
    if any(node.op_type == "QuantizeLinear" for node in graph.node):
        kernel = "i8i8"
    return [
        {
            "Name": f"{node.op_type}_{index}",
            "LayerType": _LAYER_TYPES.get(node.op_type, "kgen"),
            "TacticName": f"sm80_xmma_{kernel}",
            "Metadata": f"[ONNX Layer: {node.name}]",
        }
        for index, node in enumerate(graph.node)
    ]


class EngineInspector:
    execution_context = None

    def __init__(self, engine):
        self._engine = engine

    def get_engine_information(self, format):
        layers = _layers(self._engine)
        detailed = self._engine._config.profiling_verbosity == ProfilingVerbosity.DETAILED
        return json.dumps({"Layers": layers if detailed else [layer["Name"] for layer in layers]})
