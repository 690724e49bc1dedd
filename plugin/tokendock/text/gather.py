"""Joins the bytes of a long sequence of ids. numba is slow to import, so this loads late."""

import numba
import numpy as np
from numba import uint64

STRIDE = 16
"""`blob` must have this many spare bytes at its end."""


@numba.njit(cache=True, nogil=True)
def gather(ids: np.ndarray, starts: np.ndarray, blob: np.ndarray) -> np.ndarray:
    """Token `i` is `blob[starts[i]:starts[i + 1]]`. Ids past the table give nothing."""
    # Unsigned indices spare numba's check for negative ones.
    count = uint64(len(starts) - 1)
    total = uint64(0)
    for token_id in ids:
        if token_id < count:
            total += uint64(starts[token_id + 1] - starts[token_id])
    joined = np.empty(total + uint64(STRIDE), np.uint8)
    end = uint64(0)
    for token_id in ids:
        if token_id < count:
            start = uint64(starts[token_id])
            length = uint64(starts[token_id + 1]) - start
            # Copying too much beats branching on the length. The next token overwrites it.
            for offset in range(STRIDE):
                joined[end + uint64(offset)] = blob[start + uint64(offset)]
            for offset in range(uint64(STRIDE), length):
                joined[end + offset] = blob[start + offset]
            end += length
    return joined[:total]
