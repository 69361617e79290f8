"""The process that exports a checkpoint: what each kind of network takes, and how a decoder's cache becomes ports.

Its arguments are the folder to fill, and one with the checkpoint's description and its own files.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ridgeline.core.errors import RidgelineError
from ridgeline.core.text import first_line
from ridgeline.formats import MODEL_CONFIG, Source
from ridgeline.formats.checkpoint import DECODER, DESCRIPTION, ENCODER, GRAPH, REFUSED
from ridgeline.formats.checkpoint.tracing import BATCH, Axes, write_onnx
from ridgeline.formats.onnx import GENERATION_CONFIG
from ridgeline.formats.onnx.decoder import OF_ENCODER
from ridgeline_agents.errors import JobError
from ridgeline_agents.runtimes.torch_models import HIDDEN, Network, Tensors, torch, transformers

LENGTH, PAST, SOURCE = "sequence_length", "past_sequence_length", "encoder_sequence_length"
# The batch and the scale of the other sizes: first as traced, and then as checked.
CASES = ((2, 2), (1, 1), (3, 5))
# The batch, the new tokens and those in the cache: as traced, a prompt, and a step.
DECODER_CASES = ((2, 3, 5), (1, 7, 0), (3, 1, 9))
USUAL_TOKENS, USUAL_SAMPLES = 128, 80_000

Examples = tuple[list[Tensors], Axes, dict[str, int]]


def _texts(network: Network) -> Examples:
    config = network.model.config
    has_types = "token_type_ids" in network.takes and getattr(config, "type_vocab_size", 0) > 1

    def feed(batch: int, length: int) -> Tensors:
        mask = torch.ones(batch, length, dtype=torch.int64)
        mask[1:, -2:] = 0
        tokens = torch.randint(min(10, config.vocab_size - 1), config.vocab_size, (batch, length))
        if isinstance(getattr(config, "eos_token_id", None), int):  # some heads read the state at this token
            tokens[:, -3] = config.eos_token_id
        types = {"token_type_ids": (torch.arange(length) > 2).long().repeat(batch, 1)} if has_types else {}
        return {"input_ids": tokens, "attention_mask": mask, **types}

    feeds = [feed(batch, 6 * scale) for batch, scale in CASES]
    usual = min(USUAL_TOKENS, getattr(config, "max_position_embeddings", 2 * USUAL_TOKENS) // 2)
    return feeds, {name: {0: BATCH, 1: LENGTH} for name in feeds[0]}, {LENGTH: usual}


def _of_one_shape(name: str, shape: tuple[int, ...]) -> Examples:
    return [{name: torch.randn(batch, *shape)} for batch, _ in CASES], {name: {0: BATCH}}, {}


def _pictures(network: Network, folder: Path) -> Examples:
    """Their height and width may vary only if the processor leaves them so."""
    from PIL import Image

    config = network.model.config
    if not (folder / "preprocessor_config.json").exists():
        side = getattr(config, "image_size", 224)
        sides = [side] * 2 if isinstance(side, int) else side
        return _of_one_shape("pixel_values", (getattr(config, "num_channels", 3), *sides))
    processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    pictures = Image.new("RGB", (64, 48)), Image.new("RGB", (48, 64))
    wide, tall = (processor(picture, return_tensors="pt")["pixel_values"].shape[1:] for picture in pictures)
    if wide == tall:
        return _of_one_shape("pixel_values", wide)
    shapes = [(batch, wide[0], 192 + 32 * scale, 160 + 64 * scale) for batch, scale in CASES]
    feeds = [{"pixel_values": torch.randn(shape)} for shape in shapes]
    axes = {"pixel_values": {0: BATCH, 2: "height", 3: "width"}, "pixel_mask": {0: BATCH, 1: "height", 2: "width"}}
    for feed in feeds if "pixel_mask" in network.takes else ():
        feed["pixel_mask"] = torch.ones_like(feed["pixel_values"][:, 0], dtype=torch.int64)
    return feeds, axes, {"height": wide[1], "width": wide[2]}


def _sounds(name: str, folder: Path) -> Examples:
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder, trust_remote_code=False)

    def shape(scale: int) -> tuple[int, ...]:
        sound = torch.randn(8000 * scale).numpy()
        return tuple(extractor(sound, sampling_rate=extractor.sampling_rate, return_tensors="pt")[name].shape[1:])

    varying = [axis for axis, (short, long) in enumerate(zip(shape(1), shape(2), strict=True)) if short != long]
    feeds = [{name: torch.randn(batch, *shape(scale))} for batch, scale in CASES]
    usual = {"frames": shape(USUAL_SAMPLES // 8000)[varying[0]]} if varying else {}
    return feeds, {name: {0: BATCH} | {axis + 1: "frames" for axis in varying}}, usual


def _examples(network: Network, folder: Path) -> Examples:
    if network.checkpoint.is_timm:
        return _of_one_shape("pixel_values", network.checkpoint.config["pretrained_cfg"]["input_size"])
    name = network.model.main_input_name
    if name == "input_ids":
        return _texts(network)
    if name == "pixel_values":
        return _pictures(network, folder)
    if name in ("input_values", "input_features"):
        return _sounds(name, folder)
    raise RidgelineError(f"It takes {name}. Load it in Python, and give it to ridgeline.export with example inputs.")


def _flat(cache: Any, prefix: str) -> Tensors:
    pairs = ((place, ("key", layer.keys), ("value", layer.values)) for place, layer in enumerate(cache.layers))
    return {f"{prefix}.{place}.{name}": tensor for place, *both in pairs for name, tensor in both}


def _cache(feed: Tensors, prefix: str) -> Any:
    """Set in place, since filling a cache would copy it."""
    cache = transformers.DynamicCache()
    for name in (name for name in feed if name.startswith(prefix) and name.endswith(".key")):
        layer = transformers.cache_utils.DynamicLayer()
        layer.lazy_initialization(feed[name], feed[name])
        layer.keys, layer.values = feed[name], feed[name.removesuffix("key") + "value"]
        cache.layers.append(layer)
    return cache


def _write_decoder(network: Network, path: Path, attended: Callable[[int], Tensors], axes: Axes) -> None:
    """`attended` gives what its encoder does for one of the cases."""

    def call(feed: Tensors) -> Tensors:
        cache = own = _cache(feed, "past_key_values.")
        given: Tensors = {name: feed[name] for name in ("attention_mask", "position_ids") if name in feed}
        if network.has_encoder:
            cache = transformers.EncoderDecoderCache(own, _cache(feed, "cross."))
            given = {OF_ENCODER[name]: tensor for name, tensor in feed.items() if name in OF_ENCODER}
        return {"logits": network.step(feed["input_ids"], cache, given)[0], **_flat(own, "present")}

    feeds = []
    for case, (batch, new, past) in enumerate(DECODER_CASES):
        tokens = torch.randint(network.model.config.get_text_config(decoder=True).vocab_size, (batch, past + new))
        feed = {"input_ids": tokens[:, past:].clone(), **attended(case)}
        if not network.has_encoder:
            feed["attention_mask"] = torch.ones_like(tokens)
        if not network.has_encoder and "position_ids" in network.takes:
            feed["position_ids"] = torch.arange(past, past + new).repeat(batch, 1)
        _, cache = network.step(tokens, None, {OF_ENCODER[name]: feed[name] for name in feed if name in OF_ENCODER})
        cached = _flat(getattr(cache, "self_attention_cache", cache), "past_key_values")
        feeds.append(feed | {name: tensor[:, :, :past].clone() for name, tensor in cached.items()})
    own_axes = {name: {0: BATCH, 2: PAST} for name in cached}
    own_axes["attention_mask"] = {0: BATCH, 1: "total_sequence_length"}
    own_axes |= {name: {0: BATCH, 1: LENGTH} for name in ("input_ids", "position_ids")}
    write_onnx(path, network.model, call, feeds, {**own_axes, **axes})


def _write_both(network: Network, examples: Examples, folder: Path) -> None:
    """The encoder also gives the keys and values that every step attends to."""
    feeds, axes, usual = examples

    def encode(feed: Tensors) -> Tensors:
        states = network.call(feed)[HIDDEN]
        start = torch.zeros_like(states[:, :1, 0], dtype=torch.int64)
        return {HIDDEN: states, **_flat(network.step(start, None, {HIDDEN: states})[1].cross_attention_cache, "cross")}

    encoded = [encode(feed) | {name: feed[name] for name in feed if name == "attention_mask"} for feed in feeds]
    names = {source: name for name, source in OF_ENCODER.items()}
    attended = [{names.get(name, name): tensor for name, tensor in each.items()} for each in encoded]
    source_axes = {
        name: {0: BATCH}
        | {axis: SOURCE for axis in range(1, tensor.ndim) if tensor.shape[axis] != attended[1][name].shape[axis]}
        for name, tensor in attended[0].items()
    }
    write_onnx(folder / ENCODER, network.model, encode, feeds, axes, **usual)
    _write_decoder(network, folder / DECODER, attended.__getitem__, source_axes)


def _timm_classes(network: Network) -> dict[int, str]:
    """ImageNet's are in timm itself."""
    from timm.data import ImageNetInfo, infer_imagenet_subset

    subset = infer_imagenet_subset(network.model)
    if not subset or network.checkpoint.config["pretrained_cfg"].get("num_classes") != network.model.num_classes:
        return {}
    info = ImageNetInfo(subset)
    return {at: f"{info.index_to_description(at)}, {info.index_to_label_name(at)}" for at in range(info.num_classes())}


def _export(folder: Path, source: Path) -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    network = Network(source / DESCRIPTION)
    config = network.checkpoint.config
    (source / MODEL_CONFIG).write_text(json.dumps(config))
    if network.checkpoint.is_timm:
        config = {"id2label": _timm_classes(network)}
    else:
        network.model.set_attn_implementation("eager")  # the fused one exports with guards against NaN in every layer
    (folder / MODEL_CONFIG).write_text(json.dumps(config))
    if network.has_encoder:
        settings = Source(source / DESCRIPTION).settings(GENERATION_CONFIG) or network.model.generation_config.to_dict()
        (folder / GENERATION_CONFIG).write_text(json.dumps(settings))
        _write_both(network, _examples(network, source), folder)
    elif network.generates:
        _write_decoder(network, folder / GRAPH, lambda _: {}, {})
    else:
        feeds, axes, usual = _examples(network, source)
        write_onnx(folder / GRAPH, network.model, network.call, feeds, axes, **usual)


if __name__ == "__main__":
    try:
        _export(*map(Path, sys.argv[1:]))
    except Exception as error:  # the libraries fail in many ways, and the user needs one line
        is_ours = isinstance(error, RidgelineError | JobError)
        print(error if is_ours else f"{type(error).__name__}: {first_line(error)}")
        raise SystemExit(REFUSED) from error
