"""Compiles rules into tables. What the rules mean is decided here, and not in the kernels."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

import numpy as np

from tokendock.dart.categories import CategorizedTags
from tokendock.dart.mask import layout
from tokendock.dart.mask.layout import Tables, pack
from tokendock.dart.vocabulary import CONTROL_FIELDS


@dataclass(frozen=True)
class Compiled:
    tables: Tables
    planes: np.ndarray
    """[plane, word], as every request starts."""
    inside: dict[str, int]
    """Each category's position."""
    ended: int
    """The position after EOS."""
    min_width: int
    """Narrower logits would lack a token that some position depends on."""

    @property
    def words(self) -> int:
        return self.planes.shape[1]

    def category_at(self, position: int) -> str | None:
        return next((key for key, inside in self.inside.items() if inside == position), None)


class _Machine:
    """The positions, the tokens that move between them, and the tokens that leave each one."""

    def __init__(self, vocab_size: int) -> None:
        self.token_class = np.zeros(vocab_size, np.int32)
        self.exits: list[list[int]] = [[] for _ in (layout.START, layout.FINISH, layout.ANY_TAG)]
        self._moves: list[int | dict[int, int]] = [{}]

    def add_position(self, exits: Iterable[int]) -> int:
        self.exits.append(list(exits))
        return len(self.exits) - 1

    def add_move(self, tokens: int | list[int] | np.ndarray, move: int | dict[int, int]) -> None:
        """`move` is the position to reach from anywhere, or a map from position to position."""
        self.token_class[tokens] = len(self._moves)
        self._moves.append(move)

    def moves(self) -> np.ndarray:
        table = np.full((len(self.exits), len(self._moves)), layout.STAY, np.int32)
        for token_class, move in enumerate(self._moves):
            if isinstance(move, int):
                table[:, token_class] = move
            else:
                table[list(move), token_class] = list(move.values())
        table[[layout.FINISH, layout.ANY_TAG]] = layout.STAY
        return table


def compile_rules(rules: CategorizedTags) -> Compiled:
    machine, inside, ended = _build_machine(rules)
    planes, plane_of = _assign_planes(rules)
    positions, words = len(machine.exits), planes.shape[1]

    exits = np.zeros((positions, words), np.uint32)
    for position, tokens in enumerate(machine.exits):
        for token in tokens:
            exits[position, token >> 5] |= 1 << (token & 31)

    listed = np.zeros((positions, words), np.int32)
    listed[layout.ANY_TAG] = pack(rules.is_tag)
    limits = np.zeros((positions, layout.LIMIT_COLUMNS), np.int32)
    limits[layout.ANY_TAG, layout.MAX_COUNT] = layout.UNLIMITED
    for key, position in inside.items():
        most = rules.categories[key].max_count
        listed[position] = pack(rules.listed[key])
        limits[position, layout.MAX_COUNT] = layout.UNLIMITED if most is None else most
        limits[position, layout.ENABLED_PLANE] = plane_of.get(key, layout.OPEN)
        limits[position, layout.IS_GENERAL] = rules.names[key] == "general"

    for position, bits in enumerate(listed):
        if len(held := np.flatnonzero(bits) // layout.CHUNK_WORDS):
            limits[position, layout.FIRST_WORD] = held[0] * layout.CHUNK_WORDS
            limits[position, layout.END_WORD] = (held[-1] + 1) * layout.CHUNK_WORDS

    tables = Tables(
        machine.token_class,
        machine.moves(),
        limits,
        listed,
        exits.view(np.int32),
        *_compile_mappings(rules, plane_of, words),
    )
    tables = Tables(*(np.ascontiguousarray(table, np.int32) for table in tables))
    return Compiled(tables, planes, inside, ended, max(chain(*machine.exits)) + 1)


def _build_machine(rules: CategorizedTags) -> tuple[_Machine, dict[str, int], int]:
    vocabulary, categories = rules.vocabulary, rules.categories
    machine = _Machine(rules.vocab_size)
    machine.exits[layout.START] = [vocabulary.bos]
    machine.exits[layout.FINISH] = [vocabulary.eos]

    inside = {key: machine.add_position([each.eos_token_id]) for key, each in categories.items()}
    # In reverse, so that a tag that is listed in several categories opens the first.
    for key in reversed(categories):
        machine.add_move(rules.listed[key], {layout.START: inside[key]})
    for key, category in categories.items():
        successors = [str(number) for number in category.next_category]
        exits = [categories[successor].bos_token_id for successor in successors]
        after = machine.add_position(exits + [vocabulary.eos] * category.can_end)
        if (
            vocabulary.version == 2
            and key == rules.key_of("character")
            and rules.key_of("general") in successors
        ):
            after = _add_control_fields(machine, rules, after)
        machine.add_move(category.bos_token_id, inside[key])
        machine.add_move(category.eos_token_id, after)

    first = categories[str(rules.file.start_category)]
    ended = machine.add_position([vocabulary.pad])
    begun = machine.add_position([first.bos_token_id])
    if vocabulary.version == 3:
        begun = _add_control_fields(machine, rules, begun)
    machine.add_move(vocabulary.bos, begun)
    machine.add_move(vocabulary.eos, ended)
    return machine, inside, ended


def _add_control_fields(machine: _Machine, rules: CategorizedTags, done: int) -> int:
    """One position for each set of fields still missing. Returns the one where all are."""
    fields = [list(rules.vocabulary.choices(field).values()) for field in CONTROL_FIELDS]
    waiting = {0: done}
    for missing in range(1, 1 << len(fields)):
        first = (missing & -missing).bit_length() - 1
        waiting[missing] = machine.add_position(fields[first])
    for field, tokens in enumerate(fields):
        move = {position: waiting[missing & ~(1 << field)] for missing, position in waiting.items()}
        machine.add_move(tokens, move)
    return waiting[max(waiting)]


def _assign_planes(rules: CategorizedTags) -> tuple[np.ndarray, dict[str, int]]:
    """Categories that can have disabled tags get a plane. Those with no tag in common share one."""
    mapped = set(chain(*rules.file.special_mapping.values()))
    everything = pack(np.ones(rules.vocab_size, bool))
    planes = [everything, everything]
    taken = [everything, everything]
    plane_of = {}
    for key, category in rules.categories.items():
        if (category.default_mask and key not in mapped) or not rules.listed[key].any():
            continue
        tags = pack(rules.listed[key])
        index = next((i for i, bits in enumerate(taken) if not (bits & tags).any()), len(taken))
        if index == len(taken):
            planes.append(np.zeros_like(tags))
            taken.append(np.zeros_like(tags))
        taken[index] |= tags
        planes[index] |= tags * category.default_mask
        plane_of[key] = index
    return np.stack(planes), plane_of


def _compile_mappings(
    rules: CategorizedTags, plane_of: dict[str, int], words: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each token's mappings, as edits of distinct words, so that they can be made in parallel."""
    changes: dict[str, list[tuple[int, int, bool]]] = {key: [] for key in plane_of}
    for trigger, mappings in rules.file.special_mapping.items():
        for key in mappings.keys() & changes.keys():
            changes[key] += [(int(trigger), tag, True) for tag in mappings[key].allow]
            changes[key] += [(int(trigger), tag, False) for tag in mappings[key].disallow]

    columns = [np.zeros((4, 0), np.int64)]
    for key, rows in changes.items():
        table = np.array(rows, np.int64).reshape(-1, 3)
        triggers, tags, allows = table[rules.listed[key][table[:, 1]]].T
        offsets = layout.COUNTERS + plane_of[key] * words + (tags >> 5)
        bits = 1 << (tags & 31)
        columns.append(np.stack([triggers, offsets, bits * allows, bits * (1 - allows)]))
    triggers, offsets, enable, disable = np.concatenate(columns, axis=1)

    targets, edit_of = np.unique(triggers << 32 | offsets, return_inverse=True)
    edits = np.zeros((len(targets), 3), np.int64)
    edits[:, 0] = targets & 0xFFFFFFFF
    np.bitwise_or.at(edits[:, 1], edit_of, enable)
    np.bitwise_or.at(edits[:, 2], edit_of, disable)
    edits[:, 2] = ~edits[:, 2]
    starts = np.searchsorted(targets >> 32, np.arange(rules.vocab_size + 1))
    return starts, edits
