"""What a library raises becomes a reason that a person can act on."""

import pytest

from ridgeline_agents.errors import JobError, Unsupported, failing_as


def reported(error):
    with pytest.raises(JobError) as raised, failing_as("openvino could not load the model"):
        raise error
    return raised.value


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ("Exception from src/core.cpp:107:\nException from src/plugin.cpp:53:\nNo such layer\n", "No such layer"),
        ("[ONNXRuntimeError] : 2 : INVALID_ARGUMENT : Got invalid dimensions.", "Got invalid dimensions"),
        ("/src/webgpu_context.cc:136 Initialize(const Config&) status == Success was false. No adapter", "No adapter"),
    ],
)
def test_a_runtimes_message_is_kept_without_its_preamble(message, kept):
    assert str(reported(RuntimeError(message))) == f"openvino could not load the model: {kept}."


@pytest.mark.parametrize("error", [AttributeError("no attribute 'get_context'"), KeyError("x"), RuntimeError()])
def test_a_mismatch_with_the_runtime_is_called_ridgelines_fault(error):
    reason = str(reported(error))
    assert reason.startswith("openvino could not load the model, through a fault in Ridgeline")
    assert type(error).__name__ not in reason and f"{error}." in reason


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("std::bad_alloc")])
def test_running_out_of_memory_has_its_own_status(error):
    failure = reported(error)
    assert failure.status == "out_of_memory" and str(failure).endswith("Try a smaller batch.")


def test_our_own_errors_pass_unchanged():
    refusal = Unsupported("No.")
    assert reported(refusal) is refusal
