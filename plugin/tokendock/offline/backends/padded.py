"""Runs any causal model on any device, through `model.generate`."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import GenerationConfig

from tokendock.engines.transformers import DartLogitsProcessor
from tokendock.formats.dart import DartTokenizer
from tokendock.offline.backends.base import Job, Sampling
from tokendock.offline.backends.sampler import draws_of, pick


class PaddedEngine:
    def __init__(self, model: Any, tokenizer: DartTokenizer) -> None:
        self._model, self._tokenizer = model, tokenizer
        # The model's own penalties and length limits could leave a step with no legal token.
        model.generation_config = GenerationConfig(
            eos_token_id=tokenizer.eos_token_id, pad_token_id=tokenizer.rules.vocabulary.pad
        )
        self.context = model.config.max_position_embeddings
        self.batch_size = 64 if model.device.type == "cpu" else 256

    def run(self, jobs: Sequence[Job], sampling: Sampling) -> list[list[int]]:
        vocabulary = self._tokenizer.rules.vocabulary
        longest = max(len(job.prompt_ids) for job in jobs)
        padded = [[-1] * (longest - len(job.prompt_ids)) + job.prompt_ids for job in jobs]
        ids = torch.tensor(padded, device=self._model.device)
        draws = draws_of(jobs, sampling).to(ids.device)

        def leave_the_drawn_token(histories: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            tokens = pick(scores, draws[:, histories.shape[1] - longest], sampling)
            return scores.fill_(-torch.inf).scatter_(1, tokens[:, None], 0.0)

        outputs = self._model.generate(
            input_ids=ids.where(ids >= 0, vocabulary.pad),
            attention_mask=(ids >= 0).long(),
            max_new_tokens=sampling.max_tokens,
            use_cache=True,  # Dart's configs turn it off.
            logits_processor=[
                DartLogitsProcessor(self._tokenizer, [job.options for job in jobs]),
                leave_the_drawn_token,
            ],
        )
        return [
            row[: row.index(vocabulary.eos) + 1] if vocabulary.eos in row else row
            for row in outputs[:, longest:].tolist()
        ]
