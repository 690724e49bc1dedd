"""The Triton kernels: one updates the states, and one writes the logits.

A program's threads all hold the same counters. Planes change only through atomics, with a
barrier wherever the order matters.
"""

# Triton reads annotations as types of its own, so only constants have them.
# ruff: noqa: ANN001, ANN201, ANN202
# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from tokendock.dart.mask import layout
from tokendock.dart.options import MAX_GROUP_MEMBERS

POSITION = tl.constexpr(layout.POSITION)
SECTION_TAGS = tl.constexpr(layout.SECTION_TAGS)
GENERAL_TAGS = tl.constexpr(layout.GENERAL_TAGS)
LENGTH = tl.constexpr(layout.LENGTH)
PROMPT_LENGTH = tl.constexpr(layout.PROMPT_LENGTH)
MIN_TAGS = tl.constexpr(layout.MIN_TAGS)
MAX_TAGS = tl.constexpr(layout.MAX_TAGS)
ALLOW_PLANE = tl.constexpr(layout.ALLOW_PLANE)
MEMBER_COUNT = tl.constexpr(layout.MEMBER_COUNT)
FINISH_AT = tl.constexpr(layout.FINISH_AT)
COUNTERS = tl.constexpr(layout.COUNTERS)
GROUP_BITS = tl.constexpr(layout.GROUP_BITS)
GROUP_MASK = tl.constexpr((1 << layout.GROUP_BITS) - 1)
UNMASKED = tl.constexpr(layout.UNMASKED)
FINISH = tl.constexpr(layout.FINISH)
STAY = tl.constexpr(layout.STAY)
MAX_COUNT = tl.constexpr(layout.MAX_COUNT)
ENABLED_PLANE = tl.constexpr(layout.ENABLED_PLANE)
IS_GENERAL = tl.constexpr(layout.IS_GENERAL)
LIMIT_COLUMNS = tl.constexpr(layout.LIMIT_COLUMNS)
MEMBERS = tl.constexpr(MAX_GROUP_MEMBERS)

LANES = tl.constexpr(512)
BLOCK_WORDS = tl.constexpr(128)
VECTOR_BYTES = tl.constexpr(16)


@triton.jit
def _close_groups(state, members, count, token):
    hit = tl.zeros((), tl.int64)
    for first in range(0, count, LANES):
        at = first + tl.arange(0, LANES)
        member = tl.load(members + at, mask=at < count, other=-1)
        # A token is in a group at most once, so adding the bits is the same as OR-ing them.
        hit += tl.sum((member >> GROUP_BITS == token).to(tl.int64) << (member & GROUP_MASK))
    if hit != 0:
        for first in range(0, count, LANES):
            at = first + tl.arange(0, LANES)
            member = tl.load(members + at, mask=at < count, other=0)
            closes = (at < count) & ((hit >> (member & GROUP_MASK) & 1) != 0)
            tag = member >> GROUP_BITS
            word = state + COUNTERS + (tag >> 5)
            tl.atomic_and(word, (1 << (tag & 31)) ^ -1, mask=closes, sem="relaxed")


@triton.jit
def _accept(tables, state, members, token, VOCAB, CLASSES, WORDS):
    token_class, moves, limits, listed, _exits, edit_starts, edits = tables
    position = tl.load(state + POSITION)
    section_tags = tl.load(state + SECTION_TAGS)
    general_tags = tl.load(state + GENERAL_TAGS)
    length = tl.load(state + LENGTH) + 1
    if (token >= 0) & (token < VOCAB):
        tag = token.to(tl.int32)
        move = tl.load(moves + position * CLASSES + tl.load(token_class + tag))
        position = tl.where(move == STAY, position, move)
        is_listed = tl.load(listed + position * WORDS + (tag >> 5)) >> (tag & 31) & 1
        section_tags = tl.where(move == STAY, section_tags, 0) + is_listed
        general = tl.load(limits + position * LIMIT_COLUMNS + IS_GENERAL)
        general_tags += tl.where(length > tl.load(state + PROMPT_LENGTH), is_listed * general, 0)

        tl.atomic_and(state + COUNTERS + (tag >> 5), (1 << (tag & 31)) ^ -1, sem="relaxed")
        last = tl.load(edit_starts + tag + 1)
        for first in range(tl.load(edit_starts + tag), last, LANES):
            at = first + tl.arange(0, LANES)
            live = at < last
            word = state + tl.load(edits + at * 3, mask=live, other=0)
            tl.atomic_or(word, tl.load(edits + at * 3 + 1, mask=live), mask=live, sem="relaxed")
            tl.atomic_and(word, tl.load(edits + at * 3 + 2, mask=live), mask=live, sem="relaxed")
        _close_groups(state, members, tl.load(state + MEMBER_COUNT), tag)

    position = tl.where(length >= tl.load(state + FINISH_AT), FINISH, position)
    tl.debug_barrier()
    tl.store(state + POSITION, position)
    tl.store(state + SECTION_TAGS, section_tags)
    tl.store(state + GENERAL_TAGS, general_tags)
    tl.store(state + LENGTH, length)
    tl.debug_barrier()


@triton.jit
def accept(
    tables,
    states,
    tokens,
    VOCAB: tl.constexpr,
    CLASSES: tl.constexpr,
    WORDS: tl.constexpr,
    MEMBERS_AT: tl.constexpr,
):
    """One program for each slot."""
    slot = tl.program_id(0).to(tl.int64)
    state = states + slot * (MEMBERS_AT + MEMBERS)
    token = tl.load(tokens + slot)
    if (token >= 0) & (tl.load(state + POSITION) != UNMASKED):
        _accept(tables, state, state + MEMBERS_AT, token, VOCAB, CLASSES, WORDS)


@triton.jit(
    do_not_specialize=["rows"], do_not_specialize_on_alignment=["slots", "depths", "drafts"]
)
def catch_up(
    tables,
    states,
    speculative,
    slots,
    depths,
    drafts,
    histories,
    history_stride,
    lengths,
    rows,
    VOCAB: tl.constexpr,
    CLASSES: tl.constexpr,
    WORDS: tl.constexpr,
    MEMBERS_AT: tl.constexpr,
):
    """A request's first row reads its new tokens, then leaves a state for each of its drafts."""
    row = tl.program_id(0).to(tl.int64)
    slot = tl.load(slots + row).to(tl.int64)
    state = states + slot * (MEMBERS_AT + MEMBERS)
    members = state + MEMBERS_AT
    if (tl.load(depths + row) == 0) & (tl.load(state + POSITION) != UNMASKED):
        for at in range(tl.load(state + LENGTH), tl.load(lengths + slot)):
            token = tl.load(histories + slot * history_stride + at)
            _accept(tables, state, members, token, VOCAB, CLASSES, WORDS)
        row += 1
        while tl.load(depths + row, mask=row < rows, other=0) > 0:
            copy = speculative + row * MEMBERS_AT
            for first in range(0, MEMBERS_AT, 4 * LANES):
                word = first + tl.arange(0, 4 * LANES)
                # Read past the L1 cache, which may not show the atomic writes above.
                values = tl.load(state + word, mask=word < MEMBERS_AT, cache_modifier=".cg")
                tl.store(copy + word, values, mask=word < MEMBERS_AT)
            tl.debug_barrier()
            _accept(tables, copy, members, tl.load(drafts + row), VOCAB, CLASSES, WORDS)
            state = copy
            row += 1


@triton.jit
def _open_tags(planes, word, WORDS):
    listed, open_, enabled, allowed, room = planes
    live = (word >= 0) & (word < WORDS) & room
    return (
        tl.load(listed + word, mask=live, other=0)
        & tl.load(open_ + word, mask=live, other=0)
        & tl.load(enabled + word, mask=live, other=0)
        & tl.load(allowed + word, mask=live, other=0)
    )


@triton.jit
def _any_open(planes, width, WORDS):
    found = tl.zeros((), tl.int32)
    first = tl.zeros((), tl.int32)
    while (found == 0) & (first < WORDS):
        word = first + tl.arange(0, LANES)
        left = tl.maximum(width - word * 32, 0)
        within_width = tl.where(left < 32, (-1 << (left & 31)) ^ -1, -1)
        found = tl.max(((_open_tags(planes, word, WORDS) & within_width) != 0).to(tl.int32))
        first += LANES
    return found != 0


@triton.jit(do_not_specialize_on_alignment=["logits", "slots", "depths"])
def apply(
    tables,
    states,
    speculative,
    slots,
    depths,
    logits,
    stride,
    width,
    BLOCKED: tl.constexpr,
    ITEM_BYTES: tl.constexpr,
    WORDS: tl.constexpr,
    MEMBERS_AT: tl.constexpr,
):
    """One program for each row and block. Without `slots`, row `i` is slot `i`."""
    _token_class, _moves, limits, listed, exits, _edit_starts, _edits = tables
    row = tl.program_id(0).to(tl.int64)
    slot = row if slots is None else tl.load(slots + row).to(tl.int64)
    state = states + slot * (MEMBERS_AT + MEMBERS)
    if tl.load(state + POSITION) == UNMASKED:
        return
    if slots is not None:
        state = tl.where(tl.load(depths + row) > 0, speculative + row * MEMBERS_AT, state)

    position = tl.load(state + POSITION)
    limits += position * LIMIT_COLUMNS
    exits += position * WORDS
    general = tl.load(limits + IS_GENERAL)
    general_tags = tl.load(state + GENERAL_TAGS)
    room = (tl.load(state + SECTION_TAGS) < tl.load(limits + MAX_COUNT)) & (
        (general == 0) | (general_tags < tl.load(state + MAX_TAGS))
    )
    open_ = state + COUNTERS
    enabled = open_ + tl.load(limits + ENABLED_PLANE) * WORDS
    allowed = open_ + general * tl.load(state + ALLOW_PLANE) * WORDS
    planes = (listed + position * WORDS, open_, enabled, allowed, room)

    # Rows of an odd width start anywhere. Blocks start `lead` logits early, on a 16-byte
    # boundary, so that they can use the widest stores; each then straddles two words.
    start = logits + row * stride
    lead = (start.to(tl.int64) % VECTOR_BYTES // ITEM_BYTES).to(tl.int32)
    word = tl.program_id(1) * BLOCK_WORDS + tl.arange(0, BLOCK_WORDS)
    own_exits = tl.load(exits + word, mask=word < WORDS, other=0)
    prior_exits = tl.load(exits + word - 1, mask=(word > 0) & (word <= WORDS), other=0)
    may_exit = tl.full((), -1, tl.int32)
    if (general != 0) & (general_tags < tl.load(state + MIN_TAGS)):  # noqa: SIM102
        if tl.max(((own_exits | prior_exits) != 0).to(tl.int32)) != 0:
            may_exit = tl.where(_any_open(planes, width, WORDS), 0, may_exit)
    own = (_open_tags(planes, word, WORDS) | own_exits & may_exit).to(tl.uint32, bitcast=True)
    prior = (_open_tags(planes, word - 1, WORDS) | prior_exits & may_exit).to(
        tl.uint32, bitcast=True
    )
    bits = ((own.to(tl.int64) << 32 | prior.to(tl.int64)) >> (32 - lead)).to(tl.int32)

    first = tl.program_id(1) * BLOCK_WORDS * 32 - lead
    whole = (first >= 0) & (first + BLOCK_WORDS * 32 <= width)
    if whole & (tl.max((bits != 0).to(tl.int32)) == 0):
        block = tl.multiple_of(start + first, VECTOR_BYTES)
        tl.store(block + tl.arange(0, BLOCK_WORDS * 32), BLOCKED)
    elif tl.max((bits != -1).to(tl.int32)) != 0:
        bit = tl.arange(0, 32)[None, :]
        token = first + tl.arange(0, BLOCK_WORDS)[:, None] * 32 + bit
        closed = (bits[:, None] >> bit & 1) == 0
        tl.store(start + token, BLOCKED, mask=closed & (token >= 0) & (token < width))
