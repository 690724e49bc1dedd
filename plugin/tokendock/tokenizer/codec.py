"""A vocabulary and the way to encode with it."""

import copy
import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import chain
from typing import Any, NamedTuple, Self

from tokenizers import AddedToken, Encoding, Tokenizer

from tokendock.tokenizer.rendered import Chat, EncodedChat, MarkedChat, Segment, SegmentedChat
from tokendock.tokenizer.splitting import Part, Span, Splitter
from tokendock.tokenizer.text_rules import TextRules


class Located(NamedTuple):
    token_id: int
    offsets: tuple[int, int]
    starts_word: bool


def without_cached_properties(instance: object) -> dict[str, Any]:
    """The attributes of `instance` that it cannot work out again."""
    cls = type(instance)
    return {
        name: value
        for name, value in vars(instance).items()
        if not isinstance(getattr(cls, name, None), cached_property)
    }


def without_surrogates(text: str) -> str:
    """JSON can carry half a surrogate pair, which no native library takes. It becomes U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def special(name: str) -> AddedToken:
    return AddedToken(name, special=True, normalized=False)


class Codec:
    """Never changes once built, so threads and copies of a tokenizer can share it.

    It cuts out added tokens, and a subclass encodes the plain text between them. BOS, EOS,
    truncation and padding belong to the tokenizer.
    """

    backend: Tokenizer
    tokens: list[str | None]
    """The string of each id."""
    token_bytes: list[bytes]
    """What each id decodes to in the middle of a text."""
    strips_leading_space = False
    literal_spaces: frozenset[int] = frozenset()
    """Ids whose space stays even at the start of a text."""

    def __init__(
        self, added: dict[int, AddedToken], taken: Iterable[int], rules: TextRules
    ) -> None:
        """`taken` are the ids of the plain vocabulary. An added token replaces one of them."""
        known = {*taken, *added}
        self.size = max(known) + 1
        """The highest id, plus one."""
        self.gaps = frozenset(range(self.size)) - known if len(known) < self.size else frozenset()
        """Ids that the model's files leave unnamed, and that a placeholder fills."""
        placeholders = {gap: special(f"<|unused_{gap}|>") for gap in self.gaps}
        self.added = dict(sorted((added | placeholders).items()))
        self.rules = rules

    def encode_plain(self, text: str, is_first: bool, guarded: bool) -> list[int]:
        """Encodes text that has no added tokens.

        `is_first` is false after one. With `guarded`, no text may give the id of a special or
        a `bracketed` token.
        """
        raise NotImplementedError

    def encode_plain_batch(
        self, texts: list[str], is_first: bool, guarded: bool
    ) -> list[list[int]]:
        return [self.encode_plain(text, is_first, guarded) for text in texts]

    def locate_plain(self, text: str, is_first: bool, guarded: bool) -> Iterable[Located]:
        raise NotImplementedError

    def warm_up(self) -> None:
        """Builds now what the first texts would otherwise wait for."""

    @cached_property
    def vocab(self) -> dict[str, int]:
        return {token: token_id for token_id, token in enumerate(self.tokens) if token is not None}

    @cached_property
    def added_vocab(self) -> dict[str, int]:
        return {token.content: token_id for token_id, token in sorted(self.added.items())}

    @cached_property
    def named(self) -> dict[int, AddedToken]:
        """The added tokens, without the placeholders."""
        return {i: token for i, token in self.added.items() if i not in self.gaps}

    @cached_property
    def special_ids(self) -> frozenset[int]:
        return frozenset(token_id for token_id, token in self.added.items() if token.special)

    @cached_property
    def bracketed(self) -> dict[str, int]:
        """The added tokens that are not special, and yet look like markers, as `<think>` does."""
        plain = ((token.content, i) for i, token in self.named.items() if not token.special)
        return {name: i for name, i in plain if name[0] + name[-1] in ("<>", "[]")}

    @cached_property
    def text_bytes(self) -> list[bytes]:
        """`token_bytes`, with none for the special tokens."""
        return [b"" if i in self.special_ids else data for i, data in enumerate(self.token_bytes)]

    @cached_property
    def _splitter(self) -> Splitter:
        return Splitter(self.named, self.rules)

    def token_id(self, token: str) -> int | None:
        return self.added_vocab[token] if token in self.added_vocab else self.vocab.get(token)

    def encode(self, text: str, split_specials: bool) -> list[int]:
        text = without_surrogates(text)
        if self._splitter.is_one_part(text, split_specials):
            return self.encode_plain(text, True, split_specials)
        return self._ids(self._splitter.parts(text, split_specials), split_specials)

    def encode_batch(self, texts: Sequence[str], split_specials: bool) -> list[list[int]]:
        texts = list(map(without_surrogates, texts))
        is_plain = [self._splitter.is_one_part(text, split_specials) for text in texts]
        plain = [text for text, flag in zip(texts, is_plain, strict=True) if flag]
        rows = iter(self.encode_plain_batch(plain, True, split_specials) if plain else ())
        return [
            next(rows) if flag else self.encode(text, split_specials)
            for text, flag in zip(texts, is_plain, strict=True)
        ]

    def encode_chat(self, chat: Chat) -> list[int]:
        if isinstance(chat, EncodedChat):
            return chat.ids
        if isinstance(chat, SegmentedChat):
            return self._encode_segments(chat.segments)
        chat = MarkedChat(*map(without_surrogates, chat))
        if segments := self._splitter.chat_segments(chat):
            return self._encode_segments(segments)
        return self._ids(self._splitter.chat_parts(chat), True)

    def _encode_segments(self, segments: list[Segment]) -> list[int]:
        """Most of a long chat's segments are repeats, so each is encoded once, in one batch."""
        ids: dict[Segment, list[int]] = {"": []}
        whole = []
        for segment in dict.fromkeys(segments):
            if not isinstance(segment, str):
                token_id = self.added_vocab.get(segment.text)
                ids[segment] = self.encode(segment.text, False) if token_id is None else [token_id]
            elif not self._splitter.is_whole(segment):
                ids[segment] = self._encode_segment(segment, is_first=False)
            elif segment:
                whole.append(segment)
        rows = self.encode_plain_batch(list(map(without_surrogates, whole)), False, True)
        ids.update(zip(whole, rows, strict=True))
        rows = list(map(ids.__getitem__, segments))
        if segments and isinstance(segments[0], str):
            rows[0] = self._encode_segment(segments[0], is_first=True)
        return list(chain.from_iterable(rows))

    def _encode_segment(self, text: str, is_first: bool) -> list[int]:
        parts = self._splitter.plain_parts(without_surrogates(text))
        rows = (self.encode_plain(part.text, is_first and part.is_first, True) for part in parts)
        return list(chain.from_iterable(rows))

    def _ids(self, parts: Iterable[Part], guarded: bool) -> list[int]:
        ids: list[int] = []
        for part in parts:
            if part.token_id is None:
                ids += self.encode_plain(part.text, part.is_first, guarded)
            else:
                ids.append(part.token_id)
        return ids

    def encode_with_offsets(self, text: str | list[str] | Chat, split_specials: bool) -> Encoding:
        """Encodes a text, a list of words or a chat."""
        has_words = isinstance(text, list)
        tokens, words, word = [], [], -1
        for place, each in enumerate(text if isinstance(text, list) else [text]):
            for token in self._locate(each, split_specials):
                word = place if has_words else word + token.starts_word
                tokens.append(token)
                words.append(word)
        state = {
            "ids": [token.token_id for token in tokens],
            "tokens": [self.tokens[token.token_id] for token in tokens],
            "offsets": [token.offsets for token in tokens],
            "words": words,
            "type_ids": [0] * len(tokens),
            "special_tokens_mask": [0] * len(tokens),
            "attention_mask": [1] * len(tokens),
            "overflowing": [],
            "sequence_ranges": {},
        }
        encoding = Encoding()
        encoding.__setstate__(json.dumps(state).encode())  # It has no other constructor.
        return encoding

    def _locate(self, given: str | Chat, split_specials: bool) -> Iterator[Located]:
        if isinstance(given, str):
            text = without_surrogates(given)
            parts = self._splitter.parts(text, split_specials)
            return self._locate_parts(text, parts, split_specials)
        if isinstance(given, MarkedChat):
            chat = MarkedChat(*map(without_surrogates, given))
            return self._locate_parts(chat.text, self._splitter.chat_parts(chat), True)
        if isinstance(given, SegmentedChat):
            return self._locate_segments(given.segments)
        return (Located(token_id, (0, 0), True) for token_id in given.ids)

    def _locate_segments(self, segments: list[Segment]) -> Iterator[Located]:
        position = 0
        for segment in segments:
            is_plain = isinstance(segment, str)
            text = without_surrogates(segment if isinstance(segment, str) else segment.text)
            splitter = self._splitter
            parts = splitter.plain_parts(text) if is_plain else splitter.parts(text, False)
            for token_id, (start, end), starts_word in self._locate_parts(text, parts, is_plain):
                yield Located(token_id, (position + start, position + end), starts_word)
            position += len(text)

    def _locate_parts(self, text: str, parts: Iterable[Part], guarded: bool) -> Iterator[Located]:
        @cache
        def sources(span: Span) -> list[tuple[int, int]] | None:
            original = text[span.start : span.end]
            is_changed = self.rules.normalize(original) != original
            return self.rules.sources(original) if is_changed else None

        def in_text(part: Part, left: int, right: int) -> tuple[int, int]:
            left, right = part.offset + left, part.offset + right
            if found := sources(part.source):
                last = len(found) - 1
                left, right = found[min(left, last)][0], found[min(max(right - 1, left), last)][1]
            return part.source.start + left, part.source.start + right

        for part in parts:
            if part.source.token_id is not None:
                yield Located(part.source.token_id, (part.source.start, part.source.end), True)
            elif part.token_id is not None:
                yield Located(part.token_id, in_text(part, 0, len(part.text)), True)
            else:
                tokens = self.locate_plain(part.text, part.is_first, guarded)
                for place, (token_id, offsets, starts_word) in enumerate(tokens):
                    yield Located(token_id, in_text(part, *offsets), starts_word or place == 0)

    def with_tokens(self, tokens: Sequence[AddedToken]) -> Self:
        """A codec that also has `tokens`."""
        twin = copy.copy(self)  # Copying leaves the cached properties behind.
        twin.added = dict(self.added)
        for token in {token.content: token for token in tokens}.values():
            token_id = self.token_id(token.content)
            if token_id is None:
                token_id, twin.size = twin.size, twin.size + 1
            twin.added[token_id] = token
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return without_cached_properties(self)
