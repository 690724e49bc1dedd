"""ngram drafts, and their verification."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from tokendock.portable_cpu.kernels.ragged import spread
from tokendock.portable_cpu.kernels.sampling import sample

if TYPE_CHECKING:
    from vllm.v1.worker.gpu.input_batch import InputBatch
    from vllm.v1.worker.gpu.spec_decode.ngram.speculator import NgramGPUSpeculator


def propose_ngrams(
    speculator: NgramGPUSpeculator,
    input_batch: InputBatch,
    attn_metadata: Any,
    slot_mappings: Any,
    last_hidden_states: Any,
    aux_hidden_states: Any,
    num_sampled: Tensor,
    num_rejected: Tensor,
    last_sampled: Tensor,
    *_: Any,
    dummy_run: bool = False,
    **__: Any,
) -> Tensor:
    """What followed the latest, longest match of each history's end. Else its last token."""
    drafts = speculator.drafts[: input_batch.num_reqs]
    if dummy_run:
        return drafts
    slots = input_batch.idx_mapping.numpy()
    histories = speculator.req_states.all_token_ids.gpu.numpy()
    lengths = np.minimum(speculator.req_states.total_len.gpu.numpy()[slots], histories.shape[1])
    tokens = histories[slots, : lengths.max()]
    requests, ends = np.arange(len(slots))[:, None], np.arange(tokens.shape[1])

    matches = (ends < lengths[:, None]) & (num_sampled.numpy()[:, None] > 0)
    starts = lengths
    for size in range(1, min(speculator.max_n, len(ends)) + 1):
        matches[:, size - 1] = False
        matches[:, size:] &= tokens[:, :-size] == tokens[requests, lengths[:, None] - size]
        if size >= speculator.min_n:
            starts = np.where(matches.any(1), (matches * ends).max(1), starts)

    places = starts[:, None] + np.arange(drafts.shape[1])
    drafts.numpy()[:] = np.where(
        places < lengths[:, None],
        tokens[requests, np.minimum(places, ends[-1])],
        last_sampled.numpy().ravel()[slots, None],
    )
    return drafts


def verify_drafts(
    logits: Tensor,
    draft_logits: None,
    input_ids: Tensor,
    cu_num_logits: Tensor,
    pos: Tensor,
    idx_mapping: Tensor,
    slots: Tensor,
    local_pos: Tensor,
    temperature: Tensor,
    seed: Tensor,
    num_speculative_steps: int,
    *_: Any,
    **__: Any,
) -> tuple[Tensor, Tensor]:
    """Samples every row, and accepts drafts while they equal the samples.

    An ngram draft is certain, so this is exact rejection sampling.
    """
    picks = sample(logits, slots, temperature, seed, pos).numpy()
    ends = cu_num_logits.numpy()[1:]
    requests, offsets = spread(np.diff(cu_num_logits.numpy()))
    confirms_draft = picks == np.roll(input_ids.numpy(), -1)
    confirms_draft[ends - 1] = False

    shape = (len(ends), num_speculative_steps + 1)
    sampled, accepted = np.full(shape, -1), np.zeros(shape, bool)
    sampled[requests, offsets], accepted[requests, offsets] = picks, confirms_draft
    return torch.from_numpy(sampled), torch.from_numpy(accepted.argmin(1) + 1).int()


def flatten_sampled(
    flat: Tensor, sampled: Tensor, stride: int, num_sampled: Tensor, starts: Tensor, **_: Any
) -> None:
    requests, offsets = spread(num_sampled.numpy())
    flat.numpy()[starts.numpy()[requests] + offsets] = sampled.numpy()[requests, offsets]
