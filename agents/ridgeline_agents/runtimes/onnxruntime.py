"""ONNX Runtime."""

from __future__ import annotations

import json
from functools import partial
from typing import Any

import onnxruntime as ort

from ridgeline_agents.protocol import Executed, Layer, Route, Unsupported
from ridgeline_agents.runtimes import Load, threads_per_stream
from ridgeline_agents.runtimes.ort_profile import read_layers
from ridgeline_agents.tensors import Feed
from ridgeline_agents.timing import Call

CPU = "CPUExecutionProvider"


def routes() -> list[Route]:
    return [Route("onnxruntime", ort.__version__, CPU, {"fp16": "fp16", "int8": "int8"})]


def _open(request: Load, threads: int) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.enable_profiling = request.profiling
    try:
        return ort.InferenceSession(request.path, options, providers=[request.target])
    except ort.capi.onnxruntime_pybind11_state.NotImplemented as error:
        raise Unsupported(str(error)) from error


class OnnxRuntimeSession:
    def __init__(self, request: Load) -> None:
        shares = threads_per_stream(request.settings)
        # Streams with no thread pool can share one copy of the weights. With pools, each needs its own.
        shared = _open(request, 1) if max(shares) == 1 else None
        self._sessions = [shared or _open(request, threads) for threads in shares]

    def bind(self, stream: int, feed: Feed) -> Call:
        session = self._sessions[stream]
        return partial(session.run, [output.name for output in session.get_outputs()], feed)

    def outputs(self, feed: Feed) -> Feed:
        session = self._sessions[0]
        return dict(zip((output.name for output in session.get_outputs()), session.run(None, feed), strict=True))

    def profile(self, feed: Feed, runs: int) -> list[Layer]:
        call = self.bind(0, feed)
        for _ in range(runs + 1):
            call()
        with open(self._sessions[0].end_profiling(), encoding="utf-8") as file:
            return read_layers(json.load(file), runs, None)

    def executed(self) -> Executed:
        threads = sum(session.get_session_options().intra_op_num_threads for session in self._sessions)
        return Executed(ort.__version__, threads, "run(): arrays in, arrays out")


load = OnnxRuntimeSession
