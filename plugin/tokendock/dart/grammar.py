"""The rules as an xgrammar grammar, for servers that take no logits processor.

A grammar has no memory. It enforces what is settled when the prompt ends: the order of the
sections, which tags are open in each, and how many each may hold.
"""

from collections.abc import Sequence

import numpy as np

from tokendock.dart.mask import layout
from tokendock.dart.options import DartOptions
from tokendock.dart.rules import DartRules

# A code point past the end of Unicode, then a control character. A grammar can ask for these,
# but no text holds them.
_MARK = b"\xf7\xbf\xbf\xbf\x1f"
_MARK_EBNF = r'"\U001FFFFF\u001F"'
_FIRST_LETTER = 0x10000


def id_spellings(vocab_size: int) -> list[bytes]:
    """A stand-in for the bytes of each id: the mark, and a letter of its own.

    This lets a grammar name ids where xgrammar has no `Token(...)`. The tags' own text would not
    do: `sun` and `flower` would pass for `sunflower`, and compiling would take many minutes.
    """
    return [_MARK + chr(_FIRST_LETTER + id_).encode() for id_ in range(vocab_size)]


def export_grammar(
    rules: DartRules,
    prompt_ids: Sequence[int],
    options: DartOptions | None = None,
    *,
    spelt: bool = False,
) -> str:
    """EBNF for what may follow the prompt. It names tokens with xgrammar's `Token(...)`.

    Args:
        rules: `tokenizer.rules`.
        prompt_ids: The prompt that the grammar will be sent with.
        options: The request's bans, groups and bounds.
        spelt: Names tokens by `id_spellings` instead, for a server whose vocabulary is those.
    """
    return _Writer(rules, rules.states.after(prompt_ids, options), spelt).grammar()


class _Writer:
    """Writes one rule for each position of the mask that the prompt can lead to."""

    def __init__(self, rules: DartRules, state: np.ndarray, spelt: bool) -> None:
        self._rules, self._state, self._spelt = rules, state, spelt
        self._compiled = rules.compiled
        self._definitions: dict[str, str] = {}
        self._reached: list[int] = []

    def grammar(self) -> str:
        position, tags_so_far = self._state[[layout.POSITION, layout.SECTION_TAGS]].tolist()
        self._definitions["root"] = self._continuation(position, tags_so_far)
        for position in self._reached:  # It grows as we go.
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
        if not self._spelt:
            return f"Token({', '.join(map(str, ids))})"
        letters = np.add(ids, _FIRST_LETTER)
        runs = np.split(letters, np.flatnonzero(np.diff(letters) > 1) + 1)
        ranges = "".join(rf"\U{run[0]:08X}-\U{run[-1]:08X}" for run in runs)
        return f"{_MARK_EBNF} [{ranges}]"

    def _flags(self, words: np.ndarray) -> np.ndarray:
        return layout.unpack(words, self._rules.vocab_size)
