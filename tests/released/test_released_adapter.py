"""An adapter in a package of its own, written for the release's `ridgeline.runtimes` entry point, keeps working."""

import os
import shutil

import pytest
import released_pins as pins

SWEEP = ["sweep", "dense.onnx", "--runtime", "toy", "--threads", "1", "--rounds", "1", "--no-calibrate", "--json"]


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    site = tmp_path / "site"
    (info := site / "toy_adapter-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: toy-adapter\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[ridgeline.runtimes]\ntoy = toy_adapter\n")
    shutil.copy(pins.DATA / "toy_adapter.py", site)
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    pins.copy_inputs()


def test_a_released_adapter_completes_a_sweep(cli):
    results = cli(*SWEEP, "--option", "mode=run,refuse,break").json
    by_mode = {result["options"]["mode"]: result for result in results}
    assert {mode: (result["status"], result["reason"]) for mode, result in by_mode.items()} == {
        "run": ("ok", None),
        "refuse": ("unsupported", "Toy refuses."),
        "break": ("failed", "Toy broke."),
    }
    assert [by_mode["run"][name] for name in ("runtime", "runtime_version", "timer")] == ["toy", "1.0", "matmul()"]
    layers = cli("query", "SELECT name, op, kernel, precision FROM result_layers", "--json").json
    assert layers == [{"name": "product", "op": "MatMul", "kernel": "toy_gemm", "precision": "fp32"}]
