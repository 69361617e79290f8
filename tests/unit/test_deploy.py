"""Every runtime and every workload has its share of a saved folder."""

import ast

import pytest

from ridgeline.core.workload import workloads
from ridgeline.deploy import Saving, folder, saving_of
from ridgeline.deploy.runtimes import RUNTIMES, right_on, snippet
from rows import result


def result_of(kind, **fields):
    return result(10, **({kind.marked_by: 8} if kind.marked_by else {}), **fields)


@pytest.mark.parametrize("kind", workloads(), ids=lambda kind: kind.name)
def test_a_workload_has_all_that_a_folder_needs_of_it(kind):
    assert {*Saving.__annotations__, "settings", "examples"} <= set(vars(saving_of(result_of(kind))))


@pytest.mark.parametrize("kind", workloads(), ids=lambda kind: kind.name)
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_each_script_and_snippet_is_python_that_loads_the_model(runtime, kind):
    row = result_of(kind, runtime=runtime, provider="cuda")
    script = folder._script(row, RUNTIMES[runtime])
    functions = [node.name for node in ast.parse(script).body if isinstance(node, ast.FunctionDef)]
    assert "load" in functions and "predict" in functions
    assert ast.parse("\n".join(snippet(row))).body or runtime == "torch"


def test_only_int8_with_narrow_activations_depends_on_the_cpu():
    limited = {kind.name: bool(right_on(result_of(kind, precision="int8", device_kind="cpu"))) for kind in workloads()}
    assert (limited["calls"], limited["generation"]) == (True, False)


def test_code_keeps_a_cache_bound_only_where_there_is_one():
    assert "cache" in "".join(snippet(result(10, prompt_tokens=8, generated_tokens=8)))
    assert "cache" not in "".join(snippet(result(10)))
