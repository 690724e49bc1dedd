"""Writes -inf where a bitset is clear, 32 logits to an instruction group.

numba does not vectorise a loop over bits, so the two stores are spelt as LLVM vectors, which
LLVM lowers to whatever the processor has. Logits are addressed as integers of their own width,
which serves bfloat16 too.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from tokendock.dart.mask.layout import CHUNK_WORDS


def _lanes(builder: Any, address: Any, index: Any, value: Any, count: int) -> tuple[Any, Any]:
    """A pointer to `count` logits from `index` on, and `value` repeated as often."""
    vector = ir.VectorType(value.type, count)
    first = builder.gep(builder.inttoptr(address, value.type.as_pointer()), [index])
    one = builder.insert_element(ir.Constant(vector, None), value, ir.IntType(32)(0))
    repeat = ir.Constant(ir.VectorType(ir.IntType(32), count), None)
    return builder.bitcast(first, vector.as_pointer()), builder.shuffle_vector(one, one, repeat)


def _filler(count: int) -> Any:
    @intrinsic
    def fill(typing: Any, address: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            address, index, value = arguments
            pointer, values = _lanes(builder, address, index, value, count)
            builder.store(values, pointer, align=1)

        return types.void(types.int64, types.int64, value), generate

    return fill


_fill_one, _fill_word = _filler(1), _filler(32)


@intrinsic
def _blend_word(typing: Any, address: Any, index: Any, value: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, index, value, word = arguments
        pointer, values = _lanes(builder, address, index, value, 32)
        keep = builder.bitcast(word, ir.VectorType(ir.IntType(1), 32))
        builder.store(
            builder.select(keep, builder.load(pointer, align=1), values), pointer, align=1
        )

    return types.void(types.int64, types.int64, value, types.int32), generate


@njit(inline="always")
def write_masked(address: int, width: int, blocked: Any, words: np.ndarray) -> None:
    """`words` covers `width`. Deciding per chunk keeps the branches predictable."""
    chunks = width // (32 * CHUNK_WORDS)
    for chunk in range(chunks):
        first = chunk * CHUNK_WORDS
        every, some = np.int32(-1), np.int32(0)
        for word in range(CHUNK_WORDS):
            bits = words[np.uint64(first + word)]
            every, some = np.int32(every & bits), np.int32(some | bits)
        if some == 0:
            for word in range(first, first + CHUNK_WORDS):
                _fill_word(address, word * 32, blocked)
        elif every != -1:
            for word in range(first, first + CHUNK_WORDS):
                _blend_word(address, word * 32, blocked, words[np.uint64(word)])
    for word in range(chunks * CHUNK_WORDS, width // 32):
        _blend_word(address, word * 32, blocked, words[word])
    for token in range(width // 32 * 32, width):
        if not words[token >> 5] >> (token & 31) & 1:
            _fill_one(address, token, blocked)
