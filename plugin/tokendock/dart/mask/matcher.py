"""The mask for one request, with the methods and bitmask format of `xgrammar.GrammarMatcher`."""

from typing import TYPE_CHECKING

import numpy as np

from tokendock.dart.mask import cpu, layout
from tokendock.dart.mask.state import History
from tokendock.dart.options import DartOptions
from tokendock.dart.rules import DartRules

if TYPE_CHECKING:
    import torch


class DartMatcher:
    def __init__(
        self, rules: DartRules, prompt_ids: History = (), options: DartOptions | None = None
    ) -> None:
        """The prompt may break the rules. `reset` and `rollback` stop at its end."""
        self._rules = rules
        self._tables = rules.compiled.tables
        self._min_words = -(-rules.compiled.min_width // 32)
        self._after_prompt = rules.states.after(prompt_ids, options)
        self._state = self._after_prompt.copy()
        self._accepted: list[int] = []

    @property
    def stop_token_ids(self) -> list[int]:
        return [self._rules.vocabulary.eos]

    def accept_token(self, token_id: int) -> bool:
        """False, with nothing changed, if the token is not allowed."""
        accepted = cpu.accept_if_allowed(self._tables, self._state, int(token_id))
        if accepted:
            self._accepted.append(int(token_id))
        return accepted

    def fill_next_token_bitmask(self, bitmask: "torch.Tensor | np.ndarray", index: int = 0) -> bool:
        """Fills one row of `xgrammar.allocate_token_bitmask(...)`. True says to apply it."""
        words = bitmask if isinstance(bitmask, np.ndarray) else bitmask.numpy()
        if words.ndim == 1:
            words = words[None]
        shape = words.shape
        if words.dtype != np.int32 or len(shape) != 2 or shape[1] < self._min_words:
            raise ValueError(
                f"Expected an int32 bitmask of shape [rows, {self._min_words} or more], "
                f"not {words.dtype} of shape {list(shape)}."
            )
        if not 0 <= index < shape[0]:
            raise IndexError(f"Row {index} is outside a bitmask of {shape[0]} rows.")
        cpu.fill_bitmask(self._tables, self._state, words, index)
        return True

    def rollback(self, num_tokens: int = 1) -> None:
        kept = len(self._accepted) - num_tokens
        if not 0 <= kept <= len(self._accepted):
            raise ValueError(
                f"Cannot roll back {num_tokens} tokens: {len(self._accepted)} were accepted."
            )
        # Replaying takes nanoseconds a token, and needs no log of what each one changed.
        del self._accepted[kept:]
        self._state[:] = self._after_prompt
        self._rules.states.advance(self._state, self._accepted)

    def is_terminated(self) -> bool:
        return bool(self._state[layout.POSITION] == self._rules.compiled.ended)

    def reset(self) -> None:
        self.rollback(len(self._accepted))
