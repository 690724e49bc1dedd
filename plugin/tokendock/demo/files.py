"""Writes a model's files as the published Dart models lay them out."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers

from tokendock.dart.prompts import INPUT_END, VALUES

V2_CONTROLS = [
    *("<|bos|>", "<|eos|>", "<|pad|>", "<|unk|>", "<|sep|>", "<|mask|>"),
    *("<general>", "</general>", "<character>", "</character>", "<copyright>", "</copyright>"),
    *(f"<|{field}:{value}|>" for field, values in VALUES.items() for value in values),
    INPUT_END,
]


def write_tokenizer(folder: Path, tokens: Sequence[str], controls: Sequence[str]) -> None:
    """The first four of `tokens` are BOS, EOS, pad and unk."""
    roles = dict(zip(("bos_token", "eos_token", "pad_token", "unk_token"), tokens, strict=False))
    ids = {token: id_ for id_, token in enumerate(tokens)}
    backend = Tokenizer(models.WordLevel(ids, unk_token=roles["unk_token"]))
    backend.normalizer = normalizers.Lowercase()
    backend.pre_tokenizer = pre_tokenizers.Split(Regex(r",\s*"), "removed")
    backend.add_special_tokens([AddedToken(token, normalized=False) for token in controls])
    folder.mkdir(parents=True, exist_ok=True)
    backend.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", **roles}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def new_model(vocab_size: int, **overrides: Any) -> Any:
    """A two-layer Mistral with random weights."""
    from transformers import MistralConfig, MistralForCausalLM

    settings = {
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "max_position_embeddings": 256,
        "sliding_window": None,
        "bos_token_id": 0,
        "eos_token_id": 1,
        "pad_token_id": 2,
    }
    return MistralForCausalLM(MistralConfig(vocab_size=vocab_size, **settings | overrides))
