"""Turns tag patterns into sets of ids, fast enough to do it as a request is admitted.

An index from byte pairs to the tags that hold them leaves few candidates. Each is then matched
by taking every literal part at its first place, which cannot backtrack.
"""

import re
import sys
import unicodedata
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros

from tokendock.compiling import cached_kernel
from tokendock.dart import groups, spelling
from tokendock.dart.mask.layout import word_count

_STAR = ord("*")
_EDGE = 0  # Stands before and after each tag, so that anchored ends narrow the search too.
_PAIR_BUCKETS = 448
_BYTE_BUCKETS = 64
_GROUP_NAME = re.compile(r"@[A-Za-z][\w -]*")
_STARS = re.compile(r"\*{2,}")

# A request's patterns may take only so much work, or they would hold up other requests. One unit
# is the time to compare a wildcard with one tag. In those units, it takes:
_SPELLING_WORK = 10  # to look up a pattern that is spelt unlike its tag, such as Long_Hair
_ODD_WORK = 1000  # to look up one that needs a search of its own, such as ((long hair))
_NON_ASCII_WORK = 10  # to normalise each character of a pattern that is not ASCII


class Match(NamedTuple):
    bits: np.ndarray
    work: int


class PatternIndex:
    def __init__(self, spellings: spelling.Spellings, vocab_size: int) -> None:
        self._spellings = spellings
        self._vocab_size = vocab_size
        self._groups = groups.installed_groups()

    def match(self, patterns: Iterable[str]) -> np.ndarray:
        """A bitset of the tags that match any pattern."""
        return self.match_within(patterns, sys.maxsize).bits

    def match_within(self, patterns: Iterable[str], most_work: int) -> Match:
        """It stops, with the bitset unfinished, once the work is past `most_work`."""
        found = np.zeros(word_count(self._vocab_size), np.uint32)
        ids, plain, work, exact_id = [], [], 0, self._spellings.exact.get
        for pattern in groups.expand(patterns, self._groups):
            if "*" not in pattern and (id_ := exact_id(pattern)) is not None:
                ids.append(id_)
                continue
            usual = pattern
            if not pattern.isascii():
                work += _NON_ASCII_WORK * len(pattern)
                usual = unicodedata.normalize("NFKC", pattern)
            is_odd = pattern[0] == "@" or "\0" in pattern or spelling.may_have_emphasis(usual)
            work += _ODD_WORK if is_odd else _SPELLING_WORK + pattern.count("\\")
            if work > most_work:
                return Match(found.view(np.int32), work)
            if "*" in pattern:
                work += _match_wildcard(_as_bytes(pattern), *self._index, found)
            elif not is_odd:
                plain.append(pattern)
            elif (id_ := self._spellings.find(pattern)) is not None:
                ids.append(id_)
            elif _GROUP_NAME.fullmatch(pattern):
                known = ", ".join(self._groups)
                raise ValueError(f"There is no group {pattern!r:.64}. They are {known}.")
        ids += self._spellings.find_plain(plain)
        if ids:
            exact = np.array(ids, np.uint32)
            np.bitwise_or.at(found, exact >> 5, np.uint32(1) << (exact & 31))
        return Match(found.view(np.int32), work)

    @cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        tags = [b""] * self._vocab_size
        for tag, id_ in self._spellings.exact.items():
            tags[id_] = tag.encode()
        for id_, folded in self._spellings.unusual.items():
            tags[id_] = folded.encode() or tags[id_]
        text = np.frombuffer(b"".join(tags), np.uint8)
        starts = np.cumsum([0, *map(len, tags)])
        holders = np.zeros((_PAIR_BUCKETS + _BYTE_BUCKETS + 1, word_count(len(tags))), np.uint32)
        _fill_index(text, starts, holders)
        return text, starts, holders


def _as_bytes(wildcard: str) -> np.ndarray:
    if spelling.has_weight(wildcard):
        wildcard = spelling.without_emphasis(wildcard)
    folded = _STARS.sub("*", spelling.fold(spelling.unescape(wildcard)))
    return np.frombuffer(folded.encode(), np.uint8)


@njit(inline="always")
def _pair_bucket(first: int, second: int) -> int:
    return (first * 37 + second) % _PAIR_BUCKETS


@njit(inline="always")
def _byte_bucket(byte: int) -> int:
    return _PAIR_BUCKETS + (byte + (byte >> 6) * 32) % _BYTE_BUCKETS


@cached_kernel()
def _fill_index(text: np.ndarray, starts: np.ndarray, holders: np.ndarray) -> None:
    """The last row of `holders` is every tag."""
    for tag in range(len(starts) - 1):
        if starts[tag] == starts[tag + 1]:
            continue
        word, bit = tag >> 5, np.uint32(1 << (tag & 31))
        previous = _EDGE
        for at in range(starts[tag], starts[tag + 1]):
            holders[_pair_bucket(previous, text[at]), word] |= bit
            holders[_byte_bucket(text[at]), word] |= bit
            previous = text[at]
        holders[_pair_bucket(previous, _EDGE), word] |= bit
        holders[-1, word] |= bit


@cached_kernel(nogil=True)
def _match_wildcard(
    pattern: np.ndarray,
    text: np.ndarray,
    starts: np.ndarray,
    holders: np.ndarray,
    found: np.ndarray,
) -> int:
    """Returns how many tags it compared."""
    candidates = np.empty_like(found)
    for word in range(len(found)):
        candidates[word] = holders[-1, word] & ~found[word]
    previous = _EDGE
    for at in range(len(pattern) + 1):
        byte = int(pattern[at]) if at < len(pattern) else _EDGE
        if byte != _STAR and (previous != _STAR or byte != _EDGE):
            bucket = _byte_bucket(byte) if previous == _STAR else _pair_bucket(previous, byte)
            for word in range(len(found)):
                candidates[word] &= holders[bucket, word]
        previous = byte

    compared = 0
    for word in range(len(found)):
        bits = np.int64(candidates[word])
        while bits:
            bit = trailing_zeros(bits)
            bits &= bits - 1
            tag = word * 32 + bit
            compared += 1
            if _matches(pattern, text, starts[tag], starts[tag + 1]):
                found[word] |= np.uint32(1 << bit)
    return compared


@njit(inline="always")
def _matches(pattern: np.ndarray, text: np.ndarray, at: int, end: int) -> bool:
    place, after_star, retry = 0, -1, 0
    while at < end:
        if place < len(pattern) and pattern[place] == _STAR:
            place += 1
            if place == len(pattern):
                return True
            after_star, retry = place, at
        elif place < len(pattern) and pattern[place] == text[at]:
            place += 1
            at += 1
        elif after_star < 0:
            return False
        else:
            retry += 1
            place, at = after_star, retry
    while place < len(pattern) and pattern[place] == _STAR:
        place += 1
    return place == len(pattern)
