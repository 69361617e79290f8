"""Reads llama-bench's Markdown, CSV, JSON and JSON Lines into one form: a `Test` for each row."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ridgeline.core.text import counted
from ridgeline.importers.runs import LeftOut, Why
from ridgeline.importers.scanning import CRASH, LONGEST_LINE, NUMBER, embedded_json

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
TEST = re.compile(r"(?:pp ?(\d{1,9}))?\+?(?:tg ?(\d{1,9}))?(?: ?@ ?(?:d|pp) ?(\d{1,9}))?")
# The backends that share a name in the lines that they print.
FAMILIES = {"cuda": "cuda|cublas|rocm|hip|musa", "metal": "metal|mtl", "hex": "hex|htp", "opencl": "opencl"}
FOUND = {
    "cuda": re.compile(r"Device (\d{1,3}): ([^,]+), (?:compute|gfx)"),
    "vulkan": re.compile(r"(?:ggml_vulkan: |Vulkan)(\d{1,3})(?: =|:) (.+?) \([^()]*\) \|"),
}
NOT_FOUND = re.compile(
    r"(?i)ggml[_-](\w+): (?:error: )?(?:failed to initialize|no \w* ?devices? found|found 0 |platform IDs not available"
    r"|could (?:not )?find any|failed to create device)"
)


# The prompt, the tokens generated and the depth.
Lengths = tuple[int, int, int]


def family(backend: str) -> str:
    """Of a backend, a device such as `ROCm1`, or a function of ggml."""
    other = backend.lower().rstrip("0123456789").partition("_")[0]
    return next((name for name, pattern in FAMILIES.items() if re.search(pattern, backend.lower())), other)


@dataclass
class Banner:
    """What the backends print as they start: the devices by family and number, and the families that have none."""

    devices: dict[tuple[str, int], str] = field(default_factory=dict)
    failed: set[str] = field(default_factory=set)
    has_integrated: bool = False

    def __bool__(self) -> bool:
        return bool(self.devices or self.failed)

    def _forget(self, name: str) -> None:
        """A backend starts once in a run, so what it said before was of another."""
        self.devices = {place: device for place, device in self.devices.items() if place[0] != name}
        self.failed.discard(name)

    def take(self, line: str) -> None:
        if failure := NOT_FOUND.search(line):
            self._forget(family(failure[1]))
            self.failed.add(family(failure[1]))
        for name, pattern in FOUND.items():
            if found := pattern.search(line):
                if found[1] == "0":
                    self._forget(name)
                self.devices[name, int(found[1])] = found[2]
                self.has_integrated |= "uma: 1" in line


@dataclass(frozen=True, kw_only=True)
class Test:
    """One row. `gpu` is empty where none was found, and None where the format does not say."""

    model: str
    parameters: str | None
    backend: str
    lengths: Lengths
    tokens_per_s: float
    threads: int | None
    options: dict[str, str]
    # These become options where they tell rows apart.
    details: dict[str, str]
    # Markdown has no `ngl` column where a library for the CPU is among the backends, but a pasted command may give it.
    hides_layers: bool = False
    commanded: dict[str, str] = field(default_factory=dict)
    banner: Banner = field(default_factory=Banner)
    file: str | None = None
    cpu: str | None = None
    gpu: str | None = None
    build: str | None = None

    def __post_init__(self) -> None:
        if not 0 < self.tokens_per_s < float("inf"):
            raise ValueError(f"its rate is {self.tokens_per_s}")

    @property
    def setup(self) -> str:
        """Equal for rows that differ in nothing but their rates."""
        return repr([self.model, self.lengths, self.threads, self.options, self.details])


def _lengths(test: str) -> Lengths:
    """ik_llama.cpp writes `tg64 @ d2048` as `tg64@pp2048`."""
    match = TEST.fullmatch(test)
    prompt, generated, depth = (int(count or 0) for count in match.groups()) if match else (0, 0, 0)
    if not prompt and not generated:
        raise ValueError("its test is not known")
    return prompt, generated, depth


# Markdown, with the lines around each table: its command, the devices that it found, and its build.

NEEDED = {"model", "test", "t/s"}
NOT_SETTINGS = {*NEEDED, "size", "params", "backend", "threads"}
# Other tools have copied the layout, but have none of these.
OWN_HEADINGS = (NOT_SETTINGS - NEEDED) | {heading for heading, _ in SETTINGS.values()}
RATE = re.compile(NUMBER + r"(?: ?\S{1,3} ?[\d.]+)?")
RULE = re.compile(r"[\s|:-]+")
# Shows a row that has lost its headings, or its first bar.
TEST_CELL = re.compile(r"\| *(?:pp|tg) ?\d[^|]{0,30}\|")
BUILD = re.compile(r"build: \w+ \((\d+)\)")
COMMAND = re.compile(r'llama-bench(\.exe)?"? +(--?\w|\\$)')
LAYERS = re.compile(r" (?:-ngl|--n-gpu-layers) (\S+)")
ERROR = re.compile(rf"^[\w-]+: error: |^(?:CUDA|ROCm) error|GGML_ASSERT|{CRASH}")


@dataclass
class _Table:
    headings: list[str] = field(default_factory=list)
    command: str = ""
    banner: Banner = field(default_factory=Banner)
    build_above: str | None = None
    build_below: str | None = None
    rows: list[str] = field(default_factory=list)
    error: str | None = None


def _cells(line: str, headings: Sequence[str] = ()) -> list[str]:
    """The pattern under `ot` may hold bars, which llama-bench does not escape."""
    cells = re.split(r"(?<!\\)\|", line.strip("|"))
    if "ot" in headings and len(cells) > len(headings):
        pattern = slice(headings.index("ot"), headings.index("ot") + len(cells) - len(headings) + 1)
        cells[pattern] = ["|".join(cells[pattern])]
    return [" ".join(cell.replace("\\|", "|").strip(" *`").split()) for cell in cells]


def _tables(lines: Sequence[str]) -> list[_Table]:
    """The last has no headings, and holds the lines that no table followed. Old releases find devices mid-table."""
    tables: list[_Table] = []
    coming = _Table()
    for line, next_line in itertools.pairwise([*lines, ""]):
        last = tables[-1] if tables else None
        follows_last = not coming.command and not coming.banner
        if RULE.fullmatch(line):
            continue
        if line.startswith("|") and (set(_cells(line)) >= NEEDED or ("t/s" in line and RULE.fullmatch(next_line))):
            tables.append(replace(coming, headings=_cells(line)))
            coming = _Table()
        elif TEST_CELL.search(line) or (last and line.startswith("|") and _could_be_a_row(line, last)):
            if not last or last.build_below or coming.command:
                tables.append(last := _Table())
            elif last.rows and last.banner and coming.banner and coming.banner != last.banner:
                tables.append(last := _Table(last.headings))  # the next run, pasted without its headings
            if coming.banner:
                last.banner, coming.banner = coming.banner, Banner()
            last.rows.append(line[line.index("|") :])
        elif build := BUILD.match(line):
            coming.build_above = f"b{build[1]}"
            if last and follows_last and not last.build_below:
                last.build_below = coming.build_above
        elif COMMAND.search(line):
            coming = _Table(command=line, build_above=coming.build_above)
        elif coming.command.endswith("\\"):
            coming.command = f"{coming.command[:LONGEST_LINE]} {line}"
        elif ERROR.search(line) and last and not last.build_below and not coming.command:
            last.error = last.error or line
            coming.banner = Banner()
        else:
            coming.banner.take(line)
    return [*tables, coming]


def _could_be_a_row(line: str, table: _Table) -> bool:
    """SYCL prints a table of its devices, even among the rows."""
    return "±" in line or not (table.build_below or re.search(r"(?i)\| *(\d+|ID)? *\| *(\[|\||Device Type)", line))


def _with_their_own_lines(tables: list[_Table]) -> Iterator[tuple[_Table, str | None]]:
    """Each with its build. Devices come above a table and its build below, unless the file's ends show the opposite."""
    *whole, rest = tables
    if whole and not whole[0].banner and all(table.banner and not table.command for table in tables[1:]):
        whole = [replace(table, banner=below.banner) for table, below in zip(whole, [*whole[1:], rest], strict=True)]
    builds_lead = whole and whole[0].build_above and not whole[-1].build_below
    for above, table in itertools.pairwise([_Table(), *whole]):
        if builds_lead:
            yield table, table.build_above
        else:
            yield table, table.build_below or (None if table.build_above == above.build_below else table.build_above)


def _markdown_test(row: str, table: _Table, unread: Sequence[str]) -> Test:
    texts = _cells(row, table.headings)
    if len(texts) != len(table.headings) or not row.endswith("|"):
        raise ValueError("it does not fit its headings")
    cells = {heading: text for heading, text in zip(table.headings, texts, strict=True) if heading not in unread}
    rate = RATE.fullmatch(cells["t/s"])
    if not rate:
        raise ValueError("its rate is not a plain number")
    return Test(
        model=cells["model"],
        parameters=cells.get("params", "").replace(" ", "") or None,
        backend=cells.get("backend", ""),
        lengths=_lengths(cells["test"]),
        tokens_per_s=float(rate[1]),
        threads=int(cells["threads"]) if cells.get("threads") else None,
        options={heading: cell for heading, cell in cells.items() if heading not in NOT_SETTINGS and cell},
        details={"size": cells.get("size", "")},
        hides_layers="ngl" not in cells and bool(re.search("BLAS|CPU|ZenDNN", cells.get("backend", ""))),
    )


def _with_commanded_layers(tests: list[Test], command: str) -> list[Test]:
    """llama-bench runs every test of a model at one `-ngl` before the next, so a test's repeats follow that list."""
    layers = ",".join(LAYERS.findall(command)).split(",")
    counts = Counter(test.setup for test in tests)
    if not any(layers):
        return tests
    if set(counts.values()) != {len(layers)}:
        layers = [",".join(layers)]
    turns = {setup: itertools.cycle(layers) for setup in counts}
    return [replace(test, commanded={"ngl": next(turns[test.setup])}) if test.hides_layers else test for test in tests]


def _read_table(table: _Table, build: str | None) -> Iterator[list[Test] | LeftOut]:
    headings = table.headings
    if not headings:
        yield from (LeftOut("row", Why.NOT_UNDERSTOOD, f"it has no headings: {row}") for row in table.rows)
        return
    if not set(headings) >= NEEDED or (len(headings) > len(NEEDED) and not OWN_HEADINGS & set(headings)):
        name = f"{counted(len(table.rows), 'row')} under headings that are not llama-bench's: {', '.join(headings)}."
        yield LeftOut("table", Why.NOT_UNDERSTOOD, name)
        return
    figures = [name for name in headings[headings.index("t/s") + 1 :] if name not in NOT_SETTINGS | OWN_HEADINGS]
    yield from (LeftOut("column", Why.NOT_UNDERSTOOD, heading) for heading in figures)
    tests = []
    for row in table.rows:
        try:
            tests.append(replace(_markdown_test(row, table, figures), banner=table.banner, build=build))
        except ValueError as error:
            yield LeftOut("row", Why.NOT_UNDERSTOOD, f"{error}: {row}")
    yield _with_commanded_layers(tests, table.command)
    if table.error:
        yield LeftOut("run", Why.FAILED, table.error)
    elif not table.rows:
        yield LeftOut("run", Why.UNFINISHED, table.command or " | ".join(headings))


# CSV, JSON and JSON Lines, which have the same fields.

# Releases before 2025 have a flag for each backend.
OLD_BACKENDS = ("cuda", "vulkan", "metal", "sycl", "opencl", "kompute", "blas")
# Besides the settings: the fields that are read, and those that say the same in another way.
KNOWN = re.compile(
    r"(build|model|avg|stddev|samples)_\w+|[cg]pu_info|backends|n_(threads|prompt|gen|depth)|test(_time)?|gpu_blas|rpc|"
    + "|".join([*OLD_BACKENDS, *SETTINGS])
)
JSON_OPENING = r'\{(?=\s{0,40}"[^{}]{0,3000}(?<=")build_commit")'


def _as_text(value: object) -> str:
    """Spreadsheets and JSON write a flag in words."""
    text = str(value).strip()
    return {"true": "1", "false": "0"}.get(text.lower(), text)


def _parameters(count: float) -> str:
    """As Markdown has it."""
    return f"{count / 1e9:.2f}B" if count >= 1e9 else f"{count / 1e6:.2f}M"


def _fields_test(fields: Mapping[str, Any]) -> Test:
    texts = {name: _as_text(value) for name, value in fields.items()}
    given = {}
    for name, (heading, defaults) in SETTINGS.items():
        if texts.get(name) and texts[name] not in defaults:
            given[heading] = texts[name]
    old_backend = next((name.upper() for name in OLD_BACKENDS if texts.get(name) == "1"), "CPU")
    backend = texts.get("backends") or (old_backend if texts.keys() & OLD_BACKENDS else "")
    test = f"pp{texts['n_prompt']}+tg{texts['n_gen']}@d{texts.get('n_depth', 0)}"
    lengths = _lengths(texts["test"] if "@pp" in texts.get("test", "") else test)
    gpu = texts.get("gpu_info")
    if "backends" not in texts and backend != "CUDA":  # older releases name only CUDA's and SYCL's devices
        gpu = gpu or None
    parameters = _parameters(float(texts["model_n_params"])) if "model_n_params" in texts else None
    return Test(
        model=texts["model_type"],
        parameters=parameters,
        backend=backend,
        lengths=lengths,
        tokens_per_s=float(texts["avg_ts"]),
        threads=int(texts["n_threads"]),
        options=given,
        details={name: text for name, text in texts.items() if name and not KNOWN.fullmatch(name)},
        file=texts.get("model_filename"),
        cpu=texts.get("cpu_info"),
        gpu=gpu,
        build=f"b{texts['build_number']}" if "build_number" in texts else None,
    )


def _read_row(fields: Mapping[str, Any], name: str) -> Test | LeftOut:
    try:
        return _fields_test(fields)
    except KeyError as error:
        return LeftOut("row", Why.NOT_UNDERSTOOD, f"it has no {error}: {name}")
    except ValueError as error:
        return LeftOut("row", Why.NOT_UNDERSTOOD, f"{error}: {name}")


def _csv_rows(lines: Sequence[str]) -> Iterator[Test | LeftOut]:
    """A row begins with its commit in quotes, or has most of its cells. Other lines are the program's."""
    headings, delimiter = list[str](), ","
    for number, line in enumerate(lines, 1):
        if start := re.search(r'"?\bbuild_commit"? ?([,;\t])|([,;\t]) ?"?build_commit"?$', line):
            delimiter = start[1] or start[2]
        elif not headings or line.startswith(("{", "|")):
            continue
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter), [])]
        if start:
            headings = cells
        elif len(cells) == len(headings) and not line.count('"') % 2:
            fields = dict(zip(headings, cells, strict=True))
            if fields.get("model_type"):
                yield _read_row(fields, f"line {number}")
            elif any(cells):  # such as a spreadsheet's row of totals
                yield LeftOut("row", Why.NOT_USED, f"it has no model: line {number}")
        elif any(cells) and (len(cells) > len(headings) / 2 or re.match(r'"\w+"?(,|$)', line)):
            yield LeftOut("row", Why.NOT_UNDERSTOOD, f"it does not fit its headings: line {number}")


def _with_unknown_fields(rows: Sequence[Test | LeftOut]) -> Iterator[list[Test] | LeftOut]:
    """A field that is not known is an option where it varies, and is left out where it does not."""
    tests = [row for row in rows if isinstance(row, Test)]
    yield tests
    yield from (row for row in rows if isinstance(row, LeftOut))
    for name in dict.fromkeys(name for test in tests for name in test.details):
        if len({test.details.get(name) for test in tests}) == 1:
            yield LeftOut("column", Why.NOT_UNDERSTOOD, name)


def read_tables(text: str) -> Iterator[list[Test] | LeftOut]:
    lines = [line[:LONGEST_LINE].strip() for line in text.splitlines()]
    for table, build in _with_their_own_lines(_tables(lines)):
        yield from _read_table(table, build)
    yield from _with_unknown_fields(list(_csv_rows(lines)))
    objects = enumerate(embedded_json(text, JSON_OPENING), 1)
    yield from _with_unknown_fields([_read_row(fields, f"object {number}") for number, fields in objects])
