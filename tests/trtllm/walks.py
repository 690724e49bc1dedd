"""Reads the masks of both grammar engines."""

import numpy as np
import xgrammar


def set_bits(words):
    return np.flatnonzero(np.unpackbits(np.frombuffer(words, np.uint8), bitorder="little")).tolist()


def xgrammar_allowed(matcher, width):
    bitmask = xgrammar.allocate_token_bitmask(1, width)
    matcher.fill_next_token_bitmask(bitmask)
    return [id_ for id_ in set_bits(bitmask.numpy().tobytes()) if id_ < width]


def llguidance_allowed(matcher):
    return set_bits(matcher.compute_bitmask())
