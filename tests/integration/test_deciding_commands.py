"""explain, recommend and search, on real sweeps."""

import shutil

import pytest

import graphs

MODEL = {"inner": 256, "columns": 256}


@pytest.fixture(scope="module")
def saved_home(tmp_path_factory):
    return tmp_path_factory.mktemp("deciding") / "home"


@pytest.fixture
def base(cli, home, saved_home):
    """The results of a sweep without and with idle gaps. It is measured once, and each test gets a copy."""
    model = graphs.dense(**MODEL)
    if saved_home.exists():
        shutil.copytree(saved_home, home)
    else:
        cli("sweep", model, "--threads", "1", "--idle-ms", "0,20", "--rounds", "2", "--name", "base")
        shutil.copytree(home, saved_home)
    return cli("results", "base", "--json").json


def test_idle_gaps_set_the_rate(base):
    steady, idle = base
    assert idle["calls_per_s"] < 50 < steady["calls_per_s"]


def test_explain_judges_the_cost_of_waking(base, cli):
    assert "wake_up" in [finding["cause"] for finding in cli("explain", "--json").json["findings"]]


def test_explain_says_how_two_results_differ(base, cli):
    steady, idle = base
    explained = cli("explain", steady["result_id"][:10], "--vs", idle["result_id"], "--json").json
    assert explained["differences"] == {"idle_ms": [0, 20]}


def test_explain_says_where_one_results_time_goes(base, cli):
    assert "where it goes" in cli("explain", base[0]["result_id"]).out


def test_recommend_models_a_load_and_confirms_it_with_a_real_one(base, cli, monkeypatch):
    monkeypatch.setattr("ridgeline.measure.experiments.replay.LOADED_ROUNDS", 1)
    chosen = cli("recommend", "--rate", "1000", "--percentile", "90", "--confirm", "--json").json
    assert (chosen["best"]["result_id"], chosen["best"]["modelled"]) == (base[0]["result_id"], True)
    assert (chosen["confirmed"]["offered_rate"], chosen["confirmed"]["modelled"]) == (1000, False)


def test_the_recommended_code_runs_with_the_recommended_settings(base, cli):
    scope = {"model": graphs.dense(**MODEL), "onnxruntime": pytest.importorskip("onnxruntime")}
    exec(cli("recommend", "--json").json["code"], scope)
    assert scope["session"].get_session_options().intra_op_num_threads == 1


def test_recommend_fails_with_the_nearest_miss_when_nothing_fits(base, cli):
    missed = cli("recommend", "--max-latency-ms", "0.00001")
    assert missed.code == 1 and "The nearest is" in missed.out


def test_a_search_says_what_it_skipped(cli):
    ran = cli("sweep", graphs.dense(), "--search", "--batch", "1,2,3,4,5,6,7", "--max-memory-mb", "1", "--rounds", "1")
    assert "The search skipped 6 points: a smaller batch already failed or broke a limit." in ran.words
    assert ran.code == 1 and "Verdict: Nothing fits memory up to 1 MB." in ran.words


def test_a_search_ends_with_its_best(cli):
    ran = cli("sweep", graphs.dense(), "--search", "--batch", "1,2", "--rounds", "1")
    assert "Verdict: Choose batch" in ran.out and cli("status", "--json").json[0]["state"] == "done"
