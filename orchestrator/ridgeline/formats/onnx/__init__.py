"""ONNX: the one format whose graph is read, and so the one whose inputs are traced and whose work is counted."""

import contextlib
import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import onnx
from google.protobuf.message import DecodeError

from ridgeline.core.errors import RidgelineError
from ridgeline.formats import (
    ENCODER,
    MAIN,
    MODEL_CONFIG,
    SIGNS_OF_DAMAGE,
    Format,
    Model,
    Part,
    Port,
    Source,
    Traits,
    Uses,
    read_settings,
)
from ridgeline.formats.onnx import decoder as decoders
from ridgeline.formats.onnx.analyses import remembered
from ridgeline.formats.onnx.graph import Graph, skim
from ridgeline.stats.work import Work
from ridgeline_agents.protocol.decoders import ENCODER_FILE, Answering, Attended, Decoder, Lengths
from ridgeline_agents.protocol.protobuf import CutShort, Malformed
from ridgeline_agents.protocol.settings import Input

# It loads sympy, which takes 0.3 s. So do `inference` and `work`, which are imported only for an answer that is new.
if TYPE_CHECKING:
    import onnx_ir as ir

# Enough of a file's start to tell what it is, when it is no model.
HEAD_BYTES = 256
# An ONNX file begins with the tag of its IR version.
ONNX_FIRST_BYTE = b"\x08"
GENAI_CONFIG, GENERATION_CONFIG = "genai_config.json", "generation_config.json"
# The second's name in a lab.
GENERATION_FILE = "_main.generation.json"
CONTEXT_FIELDS = ("context_length", "max_position_embeddings", "n_positions")


@dataclass(frozen=True, kw_only=True, eq=False)
class OnnxPart(Part):
    graph: Graph
    # For a decoder that has an encoder.
    attended: tuple[Attended, ...] = ()
    answering: Answering | None = None

    @functools.cached_property
    def _linked(self) -> "ir.Model | None":
        """Kept, since a sweep asks again for each input at each batch and size."""
        from onnx_ir.serde import SerdeError

        from ridgeline.formats.onnx.inference import load_ir

        try:
            return load_ir(self.graph)
        except SerdeError:  # such as for a sparse constant, which a runtime may well take
            return None

    @remembered
    def uses(self, port: Port) -> Uses:
        from ridgeline.formats.onnx.inference import sets_a_size, uses_of_integers

        if self._linked is None:
            return Uses()
        fed = next(value for value in self._linked.graph.inputs if value.name == port.name)
        return uses_of_integers(fed) if "int" in str(port.dtype) else Uses(sets_a_size=sets_a_size(fed))

    @remembered
    def traits(self, varying_inputs: Collection[str]) -> Traits:
        from ridgeline.formats.onnx.inference import find_traits

        return find_traits(self._linked, varying_inputs) if self._linked else Traits()

    def find_decoder(self, dims: Mapping[str, int]) -> Decoder:
        decoder = decoders.find_decoder(self.graph, dims, [each.name for each in self.attended])
        return replace(decoder, attended=self.attended, answering=self.answering)

    @remembered
    def count_call(self, inputs: Sequence[Input], rebatch: bool) -> Work | None:
        from ridgeline.formats.onnx.work import count_work

        return count_work(self.graph, inputs, rebatch) if self._linked else None

    @remembered
    def count_generation(self, decoder: Decoder, batch: int, lengths: Lengths) -> Work | None:
        return decoders.count_generation(self.graph, decoder, batch, lengths) if self._linked else None


def _not_a_model(name: str, head: bytes, *, ends_early: bool) -> RidgelineError:
    """The error that says what the file is instead."""
    if head.startswith(b"version https://git-lfs"):
        return RidgelineError(f"{name} is a Git LFS pointer, not the model. Run `git lfs pull` in its repository.")
    text = head.lstrip(b"\xef\xbb\xbf \t\r\n").lower()  # without a byte order mark or space
    if text.startswith((b"<!doctype", b"<html")):
        return RidgelineError(f"{name} is a web page, not a model. Download it again from the link to the raw file.")
    if ends_early and head.startswith(ONNX_FIRST_BYTE):
        return RidgelineError(f"{name} is cut short. Download or export it again.")
    return RidgelineError(f"{name} is not an ONNX model. Export it to ONNX first.")


def _read_graph(path: Path, name: str) -> Graph:
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    if not head:
        raise RidgelineError(f"{name} is empty. Download or export it again.")
    try:
        proto = skim(path)
    except (DecodeError, Malformed) as error:
        raise _not_a_model(name, head, ends_early=isinstance(error, CutShort)) from None
    if not proto.graph.output or not proto.opset_import:
        raise _not_a_model(name, head, ends_early=proto.HasField("graph"))
    if proto.ir_version > onnx.IR_VERSION:
        raise RidgelineError(
            f"{name} has ONNX IR version {proto.ir_version}; the newest supported is {onnx.IR_VERSION}. "
            "Export it with an older IR version, or upgrade onnx and onnxruntime."
        )
    return Graph(proto, name)


def _near(source: Source, name: str) -> list[str]:
    """A repository keeps its configurations above its folder `onnx`."""
    return [name, f"../{name}"] if source.path.parent.name == "onnx" else [name]


def _stated_context(source: Source) -> int | None:
    """From a configuration beside a decoder."""
    for name in (GENAI_CONFIG, *_near(source, MODEL_CONFIG)):
        with contextlib.suppress(RidgelineError, OSError, AttributeError):
            config = source.settings(name)
            fields = config.get("model", {}) if name == GENAI_CONFIG else config
            for field in CONTEXT_FIELDS:
                if isinstance(fields.get(field), int):
                    return int(fields[field])
    return None


def _with_encoder(model: Model, encoder: Model, config: Path) -> Model:
    assert isinstance(model.main, OnnxPart)
    try:
        rules = decoders.answering(read_settings(config))
    except (*SIGNS_OF_DAMAGE, OSError):
        raise RidgelineError(
            f"The {GENERATION_CONFIG} of {model.name} does not say how an answer starts and ends."
        ) from None
    decoder = replace(model.main, attended=decoders.attended_inputs(model.main, encoder.main), answering=rules)
    return replace(
        model,
        parts={MAIN: decoder, ENCODER: encoder.main},
        companions=[*model.companions, *encoder.companions],
        parameters=(model.parameters or 0) + (encoder.parameters or 0),
        nodes=(model.nodes or 0) + (encoder.nodes or 0),
        workload="answering",
    )


class Onnx(Format):
    title = "ONNX"
    suffixes = (".onnx",)
    runtimes = ("onnxruntime",)
    usual_files = ("model.onnx", "decoder_model_merged.onnx", "onnx/model.onnx", "onnx/decoder_model_merged.onnx")
    is_rewritable = True

    def models_among(self, paths: Sequence[str]) -> list[str]:
        """Those at the top come before those below."""
        found = super().models_among(paths)
        return [path for path in found if "/" not in path] or found

    def read(self, path: Path, name: str) -> Model:
        model, encoder = self._read_one(path, name), path.with_name(ENCODER_FILE)
        if not encoder.exists():
            return model
        return _with_encoder(model, self._read_one(encoder, name), path.with_name(GENERATION_FILE))

    def _read_one(self, path: Path, name: str) -> Model:
        graph = _read_graph(path, name)
        is_decoder = decoders.looks_like_decoder(graph)
        return Model(
            name=name,
            format=self,
            parts={MAIN: OnnxPart(inputs=graph.inputs, outputs=graph.outputs, is_decoder=is_decoder, graph=graph)},
            precision=graph.weights.precision(graph.inputs),
            companions=graph.companions(),
            metadata=graph.metadata,
            parameters=graph.weights.parameters,
            nodes=len(graph.nodes),
            listed_weight_share=graph.listed_weight_share,
            accuracy_level=graph.weights.accuracy_level(),
        )

    def open(self, source: Source, name: str) -> Model:
        model = super().open(source, name)
        if model.main.is_decoder and (context := _stated_context(source)):
            model.metadata[decoders.CONTEXT_KEY] = str(context)  # which its graph shares
        beside = source.path.name.replace("decoder_model_merged", "encoder_model")  # as optimum names them
        attends = beside != source.path.name and any(port.name.startswith("encoder_") for port in model.inputs)
        configs = filter(None, map(source.find, _near(source, GENERATION_CONFIG)))
        if not (attends and source.find(beside) and (config := next(configs, None))):
            return model
        encoder = super().open(source.sibling(beside), name)
        (_, graph), *weights = encoder.paths.items()
        paths = {**model.paths, ENCODER_FILE: graph, GENERATION_FILE: config, **dict(weights)}
        return replace(_with_encoder(model, encoder, config), paths=paths)
