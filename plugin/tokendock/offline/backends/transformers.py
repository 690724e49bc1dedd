"""Offline generation with a transformers model, where each sequence has its own seed."""

from typing import Any

import torch
from safetensors import safe_open
from transformers import AutoModelForCausalLM
from transformers.utils import cached_file

from tokendock.errors import weights_error
from tokendock.formats.dart import DartTokenizer
from tokendock.formats.files import HUB_OPTIONS
from tokendock.offline.backends.base import Engine
from tokendock.offline.backends.cpu import ragged
from tokendock.offline.backends.padded import PaddedEngine

_WEIGHTS = "model.safetensors"


def start_engine(model: str, tokenizer: DartTokenizer, **options: Any) -> Engine:
    """`options` go to `from_pretrained`."""
    try:
        is_narrow = _loads_exactly_in_bfloat16(model, options)
        dtype = torch.bfloat16 if is_narrow else torch.float32
        loaded = AutoModelForCausalLM.from_pretrained(
            model, **{"dtype": dtype, **options, "trust_remote_code": False}
        )
    except Exception as error:  # Each format of weights has errors of its own.
        raise weights_error(model, error) from error
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu" and ragged.supports(loaded, tokenizer.rules):
        return ragged.RaggedEngine(loaded, tokenizer.rules)
    return PaddedEngine((loaded.float() if is_narrow else loaded).to(device), tokenizer)


def _loads_exactly_in_bfloat16(model: str, options: dict[str, Any]) -> bool:
    """That spares a copy of the weights. The config's dtype need not be the file's."""
    if options.keys() - set(HUB_OPTIONS):
        return False
    path = cached_file(model, _WEIGHTS, _raise_exceptions_for_missing_entries=False, **options)
    if path is None:
        return False
    with safe_open(path, "pt") as weights:
        return {each.get_dtype() for each in map(weights.get_slice, weights.keys())} == {"BF16"}
