"""Decides whether a reply starts with a comma.

A completion of `...<general>1girl` must start with ", ". One of `...<|input_end|>` must not, nor
must a chat reply or a choice. vLLM has no hook for this, but before it streams it has our backend
decode the tail of the prompt, and then primes the stream with that same list. So the backend
that vLLM gets shortens the list to the one token that decides.
"""

import copy
from typing import Any, SupportsIndex

from tokenizers import Tokenizer

MIN_PROMPT_TOKENS = 5
"""vLLM primes with a shorter prompt as it is."""


class OwnReply(list[int]):
    """A prompt whose reply is a text of its own. Its slices are too."""

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        items = super().__getitem__(index)
        return OwnReply(items) if isinstance(index, slice) else items


def priming_backend(backend: Tokenizer) -> Tokenizer:
    """Streaming calls the native decoder, and so never meets this `decode`."""
    private = copy.deepcopy(backend)
    private.decode = _shorten
    return private


def _shorten(ids: list[int], skip_special_tokens: bool = True) -> str:
    del ids[: None if isinstance(ids, OwnReply) else -1]
    return "primed"
