"""The tokenizer as guided decoding must see it.

The engine takes no ready TokenizerInfo. It sorts `get_vocab()` by id, and reads from the
backend's JSON how those strings spell bytes. So this view spells every id in byte-level form.
"""

from functools import cached_property
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from tokendock.engines.trtllm.forwarding import forwards_to
from tokendock.tokenizer.base import BaseTokenizer
from tokendock.tokenizer.grammar import NEVER_TEXT
from tokendock.tokenizer.spelling import byte_level_spellings


@forwards_to("_wrapped")
class GrammarView(PreTrainedTokenizerFast):
    """Only the vocabulary and the backend differ from those of the wrapped tokenizer."""

    def __init__(self, wrapped: Any, exact: BaseTokenizer) -> None:
        self._wrapped, self._exact = wrapped, exact

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._wrapped, self._exact)

    @property
    def vocab_size(self) -> int:
        return len(self._exact)

    def get_vocab(self) -> dict[str, int]:
        return {spelling: id_ for id_, spelling in enumerate(self._spellings)}

    @cached_property
    def backend_tokenizer(self) -> Tokenizer:
        """llguidance reads the vocabulary from this, and encodes the text that a grammar forces."""
        if isinstance(self._exact.backend_tokenizer.decoder, decoders.ByteLevel):
            return self._exact.backend_tokenizer
        # With equal scores, it encodes a text in the fewest tokens.
        pieces = [(spelling, -1.0) for spelling in self._spellings]
        backend = Tokenizer(models.Unigram(pieces, unk_id=self._exact.unk_token_id or 0))
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        backend.decoder = decoders.ByteLevel()
        return backend

    @cached_property
    def _spellings(self) -> list[str]:
        if hasattr(self._exact, "rules"):
            # A tag's text depends on its neighbours, so no text grammar may match a Dart token.
            table = [b""] * len(self._exact)
        else:
            table = self._exact.grammar_bytes()
        # Each id needs a key of its own. Of two with the same bytes, the first is a byte
        # fallback that encoding never gives, so that one is withheld.
        owner = {data: id_ for id_, data in enumerate(table)}
        return byte_level_spellings(
            data if data and owner[data] == id_ else b"%b[unused %d]" % (NEVER_TEXT, id_)
            for id_, data in enumerate(table)
        )
