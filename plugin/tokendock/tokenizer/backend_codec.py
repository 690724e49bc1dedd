"""The codec of a ready `tokenizers.Tokenizer`."""

import copy
import json
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Self

from tokenizers import AddedToken, Encoding, Tokenizer

from tokendock.tokenizer.codec import Codec, Located, special, without_surrogates
from tokendock.tokenizer.rendered import Chat, MarkedChat
from tokendock.tokenizer.spelling import decoded_bytes
from tokendock.tokenizer.text_rules import TextRules


def _is_clean(chat: Chat) -> bool:
    return isinstance(chat, MarkedChat) and chat.text == chat.markers


class BackendCodec(Codec):
    """The backend finds added tokens itself, except in a chat in which a user typed one."""

    def __init__(self, backend: Tokenizer, vocab: dict[str, int] | None = None) -> None:
        """It takes `backend` over. `vocab` is its own, if the caller has already read that."""
        if vocab is not None:
            self.vocab = vocab
        backend.no_truncation()
        backend.no_padding()
        backend.encode_special_tokens = False
        self.backend = backend
        self.added = backend.get_added_tokens_decoder()
        self.size = max(self.vocab.values(), default=-1) + 1
        self.gaps = frozenset()
        self.rules = TextRules()
        decoder = backend.decoder
        self.strips_leading_space = decoder is None or decoder.decode(["▁x"]) == "x"

    @cached_property
    def vocab(self) -> dict[str, int]:
        return self.backend.get_vocab()

    @cached_property
    def tokens(self) -> list[str | None]:  # type: ignore[override]
        return [self.backend.id_to_token(token_id) for token_id in range(self.size)]

    @cached_property
    def token_bytes(self) -> list[bytes]:  # type: ignore[override]
        decoded = decoded_bytes(self.backend.decoder, [token or "" for token in self.tokens])
        return [data if token else b"" for token, data in zip(self.tokens, decoded, strict=True)]

    @cached_property
    def _splitting_backend(self) -> Tokenizer:
        # A second backend, because flipping the flag on a shared one races with other threads.
        backend = copy.deepcopy(self.backend)
        backend.encode_special_tokens = True
        return backend

    @cached_property
    def _plain_backend(self) -> Tokenizer:
        """For the parts of a chat, in which not even a marker that is not special is read."""
        if not self.bracketed:
            return self._splitting_backend
        backend = copy.deepcopy(self.backend)
        backend.add_special_tokens(list(map(special, self.bracketed)))
        backend.encode_special_tokens = True
        return backend

    @cached_property
    def _continuing_backend(self) -> Tokenizer:
        """For text after an added token, which gets no space where only the first text does."""
        first, never = (f'"prepend_scheme":{json.dumps(name)}' for name in ("first", "never"))
        if first not in (whole := self._plain_backend.to_str()):
            return self._plain_backend
        backend = Tokenizer.from_str(whole.replace(first, never))
        backend.encode_special_tokens = True
        return backend

    def _backend_for(self, split_specials: bool) -> Tokenizer:
        return self._splitting_backend if split_specials else self.backend

    def encode(self, text: str, split_specials: bool) -> list[int]:
        return self.encode_batch([text], split_specials)[0]

    def encode_batch(self, texts: Sequence[str], split_specials: bool) -> list[list[int]]:
        backend = self._backend_for(split_specials)
        texts = list(map(without_surrogates, texts))
        return [row.ids for row in backend.encode_batch_fast(texts, add_special_tokens=False)]

    def encode_chat(self, chat: Chat) -> list[int]:
        return self.encode(chat.text, False) if _is_clean(chat) else super().encode_chat(chat)

    def encode_with_offsets(self, text: str | list[str] | Chat, split_specials: bool) -> Encoding:
        if isinstance(text, Chat):
            if not _is_clean(text):
                return super().encode_with_offsets(text, split_specials)
            text, split_specials = text.text, False
        backend = self._backend_for(split_specials)
        if isinstance(text, str):
            return backend.encode(without_surrogates(text), add_special_tokens=False)
        words = list(map(without_surrogates, text))
        return backend.encode(words, is_pretokenized=True, add_special_tokens=False)

    def encode_plain(self, text: str, is_first: bool, guarded: bool) -> list[int]:
        return [token.token_id for token in self.locate_plain(text, is_first, guarded)]

    def locate_plain(self, text: str, is_first: bool, guarded: bool) -> Iterable[Located]:
        backend = self._plain_backend if is_first else self._continuing_backend
        found = backend.encode(text, add_special_tokens=False)
        for token_id, (start, end) in zip(found.ids, found.offsets, strict=True):
            name = self.added[token_id].content if token_id in self.added else None
            is_guarded = token_id in self.special_ids or name in self.bracketed
            if is_guarded and str(name) in text[start:end]:
                raise ValueError(f"This vocabulary cannot spell {name!r} as plain text.")
        words = found.word_ids
        starts = (word != previous for word, previous in zip(words, [None, *words], strict=False))
        return map(Located, found.ids, found.offsets, starts)

    def with_tokens(self, tokens: Sequence[AddedToken]) -> Self:
        backend = copy.deepcopy(self.backend)
        backend.add_tokens(list(tokens))
        return type(self)(backend)
