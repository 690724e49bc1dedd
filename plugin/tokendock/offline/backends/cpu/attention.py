"""Attention over many sequences side by side, for transformers' `AttentionInterface`."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import prange
from torch import Tensor

from tokendock.compiling import cached_kernel


class Step(NamedTuple):
    """Where the tokens of one forward pass stand."""

    cache: np.ndarray
    """[layer, key or value, slot, head, dimension]"""
    slots: np.ndarray
    """[sequence, position]. Sequences that start alike share those slots."""
    sequences: np.ndarray
    """[token]"""
    positions: np.ndarray
    """[token]"""


def cache_shape(config: Any, slots: int) -> tuple[int, ...]:
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return config.num_hidden_layers, 2, slots, heads, size


def attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    step: Step,
    scaling: float,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Takes `[1, head, token, dimension]`, and gives `[1, token, head, dimension]`."""
    queries, keys, values = (each.numpy()[0].swapaxes(0, 1) for each in (query, key, value))
    cache, new = step.cache[module.layer_idx], step.slots[step.sequences, step.positions]
    cache[0, new], cache[1, new] = keys, values
    queries = np.multiply(queries, scaling, dtype=np.float32, order="C")
    window = sliding_window or step.slots.shape[1]
    out = _attend(queries, cache, step.slots, step.sequences, step.positions, window)
    return torch.from_numpy(out[None]), None


@cached_kernel(parallel=True, nogil=True)
def _attend(
    queries: np.ndarray,
    cache: np.ndarray,
    slots: np.ndarray,
    sequences: np.ndarray,
    positions: np.ndarray,
    window: int,
) -> np.ndarray:
    shared_heads = cache.shape[2]
    group = queries.shape[1] // shared_heads
    out = np.empty_like(queries)
    for task in prange(len(queries) * shared_heads):
        token, shared = divmod(np.int64(task), shared_heads)
        end = positions[token] + 1
        seen = slots[sequences[token], max(0, end - window) : end]
        heads = slice(shared * group, (shared + 1) * group)
        _attend_group(queries[token][heads], cache, shared, seen, out[token][heads])
    return out


@cached_kernel(fastmath={"reassoc", "contract"}, error_model="numpy")
def _attend_group(
    queries: np.ndarray, cache: np.ndarray, shared: int, seen: np.ndarray, out: np.ndarray
) -> None:
    """One token's heads that share their keys and values."""
    heads, size = queries.shape
    scores = np.empty(len(seen), np.float32)
    for head in range(heads):
        highest = np.float32(-np.inf)
        for at in range(len(seen)):
            score, slot = np.float32(0), seen[at]
            for index in range(size):
                score += queries[head, index] * cache[0, slot, shared, index]
            scores[at], highest = score, max(highest, score)
        total = np.float32(0)
        for at in range(len(seen)):
            scores[at] = np.exp(scores[at] - highest)
            total += scores[at]
        out[head] = 0
        for at in range(len(seen)):
            share, slot = scores[at] / total, seen[at]
            for index in range(size):
                out[head, index] += share * cache[1, slot, shared, index]
