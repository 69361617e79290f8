"""Writes well-known architectures as ONNX files with random weights. It runs in a scratch environment with PyTorch."""

import sys
from pathlib import Path

import torch
import torchvision
import transformers

FOR_TUNING = ["googlenet", "mobilenet_v3_large", "regnet_x_400mf", "shufflenet_v2_x0_5", "bert_mini", "deit_tiny"]
IMAGES = [
    *("alexnet", "squeezenet1_1", "densenet121", "resnet34", "resnet50", "resnext50_32x4d", "convnext_tiny"),
    *("mobilenet_v2", "mobilenet_v3_small", "efficientnet_b0", "shufflenet_v2_x1_0", "mnasnet1_0", "regnet_y_800mf"),
]
TOKENS = 128


def sized(width, layers, heads):
    sizes = {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": heads}
    return sizes | {"intermediate_size": 4 * width}


TRANSFORMERS = {
    "bert_mini": transformers.BertConfig(**sized(256, 4, 4)),
    "deit_tiny": transformers.DeiTConfig(**sized(192, 12, 3)),
    "distilbert": transformers.DistilBertConfig(),
    "electra_small": transformers.ElectraConfig(),
    "roberta_medium": transformers.RobertaConfig(**sized(512, 8, 8), vocab_size=30000),
    "albert_small": transformers.AlbertConfig(**sized(384, 6, 6)),
    "vit_small": transformers.ViTConfig(**sized(384, 12, 6)),
}


class HiddenStates(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.model = transformers.AutoModel.from_config(config, attn_implementation="eager")

    def forward(self, x):
        return self.model(x).last_hidden_state


def export(name, path):
    example = torch.randn(2, 3, 224, 224)
    if name in TRANSFORMERS:
        model = HiddenStates(TRANSFORMERS[name])
        if not hasattr(TRANSFORMERS[name], "image_size"):
            example = torch.randint(5, 1000, (2, TOKENS))
    else:
        model = torchvision.models.get_model(name)
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
        model(example)  # gives batch normalization real statistics, without which values fade to nothing
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "batch"}, "y": {0: "batch"}}}
    torch.onnx.export(model.eval(), (example,), path, opset_version=17, dynamo=False, **names)


torch.manual_seed(0)
with torch.no_grad():
    for model_name in dict.fromkeys([*FOR_TUNING, *IMAGES, *TRANSFORMERS]):
        folder = Path(sys.argv[1], "tuning" if model_name in FOR_TUNING else "held-out")
        folder.mkdir(exist_ok=True)
        export(model_name, folder / f"{model_name}.onnx")
