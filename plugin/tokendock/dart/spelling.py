"""Finds the tags in text as people paste it from image tools."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from functools import cached_property

# `<lora:name:1>` and its kin need no comma beside them. BREAK is those tools' own separator.
_BETWEEN = re.compile(r"[,，、､\r\n\t\u2028\u2029]|\bBREAK\b|(<[A-Za-z]{2,16}:[^<>,\r\n]{1,256}>)")
_ESCAPE = re.compile(r"\\+([()\[\]{}])")
_WEIGHT = re.compile(r":\s?-?(?:\d{1,3}(?:\.\d{0,6})?|\.\d{1,6})\s?(?=[)\]}]$)")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b"))
_OPENERS, _CLOSERS = "([{", ")]}"
_MAX_DEPTH = 8
_MAX_TAG_LENGTH = 512


def split(text: str) -> list[str]:
    """The entries of a pasted list, trimmed but otherwise as typed."""
    entries = (entry.strip() for entry in _BETWEEN.split(text.translate(_INVISIBLE)) if entry)
    return [entry for entry in entries if entry]


def fold(text: str) -> str:
    """The same string for every way of spelling one tag."""
    return " ".join(unicodedata.normalize("NFKC", text).lower().replace("_", " ").split())


def unescape(text: str) -> str:
    return _ESCAPE.sub(r"\1", text)


def escape(tag: str) -> str:
    """Image tools read bare brackets as emphasis."""
    return re.sub(r"([()\[\]])", r"\\\1", unescape(tag))


def has_weight(entry: str) -> bool:
    return _WEIGHT.search(entry) is not None


def without_emphasis(entry: str) -> str:
    """Drops brackets and weights, also the half that is left of `(a, b:1.2)` after splitting."""
    for _ in range(_MAX_DEPTH):
        if entry[:1] in _OPENERS and any(map(str.isalnum, entry)):
            entry = entry[1:].lstrip()
    for shorter in _peeled_ends(entry):
        unescaped = _ESCAPE.sub("", shorter)
        if sum(map(unescaped.count, _CLOSERS)) <= sum(map(unescaped.count, _OPENERS)):
            return shorter if any(map(str.isalnum, shorter)) else entry
    return entry


def _peeled_ends(entry: str) -> Iterator[str]:
    """The entry, then with one more closing bracket or weight taken off each time."""
    yield entry
    for _ in range(_MAX_DEPTH):
        if not entry or entry[-1] not in _CLOSERS or entry[-2:-1] == "\\":
            return
        yield (entry := _WEIGHT.sub("", entry)[:-1].rstrip())


class Spellings:
    """Looks up tags, never control tokens."""

    def __init__(self, tags: Mapping[str, int]) -> None:
        self.exact = tags

    @cached_property
    def unusual(self) -> dict[int, str]:
        """The folded form of the few tags, such as `^_^`, that are not spelt that way."""
        return {id_: folded for tag, id_ in self.exact.items() if (folded := fold(tag)) != tag}

    @cached_property
    def _by_folded(self) -> dict[str, int]:
        return {folded: id_ for id_, folded in reversed(self.unusual.items())}

    def find_name(self, name: str) -> int | None:
        """For a tag as a tag list spells it, where brackets are never emphasis."""
        if (id_ := self.exact.get(name)) is None:
            id_ = self.exact.get(folded := fold(name), self._by_folded.get(folded))
        return id_

    def find(self, entry: str) -> int | None:
        """The least altered reading wins, so `:)`, `^_^` and `(9)` stay what they are."""
        if (id_ := self.exact.get(entry)) is not None or len(entry) > _MAX_TAG_LENGTH:
            return id_
        for reading in _readings(unicodedata.normalize("NFKC", entry)):
            if (id_ := self.find_name(unescape(reading).lower())) is not None:
                return id_
        return None


def _readings(entry: str) -> Iterator[str]:
    for _ in range(_MAX_DEPTH + 1):
        yield from _peeled_ends(entry)
        if not entry or entry[0] not in _OPENERS:
            break
        entry = entry[1:].lstrip()
    # A closer is also emphasis after a colon and digits that belong to the tag, as in `(:3)`.
    yield entry.rstrip(_CLOSERS)
