"""Feeds growing sequences to a model's body, and keeps their keys and values."""

from typing import Any

import numpy as np
import torch

from tokendock.offline.backends.cpu.attention import Step, cache_shape

TOKENS_PER_PASS = 384  # More would push a layer's activations out of the CPU's cache.


class Sequences:
    def __init__(self, body: Any, most_tokens: list[int]) -> None:
        self._body, self._width = body, body.get_input_embeddings().embedding_dim
        # Slots are taken in order, so the pages of the unused ones are never touched.
        self._cache = np.empty(cache_shape(body.config, sum(most_tokens)), np.float32)
        self._slots = np.zeros((len(most_tokens), max(most_tokens)), np.int64)
        self._lengths = [0] * len(most_tokens)
        self._used = 0

    def last_states(self, texts: dict[int, list[int]]) -> torch.Tensor:
        """The hidden state after each of these sequences, which have all grown."""
        new, lasts = self._take_slots(texts)
        states = torch.empty(len(lasts), self._width, dtype=torch.float32)
        for first in range(0, len(new), TOKENS_PER_PASS):
            tokens, sequences, positions = new[first : first + TOKENS_PER_PASS].T.copy()
            hidden = self._body(
                input_ids=torch.from_numpy(tokens[None]),
                position_ids=torch.from_numpy(positions[None]),
                use_cache=False,
                step=Step(self._cache, self._slots, sequences, positions),
            )[0][0]
            rows = np.flatnonzero((first <= lasts) & (lasts < first + len(tokens)))
            states[rows] = hidden[lasts[rows] - first]
        return states

    def _take_slots(self, texts: dict[int, list[int]]) -> tuple[np.ndarray, np.ndarray]:
        """Each token to compute, with its sequence and position, and each sequence's last one."""
        new: list[tuple[int, int, int]] = []
        following: dict[tuple[int, int], int] = {}
        lasts = []
        for sequence, text in texts.items():
            start = self._lengths[sequence]
            slot = int(self._slots[sequence, start - 1]) if start else -1
            for position in range(start, len(text)):
                free = self._used + len(new)
                slot = following.setdefault((slot, text[position]), free)
                if slot == free:
                    new.append((text[position], sequence, position))
                self._slots[sequence, position] = slot
            self._lengths[sequence] = len(text)
            lasts.append(slot - self._used)
        self._used += len(new)
        return np.array(new), np.array(lasts)
