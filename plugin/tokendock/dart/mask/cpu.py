"""The CPU kernels. They index without bounds checks, so their callers check shapes."""

from typing import Any

import numpy as np

from tokendock.compiling import cached_kernel
from tokendock.dart.mask.layout import (
    ALLOW_PLANE,
    COUNTERS,
    ENABLED_PLANE,
    END_WORD,
    FINISH,
    FINISH_AT,
    FIRST_WORD,
    GENERAL_TAGS,
    GROUP_BITS,
    IS_GENERAL,
    LENGTH,
    MAX_COUNT,
    MAX_TAGS,
    MEMBER_COUNT,
    MIN_TAGS,
    POSITION,
    PROMPT_LENGTH,
    SECTION_TAGS,
    STAY,
    UNMASKED,
    Tables,
)
from tokendock.dart.options import MAX_GROUP_MEMBERS

_BITS = (1 << np.arange(32)).astype(np.int32)

kernel = cached_kernel(nogil=True)
# Without reference counts, which would otherwise be an atomic operation per array per call.
part = cached_kernel(_nrt=False)


@part
def _accept(tables: Tables, state: np.ndarray, token: int) -> None:
    position = state[POSITION]
    if position == UNMASKED:
        return
    state[LENGTH] += 1
    if 0 <= token < len(tables.token_class):
        move = tables.moves[position, tables.token_class[token]]
        if move != STAY:
            position = move
            state[SECTION_TAGS] = 0
        if tables.listed[position, token >> 5] >> (token & 31) & 1:
            state[SECTION_TAGS] += 1
            if state[LENGTH] > state[PROMPT_LENGTH]:
                state[GENERAL_TAGS] += tables.limits[position, IS_GENERAL]
        state[COUNTERS + (token >> 5)] &= ~(1 << (token & 31))
        for edit in range(tables.edit_starts[token], tables.edit_starts[token + 1]):
            offset = tables.edits[edit, 0]
            state[offset] = (state[offset] | tables.edits[edit, 1]) & tables.edits[edit, 2]
        if state[MEMBER_COUNT]:
            _close_groups(state, token)
    state[POSITION] = FINISH if state[LENGTH] >= state[FINISH_AT] else position


@part
def _close_groups(state: np.ndarray, token: int) -> None:
    members = state[len(state) - MAX_GROUP_MEMBERS :][: state[MEMBER_COUNT]]
    group_mask = (1 << GROUP_BITS) - 1
    hit = 0
    for at in range(len(members)):
        hit |= np.int64(members[at] >> GROUP_BITS == token) << (members[at] & group_mask)
    if hit:
        for member in members:
            if hit >> (member & group_mask) & 1:
                tag = member >> GROUP_BITS
                state[COUNTERS + (tag >> 5)] &= ~(1 << (tag & 31))


@part
def _fill(tables: Tables, state: np.ndarray, width: int, out: np.ndarray) -> None:
    """Writes the bitset of the allowed tokens."""
    position, words = state[POSITION], tables.listed.shape[1]
    limits, listed, exits = tables.limits[position], tables.listed[position], tables.exits[position]
    general = limits[IS_GENERAL]
    full = state[SECTION_TAGS] >= limits[MAX_COUNT] or (
        general and state[GENERAL_TAGS] >= state[MAX_TAGS]
    )
    open_ = state[COUNTERS:]
    enabled = state[COUNTERS + limits[ENABLED_PLANE] * words :]
    allowed = state[COUNTERS + general * state[ALLOW_PLANE] * words :]
    count = min(words, len(out))
    first = min(limits[FIRST_WORD], count)
    end = first if full else min(limits[END_WORD], count)
    # Unsigned, or numba's check for negative indices would keep the loops from vectorising.
    for word in range(np.uint64(first)):
        out[word] = exits[word]
    for word in range(np.uint64(first), np.uint64(end)):
        out[word] = listed[word] & open_[word] & enabled[word] & allowed[word] | exits[word]
    for word in range(np.uint64(end), np.uint64(count)):
        out[word] = exits[word]
    out[count:] = 0

    if general and state[GENERAL_TAGS] < state[MIN_TAGS]:
        for word in range(min(count, (width + 31) >> 5)):
            within_width = (1 << min(32, width - word * 32)) - 1
            if out[word] & ~exits[word] & within_width:
                for other in range(count):
                    out[other] &= ~exits[other]
                break


@part
def _mask_row(
    tables: Tables, state: np.ndarray, logits: np.ndarray, blocked: Any, bits: np.ndarray
) -> None:
    if state[POSITION] == UNMASKED:
        return
    _fill(tables, state, len(logits), bits)
    for at in range(len(bits)):
        word, block = bits[at], logits[32 * at : 32 * at + 32]
        if word == 0:
            block[:] = blocked
        elif word != -1:
            # With a table in place of a shift, and no branch, LLVM turns this loop into vectors.
            for bit in range(len(block)):
                logit = block[bit]
                block[bit] = logit if word & _BITS[bit] else blocked


@kernel
def advance(tables: Tables, state: np.ndarray, tokens: np.ndarray) -> None:
    for token in tokens:
        _accept(tables, state, token)


@kernel
def fill(tables: Tables, state: np.ndarray, out: np.ndarray) -> None:
    _fill(tables, state, len(out) * 32, out)


@kernel
def accept_if_set(tables: Tables, state: np.ndarray, bits: np.ndarray, token: int) -> bool:
    """`bits` is the state's bitset, before and after."""
    if not bits[token >> 5] >> (token & 31) & 1:
        return False
    _accept(tables, state, token)
    _fill(tables, state, len(bits) * 32, bits)
    return True


@kernel
def accept(tables: Tables, states: np.ndarray, tokens: np.ndarray) -> None:
    for slot in range(len(tokens)):
        if tokens[slot] >= 0:
            _accept(tables, states[slot], np.int64(tokens[slot]))


@kernel
def apply(
    tables: Tables, states: np.ndarray, logits: np.ndarray, stride: int, width: int, blocked: Any
) -> None:
    """`logits` is flat, with a row at every `stride`.

    numba has no 16-bit floats, so it holds integers of the same size, and `blocked` is -inf as one.
    """
    bits = np.empty((width + 31) >> 5, np.int32)
    for slot in range(len(states)):
        _mask_row(tables, states[slot], logits[slot * stride :][:width], blocked, bits)


@kernel
def step(
    tables: Tables,
    states: np.ndarray,
    logits: np.ndarray,
    stride: int,
    width: int,
    blocked: Any,
    slots: np.ndarray,
    depths: np.ndarray,
    drafts: np.ndarray,
    histories: np.ndarray,
    lengths: np.ndarray,
) -> None:
    """See `MaskBatch.step`."""
    bits = np.empty((width + 31) >> 5, np.int32)
    speculative = np.empty(states.shape[1], np.int32)
    for row in range(len(slots)):
        slot = slots[row]
        state = states[slot]
        if state[POSITION] == UNMASKED:
            continue
        if depths[row] == 0:
            for at in range(state[LENGTH], lengths[slot]):
                _accept(tables, state, np.int64(histories[slot, at]))
        else:
            if depths[row] == 1:
                for at in range(len(state) - MAX_GROUP_MEMBERS + state[MEMBER_COUNT]):
                    speculative[at] = state[at]
            state = speculative
            _accept(tables, state, np.int64(drafts[row]))
        _mask_row(tables, state, logits[row * stride :][:width], blocked, bits)
