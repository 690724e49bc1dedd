"""Draws tokens. transformers has one generator for a batch, so a row would depend on the others."""

from collections.abc import Sequence

import numpy as np
import torch
from transformers import MinPLogitsWarper, TopPLogitsWarper

from tokendock.offline.backends.base import Job, Sampling


def draws_of(jobs: Sequence[Job], sampling: Sampling) -> torch.Tensor:
    """[job, place in its output]: numbers from 0 to 1."""
    rows = [np.random.default_rng(job.seed).random(sampling.max_tokens, "f4") for job in jobs]
    return torch.from_numpy(np.stack(rows))


def pick(scores: torch.Tensor, draws: torch.Tensor, sampling: Sampling) -> torch.Tensor:
    """The column that each row's draw falls on."""
    is_greedy, width = sampling.temperature < 1e-5, scores.shape[1]
    best, columns = scores.topk(1 if is_greedy else min(sampling.top_k or width, width))
    if not best[:, 0].isfinite().all():
        raise ValueError("The model's logits are not finite. Check its weights and the dtype.")
    if is_greedy:
        return columns[:, 0]
    best = best / sampling.temperature
    if sampling.min_p:
        best = MinPLogitsWarper(sampling.min_p)(None, best)
    if sampling.top_p < 1:
        best = TopPLogitsWarper(sampling.top_p)(None, best)
    running = best.softmax(-1).cumsum(-1)
    # The first token whose running total reaches the draw. One of no probability cannot be first.
    picked = torch.searchsorted(running, draws[:, None] * running[:, -1:])
    return columns.gather(1, picked)[:, 0]
