"""A tiny model at Kimi's width."""

import torch
import transformers

from tests.engine import has_gpu
from tests.tokenizers.real_models import copy_of

WIDTH = 163_840


def write_model(folder, name, **options):
    """Kimi's real tokenizer files, over one small layer with random weights."""
    return write_weights(copy_of(name, folder), **options)


def write_weights(folder, *, positions=2048, stop_id=163_586):
    torch.manual_seed(0)
    width = 64 if has_gpu() else 16  # Not every GPU kernel takes so small a head.
    shape = {"hidden_size": width, "intermediate_size": 16, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1, "sliding_window": 64}
    config = transformers.MistralConfig(
        vocab_size=WIDTH, max_position_embeddings=positions, eos_token_id=stop_id, **shape, **heads
    )
    transformers.MistralForCausalLM(config).save_pretrained(folder)
    (folder / "preprocessor_config.json").unlink(missing_ok=True)
    return folder
