"""GGUF, llama.cpp's format. Its header lists every tensor, which is enough to count a token's work."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from ridgeline.core.errors import RidgelineError
from ridgeline.formats import MAIN, MAIN_STEM, Companion, Format, Model, Source
from ridgeline.stats.work import Work
from ridgeline_agents.protocol.enums import GGUF_TYPES, WIDE_GGUF, Precision

if TYPE_CHECKING:  # it loads numpy, which recognizing a file does not need
    from ridgeline.formats.gguf.header import Header

SPLIT = re.compile(r"(?P<stem>.*)-(?P<number>\d{5})-of-(?P<count>\d{5})\.gguf", re.IGNORECASE)
# They lie beside a model, in the same format.
NOT_MODELS = re.compile("mmproj|imatrix", re.IGNORECASE)
FLOATS = {"F32": Precision.FP32, "F16": Precision.FP16, "BF16": Precision.BF16}
# The file types that llama.cpp takes a file for by its tensors, where their names differ.
BY_TENSORS = {"Q3_K": "Q3_K_M", "Q4_K": "Q4_K_M", "Q5_K": "Q5_K_M", "MXFP4": "MXFP4_MOE"}


def _pieces(file: str) -> list[str]:
    """The names of all the files of a model that may be split, in their order."""
    split = SPLIT.fullmatch(file)
    if not split:
        return [file]
    return [f"{split['stem']}-{number:05}-of-{split['count']}.gguf" for number in range(1, int(split["count"]) + 1)]


def _precision(header: "Header", name: str) -> Precision:
    """As the file states it, unless its tensors show otherwise."""
    counts = Counter[str]()
    for tensor in header.tensors.values():
        counts[tensor.type] += tensor.size
    ((commonest, _),) = counts.most_common(1)
    if commonest in FLOATS:
        return FLOATS[commonest]
    for kind in (header.file_type, BY_TENSORS.get(commonest, commonest)):
        if kind.lower() in GGUF_TYPES:
            return Precision(kind.lower())
    raise RidgelineError(f"{name} has weights of type {commonest}, which Ridgeline does not know.")


class Gguf(Format):
    title = "GGUF"
    suffixes = (".gguf",)
    runtimes = ("llamacpp",)
    wide = WIDE_GGUF
    has_tokenizer = True

    def models_among(self, paths: Sequence[str]) -> list[str]:
        found = [path for path in super().models_among(paths) if not NOT_MODELS.search(PurePath(path).name)]
        return [path for path in found if path == _pieces(path)[0]]

    def read(self, path: Path, name: str) -> Model:
        from ridgeline.formats.gguf.header import read_header
        from ridgeline.formats.gguf.work import language_model

        first, *others = _pieces(path.name)
        for piece in (first, *others):
            if not path.with_name(piece).is_file():
                raise RidgelineError(f"{name} keeps weights in {piece}, which is missing. Put it beside the model.")
        header = read_header([path.with_name(piece) for piece in (first, *others)], name)
        return Model(
            name=name,
            format=self,
            parts={MAIN: language_model(header, name)},
            precision=_precision(header, name),
            companions=list(map(Companion, others)),
            parameters=sum(tensor.size for tensor in header.tensors.values()),
            workload="generation",
        )

    def open(self, source: Source, name: str) -> Model:
        """llama.cpp finds the pieces by their numbers, so those stay in their names."""
        found = [source.beside(piece) for piece in _pieces(source.path.name)]
        names = _pieces(f"{MAIN_STEM}-00001-of-{len(found):05}.gguf") if found[1:] else [f"{MAIN_STEM}.gguf"]
        return replace(self.describe(found[0], name), paths=dict(zip(names, found, strict=True)))

    def narrowed(self, work: Work, precision: Precision, weight_types: Mapping[str, str]) -> Work:
        from ridgeline.formats.gguf.work import with_types

        return with_types(work, precision, weight_types)
