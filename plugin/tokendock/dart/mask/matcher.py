"""The mask for one request, in xgrammar's bitmask format."""

import copy
from typing import TYPE_CHECKING, Self

import numpy as np

from tokendock.dart.mask import cpu, layout
from tokendock.dart.mask.state import History
from tokendock.dart.options import DartOptions
from tokendock.dart.rules import DartRules

if TYPE_CHECKING:
    import torch


class DartMatcher:
    """Follows one request, token by token, as an engine's guided decoder does.

    Args:
        rules: `tokenizer.rules`.
        prompt_ids: May break the rules. `reset` and `rollback` stop at its end.
        options: The request's bans, groups and bounds.
    """

    def __init__(
        self, rules: DartRules, prompt_ids: History = (), options: DartOptions | None = None
    ) -> None:
        self._rules = rules
        self._tables = rules.compiled.tables
        self._min_words = -(-rules.compiled.min_width // 32)
        self._after_prompt = rules.states.after(prompt_ids, options)
        self._state = self._after_prompt.copy()
        self._accepted: list[int] = []
        # Accepting a token needs the bitset anyway, so it is kept, and filling is one copy.
        self._bits = np.empty(rules.compiled.words, np.int32)
        self._bitmask: object = None
        self._rows = np.empty((0, 0), np.int32)
        cpu.fill(self._tables, self._state, self._bits)

    @property
    def stop_token_ids(self) -> list[int]:
        return [self._rules.vocabulary.eos]

    def accept_token(self, token_id: int) -> bool:
        """Moves past `token_id`. False, with nothing changed, if it is not allowed."""
        token = int(token_id)
        bits = self._bits
        if 0 <= token < len(bits) * 32 and cpu.accept_if_set(
            self._tables, self._state, bits, token
        ):
            self._accepted.append(token)
            return True
        return False

    def fill_next_token_bitmask(self, bitmask: "torch.Tensor | np.ndarray", index: int = 0) -> bool:
        """Marks the tokens that may come next. It gives True, which says to apply the mask.

        Args:
            bitmask: From `xgrammar.allocate_token_bitmask`.
            index: The row to fill.
        """
        if bitmask is not self._bitmask:
            self._attach(bitmask)
        if not 0 <= index < len(self._rows):
            raise IndexError(f"Row {index} is outside a bitmask of {len(self._rows)} rows.")
        self._rows[index] = self._bits
        return True

    def only_token(self) -> int | None:
        """The next token, if the rules leave no choice."""
        if np.count_nonzero(self._bits) != 1:
            return None
        allowed = np.flatnonzero(layout.unpack(self._bits, self._rules.vocab_size))
        return int(allowed[0]) if len(allowed) == 1 else None

    def fork(self) -> Self:
        """A matcher at the same place, which goes on by itself."""
        twin = copy.copy(self)
        twin._state, twin._bits = self._state.copy(), self._bits.copy()
        twin._accepted = self._accepted.copy()
        return twin

    def rollback(self, num_tokens: int = 1) -> None:
        """Takes back the last `num_tokens` accepted tokens."""
        kept = len(self._accepted) - num_tokens
        if not 0 <= kept <= len(self._accepted):
            raise ValueError(
                f"Cannot roll back {num_tokens} tokens: {len(self._accepted)} were accepted."
            )
        # Replaying takes nanoseconds a token, and needs no log of what each one changed.
        del self._accepted[kept:]
        self._state[:] = self._after_prompt
        self._rules.states.advance(self._state, self._accepted)
        cpu.fill(self._tables, self._state, self._bits)

    def is_completed(self) -> bool:
        """Whether EOS may come now, or has come."""
        eos = self._rules.vocabulary.eos
        return self.is_terminated() or bool(self._bits[eos >> 5] >> (eos & 31) & 1)

    def is_terminated(self) -> bool:
        """Whether EOS has come."""
        return bool(self._state[layout.POSITION] == self._rules.compiled.ended)

    def reset(self) -> None:
        """Goes back to the end of the prompt."""
        self.rollback(len(self._accepted))

    def _attach(self, bitmask: "torch.Tensor | np.ndarray") -> None:
        rows = np.atleast_2d(bitmask if isinstance(bitmask, np.ndarray) else bitmask.numpy())
        if rows.dtype != np.int32 or rows.ndim != 2 or rows.shape[1] < self._min_words:
            raise ValueError(
                f"Expected an int32 bitmask of shape [rows, {self._min_words} or more], "
                f"not {rows.dtype} of shape {list(rows.shape)}."
            )
        self._bitmask, self._rows = bitmask, rows
        if rows.shape[1] != len(self._bits):
            self._bits = np.empty(rows.shape[1], np.int32)
            cpu.fill(self._tables, self._state, self._bits)
