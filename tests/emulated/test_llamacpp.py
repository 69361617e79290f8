"""GGUF files on conda-forge's llama.cpp: on the CPU, and on lavapipe through Vulkan."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import ggufs

PROGRAMS = Path(__file__).parents[2] / ".llamacpp/bin"
SHORT = ("--prompt", "16", "--generate", "17", "--rounds", "1")


@pytest.fixture
def model(tmp_path, home, monkeypatch):
    home.mkdir(exist_ok=True)
    (home / "settings.yaml").write_text(f"llamacpp: {PROGRAMS}")
    monkeypatch.setenv("GGML_VK_VISIBLE_DEVICES", "0")  # or it hides a GPU in software
    for feature in ("COOPMAT", "INTEGER_DOT_PRODUCT"):  # lavapipe takes minutes to compile the shaders that use them
        monkeypatch.setenv(f"GGML_VK_DISABLE_{feature}", "1")
    monkeypatch.setenv("LLAMA_ARG_CACHE_TYPE_K", "no such type")  # which must not reach it
    Path(tmp_path, "text.txt").write_text(" ".join(f"caf\u00e9 {number}" for number in range(300)), "utf-8")
    return ggufs.llama(tmp_path / "tiny.gguf", tensors_in_a_piece=12)


def rows_of(ran):
    assert ran.code == 0, ran.err
    return ran.json


def llama(program, *arguments):
    plain = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
    command = [PROGRAMS / f"llama-{program}", *map(str, arguments)]
    return subprocess.run(command, env=plain, check=True, capture_output=True, text=True, errors="replace").stdout


def test_two_quantizations_on_the_cpu_and_on_vulkan(cli, model, tmp_path):
    flags = ["--precision", "q8_0,q4_0", "--device", "cpu,software", "--input", tmp_path / "text.txt", *SHORT]
    rows = {(row["device_kind"], row["precision"]): row for row in rows_of(cli("sweep", model, *flags, "--json"))}
    assert [(row["status"], row["runtime"]) for row in rows.values()] == [("ok", "llamacpp")] * 4
    for (kind, _), row in rows.items():
        assert row["decode_tokens_per_s"] > 0 and row["scored_samples"] == 128 and row["runtime_version"]
        assert (row["provider"], row["gpu_layers"]) == (("vulkan", 3) if kind == "software" else (None, None))
    wide, narrow = rows["cpu", "q8_0"], rows["cpu", "q4_0"]
    assert wide["kl_divergence"] < narrow["kl_divergence"] and 0.5 < narrow["weight_bytes"] / wide["weight_bytes"] < 0.6
    assert not [
        each
        for each in psutil.process_iter(["name", "cmdline"])
        if each.info["name"] == "llama-server" and str(tmp_path) in " ".join(each.info["cmdline"] or [])
    ]

    chunk = ["-dev", "none", "-c", 257, "-b", 257, "--chunks", 1, "--kl-divergence-base", tmp_path / "logits"]
    llama("quantize", model, tmp_path / "q4_0.gguf", "q4_0")
    llama("perplexity", "-m", model, "-f", tmp_path / "text.txt", *chunk)
    said = llama("perplexity", "-m", tmp_path / "q4_0.gguf", *chunk, "--kl-divergence")
    assert narrow["kl_divergence"] == pytest.approx(float(re.search(r"Mean +KLD: +(\S+)", said)[1]), rel=0.02)

    if narrow["missing_instructions"]:
        findings = cli("explain", narrow["result_id"], "--json").json["findings"]
        assert findings[0]["cause"] == "generic_build"


def test_a_partial_offload_is_recorded_and_none_is_no_result_of_the_gpu(cli, model):
    none, some = rows_of(
        cli(
            "sweep",
            model,
            "--device",
            "software",
            "--option",
            "gpu_layers=0,2",
            "--precision",
            "q8_0",
            "--tolerance",
            "0.1",
            *SHORT,
            "--json",
        )
    )
    assert (none["status"], some["status"], some["gpu_layers"], some["cpu_layers"]) == ("unsupported", "ok", 2, 1)
    assert some["ceiling_share"] is None
    assert cli("explain", some["result_id"], "--json").json["findings"][0]["cause"] == "partial_offload"


def test_a_batch_of_a_mixture_after_a_depth_with_a_narrow_cache(cli, model, tmp_path):
    flags = ["--device", "cpu", "--batch", "2", "--depth", "40", "--option", "cache_type=f16,q8_0", *SHORT]
    wide, narrow = rows_of(cli("sweep", ggufs.llama(tmp_path / "experts.gguf", experts=4), *flags, "--json"))
    assert wide["decode_tokens_per_s"] == pytest.approx(2 * wide["calls_per_s"])
    assert wide["cache_bytes"] == pytest.approx(2 * 63 * ggufs.LAYERS * ggufs.WIDTH * 2, rel=0.02)
    assert narrow["cache_bytes"] == pytest.approx(wide["cache_bytes"] * 34 / 64, rel=0.02)
    assert wide["kl_divergence"] == 0 < narrow["kl_divergence"]


def test_optimize_saves_the_file_and_its_command(cli, model, tmp_path):
    flags = [
        "--device",
        "cpu",
        "--input",
        tmp_path / "text.txt",
        "--max-kl",
        "0.5",
        "--precision",
        "q8_0",
        "--by",
        "latency",
    ]
    ran = cli("optimize", model, *flags, *SHORT[:4], "--time-limit", "5m", "--save", tmp_path / "out", "--json")
    assert ran.code == 0 and "q8_0" in [step["name"] for step in ran.json["builds"][0]["steps"]]
    command = (tmp_path / "out/command.txt").read_text().split()
    assert command[:2] == ["llama-server", "--model"] and (tmp_path / "out" / command[2]).is_file()
    variables = {"PATH": f"{PROGRAMS}:{os.environ['PATH']}"}
    timed = subprocess.run(
        [sys.executable, "-I", "-S", tmp_path / "out/run.py"], env=variables, capture_output=True, text=True
    )
    assert "first of 17 tokens" in timed.stdout, timed.stderr
    started = "import os, run, psutil; run.load(); print(psutil.Process().children()[0].pid, flush=True); os._exit(9)"
    ended = subprocess.run([sys.executable, "-c", started], cwd=tmp_path / "out", env=variables, capture_output=True)
    with contextlib.suppress(psutil.NoSuchProcess):
        server = psutil.Process(int(ended.stdout))
        assert not psutil.wait_procs([server], timeout=5)[1] or server.status() == psutil.STATUS_ZOMBIE


def test_options_that_cannot_work_are_refused_before_anything_runs(cli, model):
    flags = ["--device", "cpu", "--precision", "F16", "--option", "flash_attn=off,maybe", "--option", "cache_type=q8_0"]
    reasons = [point["reason"] for point in cli("sweep", model, *flags, "--dry-run", "--json").json]
    assert reasons == ["A quantized cache needs flash attention.", "flash_attn cannot be maybe: write on, off or auto."]
