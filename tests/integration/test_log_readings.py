"""What is read from other tools' logs, in the cases where a wrong number would be believed."""

import gzip
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import graphs
from logs import SAMPLES, benchmark_app
from ridgeline import RidgelineError
from ridgeline.importers import read_log
from ridgeline.importers.storing import run_key
from ridgeline.importers.summaries import Labels, summary_columns

# Logs whose reading has grown since, each with the id that release 0d25a98 gave it.
KEYS = [
    (
        "$ benchmark_app -m net.xml -d CPU\nINFERENCE_PRECISION_HINT: f32\nMedian: 5 ms\nThroughput: 200 FPS\n",
        "41ee91c58bf5dbe9b0eb",
    ),
    (
        "Precision: FP32\nInput binding for x with dimensions 8x3x9x9 is created.\n"
        "Throughput: 9 qps\nLatency: min = 1 ms, median = 2 ms\n",
        "4e31866fe7faa58ef0b1",
    ),
    ("Device: A\nKernel launch latency : 27.62 us\n", "4406a3237b64eaa00f68"),
    (
        "Forward type: CPU thread=4 precision=2\n[ - ] a.mnn max = 9.0 ms min = 7.0 ms avg = 8.0 ms\n",
        "e65fc8f572a1cf6de808",
    ),
]


def rows(text, **labels):
    return [summary_columns(run, Labels(**labels)) for run in read_log(text.encode(), "log").runs]


def imported(cli, text, *flags):
    Path("log").write_text(text)
    return cli("import", "log", *flags, "--json").json


def openvino(device, hint, latency, fps):
    return (
        f"$ benchmark_app -m net.xml -d {device}\n[Step 1/11] Parsing\n[ INFO ] Model batch size: 1\n"
        f"[ INFO ] INFERENCE_PRECISION_HINT: <Type: '{hint}'>\n[Step 10/11] (1 inference requests)\n"
        f"[ INFO ] Median: {latency}\n[ INFO ] Throughput: {fps} FPS\n"
    )


def trtexec(flags="", lines="", ms=8, qps=125, copy_ms=0.1):
    return (
        f"&&&& RUNNING TensorRT.trtexec [TensorRT v8601] # trtexec --onnx=net.onnx {flags}\n[I] Selected Device: Orin\n"
        f"{lines}\n[I] === Performance summary ===\n[I] Throughput: {qps} qps\n"
        f"[I] Latency: min = 1 ms, median = {ms} ms\n"
        f"[I] H2D Latency: min = 0 ms, median = {copy_ms} ms\n[I] D2H Latency: min = 0 ms, median = {copy_ms} ms\n"
    )


def binding(sizes):
    return f"[I] Input binding for x with dimensions {sizes} is created."


@pytest.mark.parametrize(
    ("written", "ms"), [("5.79 us", 0.00579), ("5.79 µs", 0.00579), ("5.79 ms", 5.79), ("2 s", 2000)]
)
def test_a_time_is_read_in_its_unit(written, ms):
    assert rows(openvino("CPU", "float32", written, 1e3 / ms))[0]["latency_ms"] == pytest.approx(ms)


def test_the_real_benchmark_app_gives_a_latency_that_agrees_with_its_rate():
    pytest.importorskip("openvino")
    tool = shutil.which("benchmark_app", path=str(Path(sys.executable).parent))
    command = [tool, "-m", graphs.dense(rows=1), "-d", "CPU", "-hint", "latency", "-api", "sync", "-niter", "500"]
    (row,) = rows(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    assert row["calls"] == 500 and 0 < row["latency_ms"] * row["calls_per_s"] / 1e3 < 1.5


@pytest.mark.parametrize("name", SAMPLES)
def test_a_log_cut_anywhere_gives_no_other_latency_without_a_warning(name):
    text = SAMPLES[name][0]
    whole = rows(text)[0]
    for length in range(len(text)):
        try:
            cut = rows(text[:length])
        except RidgelineError:
            continue
        is_of_fewer_calls = cut[0].get("calls") != whole.get("calls") and name in ("perf_test results", "darknet")
        assert (
            cut[0].get("latency_ms") in (None, whole.get("latency_ms"))
            or is_of_fewer_calls
            or ("may be cut short" in str(cut[0]["warnings"]))
        ), text[:length]


@pytest.mark.parametrize("ending", ["", "Segmentation fault (core dumped)\n", "[ ERROR ] out of memory\n"])
@pytest.mark.parametrize("start", ["[Step 1/11] Parsing\n", "$ benchmark_app -d CPU\n"])
def test_a_crashed_run_lends_nothing_to_the_next(ending, start):
    crashed = "$ benchmark_app -m big.xml\n[Step 1/11] Parsing\n[Step 5/11]\n[ INFO ] Model batch size: 64\n"
    (run,) = read_log((crashed + ending + start + SAMPLES["benchmark_app fragment"][0]).encode(), "log").runs
    assert (run.model, run.columns["batch"]) == (None, 1)


def test_a_failed_trtexec_run_lends_nothing_to_a_pasted_summary():
    failed = "&&&& RUNNING TensorRT.trtexec # trtexec --onnx=big.onnx --fp16\n&&&& FAILED TensorRT.trtexec\n"
    (run,) = read_log((failed + SAMPLES["trtexec 7"][0]).encode(), "log").runs
    assert (run.model, run.columns.get("precision")) == (None, None)


def test_a_hint_is_not_what_ran():
    (row,) = rows(openvino("CPU", "float32", "5 ms", 200), precision="int8")
    assert (row["precision"], row.get("executed_precision")) == ("int8", None)


def test_two_kinds_of_device_are_named_and_their_precisions_are_not_blamed(cli):
    imported(cli, openvino("CPU", "float32", "20 ms", 50) + openvino("NPU", "float16", "2.5 ms", 400))
    said = cli("explain", "--verbose").words
    assert "an NPU gives 8.00x the throughput of a CPU" in said and "also differ in precision" in said
    assert "Use fp16" not in said


def test_copies_that_a_log_timed_as_small_are_not_blamed(cli):
    host, device = trtexec(lines=binding("16x3x9x9")), trtexec("--noDataTransfers", binding("2x3x9x9"), 2, 500, 0)
    imported(cli, host + device)
    assert "transfer_bound" not in [finding["cause"] for finding in cli("explain", "--json").json["findings"]]


@pytest.mark.parametrize(
    ("sizes", "batch", "warned"),
    [("8x3x224x224", 8, False), ("1x96", 1, False), ("8x128", 8, True), ("96x1", None, True)],
)
def test_a_guessed_batch_is_named_as_one(sizes, batch, warned):
    (row,) = rows(trtexec(lines=binding(sizes)))
    assert (row.get("batch"), "--batch" in str(row["warnings"])) == (batch, warned)
    assert rows(trtexec(lines=binding(sizes)), batch=1)[0]["warnings"] == []


@pytest.mark.parametrize(
    ("flags", "printed", "precision"),
    [
        ("", "FP32", "fp32"),
        ("--best", "FP32+FP16+INT8", "int8"),
        ("--loadEngine=a", "FP32", None),
        ("", "Strongly Typed", None),
    ],
)
def test_trtexecs_precision_is_the_lowest_that_it_built_with(flags, printed, precision):
    assert rows(trtexec(flags, f"[I] Precision: {printed}"))[0].get("precision") == precision


def test_a_dla_is_a_device_of_its_own(cli):
    dla, gpu = imported(cli, trtexec(lines="[I] DLACore: 1(With GPU fallback)") + trtexec(ms=2, qps=500))
    assert (dla["device_kind"], dla["options"]) == ("npu", {"dla_core": "1", "gpu_fallback": "1"})
    assert dla["device_id"] != gpu["device_id"]


def test_a_profile_with_no_summary_gives_its_layers():
    table = "[I] === Profile (9 iterations ) ===\n[I] Time(ms) Avg.(ms) Median(ms) Time(%) Layer\n"
    table += "[I] 27 3.0 3.0 75.0 conv\n[I] 9 1.0 1.0 25.0 pool\n[I] 36 4.0 4.0 100.0 Total\n"
    (run,) = read_log(
        f"&&&& RUNNING TensorRT.trtexec # trtexec --onnx=a.onnx --dumpProfile\n{table}".encode(), "log"
    ).runs
    assert ([layer.name for layer in run.layers], run.columns["latency_ms"]) == (["conv", "pool"], 4)
    assert "sum of its layers" in run.warnings[0]


def test_clpeak_gives_each_device_under_its_backend():
    section = "  Device {}: {}\n\n    SINGLE-PRECISION COMPUTE ({})\n      float : {}\n"
    text = "Backend: CUDA\n" + section.format(0, "Small", "GFLOPS", 9000.5) + section.format(1, "Big", "TFLOPS", 40.5)
    runs = read_log(text.encode(), "log").runs
    assert [(run.columns["runtime"], run.device, run.ceilings[0].value) for run in runs] == [
        ("cuda", "Small", 9000.5),
        ("cuda", "Big", 40500),
    ]


def test_clpeaks_launch_latency_is_not_our_round_trip():
    (run,) = read_log(b"Device: A\n Kernel launch latency : 27.62 us\n", "log").runs
    assert (run.ceilings[0].value, run.ceilings[0].variant) == (27.62, "queued to start")


def test_logs_with_no_batch_are_compared_by_calls(cli):
    run = "Forward type: {} thread=4 precision=2\n[ - ] net.mnn max = 20.0 ms min = 1.0 ms avg = {} ms\n"
    assert {row["precision"] for row in imported(cli, run.format("CPU", 12.0) + run.format("Vulkan", 8.0))} == {"fp16"}
    assert "by call rate" in cli("compare").words
    assert [row["speed"] for row in cli("compare", "--json").json] == [1, pytest.approx(1 / 1.5)]


def test_perf_test_gives_its_mean_as_one_and_its_command(cli):
    summary = "Session creation time cost: 0.3 s\nAverage inference time cost total: 25 ms\n"
    summary += "Number of inferences per second: 40\n"
    first, second = imported(
        cli, f"$ onnxruntime_perf_test -e cuda -x 2 /a/net.onnx\n{summary}{summary.replace('40', '39')}"
    )
    assert [first[name] for name in ("model", "provider", "threads", "latency_ms")] == ["net.onnx", "cuda", 2, 25]
    assert (first["warnings"], second["model"]) == (["The latency is a mean, not a median."], None)


@pytest.mark.parametrize(("latency_ms", "warned"), [(100, False), (0.1, True), (900, True)])
def test_figures_that_contradict_each_other_get_a_warning(latency_ms, warned):
    (row,) = rows(benchmark_app("A", "dGPU", latency_ms, 40))
    assert ("Its figures disagree" in str(row["warnings"])) == warned


@pytest.mark.parametrize(("text", "key"), KEYS)
def test_a_log_keeps_the_id_that_the_first_release_gave_it(text, key):
    assert run_key(read_log(text.encode(), "log").runs[0]) == key


def test_a_gzipped_log_reads_as_the_plain_one(cli):
    text = SAMPLES["mnn"][0]
    Path("log.gz").write_bytes(gzip.compress(text.encode()))
    assert cli("import", "log.gz", "--json").json[0]["result_id"] == imported(cli, text)[0]["result_id"]


@pytest.mark.parametrize(
    "table",
    [
        "model,batch,latency_ms,samples_per_s\nnet,4,1250.5,3.2\n",
        "model,batch,latency_ms,samples_per_s\nnet,4,1.2505E+03,3.2\nTotal,4,1250.5,3.2\n",
        "Our results\n\nModel;Batch size;Latency (ms);FPS\n;;;\nnet;4;1250,5;3,2\n",
        "Model,Batch,Median [s],Images/sec\nnet,4,1.2505,3.2\nother,1,n/a,-\n",
        "Model\tBatch\tLatency\tThroughput (FPS)\nnet\t4\t1,250.5 ms\t3.2\n",
        "model,batch,latency,fps\nbig,64,OOM,OOM\nnet,4,1250.5 ± 3 ms,3.2 +/- 0.1\n",
        'model,batch,"Latency\n(ms)","Throughput\n(FPS)"\nnet,4,1.2505 s ± 3 ms,3.2\n',
        "See:\n\n| Model | Batch | p50 (us) | samples/s |\n|:--|--:|--:|--:|\n"
        "| `net` | 4 | **1250500** | 3.2 |\n\nThanks",
    ],
)
def test_a_table_of_results_is_read(table, cli):
    (row,) = imported(cli, table)
    assert [row[name] for name in ("model", "batch", "latency_ms", "samples_per_s")] == pytest.approx(
        ["net", 4, 1250.5, 3.2]
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            "model,latency\nnet,7\n",
            "line 2: 7 under latency has no unit of time.* latency=latency_ms",
        ),
        ("model,throughput\nnet,7\n", "--column throughput=NAME"),
        ("model,Al's time\nnet,7\n", """--column 'Al'"'"'s time=NAME'"""),
        ("model;latency_ms\nnet;1,250\n", "could mean thousands or decimals"),
        ("model,latency_ms\nnet,7\nnet,7,5\n", "line 3: it has 3 cells"),
        ("latency_ms,p50_us\n7,7000\n", "both give the latency"),
    ],
)
def test_a_table_that_is_not_plain_asks_for_what_it_needs(table, message):
    with pytest.raises(RidgelineError, match=message):
        read_log(table.encode(), "log")


def test_a_mapping_says_what_columns_hold(cli):
    flags = ["--column", "Time=latency_us", "--column", "Top-1=ignore"]
    (row,) = imported(cli, "Net,Time,Top-1\nnet,700,71.2%\n", *flags)
    assert row["latency_ms"] == pytest.approx(0.7)


def test_a_table_of_latencies_gives_rates_that_count_the_batch(cli):
    rows = imported(cli, "model,device,batch,latency_ms,fps\nm,A,1,2,500\nm,B,32,4,\nm,C,1,2500,400\n")
    assert [row["samples_per_s"] for row in rows] == pytest.approx([500, 8000, 400])
    assert rows[0]["warnings"] == []
    assert "as if one call ran at a time" in rows[1]["warnings"][0] and "disagree" in rows[2]["warnings"][0]


@pytest.mark.parametrize(
    "table",
    [
        "| Model | Precision | FPS |\n|-|-|-|\n| a | fp32 | 1 |\n| | fp16 | 2 |\n| b | fp32 | 3 |\n",
        "## a\n| Device | FPS |\n|-|-|\n| X | 1 |\n| Y | 2 |\n\n## b\n| Device | FPS |\n|-|-|\n| X | 3 |\n",
    ],
)
def test_a_markdown_row_has_the_model_that_a_reader_would_give_it(table, cli):
    assert [row["model"] for row in imported(cli, table)] == ["a", "a", "b"]


@pytest.mark.parametrize(("label", "value"), [("model", "m"), ("device", "Z"), ("batch", "4"), ("precision", "int8")])
def test_a_label_may_not_hide_a_difference(label, value, cli, tmp_path):
    (tmp_path / "t.csv").write_text("model,device,batch,precision,latency_ms\na,X,1,fp32,2\nb,Y,8,fp16,3\n")
    refused = cli("import", "t.csv", f"--{label}", value)
    assert refused.code == 2 and "runs that say they differ" in refused.err


def test_latencies_alone_give_no_throughput_ratio_and_no_interval_between_calls(cli):
    imported(cli, "model,device,batch,streams,latency_ms\nm,B,1,2,3\nm,B,32,2,4\n")
    explained = cli("explain", "--verbose")
    assert explained.code == 0 and "the throughput of" not in explained.words and "ends every" not in explained.words


def test_a_wrong_or_lossy_row_of_our_export_is_not_recommended(cli):
    header = "result_id,model,device,status,precision,batch,streams,latency_ms,output_error,accuracy_drop\n"
    table = "a,m,X,ok,fp32,1,1,9,0,0\nb,m,X,wrong_output,fp16,1,1,1,0.9,\nc,m,X,ok,int8,1,1,2,0.01,20\n"
    first, wrong, _ = imported(cli, header + table)
    assert wrong["status"] == "wrong_output"
    assert (
        f"({first['result_id'][:10]})" in cli("recommend", "--verbose").words.partition("Best:")[2].partition("fp32")[0]
    )


def test_flags_settle_what_a_table_leaves_open(cli):
    Path("t.csv").write_bytes("## Café\nmodel;fps\nnet;1.280\nbig;OOM\n".encode("cp1252"))
    (row,) = cli("import", "t.csv", "--encoding", "cp1252", "--decimal", "comma", "--titles", "machine", "--json").json
    assert (row["machine"], row["samples_per_s"], len(row["left_out"])) == ("Café", 1280, 1)
