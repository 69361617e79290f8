"""Applies Olive's recipes to an ONNX file. `bench_optimize.py` runs it in Olive's own environment, with no network.

Its arguments are the file, its type for the transformer optimizer, calibration inputs, and the folder to fill.
"""

import os
import sys
from pathlib import Path

os.environ |= {"OLIVE_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}

import numpy as np
import onnx
from olive.data.config import DataComponentConfig, DataConfig
from olive.data.registry import Registry
from olive.model import ONNXModelHandler
from olive.passes.olive_pass import create_pass_from_dict
from olive.passes.onnx.quantization import OnnxDynamicQuantization, OnnxStaticQuantization
from olive.passes.onnx.rtn_quantization import OnnxBlockWiseRtnQuantization
from olive.passes.onnx.transformer_optimization import OrtTransformersOptimization

source, model_type, examples, folder = sys.argv[1:]


@Registry.register_dataloader()
def saved_examples(dataset, batch_size, **_):
    feeds = {}
    with np.load(examples) as stored:
        for key in stored.files:
            feeds.setdefault(key.partition("/")[0], {})[key.partition("/")[2]] = stored[key]
    return [(feed, 0) for feed in list(feeds.values())[:16]]


def apply(name, kind, model, **settings):
    try:
        made = create_pass_from_dict(kind, settings, disable_search=True).run(model, f"{folder}/{name}.work")
    except Exception as error:
        if model.model_path != source:  # its quantizer cannot always read what its optimizer wrote
            return apply(name, kind, ONNXModelHandler(model_path=source), **settings)
        print(f"Olive's {name} failed: {str(error)[:200]}")
        return model
    onnx.save(onnx.load(made.model_path), Path(folder, f"{name}.onnx"))
    return made


model = ONNXModelHandler(model_path=source)
if model_type == "cnn":
    data = DataConfig(
        name="examples",
        load_dataset_config=DataComponentConfig(type="simple_dataset"),
        dataloader_config=DataComponentConfig(type="saved_examples"),
    )
    apply("static", OnnxStaticQuantization, model, data_config=data)
    apply("static-7bit", OnnxStaticQuantization, model, data_config=data, per_channel=True, reduce_range=True)
else:
    fused = apply("fused", OrtTransformersOptimization, model, model_type=model_type)
    apply("dynamic", OnnxDynamicQuantization, fused)
    products = {"op_types_to_quantize": ["MatMul", "Attention"], "per_channel": True, "reduce_range": True}
    apply("dynamic-7bit", OnnxDynamicQuantization, fused, **products)
    if model_type == "gpt2":
        apply("int4", OnnxBlockWiseRtnQuantization, fused, accuracy_level=4)
