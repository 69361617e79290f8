"""A program written against the release's `import ridgeline` keeps working."""

import pytest
import released_pins as pins

import ridgeline

PYTHON = pins.pinned("python")
SIGNATURES = pins.pinned("signatures")


@pytest.mark.parametrize("name", PYTHON["all"])
def test_a_name_is_still_exported(name):
    assert name in ridgeline.__all__ and getattr(ridgeline, name)


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_released_call_still_fits_its_signature(name):
    released, today = SIGNATURES[name], pins.signature(pins.callable_named(name))
    assert pins.changes(released, today) == []
    assert [new for new in today if new not in released and "default" not in today[new]] == []


def test_a_sweep_spec_keeps_its_defaults():
    spec = ridgeline.SweepSpec(models=["dense.onnx"])
    assert {name: getattr(spec, name) for name in PYTHON["spec"]} == PYTHON["spec"]


def test_what_a_lab_returns_keeps_its_attributes(without_ray, home):
    pins.copy_inputs()
    pins.load_database(home / "ridgeline.db")
    with ridgeline.connect() as lab:
        today = pins.returned_records(lab)
    wanted = [(method, name) for method, names in PYTHON["records"].items() for name in names]
    assert [(method, name) for method, name in wanted if not hasattr(today[method], name)] == []


def test_bad_input_raises_a_ridgeline_error():
    with ridgeline.connect() as lab, pytest.raises(ridgeline.RidgelineError):
        lab.results("no such sweep")


def test_a_bad_spec_field_raises_a_value_error():
    with pytest.raises(ValueError, match="batch"):
        ridgeline.SweepSpec(models=["dense.onnx"], batch=[0])
