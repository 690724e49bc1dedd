"""Methods of vLLM's staged tensors and block tables."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from tokendock.portable_cpu.kernels.ragged import spread

if TYPE_CHECKING:
    from vllm.v1.worker.gpu.block_table import BlockTables
    from vllm.v1.worker.gpu.buffer_utils import StagedWriteTensor

NO_SLOT = -1


def apply_write(staged: StagedWriteTensor) -> None:
    if not staged._staged_write_indices:
        return
    writes, offsets = spread(np.diff(staged._staged_write_cu_lens, prepend=0))
    rows = np.array(staged._staged_write_indices)
    starts = rows * staged.gpu.stride(0) + staged._staged_write_starts
    staged.gpu.view(-1).numpy()[starts[writes] + offsets] = np.concatenate(staged._staged_chunks())
    staged.clear_staged_writes()


def write_block_tables(tables: BlockTables) -> None:
    for table in tables.block_tables:
        table.apply_write()
    tables.num_blocks.copy_to_uva()


def gather_block_tables(
    tables: BlockTables,
    idx_mapping: Tensor,
    num_reqs_padded: int,
    num_computed_tokens: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """Stale entries stay: our attention reads only the blocks inside a request's window."""
    return tuple(table.gpu.index_select(0, idx_mapping) for table in tables.block_tables)


def compute_slot_mappings(
    tables: BlockTables,
    idx_mapping: Tensor,
    query_start_loc: Tensor,
    positions: Tensor,
    num_tokens_padded: int,
) -> Tensor:
    requests, _ = spread(np.diff(query_start_loc.numpy()[: len(idx_mapping) + 1]))
    slots = idx_mapping.numpy()[requests]
    mappings = tables.slot_mappings[:, :num_tokens_padded].fill_(NO_SLOT)
    for group, size in enumerate(tables.block_sizes):
        if tables._slot_mapping_enabled[group]:
            columns, offsets = np.divmod(positions.numpy()[: len(slots)], size)
            blocks = tables.block_tables[group].gpu.numpy()[slots, columns]
            cache_slots = np.where(slots >= 0, blocks * size + offsets, NO_SLOT)
            mappings.numpy()[group, : len(slots)] = cache_slots
    return mappings
