"""Wrote data/ from release 0d25a98. The pins are never rewritten to make a test pass. See README.md."""

import contextlib
import dataclasses
import gzip
import hashlib
import json
import shutil
import sqlite3
import zlib
from pathlib import Path

import httpx
import numpy as np
import pytest
import released_pins as pins
from released_pins import BUNDLE, DATA, DUMP

import graphs
import logs
import ridgeline
from ridgeline.sweeps.calibration import CalibrationSpec

ONCE = "--device cpu --threads 1 --no-calibrate"
TOKENS = {"models": ["tokens.onnx"], "dim": {"length": [4]}}
SWEEPS = {
    "defaults": {},
    "defaults spelt out": {"batch": [1], "streams": [1], "io": ["host"], "precision": ["fp32"], "idle_ms": [0]},
    "batch": {"batch": [4]},
    "threads and streams": {"threads": [2], "streams": [1, 2]},
    "io": {"io": ["device"]},
    "precision": {"precision": ["fp16", "int8"]},
    "provider": {"provider": ["cpu"]},
    "option": {"option": {"optimization": ["basic"]}},
    "idle_ms": {"idle_ms": [5, 0.5]},
    "offered_rate": {"offered_rate": 100},
    "arrivals": {"offered_rate": 100, "arrivals": "paced"},
    "fill": {"fill": {"x": "uniform:0..1"}},
    "input": {"input": {"x": "samples.npy"}},
    "dim": TOKENS | {"dim": {"length": [4, 8]}},
    "shape": {"models": ["tokens.onnx"], "shape": {"ids": [2, 4]}},
    "integer fill": TOKENS | {"fill": {"ids": "constant:3"}},
    "external weights": {"models": ["split.onnx"]},
    "openvino": {"runtime": ["openvino"]},
    "mnn": {"runtime": ["mnn"]},
}
READING = [
    "inspect dense.onnx",
    "status",
    "status dense",
    "results dense",
    "watch dense",
    "compare dense",
    "compare --ceilings",
    "query SELECT(1)AS'one'",
    "explain dense",
    "explain {0}",
    "explain {0} --vs {1}",
    "recommend dense",
    "export dense",
    "import trtexec.log clpeak.log",
]
MEASURING = [
    "devices",
    f"sweep dense.onnx {ONCE} --dry-run",
    f"sweep dense.onnx {ONCE} --rounds 1 --name first",
    "check first --rounds 1",
    "calibrate --device cpu --probe launch",
    f"sweep dense.onnx {ONCE} --streams 2 --name second --detach",
    "cancel second",
    "resume second",
]


def write(name, value):
    """One line for each entry of the second level, which keeps a pin small and its diffs readable."""

    def lines(item, depth):
        if depth == 2 or not item or not isinstance(item, dict | list):
            return json.dumps(item, separators=(",", ":"))
        keys = [f"{json.dumps(key)}: " for key in item] if isinstance(item, dict) else [""] * len(item)
        values, ends = (item.values(), "{}") if isinstance(item, dict) else (item, "[]")
        body = ",\n".join(" " * (depth + 1) + key + lines(v, depth + 1) for key, v in zip(keys, values, strict=True))
        return f"{ends[0]}\n{body}\n{' ' * depth}{ends[1]}"

    (DATA / f"{name}.json").write_text(lines(value, 0) + "\n")


@pytest.fixture(autouse=True)
def nobody(monkeypatch):
    assert not (DATA.parents[2] / ".git").exists(), "run this in an archive of the release"
    assert Path(ridgeline.__file__).is_relative_to(DATA.parents[2]), "put the release on PYTHONPATH"
    monkeypatch.setenv("LOGNAME", "someone")


def test_inputs(monkeypatch):
    shutil.rmtree(DATA / "inputs", ignore_errors=True)
    (DATA / "inputs").mkdir(parents=True)
    monkeypatch.chdir(DATA / "inputs")
    graphs.dense(inner=8, columns=4)
    graphs.dense("split.onnx", inner=16, columns=4, external="split.bin")
    ids, gather = graphs.port("ids", ["batch", "length"], graphs.INT64), graphs.node("Gather", ["w", "ids"], ["y"])
    graphs.save("tokens.onnx", [gather], [ids], stored={"w": graphs.noise(8, 4)})
    np.save("samples.npy", graphs.noise(3, 8))
    for file, sample in {"trtexec": "trtexec 7", "armnn": "armnn", "clpeak": "clpeak"}.items():
        Path(f"{file}.log").write_text(logs.SAMPLES[sample][0])


def test_database(served, cli, home):
    pins.copy_inputs()
    served.join("bench")
    for command in (
        "calibrate --device cpu --probe launch,compute",
        f"sweep dense.onnx {ONCE} --batch 1,4 --rounds 2 --name dense",
        f"sweep tokens.onnx {ONCE} --dim length=4 --fill ids=constant:99 --rounds 1 --name broken",
        "import trtexec.log armnn.log clpeak.log --name logs --model net --machine elsewhere --batch 1",
        "pause bench",
        f"sweep dense.onnx {ONCE} --batch 2 --rounds 1 --name queued --detach",
    ):
        assert cli(*command.split()).code == ("broken" in command)
    with contextlib.closing(sqlite3.connect(home / "ridgeline.db")) as database:
        database.create_function("few", 1, lambda times: times and zlib.compress(zlib.decompress(times)[:48], 1))
        database.execute("UPDATE trials SET times_ms = few(times_ms), warmup_ms = few(warmup_ms)")
        database.execute("UPDATE machines SET paused = 0 WHERE paused")
        DUMP.write_text("".join(f"{line.rstrip()}\n" for line in "\n".join(database.iterdump()).splitlines()))


def test_stored(cli, home):
    pins.copy_inputs()
    pins.load_database(home / "ridgeline.db")
    assert cli("export", "--output", BUNDLE).code == 0
    with ridgeline.connect() as lab:
        write("views", {name: vars(lab.view(name)) for name in pins.VIEWS})
        write("times", pins.raw_times(lab))
        ids = [result.result_id for result in lab.results("dense")]
    commands = [command.format(*ids) for command in READING]
    write("json_reading", {c: pins.pack(pins.value_fields(cli(*c.split(), "--json").json)) for c in commands})


def test_python(without_ray, home):
    pins.copy_inputs()
    pins.load_database(home / "ridgeline.db")
    methods = [f"Lab.{name}" for name in pins.public(ridgeline.Lab) if callable(getattr(ridgeline.Lab, name))]
    names = ["connect", *methods, "SweepSpec", "Result", "Trial", "Machine", "SweepStatus"]
    with ridgeline.connect() as lab:
        records = {
            name: [n for n in pins.public(record) if dataclasses.is_dataclass(record) or n in vars(record)]
            for name, record in pins.returned_records(lab).items()
        }
    write("signatures", {name: pins.signature(pins.callable_named(name)) for name in names})
    defaults = ridgeline.SweepSpec(models=["dense.onnx"]).model_dump()
    write("python", {"all": ridgeline.__all__, "records": records, "spec": defaults})
    write("commands", {name: pins.command_parameters(found) for name, found in pins.click_commands().items()})


def test_keys(lab):
    pins.copy_inputs()
    specs = {name: {"models": ["dense.onnx"]} | spec for name, spec in SWEEPS.items()}
    write("keys", {name: {"spec": spec, "points": pins.stored_keys(lab, spec)} for name, spec in specs.items()})


def test_measuring(served, cli):
    pins.copy_inputs()
    served.join("desk")
    write("json_measuring", {c: pins.pack(pins.value_fields(cli(*c.split(), "--json").json)) for c in MEASURING})


def test_http(served):
    found = pins.routes(httpx.get(f"{served.url}/openapi.json", trust_env=False).json())
    write("routes", {route: {side: pins.pack(f) for side, f in sides.items()} for route, sides in found.items()})
    pins.copy_inputs()
    files = {hashlib.sha256(path.read_bytes()).hexdigest(): path for path in (BUNDLE, DATA / "inputs/dense.onnx")}
    recorded, sessions = [], {}

    def record(reply):
        request, path = reply.request, reply.request.url.path
        step = {"method": request.method, "path": path, "query": dict(request.url.params)}
        if request.method == "PUT":
            step["file"] = files[path.rpartition("/")[2]].relative_to(DATA).as_posix()
        elif request.content:
            step["body"] = json.loads(request.content)
        if "after" in step["query"]:
            step["query"]["sweep"] = "first"  # its id, which a replay cannot know
        if path in ("/v1/submission", "/v1/export"):
            answer = json.loads(reply.read())
            step |= {"reply": answer} if "spec" in answer else {"fields": pins.pack(pins.value_fields(answer))}
        recorded.extend([step] * (step not in recorded[-1:]))

    with ridgeline.connect() as lab:
        lab._client._http.event_hooks = {"response": [record]}
        lab.restore(json.loads(gzip.decompress(BUNDLE.read_bytes()))["tables"])
        first = lab.results("dense")[0].result_id
        lab.sweeps(), lab.status("dense"), lab.results(), lab.result(first), lab.ceilings()
        (
            lab.model_results("dense.onnx"),
            lab.trials([first], raw=True),
            lab.layers(first),
            lab.view("results", ["dense"]),
        )
        lab.export(), lab.query("SELECT * FROM results")
        sessions["reading"], recorded = recorded, []
        served.join("desk")
        spec = {"models": ["dense.onnx"], "machine": "desk", "device": "cpu", "threads": 1, "calibrate": False}
        lab.pause("desk"), lab.submit(ridgeline.SweepSpec(**spec, batch=2, rounds=1, name="first"))
        lab.submission("first"), lab.cancel("first"), lab.resume("first"), lab.pause("desk", False), lab.wait("first")
        lab.results("first"), lab.pause("desk")
        lab.calibrate(CalibrationSpec(machine="desk", device="cpu", probe="launch")), lab.cancel()
        write("client", sessions | {"measuring": recorded})
