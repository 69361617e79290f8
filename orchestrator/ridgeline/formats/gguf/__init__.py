"""GGUF, llama.cpp's format. Its header lists every tensor, which is enough to count a token's work."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath

from ridgeline.core.errors import RidgelineError
from ridgeline.formats import MAIN, MAIN_STEM, Companion, Format, Model, Source
from ridgeline.stats.work import NodeWork, bits_of
from ridgeline_agents.protocol.decoders import CACHE_TYPE
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import GGUF_TYPES, WIDE_GGUF, Precision
from ridgeline_agents.protocol.settings import Settings

FILE = f"{MAIN_STEM}.gguf"
SPLIT = re.compile(r"(?P<stem>.*)-(?P<number>\d{5})-of-(?P<count>\d{5})\.gguf", re.IGNORECASE)
# They lie beside a model, in the same format.
NOT_MODELS = re.compile("mmproj|imatrix", re.IGNORECASE)


def _pieces(file: str) -> list[str]:
    """The names of all the files of a model that may be split, in their order."""
    split = SPLIT.fullmatch(file)
    if not split:
        return [file]
    return [f"{split['stem']}-{number:05}-of-{split['count']}.gguf" for number in range(1, int(split["count"]) + 1)]


class Gguf(Format):
    title = "GGUF"
    suffixes = (".gguf",)
    runtimes = ("llamacpp",)
    wide = WIDE_GGUF
    has_tokenizer = True
    family = "gguf"
    runs_probes = False

    def models_among(self, paths: Sequence[str]) -> list[str]:
        found = [path for path in super().models_among(paths) if not NOT_MODELS.search(PurePath(path).name)]
        return [path for path in found if path == _pieces(path)[0]]

    def read(self, path: Path, name: str) -> Model:
        from ridgeline.formats.gguf import reading  # it loads numpy, which recognizing a file does not need

        pieces = _pieces(path.name)
        for piece in pieces:
            if not path.with_name(piece).is_file():
                raise RidgelineError(f"{name} keeps weights in {piece}, which is missing. Put it beside the model.")
        header = reading.read_header(list(map(path.with_name, pieces)), name)
        return Model(
            name=name,
            format=self,
            parts={MAIN: reading.language_model(header, name)},
            precision=header.precision(name),
            companions=list(map(Companion, pieces[1:])),
            parameters=sum(tensor.size for tensor in header.tensors.values()),
            workload="generation",
        )

    def open(self, source: Source, name: str) -> Model:
        """llama.cpp finds the pieces by their numbers, so those stay in their names."""
        found = [source.beside(piece) for piece in _pieces(source.path.name)]
        names = _pieces(f"{MAIN_STEM}-00001-of-{len(found):05}.gguf") if found[1:] else [FILE]
        return replace(self.describe(found[0], name), paths=dict(zip(names, found, strict=True)))

    def has_type(self, quantized: Precision) -> bool:
        return quantized in GGUF_TYPES

    def refusal(self, asked: Settings, file_precision: Precision, binding: RuntimeBinding) -> str | None:
        from ridgeline_agents.runtimes.llamacpp import tools

        lacking = None
        if asked.precision.is_narrower_than(file_precision) and not binding.recipes:
            lacking = f"llama-quantize makes {asked.precision}, and is not beside {tools.SERVER} on this machine."
        return tools.refusal(asked) or lacking

    def cache_bits(self, asked: Settings) -> int:
        return bits_of(asked.options.get(CACHE_TYPE, "f16"))

    def packed_bytes(self, node: NodeWork, precision: Precision, weight_types: Mapping[str, str]) -> int:
        """Until its tensors' types are known, each product has the narrowest that it may get."""
        from ridgeline.formats.gguf.reading import bytes_a_weight

        kind = weight_types.get(node.aliases[0]) if node.aliases else None
        if not weight_types and node.op == "MatMul" and precision in GGUF_TYPES:
            kind = re.sub(r"(?<=_k)_[sml]$|_moe$", "", precision).replace("iq3_m", "iq3_s")
        return round(node.weights * bytes_a_weight(kind)) if kind else node.weight_bytes
