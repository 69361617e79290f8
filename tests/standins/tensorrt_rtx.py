"""A stand-in for what TensorRT-RTX adds to TensorRT: its builder ignores the card at hand unless it is told not to."""

import enum

import tensorrt as _tensorrt
from tensorrt import *  # noqa: F403

__version__ = _tensorrt.__version__

ComputeCapability = enum.Enum("ComputeCapability", "CURRENT")


class IBuilderConfig(_tensorrt.IBuilderConfig):
    num_compute_capabilities = 0
    _capability = None

    def set_compute_capability(self, compute_capability, index):
        if index < self.num_compute_capabilities:
            self._capability = compute_capability
        return index < self.num_compute_capabilities


class Builder(_tensorrt.Builder):
    def create_builder_config(self):
        return IBuilderConfig()


class Runtime(_tensorrt.Runtime):
    def deserialize_cuda_engine(self, serialized_engine):
        engine = super().deserialize_cuda_engine(serialized_engine)
        if engine and engine._config._capability != ComputeCapability.CURRENT:
            _tensorrt._complain(self._logger, "The engine cannot run on this GPU.")
            return None
        return engine
