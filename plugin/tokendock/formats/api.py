"""`tokendock.load` and `tokendock.tokenizer_info`."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from transformers import PreTrainedTokenizerBase

from tokendock.errors import LoadError
from tokendock.formats.objects import is_fast, load_object
from tokendock.formats.trusted import load_source
from tokendock.tokenizer.base import BaseTokenizer

if TYPE_CHECKING:
    import xgrammar


def load(
    source: str | os.PathLike[str] | PreTrainedTokenizerBase, mode: str = "auto", **options: Any
) -> Any:
    """Gives a transformers fast tokenizer with the model's own ids.

    Args:
        source: A folder, a hub id or a tokenizer. A fast tokenizer comes back as it is. A slow one
            is asked what it does, as by `tokendock convert`, and its equal comes back.
        mode: `dart`, `mitre`, `logos`, `tiktoken`, `sentencepiece`, or `hf` for transformers' own
            tokenizer. `auto` chooses by the files.
        **options: `revision`, `cache_dir`, `token`, `subfolder` and `local_files_only` say where
            the files are. Any key of `tokenizer_config.json` overrides that file. With
            `trust_remote_code=True`, and never without it, a class that has no record runs.

    Raises:
        LoadError: A file is unusable, or the ids depend on code that tokendock does not know. The
            message gives the next step.
    """
    if isinstance(source, str | os.PathLike):
        return load_source(source, mode, **options)
    if not isinstance(source, PreTrainedTokenizerBase):
        raise TypeError(f"Expected a folder, a hub id or a tokenizer, but got {source!r}.")
    return load_object(source, mode, options)


def with_byte_table(tokenizer: PreTrainedTokenizerBase) -> BaseTokenizer:
    """`tokenizer`, or its equal, as one that knows the bytes of each id."""
    if not is_fast(tokenizer):
        tokenizer = load(tokenizer)
    if not is_fast(tokenizer):
        raise LoadError(f"{type(tokenizer).__name__} holds no vocabulary in a known format.")
    return BaseTokenizer.wrapping(tokenizer)


def tokenizer_info(
    tokenizer: PreTrainedTokenizerBase,
    vocab_size: int | None = None,
    *,
    named_specials: Iterable[str] = (),
) -> "xgrammar.TokenizerInfo":
    """Gives an `xgrammar.TokenizerInfo` with the exact bytes of each id.

    Args:
        tokenizer: One from `tokendock.load`, or any transformers tokenizer that it takes.
        vocab_size: The number of the model's logits, if that is not the tokenizer's length.
        named_specials: Control tokens that a structural tag may spell out, at the price that they
            match text. It can always ask for any of them by id.
    """
    return with_byte_table(tokenizer).xgrammar_tokenizer_info(vocab_size, named_specials)
