"""The memory layout that the compiler and both kernels agree on. Everything is int32.

A bitset has xgrammar's format: token `t` is bit `t % 32` of word `t // 32`.

A request's state is one row: the counters, then its planes (bitsets), then its group members.
"""

from typing import Any, NamedTuple

import numpy as np

# Counters
POSITION = 0
SECTION_TAGS = 1  # Tags of the current category since it was opened
GENERAL_TAGS = 2  # Tags generated in the general section
LENGTH = 3  # Tokens of the history that the state has seen
PROMPT_LENGTH = 4
MIN_TAGS = 5
MAX_TAGS = 6
ALLOW_PLANE = 7  # ALLOWED for a request with `allow`, else OPEN, which changes nothing
MEMBER_COUNT = 8
FINISH_AT = 9  # The length at which the position becomes FINISH
COUNTERS = 16

# Planes. After these come those of the tags that a rule file's mappings have enabled.
OPEN = 0  # Tags that are not in the history, not banned, and not closed by a group
ALLOWED = 1  # Tags that the request's `allow` matches

# A group member is `token << GROUP_BITS | group`.
GROUP_BITS = 6

# A position says what may come next. Every set of rules has these, and its own follow them.
UNMASKED = -1  # Anything, for the whole request: the mask is off
START = 0  # BOS, since no token has been seen
FINISH = 1  # EOS, whatever tokens follow
ANY_TAG = 2  # An open tag of any category, for a choice

# Columns of `Tables.limits`
MAX_COUNT = 0
ENABLED_PLANE = 1
IS_GENERAL = 2
FIRST_WORD = 3  # The span of whole chunks that holds the listed tags
END_WORD = 4
LIMIT_COLUMNS = 5

STAY = -1
UNLIMITED = 2**31 - 1
CHUNK_WORDS = 16  # A cache line


class Tables(NamedTuple):
    """numpy arrays for the CPU kernel, tensors for the Triton kernel."""

    token_class: Any
    """[token]: tokens that move the position alike share a class."""
    moves: Any
    """[position, class]: the next position, or STAY."""
    limits: Any
    """[position, LIMIT_COLUMNS]"""
    listed: Any
    """[position, word]: the tags of the category that the position is inside."""
    exits: Any
    """[position, word]: the allowed tokens that are not tags."""
    edit_starts: Any
    """[token + 1]: the token's rows of `edits`."""
    edits: Any
    """[edit, 3]: an offset in the state row, the bits to set there, and then the bits to keep."""


def word_count(tokens: int) -> int:
    """Rounded up to whole chunks."""
    return -(-tokens // (32 * CHUNK_WORDS)) * CHUNK_WORDS


def pack(flags: np.ndarray) -> np.ndarray:
    packed = np.zeros(word_count(len(flags)) * 4, np.uint8)
    packed[: -(-len(flags) // 8)] = np.packbits(flags, bitorder="little")
    return packed.view(np.int32)


def unpack(words: np.ndarray, tokens: int) -> np.ndarray:
    """One uint8 flag for each token."""
    return np.unpackbits(words.view(np.uint8), count=tokens, bitorder="little")
