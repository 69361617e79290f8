"""llama.cpp's llama-bench: its Markdown, CSV, JSON and JSON Lines. It times prompts and decoding in separate tests."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ridgeline.importers.llama_bench.formats import Test, family, read_tables
from ridgeline.importers.runs import LeftOut, Run
from ridgeline.importers.scanning import MS_PER_S, file_name
from ridgeline_agents.protocol.enums import DeviceKind, Precision
from ridgeline_agents.protocol.files import digest

# What a test ran on. Its `backend` lists what llama.cpp was built with, which may not have started or been used.

# The first that a backend's name has gives its kind. One that has none could run on anything.
KINDS = {
    r"(?i)cuda|rocm|hip|vulkan|metal|mtl|sycl|opencl|musa|kompute|gpu": DeviceKind.GPU,
    r"(?i)htp|hexagon|cann|qnn|npu": DeviceKind.NPU,
    r"(?i)cpu|blas|zendnn|amx": DeviceKind.CPU,
}
# These are listed among the processors.
LIBRARIES = re.compile(r"(?i)mkl|\w*blas|accelerate|blis|nvpl|zendnn")
# These offer Vulkan, and run on the CPU.
RENDERER = re.compile(r"(?i)llvmpipe|lavapipe|swiftshader")
NOT_STARTED = "It ran on the CPU, since {} did not start or found no device."
NOT_SHOWN = "The log does not show which kind of device it ran on."
NO_LAYERS = "The table has no ngl column, so it is taken to have offloaded its layers, as is the default."
SAME_BUT_FOR_LAYERS = (
    "The table has no ngl column, and the log does not show which -ngl this row had, so it may have "
    "run on the CPU. Import the whole table with its command line, or run llama-bench with -o jsonl."
)


@dataclass(frozen=True)
class Device:
    kind: DeviceKind | None
    name: str | None = None
    # Which of several it is, where the log says.
    choice: str = ""
    could_offload: bool = True
    warnings: list[str] = field(default_factory=list)


def _kind(backend: str) -> DeviceKind | None:
    return next((kind for pattern, kind in KINDS.items() if re.search(pattern, backend)), None)


def _cpu(test: Test, could_offload: bool, warnings: list[str]) -> Device:
    processors = [name for name in (test.cpu or "").split(", ") if name and not LIBRARIES.fullmatch(name)]
    return Device(DeviceKind.CPU, ", ".join(processors) or None, could_offload=could_offload, warnings=warnings)


def _listed(test: Test, backends: list[str]) -> dict[tuple[str, int], str]:
    """By family and number. CSV and JSON list the GPUs of all backends as one."""
    families = {family(backend) for backend in backends}
    if test.gpu and len(families) == 1:
        names = re.split(r", (?![^(]*\))|/(?=NVIDIA|AMD|Intel)", test.gpu)
        return {(family(backends[0]), number): name for number, name in enumerate(names)}
    return {place: name for place, name in test.banner.devices.items() if place[0] in families}


def _chosen(test: Test, listed: dict[tuple[str, int], str]) -> list[tuple[str, int]]:
    """Other settings count among the devices in use, and releases differ in whether those include an integrated one."""
    places = list(listed)
    if asked := test.options.get("dev", "auto").removeprefix("auto"):
        places = [(family(name), int(name[len(name.rstrip("0123456789")) :] or 0)) for name in asked.split("/")]
    elif test.banner.has_integrated:
        return []
    if test.options.get("sm") == "none":
        return [place for number, place in enumerate(places) if str(number) == test.options.get("main_gpu", "0")]
    shares = [bool(share.strip("0.")) for share in test.options.get("ts", "").split("/")]
    if any(shares):
        return [place for place, is_used in zip(places, shares, strict=False) if is_used]
    return places if asked else []


def _accelerator(test: Test, kind: DeviceKind, backends: list[str]) -> Device:
    listed = _listed(test, backends)
    chosen = _chosen(test, listed)
    name, choice, are_listed = test.gpu, "", set(chosen) <= set(listed)
    if len(listed) == 1 and are_listed:
        name = test.gpu or next(iter(listed.values()))
    elif chosen:
        name = " + ".join(listed[place] for place in chosen) if are_listed else None
        choice = name or str(chosen)
    warnings = [NO_LAYERS] if test.hides_layers and "ngl" not in test.options | test.commanded else []
    return Device(DeviceKind.SOFTWARE if RENDERER.match(name or "") else kind, name, choice, warnings=warnings)


def _device(test: Test, is_repeated: bool) -> Device:
    """`is_repeated` if another row of its table is the same in all but its rate."""
    options = test.options | test.commanded
    built = [name.strip() for name in re.split("[,+]", test.backend) if _kind(name) != DeviceKind.CPU]
    if built != ["RPC"] and not options.get("rpc"):  # many builds list it though they have no server
        built = [name for name in built if name != "RPC"]
    finds_none = test.gpu == "" and not options.get("rpc")
    failed = [
        name for name in built if family(name) in test.banner.failed or (finds_none and _kind(name) == DeviceKind.GPU)
    ]
    started = [name for name in built if name not in failed and not (finds_none and name == "RPC")]
    if options.get("ngl") == "0" or options.get("dev") == "none":
        return _cpu(test, bool(started), [])
    if not started:
        return _cpu(test, False, [NOT_STARTED.format(" or ".join(failed))] if failed else [])
    if test.hides_layers and not options.get("ngl", "" if is_repeated else "-1").lstrip("-").isdigit():
        return Device(None, warnings=[SAME_BUT_FOR_LAYERS])
    asked = options.get("dev", "auto")
    kinds = {_kind(name) for name in (started if asked == "auto" else asked.split("/"))}
    kind = kinds.pop() if len(kinds) == 1 else None
    return _accelerator(test, kind, started) if kind else Device(None, warnings=[NOT_SHOWN])


# A test as a run.

# A model's description ends in its file's type, such as `Q4_K - Medium` or `IQ4_XS - 4.25 bpw`.
FILE_TYPE = re.compile(r" (?:\(guessed\) )?(?:mostly |all )?(?P<type>(?:[IT]?Q\d|B?F\d\d|\w\wFP4)\w*)(?P<rest>.*)")
FLOAT_TYPES = {"F32": Precision.FP32, "F16": Precision.FP16, "BF16": Precision.BF16}
BOTH_PHASES = "llama-bench gives one rate for the prompt and the decoding together, {:g} tokens/s, which is neither's."
TIMER = "llama-bench's mean over its repetitions, with no choice of tokens"
# The names of the details that tell tests apart, each with the model whose tests those are, or None for all.
Varying = set[tuple[str | None, str]]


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


def _figures(test: Test) -> dict[str, float]:
    rate, (prompt, generated, _) = test.tokens_per_s, test.lengths
    if not prompt:
        return {"decode_tokens_per_s": rate, "samples_per_s": rate, "calls_per_s": rate}
    return {} if generated else {"prefill_tokens_per_s": rate, "ttft_ms": MS_PER_S * prompt / rate}


def _details(test: Test) -> dict[str, str]:
    return test.details | {"file": file_name(test.file) or "", "cpu_threads": str(test.threads or "")}


def _varying(tests: Sequence[Test]) -> Varying:
    """Every model has a size and a file of its own, so those count only among its tests."""
    values = defaultdict(set)
    for test in tests:
        for name, value in (_details(test) | {"file": test.file or ""}).items():
            values[test.model if name in ("size", "file") else None, name].add(value)
    return {key for key, seen in values.items() if len(seen - {""}) > 1}


def _telling(test: Test, used: Device, varying: Varying) -> dict[str, str]:
    details = _details(test) | ({"cpu_threads": ""} if used.kind == DeviceKind.CPU else {})
    return {name: value for name, value in details.items() if value and {(test.model, name), (None, name)} & varying}


def _run(test: Test, used: Device, in_table: Mapping[str, str], in_file: Mapping[str, str], key: str) -> Run:
    """`in_table` and `in_file` are the details that tell it from others there. `key` is its device's, if unnamed."""
    model, precision = _model_and_precision(test)
    figures = _figures(test)
    options = {name: value for name, value in test.options.items() if name != "ngl" or used.could_offload}
    options |= {name: value for name, value in in_table.items() if name not in test.details}
    more_options = dict(in_file) | (test.commanded if used.could_offload else {})
    columns = figures | {
        "runtime": "llama.cpp" if test.backend or precision else None,
        "runtime_version": test.build,
        "provider": test.backend or None,
        "precision": precision,
        "batch": 1,
        "streams": 1,
        "threads": test.threads if used.kind == DeviceKind.CPU else None,
        "options": options or None,
        **dict(zip(("prompt_tokens", "generated_tokens", "depth"), test.lengths, strict=True)),
        "timer": TIMER,
    }
    name, chosen_name = (None, used.name) if used.choice else (used.name, None)  # a chosen device is no part of the id
    return Run(
        columns,
        model=model,
        device=name,
        device_kind=used.kind,
        device_key=used.name or f"{key} {used.kind} {test.backend}{used.choice}",
        extras={"device": chosen_name, "options": more_options or None},
        mean_ms=MS_PER_S / test.tokens_per_s if "decode_tokens_per_s" in figures else None,
        warnings=used.warnings if figures else [*used.warnings, BOTH_PHASES.format(test.tokens_per_s)],
    )


def _runs(tests: Sequence[Test], in_file: Varying) -> Iterator[Run]:
    """Of one table. Where a test's repeats may be of different devices, each repeat gets its own."""
    key, in_table = digest([test.tokens_per_s for test in tests]), _varying(tests)
    counts, turns = Counter(test.setup for test in tests), Counter[str]()
    for test in tests:
        used = _device(test, is_repeated=counts[test.setup] > 1)
        turns[test.setup] += 1
        own_key = key if used.kind else f"{key} {turns[test.setup]} {test.options.get('dev')}"
        yield _run(test, used, _telling(test, used, in_table), _telling(test, used, in_file), own_key)


def read(text: str) -> Iterator[Run | LeftOut]:
    if "build_commit" not in text and "t/s" not in text:
        return
    found = list(read_tables(text))
    in_file = _varying([test for tests in found if isinstance(tests, list) for test in tests])
    for tests in found:
        yield from [tests] if isinstance(tests, LeftOut) else _runs(tests, in_file)
