"""Splits a text into added tokens, and the plain parts that a vocabulary encodes."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, groupby, pairwise
from os.path import commonprefix
from typing import NamedTuple

from tokenizers import AddedToken

from tokendock.tokenizer.rendered import MarkedChat, Markup, Segment
from tokendock.tokenizer.text_rules import Matching, TextRules

Pattern = re.Pattern[str]
_WORD_CHARACTER = re.compile(r"\w")
_TREE_DEPTH = 4


class Span(NamedTuple):
    start: int
    end: int
    token_id: int | None
    """None for plain text."""


class Part(NamedTuple):
    token_id: int | None
    """None for plain text."""
    text: str
    """Normalised."""
    source: Span
    """The span of the caller's text that it is from."""
    offset: int
    """Where it starts in that span, once that is normalised."""

    @property
    def is_first(self) -> bool:
        return self.source.start == self.offset == 0


def any_of(tokens: Iterable[str], flags: int = 0) -> Pattern:
    """Matches the longest of `tokens`, as its one group."""
    names = sorted(set(tokens))
    return re.compile(f"({_tree(names, _TREE_DEPTH)})" if names else "((?!))", flags)


def _tree(names: list[str], depth: int) -> str:
    """Spells a shared start once, since `re` would try hundreds of reserved tokens one by one."""
    if depth == 0 or len(names) == 1:
        return "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    branches = []
    for _, group in groupby(filter(None, names), key=lambda name: name[0]):
        start = commonprefix(alike := list(group))  # noqa: RUF071
        endings = [name[len(start) :] for name in alike]
        branches.append(f"{re.escape(start)}(?:{_tree(endings, depth - 1)})")
    return "|".join(branches + [""] * ("" in names))


class _Tokens:
    """Some added tokens to look for."""

    def __init__(self, names: list[str]) -> None:
        self.pattern = any_of(names)
        self._initials = "".join({name[0] for name in names})

    def may_be_in(self, text: str) -> bool:
        """Looking for a character is many times faster than running the pattern."""
        return any(map(text.__contains__, self._initials))


class Splitter:
    def __init__(self, added: Mapping[int, AddedToken], rules: TextRules) -> None:
        self._added = added
        self._ids = {token.content: token_id for token_id, token in added.items()}
        self._rules = rules
        self._longest_uncut = min(rules.max_run or 2**62, rules.max_chunk or 2**62)
        # In each pair, the second is for when special tokens stay text.
        self._early = self._tokens("early"), self._tokens("early", specials=False)
        self._late = self._tokens("late"), self._tokens("late", specials=False)
        self._any = self._tokens("early", "late"), self._tokens("early", "late", specials=False)
        self._in_chats, self._none = self._tokens("early", "late", "chat"), self._tokens()
        self._early_in_chats = self._tokens("early", "chat")
        self._markup = {name: Markup(name) for name in self._ids}
        self._has_simple_chats = not (
            rules.normalization
            or rules.chat_header_end
            or any(token.lstrip or token.rstrip or token.single_word for token in added.values())
            or any(map(self._is_name, self._ids))
        )

    def _is_name(self, token: str) -> bool:
        """ChatGLM's marker "sop" is not the one in a template's "philosophy"."""
        return token.isalpha() and self._rules.matching(token) == "chat"

    def _tokens(self, *kinds: Matching, specials: bool = True) -> _Tokens:
        names = (token.content for token in self._added.values() if specials or not token.special)
        return _Tokens([name for name in names if self._rules.matching(name) in kinds])

    def is_one_part(self, text: str, split_specials: bool) -> bool:
        """True only if the vocabulary can take `text` as it is."""
        return not (
            self._rules.normalization
            or len(text) > self._longest_uncut
            or self._any[split_specials].may_be_in(text)
        )

    def parts(self, text: str, split_specials: bool) -> Iterator[Part]:
        spans = self._spans(text, self._early[split_specials])
        return self._parts(text, spans, self._late[split_specials])

    def plain_parts(self, text: str) -> Iterator[Part]:
        """Of a text in which no added token is looked for."""
        return self._parts(text, [Span(0, len(text), None)], self._none)

    def is_whole(self, text: str) -> bool:
        """True only if `plain_parts` would give `text` as it is."""
        return len(text) <= self._longest_uncut and not self._rules.normalization

    def chat_parts(self, chat: MarkedChat) -> Iterator[Part]:
        if self._rules.normalization or self._rules.chat_header_end:
            # Every token is read before normalising, which could make one of a user's text.
            spans = self._spans(chat.markers, self._in_chats)
            if header_end := self._rules.chat_header_end:
                spans = _with_headers_apart(chat.text, spans, header_end)
            return self._parts(chat.text, spans, self._none)
        spans = self._spans(chat.markers, self._early_in_chats)
        return self._parts(chat.text, spans, self._late[False], chat.markers)

    def chat_segments(self, chat: MarkedChat) -> list[Segment] | None:
        """The same cuts as `chat_parts`, many times faster. None where that has more to do."""
        if not self._has_simple_chats:
            return None
        segments: list = self._in_chats.pattern.split(chat.markers)
        names = segments[1::2]
        has_late = "late" in map(self._rules.matching, set(names))
        if has_late and next(self._rules.cuts(chat.text), None):
            return None
        if chat.markers != chat.text:
            ends = [0, *accumulate(map(len, segments))]
            segments[::2] = map(chat.text.__getitem__, map(slice, ends[::2], ends[1::2]))
        segments[1::2] = map(self._markup.__getitem__, names)
        return segments

    def _parts(
        self, text: str, spans: Iterable[Span], late: _Tokens, markers: str | None = None
    ) -> Iterator[Part]:
        """The `late` tokens are looked for in `markers`, if a chat has them."""
        for span in spans:
            if span.token_id is not None:
                yield Part(span.token_id, "", span, 0)
                continue
            plain = self._rules.normalize(text[span.start : span.end])
            searched = plain if markers is None else markers[span.start : span.end]
            cuts = self._rules.cuts(plain) if len(plain) > self._longest_uncut else ()
            for left, right in pairwise([0, *cuts, len(plain)]):
                for start, end, token_id in self._spans(searched[left:right], late):
                    yield Part(token_id, plain[left + start : left + end], span, left + start)

    def _spans(self, text: str, tokens: _Tokens) -> Iterable[Span]:
        if not tokens.may_be_in(text):
            return [Span(0, len(text), None)] if text else []
        spans = self._matches(text, tokens.pattern)
        by_spaces = self._rules.single_word_rule == "spaces"
        return self._joined_to_neighbours(text, list(spans)) if by_spaces else spans

    def _matches(self, text: str, pattern: Pattern) -> Iterator[Span]:
        by_words, position = self._rules.single_word_rule == "words", 0
        for match in pattern.finditer(text):
            token_id = self._ids[match[0]]
            token = self._added[token_id]
            start, end = match.span()
            neighbours = text[start - 1 : start] + text[end : end + 1]
            is_word = self._is_name(match[0]) or (by_words and token.single_word)
            if is_word and _WORD_CHARACTER.search(neighbours):
                continue
            while token.lstrip and start > position and text[start - 1].isspace():
                start -= 1
            while token.rstrip and end < len(text) and text[end].isspace():
                end += 1
            if start > position:
                yield Span(position, start, None)
            yield Span(start, end, token_id)
            position = end
        if position < len(text):
            yield Span(position, len(text), None)

    def _joined_to_neighbours(self, text: str, spans: list[Span]) -> list[Span]:
        """`single_word` as transformers' Python tokenizers read it.

        A token with no space on one side becomes part of the text on that side, which is still
        encoded apart from the other side's.
        """
        kept: list[Span] = []
        has_left = False
        for place, (start, end, token_id) in enumerate(spans):
            is_word = token_id is not None and self._added[token_id].single_word
            if is_word and has_left and text[start - 1] != " ":
                kept[-1], has_left = Span(kept[-1].start, end, None), False
            elif is_word and place + 1 < len(spans) and text[end] != " ":
                spans[place + 1], has_left = Span(start, spans[place + 1].end, None), False
            else:
                kept.append(Span(start, end, token_id))
                has_left = True
        return kept


def _with_headers_apart(text: str, spans: Iterable[Span], header_end: str) -> Iterable[Span]:
    for start, end, token_id in spans:
        found = text.find(header_end, start, end) if start and token_id is None else -1
        if found >= 0:
            yield Span(start, start := found + len(header_end), None)
        yield Span(start, end, token_id)
