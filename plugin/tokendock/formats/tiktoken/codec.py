"""The codec of a tiktoken encoding."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Self

import fastokens
import numpy as np
import tiktoken
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers

from tokendock.errors import LoadError
from tokendock.formats.tiktoken.accelerator import MISREAD, exact_fastokens
from tokendock.tokenizer.codec import Codec, Located
from tokendock.tokenizer.merges import merges_by_rank
from tokendock.tokenizer.spelling import byte_level_bytes, byte_level_spellings
from tokendock.tokenizer.text_rules import TextRules

# fastokens is several times faster than tiktoken, but takes as long to build as tiktoken takes
# to encode megabytes. A script that encodes a few prompts should not wait for it.
CHARACTERS_BEFORE_FASTOKENS = 2**14


def oniguruma_pattern(pattern: str) -> Regex:
    """Oniguruma reads `{1,3}+` as a repeat of a repeat, and tiktoken reads it as possessive."""
    return Regex(re.sub(r"(\{\d+,\d*\})\+", r"\1", pattern))


class RankCodec(Codec):
    def __init__(
        self, encoding: tiktoken.Encoding, added: dict[int, AddedToken], rules: TextRules
    ) -> None:
        """No token of `added` may have the id of a rank."""
        self._encoding = encoding
        self._characters_encoded = 0
        super().__init__(added, self.ranks.values(), rules)
        self._check_spellings()

    def with_tokens(self, tokens: Sequence[AddedToken]) -> Self:
        twin = super().with_tokens(tokens)
        twin._check_spellings()
        return twin

    def _check_spellings(self) -> None:
        """One string cannot name two tokens, as "é" would: it also spells the byte 0xE9."""
        for token_id, token in self.added.items():
            data = byte_level_bytes(token.content)
            spells_a_rank = data in self.ranks and byte_level_spellings([data]) == [token.content]
            if spells_a_rank and (self.ranks[data], data) != (token_id, token.content.encode()):
                spelled = f"is how the rank {self.ranks[data]} is spelled"
                raise LoadError(f"The added token {token.content!r} {spelled}.")

    @property
    def ranks(self) -> dict[bytes, int]:
        return self._encoding._mergeable_ranks

    @property
    def pattern(self) -> str:
        return self._encoding._pat_str

    @cached_property
    def token_bytes(self) -> list[bytes]:  # type: ignore[override]
        table = [b""] * self.size
        for token_id, token in self.added.items():
            table[token_id] = token.content.encode()
        for token, rank in self.ranks.items():
            table[rank] = token
        return table

    @cached_property
    def tokens(self) -> list[str | None]:  # type: ignore[override]
        tokens: list[Any] = byte_level_spellings(self.token_bytes)
        for token_id, token in self.added.items():
            tokens[token_id] = token.content
        return tokens

    @cached_property
    def _words(self) -> pre_tokenizers.Split:
        return pre_tokenizers.Split(oniguruma_pattern(self.pattern), "removed", invert=True)

    @cached_property
    def backend(self) -> Tokenizer:
        ranks = {str(self.tokens[rank]): rank for rank in self.ranks.values()}
        # Added tokens are in the model's vocabulary too, or `tokenizers` would renumber them.
        backend = Tokenizer(models.BPE(self.vocab, merges_by_rank(ranks), ignore_merges=True))
        backend.normalizer = self.rules.backend_normalizer()
        to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        backend.pre_tokenizer = pre_tokenizers.Sequence([self._words, to_bytes])
        backend.decoder = decoders.ByteLevel()
        backend.add_tokens(list(self.added.values()))
        return backend

    @cached_property
    def _fastokens(self) -> fastokens.Tokenizer | None:
        return exact_fastokens(self._encoding)

    def warm_up(self) -> None:
        self._accelerator(CHARACTERS_BEFORE_FASTOKENS)

    def _accelerator(self, characters: int) -> fastokens.Tokenizer | None:
        self._characters_encoded += characters
        return self._fastokens if self._characters_encoded >= CHARACTERS_BEFORE_FASTOKENS else None

    def encode_plain(self, text: str, is_first: bool, guarded: bool) -> list[int]:
        if MISREAD not in text and (accelerator := self._accelerator(len(text))):
            return accelerator.encode_ordinary(text).ids
        # Where its regex engine gives up, `encode` raises an error and `encode_ordinary` panics.
        return self._encoding.encode(text, disallowed_special=())

    def encode_plain_batch(
        self, texts: list[str], is_first: bool, guarded: bool
    ) -> list[list[int]]:
        joined = "".join(texts)
        if MISREAD in joined or not (accelerator := self._accelerator(len(joined))):
            return super().encode_plain_batch(texts, is_first, guarded)
        return [row.ids for row in accelerator.encode_batch(texts)]

    def locate_plain(self, text: str, is_first: bool, guarded: bool) -> Iterator[Located]:
        data = text.encode()
        opens_character = np.frombuffer(data, np.uint8) & 0xC0 != 0x80
        character_of = (opens_character.cumsum() - 1).tolist()
        word_starts = {start for _, (start, _) in self._words.pre_tokenize_str(text)}
        end = 0
        for token_id in self.encode_plain(text, is_first, guarded):
            start = data.index(token := self.token_bytes[token_id], end)  # A pattern may skip text.
            end = start + len(token)
            starts_word = character_of[start] in word_starts and bool(opens_character[start])
            yield Located(token_id, (character_of[start], character_of[end - 1] + 1), starts_word)
