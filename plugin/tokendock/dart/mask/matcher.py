"""The mask for one request, with the methods and bitmask format of `xgrammar.GrammarMatcher`."""

import copy
import re
import time
from typing import TYPE_CHECKING, Self

import numpy as np

from tokendock.dart.decoding import TagStream
from tokendock.dart.mask import cpu, layout
from tokendock.dart.mask.state import History
from tokendock.dart.options import DartOptions
from tokendock.dart.rules import DartRules
from tokendock.dart.vocabulary import SEPARATOR
from tokendock.tokenizer.splitting import any_of

if TYPE_CHECKING:
    import torch

_LONGEST_JUMP = 1024  # Rules can force a circle of empty sections.


class DartMatcher:
    """Follows one request, token by token, with the methods of `xgrammar.GrammarMatcher`.

    They take xgrammar's arguments, and ignore `debug_print`.

    Args:
        rules: `tokenizer.rules`.
        prompt_ids: May break the rules. `reset` and `rollback` stop at its end.
        options: The request's bans, groups and bounds.
    """

    max_rollback_tokens = -1
    temperature = None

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

    def accept_token(self, token_id: int, *, debug_print: bool = False) -> bool:
        """Moves past `token_id`. False, with nothing changed, if it is not allowed."""
        token = int(token_id)
        bits = self._bits
        if 0 <= token < len(bits) * 32 and cpu.accept_if_set(
            self._tables, self._state, bits, token
        ):
            self._accepted.append(token)
            return True
        return False

    def accept_string(self, input_str: str | bytes, *, debug_print: bool = False) -> bool:
        """Moves past all of `input_str`, or gives False and changes nothing.

        It holds whole tags and control tokens, spelt as `decode` gives them.
        """
        text = input_str.decode(errors="replace") if isinstance(input_str, bytes) else input_str
        ids, before = self._rules.vocabulary.ids, len(self._accepted)
        controls = any_of(
            filter(None, (self._rules.vocabulary.tokens[i] for i in self._rules.controls))
        )
        for token in filter(None, re.split(f"({controls.pattern})|{SEPARATOR}", text)):
            if not self.accept_token(ids.get(token, -1)):
                self.rollback(len(self._accepted) - before)
                return False
        return True

    def fill_next_token_bitmask(
        self, bitmask: "torch.Tensor | np.ndarray", index: int = 0, *, debug_print: bool = False
    ) -> bool:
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

    def traverse_draft_tree(
        self,
        retrieve_next_token: "torch.Tensor",
        retrieve_next_sibling: "torch.Tensor",
        draft_tokens: "torch.Tensor",
        token_bitmask: "torch.Tensor",
        time_threshold: float = -1.0,
        temperatures: "torch.Tensor | None" = None,
    ) -> bool:
        """Fills the row of each node that the rules can reach. False if it ran out of time.

        Args:
            retrieve_next_token: Each node's first child, or -1. Node 0 is the present position.
            retrieve_next_sibling: Each node's next sibling, or -1.
            draft_tokens: Each node's token.
            token_bitmask: Has a row for each node.
            time_threshold: The most seconds to spend, if above 0.
            temperatures: Is filled with -1, since the rules set none.
        """
        if temperatures is not None:
            temperatures.fill_(-1)
        started = time.monotonic()
        pending = [(0, self)]
        while pending:
            if 0 < time_threshold < time.monotonic() - started:
                return False
            node, parent = pending.pop()
            if node and (sibling := int(retrieve_next_sibling[node])) >= 0:
                pending.append((sibling, parent))
            matcher = parent.fork()
            if node and not matcher.accept_token(int(draft_tokens[node])):
                token_bitmask[node] = 0
                continue
            matcher.fill_next_token_bitmask(token_bitmask, node)
            if (child := int(retrieve_next_token[node])) >= 0:
                pending.append((child, matcher))
        return True

    def only_token(self) -> int | None:
        """The next token, if the rules leave no choice."""
        if np.count_nonzero(self._bits) != 1:
            return None
        allowed = np.flatnonzero(layout.unpack(self._bits, self._rules.vocab_size))
        return int(allowed[0]) if len(allowed) == 1 else None

    def find_jump_forward_tokens(self) -> list[int]:
        """The tokens that must come next, up to but without EOS. It accepts none of them."""
        ahead = self.fork()
        forced: list[int] = []
        while not ahead.is_completed() and len(forced) < _LONGEST_JUMP:
            if (token := ahead.only_token()) is None:
                break
            ahead.accept_token(token)
            forced.append(token)
        return forced

    def find_jump_forward_string(self) -> str:
        """The text of `find_jump_forward_tokens`, as it continues the accepted tokens."""
        stream = TagStream(self._rules.vocabulary.tokens, self._rules.controls, ())
        stream.step(self._accepted[-1:])
        return stream.step(self.find_jump_forward_tokens())

    def get_captures(self, *, deduplicate: bool = True) -> list[tuple[str, bytes]]:
        """Always empty, since the rules name no captures."""
        return []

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
