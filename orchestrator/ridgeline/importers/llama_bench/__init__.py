"""llama.cpp's llama-bench: its Markdown, CSV, JSON and JSON Lines. It times prompts and decoding in separate tests."""

import re
from collections.abc import Iterator, Sequence

from ridgeline.importers.llama_bench.tables import Table, Test, tables
from ridgeline.importers.runs import Run
from ridgeline.importers.scanning import MS_PER_S, file_name
from ridgeline_agents.protocol.enums import DeviceKind, Precision
from ridgeline_agents.protocol.files import digest

# A model's description ends in its file's type, such as `Q4_K - Medium` or `IQ4_XS - 4.25 bpw`.
FILE_TYPE = re.compile(r" (?:\(guessed\) )?(?:mostly |all )?(?P<type>(?:[IT]?Q\d|B?F\d\d|\w\wFP4)\w*)(?P<rest>.*)")
FLOAT_TYPES = {"F32": Precision.FP32, "F16": Precision.FP16, "BF16": Precision.BF16}
GPU_BACKENDS = re.compile(r"(?i)cuda|rocm|hip|vulkan|metal|mtl|sycl|opencl|musa|kompute|cann|webgpu|gpu")
# These are listed among the processors.
LIBRARIES = re.compile(r"(?i)mkl|\w*blas|accelerate|blis|nvpl|zendnn")
BOTH_PHASES = "llama-bench gives one rate for the prompt and the decoding together, {:g} tokens/s, which is neither's."
TIMER = "llama-bench's mean over its repetitions, with no choice of tokens"


def _model_and_precision(test: Test) -> tuple[str, str | None]:
    """Files of one model in several types get one name, so that they are ranked together."""
    match = FILE_TYPE.search(test.model)
    if not match:
        return test.model, None
    name = test.model[: match.start()]
    if "?B" in name and test.parameters:
        name = name.replace("?B", test.parameters)
    size = re.match(r" - (Small|Medium|Large)", match["rest"])
    return name, FLOAT_TYPES.get(match["type"], match["type"] + (f"_{size[1][0]}" if size else ""))


def _device(test: Test) -> tuple[str | None, DeviceKind | None]:
    """A build for GPUs runs on the CPU when it offloads no layer, or finds no GPU."""
    finds_none = test.gpu == "" or test.options.get("dev") == "none"
    if GPU_BACKENDS.search(test.backend) and test.options.get("ngl") != "0" and not finds_none:
        return test.gpu, DeviceKind.GPU
    if "RPC" in test.backend and not GPU_BACKENDS.search(test.backend) and test.options.get("rpc"):
        return None, None
    processors = [name for name in (test.cpu or "").split(", ") if name and not LIBRARIES.fullmatch(name)]
    return ", ".join(processors) or None, DeviceKind.CPU


def _figures(test: Test) -> dict[str, float]:
    rate = test.tokens_per_s
    if rate <= 0:
        raise ValueError(f"a rate is {rate}")
    if test.prompt and test.generated:
        return {}
    if test.prompt:
        return {"prefill_tokens_per_s": rate, "ttft_ms": MS_PER_S * test.prompt / rate}
    return {"decode_tokens_per_s": rate, "samples_per_s": rate, "calls_per_s": rate}


def _options(test: Test, others: Sequence[Test], kind: DeviceKind | None) -> dict[str, str]:
    options = dict(test.options)
    if kind == DeviceKind.CPU and not (GPU_BACKENDS.search(test.backend) and test.gpu != ""):
        options.pop("ngl", None)
    if len({other.file for other in others if other.model == test.model}) > 1:
        options["file"] = file_name(test.file) or ""
    return options


def _run(test: Test, table: Table, table_key: str) -> Run:
    model, precision = _model_and_precision(test)
    device, kind = _device(test)
    figures = _figures(test)
    columns = figures | {
        "runtime": "llama.cpp",
        "runtime_version": test.build,
        "provider": test.backend or None,
        "precision": precision,
        "batch": 1,
        "streams": 1,
        "threads": test.threads if kind == DeviceKind.CPU else None,
        "options": _options(test, table.files, kind) or None,
        "prompt_tokens": test.prompt,
        "generated_tokens": test.generated,
        "depth": test.depth,
        "timer": TIMER,
    }
    if test.threads and kind != DeviceKind.CPU and table.threads_vary:
        columns["options"] = _options(test, table.files, kind) | {"cpu_threads": str(test.threads)}
    return Run(
        columns,
        model=model,
        device=device,
        device_kind=kind,
        device_key=f"{table_key} {kind} {test.backend}",
        mean_ms=MS_PER_S / test.tokens_per_s if "decode_tokens_per_s" in figures else None,
        warnings=[] if figures else [BOTH_PHASES.format(test.tokens_per_s)],
    )


def read(text: str) -> Iterator[Run]:
    for table in tables(text):
        key = digest([test.tokens_per_s for test in table.tests])
        for test in table.tests:
            yield _run(test, table, key)
