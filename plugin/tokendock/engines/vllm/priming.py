"""Decides whether a reply starts with a comma.

A completion of `...<general>1girl` must start with ", ". One of `...<|input_end|>` must not, nor
must a chat reply or a choice. vLLM has no hook for this, but before it streams it has our backend
decode the tail of the prompt, and then primes the stream with that same list. So the backend
that vLLM gets cuts the list down to one tag, or to nothing.
"""

import copy
from typing import Any, SupportsIndex

from tokenizers import Tokenizer

from tokendock.dart import DartRules

MIN_PROMPT_TOKENS = 5
"""vLLM primes with a shorter prompt as it is."""


class OwnReply(list[int]):
    """A prompt whose reply is a text of its own. Its slices are too."""

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        items: Any = super().__getitem__(index)
        return OwnReply(items) if isinstance(index, slice) else items


def priming_backend(backend: Tokenizer, rules: DartRules) -> Tokenizer:
    """Streaming calls the native decoder, and so never meets this `decode`."""
    any_tag = int(rules.is_tag.argmax())

    def shorten(ids: list[int], skip_special_tokens: bool = True) -> str:
        follows_tag = ids and (ids[-1] == rules.vocabulary.unk or ids[-1] not in rules.controls)
        ids[:] = [any_tag] if follows_tag and not isinstance(ids, OwnReply) else []
        return "primed"

    private = copy.deepcopy(backend)
    private.decode = shorten
    return private
