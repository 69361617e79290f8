"""Bundles."""

import csv
import gzip
import json
from pathlib import Path

import pytest

import graphs
from ridgeline.lab.local import LocalLab
from ridgeline_agents.agent import Agent
from ridgeline_agents.protocol.measurements import Ceiling
from ridgeline_agents.protocol.tasks import PROBE, ProbeOutcome
from ridgeline_db.views import VIEWS

HOSTILE = "<img src=x onerror=alert(1)>|'*"


class QuickProbes(Agent):
    def run(self, task, request):
        if task != PROBE:
            return super().run(task, request)
        job = request.job
        found = {
            "compute": [Ceiling("compute", 100, "GFLOP/s", job.settings.precision)],
            "memory": [Ceiling("memory", 20, "GB/s")],
        }
        return ProbeOutcome("ok", ceilings=found.get(job.probe, []))


@pytest.fixture
def swept(served, cli):
    served.join("private-host", QuickProbes)
    cli("calibrate")
    models = [
        graphs.dense(f"{HOSTILE}.onnx", inner=256, columns=256),
        graphs.save("bad.onnx", [graphs.node("Absent", ["x"], ["y"])], [graphs.port("x", ["N", 2])]),
    ]
    cli("sweep", *models, "--batch", "1,8", "--rounds", "2", "--name", HOSTILE)
    return served


def test_a_bundle_restores_whole_into_postgres_and_holds_nothing_private(swept, cli, postgres, monkeypatch, tmp_path):
    cli("export", HOSTILE, "-o", "whole.ridgeline")
    cli("export", "-o", "shy.ridgeline", "--anonymize")
    cli("export", "-o", "rows.csv")
    assert len(list(csv.DictReader(Path("rows.csv").read_text().splitlines()))) == 4
    assert str(tmp_path / "home").encode() not in gzip.decompress(Path("whole.ridgeline").read_bytes())
    assert b"private-host" not in gzip.decompress(Path("shy.ridgeline").read_bytes())
    assert "Nothing is new" in cli("import", "whole.ridgeline").err

    def everything(lab):
        views = {name: lab.view(name) for name in VIEWS}
        kept = {
            name: sorted(
                str([v for c, v in zip(t.columns, row, strict=True) if c not in ("sweep_id", "reason")])
                for row in t.rows
            )
            for name, t in views.items()
        }
        return kept, [(t.times_ms, t.environment) for t in lab.trials([lab.results()[0].result_id], raw=True)]

    before = everything(swept.lab)
    monkeypatch.delenv("RIDGELINE_LAB")
    monkeypatch.setenv("RIDGELINE_DB", postgres.new_database())
    assert ["Imported 4 results" in cli("import", "whole.ridgeline").err for _ in range(2)] == [True, False]
    with LocalLab() as lab:
        assert everything(lab) == before


def test_a_version_1_bundle_opens_and_a_newer_or_damaged_one_is_refused(cli):
    bundle = json.loads((Path(__file__).parents[1] / "data/bundle_1.json").read_text())
    spoilt = bundle["tables"] | {"summaries": [bundle["tables"]["summaries"][0] | {"warnings": 7}]}
    for document, message in (
        (bundle | {"version": 2}, "version 2 bundle"),
        (bundle | {"tables": spoilt}, "nothing was imported"),
    ):
        Path("bad.json").write_text(json.dumps(document))
        assert message in cli("import", "bad.json").err
    assert cli("status", "--json").json == []
    (row,) = cli("import", Path(__file__).parents[1] / "data/bundle_1.json", "--json").json
    assert (row["machine"], row["latency_ms"], row["batch"]) == ("m", 2.5, 4)
    assert cli("explain", row["result_id"]).code == 0
