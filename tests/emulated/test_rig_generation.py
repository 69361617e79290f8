"""Generation through OpenVINO's GPU plugin."""

import decoders


def test_both_emulated_gpus_generate_what_the_cpu_does(cli, monkeypatch):
    monkeypatch.setenv("POCL_WORK_GROUP_SPECIALIZATION", "0")  # or each new length compiles every kernel again
    flags = ["--prompt", 4, "--generate", 3, "--runtime", "openvino", "--device", "igpu,dgpu", "--rounds", 1]
    rows = cli("sweep", decoders.fused(layers=1), *flags, "--json").json
    assert [(row["device_kind"], row["status"]) for row in rows] == [("igpu", "ok"), ("dgpu", "ok")]
    assert all(row["kl_divergence"] < 1e-6 and row["decode_tokens_per_s"] for row in rows)
