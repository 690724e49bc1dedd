"""The vocabulary as a grammar must see it."""

import json
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING

from tokenizers import Tokenizer

from tokendock.tokenizer.spelling import byte_level_spellings

if TYPE_CHECKING:
    import xgrammar

# No UTF-8 text holds this byte. An empty token would not match text either, but then a
# structural tag could not ask for it by id.
NEVER_TEXT = b"\xff"


def grammar_table(
    token_bytes: Sequence[bytes], never_text: Iterable[int], gaps: Iterable[int]
) -> list[bytes]:
    table = list(token_bytes)
    for token_id in never_text:
        if token_id < len(table):
            table[token_id] = NEVER_TEXT + table[token_id]
    for token_id in gaps:
        table[token_id] = b""
    return table


def grammar_info(
    table: Sequence[bytes], width: int, stop_ids: Iterable[int], strips_leading_space: bool
) -> "xgrammar.TokenizerInfo":
    import xgrammar  # It imports torch, which a tokenizer does not otherwise need.

    is_raw = _keeps_nul_bytes()  # Spelling each token would take as long as all the rest.
    return xgrammar.TokenizerInfo(
        list(table[:width]) if is_raw else byte_level_spellings(table[:width]),
        xgrammar.VocabType.RAW if is_raw else xgrammar.VocabType.BYTE_LEVEL,
        vocab_size=width,
        stop_token_ids=[token_id for token_id in stop_ids if token_id < width],
        add_prefix_space=strips_leading_space,
    )


@cache
def _keeps_nul_bytes() -> bool:
    """xgrammar 0.1 cuts raw bytes short at a NUL."""
    import xgrammar

    return xgrammar.TokenizerInfo([b"a\0b"], stop_token_ids=[]).decoded_vocab == [b"a\0b"]


def cut_to_width(backend: Tokenizer, width: int, never_text: Collection[int]) -> str:
    """The JSON of `backend`, with no id past the model's, and with `never_text` made special."""
    whole = json.loads(backend.to_str())
    whole["padding"] = whole["truncation"] = None
    whole["added_tokens"] = [
        token | {"special": token["id"] in never_text}
        for token in whole["added_tokens"]
        if token["id"] < width
    ]
    # Only added tokens can be past the width, so no merge is lost.
    if isinstance(vocab := whole["model"]["vocab"], dict):
        whole["model"]["vocab"] = {token: i for token, i in vocab.items() if i < width}
    else:
        del vocab[width:]
    return json.dumps(whole, ensure_ascii=False)
