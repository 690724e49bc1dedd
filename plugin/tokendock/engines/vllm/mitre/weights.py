"""Checks a checkpoint's tensors against the config, under fairseq's names."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

EMBEDDINGS = "embed_tokens.weight"
_PREFIX = re.compile(r"(model\.)?(decoder\.)?")
# The head is tied, so a checkpoint may hold the same table under any of these.
_TIED = ("shared.weight", "lm_head.weight", "output_projection.weight")
# fairseq saves these buffers with the weights, though they hold nothing that was trained.
_BUFFERS = ("version", "embed_positions._float_tensor", "embed_positions.weights")


def expected_shapes(config: Any) -> dict[str, tuple[int, ...]]:
    width, inner = config.d_model, config.decoder_ffn_dim
    in_layer = {
        **{f"self_attn.{name}_proj": (width, width) for name in ("q", "k", "v", "out")},
        "self_attn_layer_norm": (width,),
        "final_layer_norm": (width,),
        "fc1": (inner, width),
        "fc2": (width, inner),
    }
    modules: dict[str, tuple[int, ...]] = {"layer_norm": (width,)}
    for index in range(config.decoder_layers):
        modules |= {f"layers.{index}.{name}": shape for name, shape in in_layer.items()}
    shapes: dict[str, tuple[int, ...]] = {EMBEDDINGS: (config.vocab_size, width)}
    for name, shape in modules.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes


def checked_weights(
    config: Any, weights: Iterable[tuple[str, Tensor]]
) -> Iterator[tuple[str, Tensor]]:
    """Each weight once, without its prefix. Raises ValueError for any that is wrong or missing."""
    shapes = expected_shapes(config)
    missing, embeddings = set(shapes), None
    for given, tensor in weights:
        name = _PREFIX.sub("", given, count=1)
        name = EMBEDDINGS if name in _TIED else name
        if name in _BUFFERS:
            continue
        if name not in shapes:
            raise ValueError(f"The checkpoint has {given}, which is no weight of MITRE's.")
        if tuple(tensor.shape) != shapes[name]:
            both = f"{tuple(tensor.shape)}, but config.json implies {shapes[name]}"
            raise ValueError(f"The checkpoint's {given} has the shape {both}.")
        if name in missing:
            missing.remove(name)
            embeddings = tensor if name == EMBEDDINGS else embeddings
            yield name, tensor
        elif name != EMBEDDINGS or embeddings is None or not torch.equal(tensor, embeddings):
            raise ValueError(f"The checkpoint's {given} is a second {name}, and not a tied copy.")
    if missing:
        raise ValueError(f"The checkpoint lacks decoder.{min(missing)}, of {len(missing)} in all.")
