"""Reads each of llama-bench's formats into one form."""

import csv
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ridgeline.importers.scanning import LONGEST_LINE, NUMBER, embedded_json

# The settings that bear on speed: each one's field, its heading in Markdown, and its defaults over the releases.
SETTINGS = {
    "n_gpu_layers": ("ngl", ()),
    "n_batch": ("n_batch", ("2048", "512")),
    "n_ubatch": ("n_ubatch", ("512",)),
    "type_k": ("type_k", ("f16",)),
    "type_v": ("type_v", ("f16",)),
    "flash_attn": ("fa", ("0", "-1")),
    "n_cpu_moe": ("n_cpu_moe", ("0",)),
    "split_mode": ("sm", ("layer",)),
    "main_gpu": ("main_gpu", ("0",)),
    "no_kv_offload": ("nkvo", ("0",)),
    "devices": ("dev", ("auto",)),
    "tensor_split": ("ts", ("0.00",)),
    "tensor_buft_overrides": ("ot", ("none",)),
    "cpu_mask": ("cpu_mask", ("0x0",)),
    "cpu_strict": ("cpu_strict", ("0",)),
    "poll": ("poll", ("50",)),
    "use_mmap": ("mmap", ("1",)),
    "embeddings": ("embd", ("0",)),
    "no_op_offload": ("nopo", ("0",)),
    "no_host": ("noh", ("0",)),
}
# Releases before 2025 have a flag for each backend.
OLD_BACKENDS = ("cuda", "vulkan", "metal", "sycl", "opencl", "kompute", "blas")
NOT_SETTINGS = ("model", "size", "params", "backend", "threads", "test", "t/s")
TEST = re.compile(r"(?:pp ?(\d{1,9}))?\+?(?:tg ?(\d{1,9}))?(?: ?@ ?d(\d{1,9}))?")
RATE = re.compile(NUMBER + r"(?: ?\S{1,3} ?[\d.]+)?")
BUILD = re.compile(r"build: (\w+) \((\d+)\)")
GPU = re.compile(r"Device \d+: ([^,]+), (?:compute|gfx)|ggml_vulkan: \d+ = (.+?) \([^()]*\) \|")
RULE = re.compile(r"[\s|:-]+")


@dataclass(frozen=True, kw_only=True)
class Test:
    """One row. `gpu` is empty where none was found, and None where the format does not say."""

    model: str
    parameters: str | None
    backend: str
    prompt: int
    generated: int
    depth: int
    tokens_per_s: float
    threads: int | None
    options: dict[str, str]
    file: str | None = None
    cpu: str | None = None
    gpu: str | None = None
    build: str | None = None


@dataclass(frozen=True)
class Table:
    """The tests of one command."""

    tests: list[Test]

    @cached_property
    def files(self) -> list[Test]:
        """A test of each file."""
        return list({test.file: test for test in self.tests}.values())

    @cached_property
    def threads_vary(self) -> bool:
        return len({test.threads for test in self.tests}) > 1


def _as_text(value: object) -> str:
    """Spreadsheets and JSON write a flag in words."""
    text = str(value).strip()
    return {"true": "1", "false": "0"}.get(text.lower(), text)


def _parameters(count: float) -> str:
    """As Markdown has it."""
    return f"{count / 1e9:.2f}B" if count >= 1e9 else f"{count / 1e6:.2f}M"


def _from_fields(fields: Mapping[str, Any]) -> Test:
    texts = {name: _as_text(value) for name, value in fields.items()}
    given = {
        SETTINGS[name][0]: texts[name] for name in SETTINGS if texts.get(name) and texts[name] not in SETTINGS[name][1]
    }
    old_backend = next((name.upper() for name in OLD_BACKENDS if texts.get(name) == "1"), "CPU")
    backend = texts.get("backends") or old_backend
    return Test(
        model=texts["model_type"],
        parameters=_parameters(float(texts["model_n_params"])) if "model_n_params" in texts else None,
        backend=backend,
        prompt=int(texts["n_prompt"]),
        generated=int(texts["n_gen"]),
        depth=int(texts.get("n_depth", 0)),
        tokens_per_s=float(texts["avg_ts"]),
        threads=int(texts["n_threads"]),
        options=given,
        file=texts.get("model_filename"),
        cpu=texts.get("cpu_info"),
        # Older releases name only CUDA's and SYCL's devices.
        gpu=texts.get("gpu_info") if "backends" in texts else texts.get("gpu_info") or None,
        build=f"b{texts['build_number']}" if "build_number" in texts else None,
    )


def _json_tests(text: str) -> list[Test]:
    return [_from_fields(fields) for fields in embedded_json(text, r'\{\s{0,40}"build_commit"')]


def _csv_tests(lines: list[str]) -> list[Test]:
    """A row begins with its commit in quotes, or has as many cells as the headings. Other lines are the program's."""
    tests, headings, delimiter = [], list[str](), ","
    for line in lines:
        if start := re.match(r'\s*"?build_commit"?([,;\t])', line):
            delimiter = start[1]
        cells = (
            [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter), [])] if start or headings else []
        )
        if start:
            headings = cells
        elif headings and any(cells) and (len(cells) == len(headings) or re.match(r'"\w+",', line)):
            if len(cells) != len(headings):
                raise ValueError(f"a row has {len(cells)} cells, and the headings {len(headings)}")
            if line.count('"') % 2:
                raise ValueError("a row ends within its last cell")
            fields = dict(zip(headings, cells, strict=True))
            if fields["model_type"]:  # a spreadsheet's row of totals has none
                tests.append(_from_fields(fields))
    return tests


def _from_cells(cells: Mapping[str, str]) -> Test:
    lengths, rate = TEST.fullmatch(cells["test"]), RATE.fullmatch(cells["t/s"])
    if not lengths or not any(lengths.groups()[:2]) or not rate:
        raise ValueError(f"the test {cells['test']} gives {cells['t/s'] or 'no rate'}")
    prompt, generated, depth = (int(count or 0) for count in lengths.groups())
    return Test(
        model=cells["model"],
        parameters=cells.get("params", "").replace(" ", "") or None,
        backend=cells.get("backend", ""),
        prompt=prompt,
        generated=generated,
        depth=depth,
        tokens_per_s=float(rate[1]),
        threads=int(cells["threads"]) if cells.get("threads") else None,
        options={heading: cell for heading, cell in cells.items() if heading not in NOT_SETTINGS and cell},
    )


class _Markdown:
    """Takes lines in order. A table is preceded by the GPUs that were found, and followed by its build."""

    def __init__(self) -> None:
        self.tables: list[Table] = []
        self._headings: list[str] = []
        self._gpus: list[str] = []
        self._gpu: str | None = None

    def _take_row(self, line: str) -> None:
        cells = [" ".join(cell.strip(" *`").split()) for cell in line.strip("|").split("|")]
        if {"model", "test", "t/s"} <= set(cells):
            self._headings = cells
            self._gpu = self._gpus[0] if len(self._gpus) == 1 else None
            self._gpus = []
            self.tables.append(Table([]))
        elif self._headings and any(TEST.fullmatch(cell) for cell in cells if cell):
            if len(cells) != len(self._headings) or not line.endswith("|"):
                raise ValueError("a row does not fit its headings")
            test = _from_cells(dict(zip(self._headings, cells, strict=True)))
            self.tables[-1].tests.append(replace(test, gpu=self._gpu))

    def take(self, line: str) -> None:
        if gpu := GPU.search(line):
            self._gpus.append(gpu[1] or gpu[2])
        elif line.startswith("|") and not RULE.fullmatch(line):
            self._take_row(line)
        elif (build := BUILD.match(line)) and self._headings:
            self.tables[-1] = Table([replace(test, build=f"b{build[2]}") for test in self.tables[-1].tests])
            self._headings = []


def tables(text: str) -> Iterator[Table]:
    if "build_commit" not in text and "t/s" not in text:
        return
    lines = [line[:LONGEST_LINE].strip() for line in text.splitlines()]
    markdown = _Markdown()
    for line in lines:
        markdown.take(line)
    yield from markdown.tables
    yield Table(_csv_tests(lines))
    yield Table(_json_tests(text))
