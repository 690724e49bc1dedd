"""Writes -inf where a bitset is clear.

numba does not vectorise a loop over bits, so the stores are spelt as LLVM vectors, which LLVM
lowers to whatever the processor has. Logits are addressed as integers of their own width, which
serves bfloat16 too.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from tokendock.dart.mask.layout import CHUNK_WORDS
from tokendock.vectors import broadcast, prefetch

LINE = 64
STORE_BYTES = 32  # Out of cache, 64-byte stores were a fifth slower.
PREFETCH_BYTES = 4096  # The hardware's own prefetcher stops at the end of a page.


def _lanes(builder: Any, address: Any, value: Any, count: int) -> tuple[Any, Any]:
    """A pointer to `count` items of `value`'s type, and `value` repeated as often."""
    values = broadcast(builder, value, count)
    return builder.inttoptr(address, values.type.as_pointer()), values


def _filler(size: int) -> Any:
    """Fills `size` bytes, or one item if that is more."""

    @intrinsic
    def fill(typing: Any, address: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            address, item = arguments
            pointer, values = _lanes(builder, address, item, max(1, size * 8 // value.bitwidth))
            builder.store(values, pointer, align=1)

        return types.void(types.int64, value), generate

    return fill


_fill_one, _fill_store = _filler(1), _filler(STORE_BYTES)


@intrinsic
def _blend_word(typing: Any, address: Any, value: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, value, word = arguments
        pointer, values = _lanes(builder, address, value, 32)
        keep = builder.bitcast(word, ir.VectorType(ir.IntType(1), 32))
        blended = builder.select(keep, builder.load(pointer, align=1), values)
        builder.store(blended, pointer, align=1)

    return types.void(types.int64, value, types.int32), generate


@intrinsic
def _words_other_than(typing: Any, address: Any, value: Any) -> Any:
    """One bit for each word of a chunk."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, value = arguments
        pointer, values = _lanes(builder, address, value, CHUNK_WORDS)
        differ = builder.icmp_signed("!=", builder.load(pointer, align=1), values)
        return builder.zext(builder.bitcast(differ, ir.IntType(CHUNK_WORDS)), ir.IntType(64))

    return types.int64(types.int64, types.int32), generate


@intrinsic
def _prefetch(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        prefetch(builder, arguments[0])

    return types.void(types.int64), generate


@intrinsic
def _item_bytes(typing: Any, value: Any) -> Any:
    return types.int64(value), lambda *_: ir.IntType(64)(value.bitwidth // 8)


@njit(inline="always")
def _fill_span(start: int, end: int, blocked: Any) -> None:
    """Whole lines, with unaligned stores over the two ends."""
    for offset in range(0, LINE, STORE_BYTES):
        _fill_store(start + offset, blocked)
        _fill_store(end - LINE + offset, blocked)
    for line in range(start + -start % LINE, end - LINE, LINE):
        for offset in range(0, LINE, STORE_BYTES):
            _fill_store(line + offset, blocked)


@njit(inline="always")
def write_masked(address: int, width: int, blocked: Any, words: np.ndarray) -> None:
    """`words` covers `width`. Deciding per chunk keeps the branches predictable."""
    item, bits = _item_bytes(blocked), words.ctypes.data
    chunked, end = width // (32 * CHUNK_WORDS) * CHUNK_WORDS, 0
    while end < chunked:
        first = end
        while end < chunked and not _words_other_than(bits + 4 * end, 0):
            end += CHUNK_WORDS
        if end > first:
            _fill_span(address + first * 32 * item, address + end * 32 * item, blocked)
            continue

        end += CHUNK_WORDS
        pending = _words_other_than(bits + 4 * first, -1)
        if pending == (1 << CHUNK_WORDS) - 1:
            for word in range(first, end):
                for offset in range(0, 32 * item, LINE):
                    _prefetch(address + word * 32 * item + PREFETCH_BYTES + offset)
                _blend_word(address + word * 32 * item, blocked, words[np.uint64(word)])
            continue
        while pending:
            word = first + trailing_zeros(pending)
            pending &= pending - 1
            closed = ~np.int64(words[np.uint64(word)]) & 0xFFFFFFFF
            if closed & (closed - 1):
                _blend_word(address + word * 32 * item, blocked, words[np.uint64(word)])
            else:  # A lone used tag. A blend would wait for two or three lines of memory.
                _fill_one(address + (word * 32 + trailing_zeros(closed)) * item, blocked)

    for word in range(chunked, width // 32):
        if words[word] != -1:
            _blend_word(address + word * 32 * item, blocked, words[word])
    for token in range(width // 32 * 32, width):
        if not words[token >> 5] >> (token & 31) & 1:
            _fill_one(address + token * item, blocked)
