"""The lab's pages over HTTP: who may do what, the form for a sweep, finding sweeps, and downloads."""

import asyncio
import csv
import html
import io
import json
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import huggingface_hub
import numpy as np
import pytest

import graphs
import inprocess
import logs
from ridgeline import SweepSpec, connect
from ridgeline.core.limits import Limits
from ridgeline.measure.planning.spec import parse_spec
from ridgeline.server import gate
from ridgeline.server.context import Sessions
from ridgeline.server.pages import api, drafts, fields, overview
from ridgeline.server.pages.reports import Aim
from ridgeline_agents.machine.slot import machine_lock, slot

WRITES = ["/new", "/cancel", "/resume", "/pause", "/unpause", "/save", "/logout"]


def hidden(page, name):
    return re.search(rf'name="{name}" value="([^"]*)"', page.text)[1]


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.text.partition("<main")[2])).split())


@pytest.fixture(scope="module")
def shared_lab(tmp_path_factory):
    """One for all these tests. Its machine is paused, so sweeps only wait."""
    with pytest.MonkeyPatch.context() as patch:
        inprocess.isolate(patch, tmp_path_factory.mktemp("pages"))
        with inprocess.served() as running:
            running.join("desk")
            running.lab.pause("desk")
            yield running


@pytest.fixture
def served(shared_lab, monkeypatch):
    shared_lab.log_in(monkeypatch)
    return shared_lab


@pytest.fixture
def stranger(served):
    with httpx.Client(base_url=served.url, trust_env=False, follow_redirects=True, timeout=60) as client:
        yield client


@pytest.fixture
def person(stranger):
    """Signed in. `send_form` posts a form as its pages would."""
    key = hidden(stranger.post("/login", data={"token": "user", "name": "night shift"}), "form_key")
    stranger.send_form = lambda path, files=None, **data: stranger.post(
        path, data={"form_key": key} | data, files=files
    )
    return stranger


def test_a_link_survives_signing_in(stranger):
    asked = stranger.get("/?find=a+b&page=2")
    assert asked.status_code == 401 and "user.token" in asked.text
    action = html.unescape(re.search(r'action="([^"]*)"', asked.text)[1])
    assert stranger.post(action, data={"token": "agent"}).status_code == 401
    assert stranger.post(action, data={"token": " user "}).url.raw_path == b"/?find=a+b&page=2"


def test_signing_in_never_leads_to_another_site(stranger):
    for then in ["//example.invalid", "/\\example.invalid", "https://example.invalid", "/\t/example.invalid"]:
        reply = stranger.post("/login", params={"then": then}, data={"token": "user"}, follow_redirects=False)
        assert reply.headers["location"] == "/"


def test_the_cookie_opens_pages_but_not_the_api_and_nothing_after_signing_out(person, served):
    cookies = dict(person.cookies)
    assert [person.get(path).status_code for path in ("/", "/v1/machines")] == [200, 401]
    assert person.post("/v1/pause", json={"machine": "desk"}).status_code == 401
    person.send_form("/logout")
    assert httpx.get(served.url, cookies=cookies).status_code == 401


def test_a_session_outlasts_a_restart_but_not_a_new_token(tmp_path):
    cookie = Sessions(tmp_path / "sessions", "old").begin("a name")
    assert Sessions(tmp_path / "sessions", "old").find(cookie).name == "a name"
    assert Sessions(tmp_path / "sessions", "new").find(cookie) is None


def test_no_write_is_taken_from_another_site_or_without_its_key(person, served):
    key = hidden(person.get("/"), "form_key")
    elsewhere = [{"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}]
    for path in WRITES:
        assert [person.post(path, data=data).status_code for data in ({}, {"form_key": "0"})] == [403, 403]
        assert {person.post(path, data={"form_key": key}, headers=headers).status_code for headers in elsewhere} == {
            403
        }
    assert person.post("/login", data={"token": "user"}, headers=elsewhere[0]).status_code == 403


def test_an_error_is_a_page_for_people_and_json_for_programs(person):
    for path in ("/nowhere", "/cancel", "/report", "/report?sweep=<b>", "/model", "/?page=x", "/result?id=res_"):
        reply = person.get(path)
        assert 400 <= reply.status_code < 500 and "text/html" in reply.headers["content-type"], path
        assert "<b>." not in reply.text
    assert "This address has no “id”." in words(person.get("/result"))
    assert "This address has a wrong “page”." in words(person.get("/?page=x"))
    assert person.get("/v1/nowhere", headers={"Authorization": "Bearer user"}).json() == {"detail": "Not Found"}


def test_the_form_has_every_setting_of_a_sweep():
    on_the_form = {field.name for field in (*fields.SWEEP_FIELDS, *drafts.FILE_FIELDS)}
    assert SweepSpec.model_fields.keys() - on_the_form == {"search", "calibrate", "offered_rate"}


@pytest.mark.parametrize(
    "asked",
    [
        {"batch": [1, 4], "dim": {"n": [8, 9], "m": 2}, "shape": "x[1,3]", "tolerance": ["0.1", "int8=0.3"]},
        {"rate": [10, 20], "arrivals": "paced", "tag": {"a": "b, c"}, "calibrate": False, "fill": "x=uniform:0..1"},
        {"search": True, "rate": 5, "max_latency_ms": "1s", "precision": "fp32,int8", "label": "rack=1,2"},
    ],
)
def test_a_sweep_put_back_in_the_form_asks_for_the_same(asked):
    spec = SweepSpec(models="m", **asked)
    assert parse_spec(fields.spec_values(fields.as_typed(spec)) | {"models": "m"}) == spec


def test_limits_put_back_in_their_form_are_the_same():
    limits = Limits(max_latency_ms=12.345678, percentile=99, max_error=0, rate=1e6, arrivals="paced")
    untyped = Aim({}, "speed")
    assert untyped.or_own(limits).limits == limits and untyped.or_own(Limits()).typed == {}


def upload(field, *paths):
    return [(field, (Path(path).name, Path(path).read_bytes())) for path in paths]


def test_a_mistake_keeps_the_text_and_the_files_until_the_sweep_starts(person, served):
    home, earlier = served.lab.storage.home, len(served.lab.sweeps())
    model = graphs.dense("模型.onnx", external="w.bin")
    np.save("x.npy", graphs.noise(4, 32))
    lacking = person.send_form("/new", upload("models", model) + upload("input", "x.npy"), batch="1,2")
    assert "w.bin, which is missing" in words(lacking) and str(home) not in lacking.text
    kept = {"draft": hidden(lacking, "draft"), "keep_model": "模型.onnx", "keep": "input"}
    wrong = person.send_form("/new", upload("models", "w.bin"), batch="1,two", **kept)
    assert "--batch cannot be 'two'" in words(wrong) and 'value="1,two"' in wrong.text

    kept["keep_model"] = ["模型.onnx", "w.bin"]
    estimated = person.send_form("/new", batch="1,2", action="estimate", **kept)
    assert re.search(r"2 points on desk. It would take about \d+ s", words(estimated))
    assert len(served.lab.sweeps()) == earlier
    started = person.send_form("/new", batch="1,2", action="start", **kept)
    assert "waiting" in words(started) and "No trial has finished yet" in words(started)
    assert (served.lab.status().owner, list(served.lab.submission().files)) == ("night shift", ["模型.onnx", "x.npy"])
    assert not list((home / "drafts" / kept["draft"]).glob("*/*"))


def test_a_form_that_is_sent_twice_at_once_starts_one_sweep(person, served):
    files, draft = upload("models", graphs.dense("twice.onnx")), hidden(person.get("/new"), "draft")
    with ThreadPoolExecutor() as pool:
        pages = list(pool.map(lambda n: person.send_form("/new", files, draft=draft, batch=n, action="start"), "12"))
    (listed,) = served.lab.find_sweeps("twice")
    refused, _ = sorted(pages, key=lambda page: page.url.path)
    assert f"/report?sweep={listed.status.id}" in refused.text and hidden(refused, "draft") != draft


def test_a_name_on_the_hub_is_optimized_even_if_the_server_has_such_a_path(person, served, monkeypatch):
    Path("acme/ranker").mkdir(parents=True)
    graphs.dense("acme/ranker/model.onnx")
    asked, published = [], str(Path(graphs.dense("published.onnx", inner=5)).absolute())

    def download(repository, file, **_):
        asked.append(repository)
        if not file.endswith(".onnx"):
            raise huggingface_hub.errors.LocalEntryNotFoundError(file)
        return published

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    estimated = person.send_form("/new", hub="acme/ranker", optimize="latency", time_limit="30s")
    assert "builds on desk, for up to about 30 s" in words(estimated)
    assert person.send_form("/new", hub="acme/ranker", optimize="latency", action="start").url.path == "/report"
    spec = served.lab.submission().spec
    assert (spec.models, spec.optimize, {*asked}) == (["hf:acme/ranker"], "latency", {"acme/ranker"})
    for name in (published, "acme/ranker/model.onnx", "./acme", "~/m", "hf:acme/ranker/../x", "builtin:mobilenet"):
        assert "is not a name on the Hub" in words(person.send_form("/new", hub=name, action="start")), name


def test_uploads_are_versions_of_one_model_by_their_given_name_or_their_owners_file_name(person, served):
    def identity(owner, file, seed, **data):
        key = hidden(person.post("/login", data={"token": "user", "name": owner}), "form_key")
        person.send_form("/new", upload("models", graphs.dense(file, seed=seed)), form_key=key, action="start", **data)
        served.lab.cancel(sweep := served.lab.status().id)
        result = served.lab.results(sweep)[0]
        return result.model, result.model_location

    assert identity("ann", "a.onnx", 1, model_name="ranker") == identity("bo", "b.onnx", 2, model_name="ranker")
    assert identity("ann", "r.onnx", 1) == identity("ann", "r.onnx", 2) != identity("bo", "r.onnx", 3)
    first, second, other = (identity(owner, "model.onnx", seed) for seed, owner in enumerate(["ann", "ann", "bo"]))
    assert first != second and (first[0], other[0]) == ("ann/model.onnx", "bo/model.onnx")


def test_a_model_name_is_for_one_upload_and_has_no_scheme(person):
    for files, name in ((upload("models", graphs.dense()), "hf:a/b"), (None, "ranker")):
        assert "A model name" in words(person.send_form("/new", files, model_name=name, builtin="mobilenet"))


def test_a_form_cannot_name_a_file_on_the_server(person, served):
    home, earlier = served.lab.storage.home, len(served.lab.sweeps())
    path = str(Path(graphs.dense()).absolute())
    for data in ({"models": path}, {"builtin": f"../{path}"}, {"draft": "../..", "keep_model": "dense.onnx"}):
        assert person.send_form("/new", action="start", **data).status_code == 400
    person.send_form("/new", [("models", ("../../up.onnx", Path(path).read_bytes()))])
    assert [found.parent.name for found in home.parent.rglob("up.onnx")] == ["upload"]
    assert len(served.lab.sweeps()) == earlier


def test_a_sweep_is_cancelled_resumed_and_repeated_from_its_page(person, served):
    sweep = served.lab.submit(SweepSpec(models=[graphs.dense()], batch=[1, 2], name="first")).id
    page = f"/report?sweep={sweep}"
    assert "cancelled 0 of 2 points (2 cancelled), 0 trials" in words(
        person.send_form("/cancel", sweep=sweep, then=page)
    )
    assert "Cancelled." in words(person.get("/result", params={"id": served.lab.results(sweep)[0].result_id}))
    assert "0 trials so far on 2 points; desk is paused" in words(person.send_form("/resume", sweep=sweep, then=page))
    assert 'value="1,2"' in person.get("/new", params={"like": sweep}).text
    assert "Predicted: dense.onnx" in words(person.send_form("/new", like=sweep, action="predict"))
    person.send_form("/new", like=sweep, batch="8", action="start")
    assert (served.lab.submission().spec.batch, served.lab.submission().files) == (
        [8],
        served.lab.submission(sweep).files,
    )


def test_the_overview_finds_sweeps_a_page_at_a_time(served, person, monkeypatch):
    monkeypatch.setattr(overview, "SWEEPS_ON_A_PAGE", 2)
    spec = SweepSpec(models=[graphs.dense("paged.onnx")], calibrate=False)
    oldest, middle, newest = (served.lab.submit(spec).id for _ in range(3))
    pages = [person.get("/", params={"find": "paged", "page": page}).text for page in (1, 2)]
    assert [re.findall(r'<tr id="(swp_\w+)"', page) for page in pages] == [[newest, middle], [oldest]]


def test_any_sweep_can_be_found(url, lab):
    model = graphs.dense("Needle_1.onnx")
    wanted = lab.submit(SweepSpec(models=[model], name="100%", tag={"commit": "abc", "to": "é"}, device="cpu")).id
    lab.submit(SweepSpec(models=[graphs.dense()], device="cpu"))
    machine = lab.find_sweeps()[0].machines[0]
    for text in (f"needle_1 {machine.upper()}", "%", "commit=ab", "é", wanted[:10]):
        assert [listed.status.id for listed in lab.find_sweeps(text)] == [wanted], text
    assert lab.find_sweeps("needle elsewhere") == []


@pytest.fixture
def imported(served, cli):
    if served.lab.find_sweeps("old"):
        return
    for name, median_ms in (("old", 40), ("new", 20)):
        Path("run.log").write_text(logs.benchmark_app("Arc A380", "dGPU", median_ms, 4e3 / median_ms))
        cli("import", "run.log", "--name", name)


def test_two_sweeps_stand_side_by_side_with_the_verdict_of_the_command(person, imported, cli):
    page = words(person.get("/report?sweep=old&sweep=new&max_latency_ms=30"))
    assert "100 samples/s" in page and "200 samples/s 2.00x as fast" in page
    assert cli("recommend", "new", "--max-latency-ms", "30", "--json").json["best"]["result_id"][:10] in page
    refused = person.get("/report?sweep=old&max_latency_ms=soon")
    assert refused.status_code == 400 and 'value="soon"' in refused.text


def test_each_download_is_what_the_command_writes(person, imported, cli):
    for kind, command in {"html": "report", "md": "report", "json": "export"}.items():
        limits = ["--max-latency-ms", "30"] if command == "report" else []
        cli(command, "old", "new", "--output", f"file.{kind}", *limits)
        reply = person.get(f"/download?sweep=old&sweep=new&max_latency_ms=30&kind={kind}")
        assert reply.content == Path(f"file.{kind}").read_bytes()
        assert reply.headers["content-disposition"] == f'attachment; filename="old-and-1-more.{kind}"'


def test_a_pages_csv_leads_with_the_main_figures_and_lacks_only_the_empty_columns(person, imported, cli):
    cli("export", "old", "--output", "all.csv")
    (whole,) = csv.DictReader(Path("all.csv").read_text().splitlines())
    (row,) = csv.DictReader(person.get("/download?sweep=old&kind=csv").text.splitlines())
    assert row == {name: value for name, value in whole.items() if value not in ("", "[]", "{}")}
    assert {"device", "latency_ms", "samples_per_s"} <= {*list(row)[:7]}
    assert "/save" not in person.get("/report?sweep=old").text


def test_a_downloaded_bundle_imports(person, imported, served):
    assert (
        len(served.lab.restore_file(io.BytesIO(person.get("/download?sweep=old&kind=ridgeline").content)).results) == 1
    )


def test_every_example_on_the_api_page_is_a_valid_request(stranger):
    routes = api.routes_for_users(stranger.get("/openapi.json").json())
    assert "machine in the body: string required" in words(stranger.get("/docs"))
    for route in routes:
        command = shlex.split(route.example)
        body = json.loads(command[command.index("--json") + 1]) if "--json" in command else None
        address = command[3].removeprefix("$RIDGELINE_LAB")
        reply = stranger.request(route.method, address, json=body, headers={"Authorization": "Bearer user"})
        assert reply.status_code in (200, 400), (route.example, reply.text)


@pytest.mark.parametrize("is_heavy", [False, True])
def test_nobody_waits_for_the_end_of_a_task_on_the_labs_own_machine(person, monkeypatch, is_heavy):
    monkeypatch.setattr(gate, "HEAVY_BYTES", 0 if is_heavy else gate.HEAVY_BYTES)
    monkeypatch.setattr(gate, "SLOT_WAIT_S", 0.01)
    model = graphs.dense(inner=37 + is_heavy)
    with ThreadPoolExecutor() as pool, connect() as laptop, slot():
        assert pool.submit(laptop.submit, SweepSpec(models=[model], device=["cpu"])).result(60).points
        files = [("models", ("model.onnx", Path(model).read_bytes()))]
        page = person.send_form("/new", files, action="estimate", builtin="mobilenet")
        assert page.status_code == 200
        started = person.send_form("/new", action="start", draft=hidden(page, "draft"), keep_model="model.onnx")
        assert started.url.path == "/report"


def test_a_large_upload_keeps_trials_back_until_it_ends(served, monkeypatch):
    monkeypatch.setattr(gate, "HEAVY_BYTES", 0)

    def waiting():
        raise BlockingIOError

    async def upload():
        async with gate.between_trials(1):
            with pytest.raises(BlockingIOError), machine_lock("slot", waiting):
                pass

    asyncio.run(upload())
    with slot():
        pass
