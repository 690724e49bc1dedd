"""A step's bookkeeping: its input tokens and positions before, the sampled tokens after."""

import numpy as np
import torch
from torch import Tensor

from tokendock.portable_cpu.kernels.ragged import spread


def _lengths(starts: Tensor, count: int) -> np.ndarray:
    return np.diff(starts.numpy()[: count + 1])


def fill_prompt_inputs(
    input_ids: Tensor,
    next_prefill_tokens: Tensor,
    idx_mapping: Tensor,
    query_start_loc: Tensor,
    all_token_ids: Tensor,
    prefill_len: Tensor,
    num_computed_tokens: Tensor,
) -> None:
    """Only draft models read `next_prefill_tokens`, and those are refused."""
    slots = idx_mapping.numpy()
    computed = num_computed_tokens.numpy()[slots]
    prefilling = computed < prefill_len.numpy()[slots]
    requests, offsets = spread(_lengths(query_start_loc, len(slots)) * prefilling)
    tokens = all_token_ids.numpy()[slots[requests], computed[requests] + offsets]
    input_ids.numpy()[query_start_loc.numpy()[requests] + offsets] = tokens


def fill_positions(
    idx_mapping: Tensor,
    query_start_loc: Tensor,
    num_computed_tokens: Tensor,
    pos: Tensor,
    seq_lens: Tensor,
) -> None:
    computed = num_computed_tokens.numpy()[idx_mapping.numpy()]
    query_lens = _lengths(query_start_loc, len(computed))
    requests, offsets = spread(query_lens)
    pos.numpy()[: len(requests)] = computed[requests] + offsets
    seq_lens.zero_().numpy()[: len(computed)] = computed + query_lens


def fill_generated_inputs(
    input_ids: Tensor,
    idx_mapping: Tensor,
    last_sampled_tokens: Tensor,
    query_start_loc: Tensor,
    seq_lens: Tensor,
    prefill_len: Tensor,
    draft_tokens: Tensor,
    cu_num_logits: Tensor,
    num_logits: int,
    num_new_sampled_tokens: int = 1,
) -> Tensor:
    """Writes each request's last token and drafts. Returns the input rows that need logits."""
    counts = _lengths(cu_num_logits, len(idx_mapping))
    requests, offsets = spread(counts)
    slots = idx_mapping.numpy()[requests]
    from_end = counts[requests] - offsets
    rows = query_start_loc.numpy()[requests + 1] - from_end
    lengths, prompt_lengths = seq_lens.numpy()[requests], prefill_len.numpy()[slots]
    draft = offsets - num_new_sampled_tokens
    is_last = (draft < 0) & (lengths - from_end >= prompt_lengths)
    is_draft = (draft >= 0) & (lengths > prompt_lengths)
    input_ids.numpy()[rows[is_last]] = last_sampled_tokens.numpy().ravel()[slots[is_last]]
    input_ids.numpy()[rows[is_draft]] = draft_tokens.numpy()[slots[is_draft], draft[is_draft]]
    return torch.from_numpy(rows)


def expand_slots(
    idx_mapping: Tensor, total_num_logits: int, cu_num_logits: Tensor, max_expand_len: int
) -> tuple[Tensor, Tensor]:
    requests, offsets = spread(_lengths(cu_num_logits, len(idx_mapping)))
    return torch.from_numpy(idx_mapping.numpy()[requests]), torch.from_numpy(offsets).int()


def count_sampled_and_rejected(
    num_sampled: Tensor,
    seq_lens: Tensor,
    cu_num_logits: Tensor,
    idx_mapping: Tensor,
    prefill_len: Tensor,
    single_token: bool = False,
) -> tuple[Tensor, Tensor]:
    slots, sampled = idx_mapping.numpy(), num_sampled.numpy()
    past_prompt = seq_lens.numpy()[: len(slots)] >= prefill_len.numpy()[slots]
    sampled[:] = past_prompt if single_token else sampled * past_prompt
    rejected = (_lengths(cu_num_logits, len(slots)) - sampled) * past_prompt
    return num_sampled, torch.from_numpy(rejected.astype(sampled.dtype))


def record_sampled(
    idx_mapping: Tensor,
    num_computed_tokens: Tensor,
    last_sampled_tokens: Tensor,
    output_bin_counts: Tensor | None,
    sampled_tokens: Tensor,
    num_sampled: Tensor,
    num_rejected: Tensor,
    query_start_loc: Tensor | None,
    all_token_ids: Tensor,
    total_len: Tensor,
    draft_tokens: Tensor | None = None,
    draft_tokens_out: Tensor | None = None,
) -> None:
    live = np.flatnonzero(idx_mapping.numpy() >= 0)
    slots, counts = idx_mapping.numpy()[live], num_sampled.numpy()[live]
    if draft_tokens is not None and draft_tokens_out is not None:
        draft_tokens_out.numpy()[slots] = draft_tokens.numpy()[live]

    requests, offsets = spread(counts)
    owners, tokens = slots[requests], sampled_tokens.numpy()[live[requests], offsets]
    places = total_len.numpy()[owners] + offsets
    # With async scheduling, a request can run one step past the model's length.
    fits = places < all_token_ids.shape[1]
    all_token_ids.numpy()[owners[fits], places[fits]] = tokens[fits]
    total_len.numpy()[slots] += counts
    is_last = offsets == counts[requests] - 1
    last_sampled_tokens.view(-1).numpy()[owners[is_last]] = tokens[is_last]
    if output_bin_counts is not None:
        np.add.at(output_bin_counts.numpy(), (owners, tokens), 1)

    num_computed_tokens.numpy()[slots] -= num_rejected.numpy()[live]
    if query_start_loc is not None:
        num_computed_tokens.numpy()[slots] += _lengths(query_start_loc, len(idx_mapping))[live]
