"""The side pass: it runs sources and their registers, and gives the registers' keys and values."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

Upload = Callable[[np.ndarray], Tensor]

MOST_ROWS = 4096
"""Of one pass. It bounds the memory, and is enough to keep the matrix products efficient."""
_MOST_PADDING = 1.25


class _Group(NamedTuple):
    """Sources of similar length, padded to attend in one call."""

    rows: Tensor
    """[source, column]: the packed row that each column reads."""
    visible: Tensor
    """[source, 1, column, column]"""
    real: Tensor
    """The places in `rows`, flattened, that are not padding."""


def similar_lengths(lengths: np.ndarray) -> Iterator[np.ndarray]:
    """Groups of indices, so that no source pays for the padding of a much longer one."""
    order = np.argsort(lengths, kind="stable")
    while len(order):
        count = np.searchsorted(lengths[order], lengths[order[0]] * _MOST_PADDING + 2, "right")
        yield order[:count]
        order = order[count:]


def _group(lengths: np.ndarray, starts: np.ndarray, upload: Upload) -> _Group:
    lengths, column = lengths[:, None], np.arange(2 * lengths.max())
    real, is_source = column < 2 * lengths, column < lengths
    # The source sees itself. The registers see the source and one another.
    visible = real[:, None, :] & (is_source[:, None, :] | ~is_source[:, :, None])
    rows = starts[:, None] + np.minimum(column, 2 * lengths - 1)
    return _Group(upload(rows), upload(visible[:, None]), upload(np.flatnonzero(real)))


def passes(sources: Sequence[Sequence[int]]) -> Iterator[range]:
    """Runs of sources that have at most `MOST_ROWS` rows with their registers, or are only one."""
    start = rows = 0
    for index, source in enumerate(sources):
        if index > start and rows + 2 * len(source) > MOST_ROWS:
            yield range(start, index)
            start, rows = index, 0
        rows += 2 * len(source)
    if sources:
        yield range(start, len(sources))


def register_states(
    decoder: Any,
    sources: Sequence[Sequence[int]],
    wanted: Sequence[Sequence[int] | np.ndarray],
    upload: Upload,
) -> Iterator[tuple[Tensor, Tensor]]:
    """For each layer, the keys and values of each source's `wanted` registers, in order.

    The rows are packed: a source, its registers, the next source. Only attention pads.
    """
    lengths = np.array([len(source) for source in sources])
    starts = 2 * (lengths.cumsum() - lengths)
    groups = [_group(lengths[some], starts[some], upload) for some in similar_lengths(lengths)]
    firsts = zip(starts + lengths, wanted, strict=True)
    picked = upload(np.concatenate([first + np.array(span) for first, span in firsts]))
    # Each register is a copy of the source's tag, and positions start again with them.
    ids = np.concatenate([[*source, *[source[0]] * len(source)] for source in sources])
    positions = np.concatenate([np.tile(np.arange(length), 2) for length in lengths])

    hidden = decoder.embed(upload(ids), upload(positions))
    for layer in decoder.layers:
        by_head = [
            each.unflatten(-1, (layer.self_attn.heads, -1)) for each in layer.project(hidden)
        ]
        yield by_head[1][picked], by_head[2][picked]
        if layer is not decoder.layers[-1]:
            hidden = layer.finish(hidden, _attend(by_head, groups).flatten(1))


def _attend(by_head: list[Tensor], groups: list[_Group]) -> Tensor:
    attended = torch.empty_like(by_head[0], memory_format=torch.contiguous_format)
    for rows, visible, real in groups:
        queries, keys, values = (each[rows].transpose(1, 2) for each in by_head)
        padded = scaled_dot_product_attention(queries, keys, values, visible)
        attended[rows.flatten()[real]] = padded.transpose(1, 2).flatten(0, 1)[real]
    return attended
