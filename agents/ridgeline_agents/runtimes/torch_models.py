"""Builds a checkpoint's network, and calls it as its users would. The exporter and the runtime both do it here."""

import inspect
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ridgeline_agents.errors import Unsupported
from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.checkpoints import UNSAFE_KEYS, Checkpoint, Pooling
from ridgeline_agents.runtimes import require

os.environ["HF_HUB_OFFLINE"] = "1"  # a configuration may name kernels or a backbone on the hub
INSTALL = "pip install 'ridgeline[torch]'"
torch, transformers = require("torch", INSTALL), require("transformers", INSTALL)
require("transformers.modeling_utils", INSTALL)  # now, so that it is no part of the time to load
safetensors = require("safetensors.torch", INSTALL)
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

Tensors = dict[str, Any]
UNSAFE_IN_TIMM = ("checkpoint", "pretrained", "cache_dir")
HIDDEN = "last_hidden_state"


def _plain(config: Mapping[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in config.items() if key not in UNSAFE_KEYS and not key.startswith("_")}
    for key in kept:
        if key == "quantization_config" or key.startswith("checkpoint"):
            raise Unsupported(f"Its configuration has `{key}`. Ridgeline takes checkpoints of plain float weights.")
    return {key: _plain(value) if isinstance(value, dict) else value for key, value in kept.items()}


def _of_timm(config: dict[str, Any], weights: Tensors) -> Any:
    timm = require("timm", INSTALL)
    arguments = {key: config[key] for key in ("num_classes", "global_pool") if key in config}
    arguments |= config.get("model_args", {})
    name = str(config.get("architecture"))
    if name not in timm.list_models() or any(key.startswith(UNSAFE_IN_TIMM) for key in arguments):
        raise Unsupported(f"timm {timm.__version__} cannot build {name} from this configuration.")
    model = timm.create_model(name, pretrained=False, **arguments)
    model.load_state_dict(weights)
    return model


def _of_transformers(config: dict[str, Any], weights: Tensors, is_pooled: bool) -> Any:
    if config.get("model_type") not in transformers.CONFIG_MAPPING:
        raise Unsupported(
            f"transformers {transformers.__version__} has no model of the type {config.get('model_type')}, "
            "and Ridgeline runs no code from a repository."
        )
    settings = transformers.CONFIG_MAPPING[config["model_type"]].from_dict(config)
    name = (config.get("architectures") or [""])[0]
    kind = getattr(transformers, name, None) if name else None
    if is_pooled or not name:
        kind = transformers.MODEL_MAPPING[type(settings)]
    if not (isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)):
        raise Unsupported(f"transformers {transformers.__version__} has no class {name}.")
    loader: Any = kind
    model, found = loader.from_pretrained(
        None, config=settings, state_dict=weights, dtype=torch.float32, output_loading_info=True
    )
    for name, weight in model.named_parameters():  # which it fills at random. Only training uses some
        if name in found["missing_keys"]:
            weight.data.fill_(float("nan"))
    return model


def _pooled(states: Any, mask: Any, pooling: Pooling) -> Any:
    weights = mask.unsqueeze(-1).to(states.dtype)
    if pooling == Pooling.CLS:
        return states[:, 0]
    if pooling == Pooling.MAX:
        return states.masked_fill(weights == 0, torch.finfo(states.dtype).min).amax(dim=1)
    if pooling == Pooling.LAST:
        weights = weights * (weights.cumsum(dim=1) == weights.sum(dim=1, keepdim=True))
    return (states * weights).sum(dim=1) / weights.sum(dim=1).clamp(min=1e-9)


class Network:
    """`model` is the library's own module, in fp32 on the CPU."""

    def __init__(self, path: str | Path) -> None:
        self.checkpoint = checkpoint = codec.decode(Checkpoint, Path(path).read_bytes())
        weights: Tensors = {}
        for name in checkpoint.weights:
            weights |= safetensors.load_file(Path(path).with_name(name))
        config = _plain(checkpoint.config)
        if checkpoint.is_timm:
            self.model = _of_timm(config, weights).eval()
        else:
            self.model = _of_transformers(config, weights, is_pooled=checkpoint.pooling is not None).eval()
        self.takes = set(inspect.signature(self.model.forward).parameters)
        self.generates = not checkpoint.is_timm and self.model.can_generate()
        self.has_encoder = self.generates and self.model.config.is_encoder_decoder

    def call(self, feed: Tensors) -> Tensors:
        """Its outputs by name. Where it has a head, the states before that are left out."""
        if self.checkpoint.is_timm:
            return {"logits" if self.model.num_classes else "embedding": self.model(*feed.values())}
        outputs = (self.model.get_encoder() if self.has_encoder else self.model)(**feed)
        if self.checkpoint.pooling:
            pooled = _pooled(outputs[HIDDEN], feed["attention_mask"], self.checkpoint.pooling)
            return {"embedding": torch.nn.functional.normalize(pooled) if self.checkpoint.normalizes else pooled}
        tensors = {name: value for name, value in outputs.items() if isinstance(value, torch.Tensor)}
        of_head = {name: value for name, value in tensors.items() if "hidden_state" not in name}
        return of_head if any("logits" in name for name in tensors) else tensors

    def step(self, tokens: Any, cache: Any, given: Tensors) -> tuple[Any, Any]:
        """The last position's logits, and the longer cache. `given` has masks and positions, or an encoder's states."""
        arguments = {name: value for name, value in (given | {"logits_to_keep": 1}).items() if name in self.takes}
        if self.has_encoder:
            arguments |= {"decoder_input_ids": tokens, "encoder_outputs": (given[HIDDEN],)}
        else:
            arguments["input_ids"] = tokens
        outputs = self.model(**arguments, cache=cache, use_cache=True)
        return outputs.logits[:, -1:], outputs.cache
