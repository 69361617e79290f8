"""Derives fp16 and int8 variants."""

import logging
from pathlib import Path

import onnx_ir as ir
from onnxruntime.transformers.float16 import convert_float_to_float16

from ridgeline_agents.cache.product import Product
from ridgeline_agents.prepare import MAIN_FILE, ConvertRequest, opening
from ridgeline_agents.prepare.flow import name_nodes
from ridgeline_agents.prepare.int8 import QUANTIZED_FILE, Quantizer
from ridgeline_agents.prepare.saving import is_large, save
from ridgeline_agents.protocol.enums import Recipe


def _to_fp16(source: Path) -> ir.Model:
    named = opening.load(source)
    name_nodes(named)
    with_weights = ir.to_proto(ir.external_data.load_to_model(named))
    converted = convert_float_to_float16(with_weights, keep_io_types=True, disable_shape_infer=is_large(source))
    return opening.from_proto(converted)


def run(request: ConvertRequest) -> Product:
    logging.disable(logging.WARNING)
    if request.recipe == Recipe.FP16:
        save(_to_fp16(Path(request.source)), request)
        return Product(main=MAIN_FILE, recipe="fp16 weights and activations, fp32 inputs and outputs")
    quantizer = Quantizer(request)
    quantizer.write()
    save(opening.load(QUANTIZED_FILE), request)
    return quantizer.product
