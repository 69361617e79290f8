"""What crosses between the coordinator and an agent is typed JSON."""

import json

import hypothesis
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ridgeline_agents.agent import HANDLERS, Agent, AgentConfig
from ridgeline_agents.errors import JobError, failing_as
from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.enums import FailureCode
from ridgeline_agents.protocol.measurements import Layer
from ridgeline_agents.protocol.settings import Settings
from ridgeline_agents.protocol.tasks import TASKS, Outcome, Reply

numbers = st.floats(allow_nan=False, allow_infinity=False)
layers = st.builds(Layer, time_ms=st.none() | numbers, origins=st.lists(st.text()).map(tuple))
settings = st.builds(
    Settings, batch=st.integers(1, 2**20), idle_ms=numbers, options=st.dictionaries(st.text(), st.text())
)
documents = st.recursive(
    st.none() | st.booleans() | st.integers() | numbers | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["status", "timing", "missing", "x"]), inner),
)


@hypothesis.settings(max_examples=30)
@given(layers | settings)
def test_a_record_survives_its_json(record):
    assert codec.decode(type(record), codec.encode(record)) == record


@given(documents)
def test_any_json_gives_a_reply_or_a_codec_error(document):
    try:
        decoded = codec.decode(Outcome, json.dumps(document))
    except codec.CodecError as error:
        assert str(error)
    else:
        assert isinstance(decoded, Outcome)


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (ModuleNotFoundError(name="onnx_ir"), FailureCode.LACKS_PACKAGES),
        (RuntimeError("write failed: No space left on device"), FailureCode.DISK_FULL),
        (RuntimeError("bad node"), None),
    ],
)
def test_what_a_library_raises_gets_its_code(error, code):
    with pytest.raises(JobError) as raised, failing_as("It failed"):
        raise error
    assert raised.value.code == code


def test_every_task_has_a_handler():
    assert set(HANDLERS) == set(TASKS)


@pytest.mark.parametrize(
    ("message", "status", "reason"),
    [
        ('{"dance": {}}', "failed", "no known kind"),
        ('{"side_by_side": {}}', "failed", "could not read the task"),
        ("[]", "failed", "could not read the task"),
        ("{", "failed", "could not read the task"),
    ],
)
def test_an_agent_says_why_it_cannot_take_a_task(message, status, reason):
    reply = codec.decode(Reply, Agent(AgentConfig("bench", "cache")).answer(message))
    assert reply.status == status
    assert reason in reply.reason
