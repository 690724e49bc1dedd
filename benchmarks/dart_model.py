"""A Dart model at v2's shape, with random weights and made-up tags."""

from pathlib import Path

from benchmarks.harness import IS_SMALL
from tests.dart.builders import write_full_size, write_model

_MISTRAL_114M = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 8,
    "num_attention_heads": 8,
    "num_key_value_heads": 1,
}


def write_v2(folder: Path) -> Path:
    if IS_SMALL:
        return write_model(write_full_size(folder, 2_000))
    return write_model(write_full_size(folder, 30_649), **_MISTRAL_114M)
