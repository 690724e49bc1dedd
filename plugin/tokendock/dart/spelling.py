"""Finds the tags in text as people paste it from image tools."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import cached_property

_OTHER_COMMAS = "，、､\r\n\t\u2028\u2029"
# BREAK is those tools' own separator. `<lora:name:1>` and its kin need no comma beside them.
_BREAK = re.compile(r"BREAK\b(?<!\wBREAK)")
_NETWORK = re.compile(r"(<[A-Za-z]{2,16}:[^<>,\r\n]{1,256}>)")
_BOM = "\ufeff"
_ESCAPE = re.compile(r"\\(?<!\\\\)\\*+(?=[()\[\]{}:])")
_ESCAPED_BRACKET = re.compile(_ESCAPE.pattern + ".")
NUMBER = r"-?(?:\d{1,3}(?:\.\d{0,6})?|\.\d{1,6})"
_WEIGHT = re.compile(rf":\s?{NUMBER}\s?(?=[)\]}}]$)")
_SUFFIXED = re.compile(r"[^()]++\([^():]++\)")
_OPENERS, _CLOSERS = "([{", ")]}"
_MAX_DEPTH = 8
_MAX_TAG_LENGTH = 512
_ENTRIES_AT_ONCE = 1024


def split(text: str) -> list[str]:
    """The entries of a pasted list, trimmed but otherwise as typed."""
    parts = _NETWORK.split(visible(text))
    # A `<lora:...>` may hold a separator, so a BOM, which `visible` has removed, stands in for it.
    text, networks = _BREAK.sub(",", f",{_BOM},".join(parts[::2])), iter(parts[1::2])
    for mark in _OTHER_COMMAS:
        text = text.replace(mark, ",")
    entries = filter(None, map(str.strip, text.split(",")))
    return [next(networks) if entry == _BOM else entry for entry in entries]


def spans(text: str) -> Iterator[tuple[int, int]]:
    """Where each entry of a `visible` text starts and ends."""
    end = 0
    for entry in split(text):
        start = text.index(entry, end)
        yield start, (end := start + len(entry))


def visible(text: str) -> str:
    return text.replace(_BOM, "").replace("\u200b", "")


def fold(text: str) -> str:
    """The same string for every way of spelling one tag."""
    return " ".join(unicodedata.normalize("NFKC", text).lower().replace("_", " ").split())


def unescape(text: str) -> str:
    return _ESCAPE.sub("", text) if "\\" in text else text


def escape(tag: str) -> str:
    """Image tools read bare brackets as emphasis."""
    return re.sub(r"([()\[\]])", r"\\\1", unescape(tag))


def has_weight(entry: str) -> bool:
    return _WEIGHT.search(entry) is not None


def may_have_emphasis(entry: str) -> bool:
    """False for a plain tag, and for one with a suffix such as `saber (fate)`."""
    return entry[:1] in _OPENERS or (entry[-1] in _CLOSERS and not _SUFFIXED.fullmatch(entry))


def without_emphasis(entry: str) -> str:
    """Drops brackets and weights, also the half that is left of `(a, b:1.2)` after splitting."""
    for _ in range(_MAX_DEPTH):
        if entry[:1] in _OPENERS and any(map(str.isalnum, entry)):
            entry = entry[1:].lstrip()
    for shorter in _peeled_ends(entry):
        unescaped = _ESCAPED_BRACKET.sub("", shorter)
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

    def __init__(self, tags: Mapping[str, int], aliases: Mapping[str, int] | None = None) -> None:
        self.exact = tags
        self._aliases = aliases or {}

    @cached_property
    def unusual(self) -> dict[int, str]:
        """The folded form of the few tags, such as `^_^`, that are not spelt that way."""
        return {id_: folded for tag, id_ in self.exact.items() if (folded := fold(tag)) != tag}

    @cached_property
    def _by_unusual_name(self) -> dict[str, int]:
        """Such a tag may fold to another's name, so its own comes first."""
        return {tag: id_ for tag, id_ in self.exact.items() if id_ in self.unusual}

    @cached_property
    def _by_folded(self) -> dict[str, int]:
        aliases = {fold(alias): id_ for alias, id_ in self._aliases.items()}
        unusual = {folded: id_ for id_, folded in reversed(self.unusual.items())}
        return {**aliases, **unusual, **self.exact}

    def find_name(self, name: str) -> int | None:
        """For a tag as a tag list spells it, where brackets are never emphasis."""
        return self.exact[name] if name in self.exact else self._by_folded.get(fold(name))

    def find(self, entry: str) -> int | None:
        """The least altered reading wins, so `:)`, `^_^` and `(9)` stay what they are."""
        if (id_ := self.exact.get(entry)) is not None or len(entry) > _MAX_TAG_LENGTH:
            return id_
        entry = unicodedata.normalize("NFKC", entry)
        if len(entry) > _MAX_TAG_LENGTH:
            return None
        readings = self._readings(entry) if may_have_emphasis(entry) else (entry,)
        found = (self.find_name(unescape(reading).lower()) for reading in readings)
        return next((id_ for id_ in found if id_ is not None), None)

    def find_plain(self, entries: Sequence[str]) -> Iterator[int]:
        """The tags among entries that have no emphasis and no NUL, as `find` reads them.

        Many are unescaped and folded as one text, which halves the time of a long list.
        """
        for start in range(0, len(entries), _ENTRIES_AT_ONCE):
            text = unescape("\0".join(entries[start : start + _ENTRIES_AT_ONCE])).lower()
            folded = map(self._by_folded.get, map(str.strip, fold(text).split("\0")))
            found = map(self._by_unusual_name.get, text.split("\0"), folded)
            yield from (id_ for id_ in found if id_ is not None)

    def suggestions(self, text: str) -> str:
        """A sentence that names near tags, or nothing."""
        near = get_close_matches(fold(text.replace("*", "")), self.exact, 3, 0.7)
        return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""

    @cached_property
    def _bracketed_starts(self) -> set[str]:
        """How the few tags that open with a bracket start."""
        return {fold(tag)[:2] for tag in self.exact if tag[0] in _OPENERS}

    def _readings(self, entry: str) -> Iterator[str]:
        for _ in range(_MAX_DEPTH + 1):
            if not entry or entry[0] not in _OPENERS:
                yield from _peeled_ends(entry)
                break
            if not self._bracketed_starts.isdisjoint([entry[0], fold(entry[:8])[:2]]):
                yield from _peeled_ends(entry)
            entry = entry[1:].lstrip()
        # A closer is also emphasis after a colon and digits that belong to the tag, as in `(:3)`.
        yield entry.rstrip(_CLOSERS)
