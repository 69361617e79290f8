"""The stand-ins offer nothing that NVIDIA's own packages do not, so code that runs on them calls the real API."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
STANDINS, REAL = HERE.parent / "standins", HERE.parents[1] / ".nvidia"
# The stand-ins' own imports.
NOT_API = ("dataclass", "SimpleNamespace", "__init__")
# Other objects come from factories, so their constructors are no part of the interface.
CONSTRUCTED = ("Builder.__init__", "Runtime.__init__", "OnnxParser.__init__")


def signatures(folder, module):
    assert folder.exists(), "run infra/install_nvidia_bindings.sh"
    variables = os.environ | {"PYTHONPATH": str(folder), "LD_LIBRARY_PATH": str(folder)}
    return json.loads(subprocess.check_output([sys.executable, HERE / "signatures.py", module], env=variables))


def public(described):
    return {
        name: calls
        for name, calls in described.items()
        if name in CONSTRUCTED or not (name.startswith(NOT_API) or name.endswith("__init__"))
    }


def fits(ours, real):
    """Every call here is positional, so the order, the count and which are text must match."""
    given, rest = real[: len(ours)], real[len(ours) :]
    same_sorts = [parameter["text"] for parameter in ours] == [parameter["text"] for parameter in given]
    return same_sorts and all(parameter["optional"] for parameter in rest)


def misfits(standin, real):
    absent = [name for name in standin if name not in real]
    callable_here = {name: calls[0] for name, calls in standin.items() if calls and name in real}
    return absent + [name for name, ours in callable_here.items() if not any(fits(ours, call) for call in real[name])]


@pytest.mark.parametrize(
    ("folder", "module"),
    [
        ("tensorrt-10", "tensorrt_bindings"),
        ("tensorrt-11", "tensorrt_bindings"),
        ("tensorrt-rtx", "tensorrt_rtx_bindings"),
    ],
)
def test_the_tensorrt_standin_matches(folder, module):
    standin = public(signatures(STANDINS, "tensorrt"))
    assert "IExecutionContext.execute_async_v3" in standin
    assert misfits(standin, signatures(REAL / folder, module)) == []


def test_the_cuda_standin_matches():
    standin = public(signatures(STANDINS, "cuda.bindings.runtime"))
    real = signatures(REAL / "cuda", "cuda.bindings.runtime")
    assert "cudaMemcpyAsync" in standin
    assert {name: real.get(name) for name in standin} == standin


def test_a_wrong_signature_is_noticed():
    real = signatures(REAL / "tensorrt-11", "tensorrt_bindings")
    number, text = {"text": False, "optional": False}, {"text": True, "optional": False}
    wrong = {"ICudaEngine.get_binding_index": [], "IExecutionContext.set_tensor_address": [[number, number, text]]}
    assert misfits(wrong, real) == list(wrong)
