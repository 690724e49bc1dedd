"""The rules as an xgrammar grammar, for servers that take no logits processor.

A grammar has no memory. It enforces what is settled when the prompt ends: the order of the
sections, which tags are open in each, and how many each may hold.
"""

from collections.abc import Sequence

import numpy as np

from tokendock.dart.mask import layout
from tokendock.dart.options import DartOptions
from tokendock.dart.rules import DartRules


def export_grammar(
    rules: DartRules,
    prompt_ids: Sequence[int],
    options: DartOptions | None = None,
) -> str:
    """EBNF for what may follow the prompt. It names tokens with xgrammar's `Token(...)`.

    Args:
        rules: `tokenizer.rules`.
        prompt_ids: The prompt that the grammar will be sent with.
        options: The request's bans, groups and bounds.
    """
    return _Writer(rules, rules.states.after(prompt_ids, options)).grammar()


class _Writer:
    """Writes one rule for each position of the mask that the prompt can lead to."""

    def __init__(self, rules: DartRules, state: np.ndarray) -> None:
        self._rules, self._state = rules, state
        self._compiled = rules.compiled
        self._definitions: dict[str, str] = {}
        self._reached: list[int] = []

    def grammar(self) -> str:
        position, tags_so_far = self._state[[layout.POSITION, layout.SECTION_TAGS]].tolist()
        self._definitions["root"] = self._continuation(position, tags_so_far)
        for position in self._reached:  # `_continuation` adds to this list.
            self._definitions[f"position_{position}"] = self._continuation(position, 0)
        return "".join(f"{name} ::= {body}\n" for name, body in self._definitions.items())

    def _continuation(self, position: int, tags_so_far: int) -> str:
        if position == self._compiled.ended:
            return '""'
        return f"{self._tags(position, tags_so_far)}({self._exits(position)})"

    def _tags(self, position: int, tags_so_far: int) -> str:
        tags = self._open_tags(position)
        limits = self._compiled.tables.limits[position].tolist()
        fewest, most = 0, limits[layout.MAX_COUNT] - tags_so_far
        if limits[layout.IS_GENERAL]:
            fewest, max_tags = self._state[[layout.MIN_TAGS, layout.MAX_TAGS]].tolist()
            most = min(most, max_tags)
        if most <= 0 or not tags:
            return ""
        name = f"tag_{position}"
        self._definitions[name] = self._any_of(tags)
        bounded = most < layout.UNLIMITED - tags_so_far
        return f"{name}{{{min(fewest, most, len(tags))},{most if bounded else ''}}} "

    def _open_tags(self, position: int) -> list[int]:
        state = self._state.copy()
        state[[layout.POSITION, layout.SECTION_TAGS]] = position, 0
        listed = self._flags(self._compiled.tables.listed[position])
        return np.flatnonzero(self._rules.states.allowed(state) & listed).tolist()

    def _exits(self, position: int) -> str:
        tables = self._compiled.tables
        choices = []
        for token in np.flatnonzero(self._flags(tables.exits[position])).tolist():
            target = int(tables.moves[position, tables.token_class[token]])
            if target == self._compiled.ended:
                choices.append('""')  # The server adds EOS where a grammar ends.
                continue
            choices.append(f"{self._any_of([token])} position_{target}")
            if target not in self._reached:
                self._reached.append(target)
        return " | ".join(choices)

    def _any_of(self, ids: Sequence[int]) -> str:
        return f"Token({', '.join(map(str, ids))})"

    def _flags(self, words: np.ndarray) -> np.ndarray:
        return layout.unpack(words, self._rules.vocab_size)
