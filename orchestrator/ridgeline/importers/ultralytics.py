"""The table that Ultralytics' `yolo benchmark` and YOLOv5's `benchmarks.py` print, with a row for each format."""

import re
from collections.abc import Iterator
from dataclasses import replace

from ridgeline.importers.runs import LeftOut, Run, Why
from ridgeline.importers.scanning import NUMBER, Block, blocks, file_name
from ridgeline_agents.protocol.enums import DeviceKind, Status

CAPTION = r"Benchmarks complete (?:for |\(\d)"
# pandas prints it bare, and polars in a box. With tabs or bars between its cells, it is someone's own table.
HEADINGS = r"Format(?: +Status\S*)?( +Size \(MB\))? +(\S+) +Inference time \(ms(/im)?\)( +FPS)?[ |│]*$"
ROW = re.compile(
    r"(?:[|│] )?(?P<index>\d+ )?(?P<format>[A-Z][A-Za-z. ]{1,40}?)(?P<status> [^\w\s|│-]{1,3})?"
    r"(?P<cells>(?: (?:[\d.e-]+|NaN|None|null))+)(?: [|│])?"
)
LIKE_A_ROW = re.compile(r"(?:[|│] )?(?:\d{1,2} [A-Z][A-Za-z]|[A-Z][A-Za-z. ]{1,40} [✅❎❌]\S? [\dN-])")
# Ultralytics 8.3.0 🚀 Python-3.11.9 torch-2.4.1 CUDA:0 (Tesla T4, 15102MiB)
BANNER = r"(?:Ultralytics|YOLOv5) .{0,100}torch-\S+ (CPU|[A-Z]+:\d+|MPS)(?: \((.+?)(?:, \d+MiB)?\))?$"
# The formats that run where the banner says, or not at all. The others choose a device, or fall back to the CPU.
ON_THE_DEVICE = {
    DeviceKind.CPU: "PyTorch|TorchScript|ONNX|TensorFlow [SGL].*|LiteRT|PaddlePaddle|MNN|NCNN|ExecuTorch",
    DeviceKind.GPU: "PyTorch|TorchScript|TensorRT",
}
TIMER = "inference, without preprocessing and postprocessing"
KINDS = {"CPU": DeviceKind.CPU, "CUDA": DeviceKind.GPU, "MPS": DeviceKind.GPU}
# Quantizing costs a score a few percent. An export with less than this share of PyTorch's is broken.
LEAST_SHARE_OF_SCORE = 0.5


def _on_its_device(run: Run, export_format: str, before: Block) -> Run:
    banners = set(before.find_all(BANNER))
    if len(banners) != 1:
        return run
    ((asked, name),) = banners
    kind = KINDS.get(asked.partition(":")[0])
    if kind and re.fullmatch(ON_THE_DEVICE[kind], export_format):
        return replace(run, device=name or None, device_kind=kind)
    return replace(run, warnings=[f"The log does not show that this format ran on {name or asked}, as was asked."])


def _table(block: Block, before: Block) -> Iterator[Run | LeftOut]:
    """`before` is the last table and all that followed it. YOLOv5 names its model among its arguments there."""
    ((has_size, score_name, is_per_image, has_fps), *_) = block.find_all(HEADINGS)
    arguments = Block(before.find_all("^benchmarks: .*")[-1:] + before.find_all(f"{CAPTION}.*")[-1:])
    model = arguments.find("complete for (.+?) on ") or arguments.find("weights=([^,]+)")
    sides = [int(side) for side in arguments.part(r"imgsz=([(\[][\d, ]+|\d+)").find_all(r"\d+")]
    batch = 1 if is_per_image else arguments.count("batch_size=")
    shapes = {"images": [batch, 3, sides[0], sides[-1]]} if sides and batch else None
    columns = {"batch": batch, "shapes": shapes, "streams": 1, "timer": TIMER}
    reference = None
    for line in block.lines[1:]:
        row = ROW.fullmatch(line)
        cells = row["cells"].split() if row else []
        if not row or len(cells) != 2 + bool(has_size) + bool(has_fps):
            if LIKE_A_ROW.match(line):
                yield LeftOut("row", Why.NOT_UNDERSTOOD, line)
            continue
        if not arguments.lines and line in before.lines:  # a program that prints the table that it was given back
            yield LeftOut("row", Why.REPEATED, line)
            continue
        numbers = [float(cell) if re.fullmatch(NUMBER, cell) else None for cell in cells]
        score, image_ms, *fps = numbers[bool(has_size) :]
        if not image_ms or re.search("[❌❎]", line):
            yield LeftOut("row", Why.FAILED, line)
            continue
        figures = {"runtime": row["format"].lower(), "samples_per_s": (fps[0] or None) if fps else None}
        run = Run(columns | figures, model=file_name(model), mean_ms=image_ms * (batch or 1))
        reference = score if row["format"] == "PyTorch" else reference
        if reference and score is not None and score < LEAST_SHARE_OF_SCORE * reference:
            reason = f"Its {score_name} is {score:g}, and PyTorch's is {reference:g}."
            run = replace(run, extras={"status": Status.WRONG_OUTPUT, "reason": reason})
        yield _on_its_device(run, row["format"], before)
    yield from (LeftOut("column", Why.NOT_USED, name.strip()) for name in (has_size, score_name) if name)


def read(text: str) -> Iterator[Run | LeftOut]:
    if not re.search(f"{CAPTION}|{HEADINGS}", text, re.MULTILINE):
        return
    before = Block([])
    for block in blocks(text, starts=HEADINGS):
        if block.find_all(HEADINGS):
            yield from _table(block, before)
        captions = block.find_all(f"^.*{CAPTION}.*")
        yield from (LeftOut("table", Why.NOT_UNDERSTOOD, caption) for caption in captions[:-1])
        before = block
    yield from (LeftOut("table", Why.NOT_UNDERSTOOD, caption) for caption in before.find_all(f"^.*{CAPTION}.*")[-1:])
