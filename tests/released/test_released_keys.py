"""A point is stored under the keys that the release gave it, so that old and new results stay comparable."""

from importlib.util import find_spec

import pytest
import released_pins as pins

KEYS = pins.pinned("keys")
OPTIONAL = {"openvino": "openvino", "mnn": "MNN"}


def changed(lab, names):
    pins.copy_inputs()
    today = {name: pins.stored_keys(lab, KEYS[name]["spec"]) for name in names}
    return pins.changes({name: KEYS[name]["points"] for name in names}, today)


def test_every_axis_keeps_its_fingerprint_workload_and_settings(lab):
    assert changed(lab, [name for name in KEYS if name not in OPTIONAL]) == []


@pytest.mark.parametrize("runtime", OPTIONAL)
def test_another_runtime_keeps_its_fingerprint_workload_and_settings(lab, runtime):
    if not find_spec(OPTIONAL[runtime]):
        pytest.skip(f"needs {runtime}")
    assert changed(lab, [runtime]) == []
