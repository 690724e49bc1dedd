"""The Dart mask for `model.generate`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from transformers import LogitsProcessor

from tokendock.dart.mask.batch import MaskBatch
from tokendock.dart.options import DartOptions

if TYPE_CHECKING:
    from tokendock.formats.dart import DartTokenizer


class DartLogitsProcessor(LogitsProcessor):
    """Masks the scores in place. Use it for one `generate` call at a time, as often as you like.

    Histories that are each one token longer than one of the last step's continue from it, in any
    order. Anything else starts a new generation, with those histories as its left-padded prompts.

    Args:
        tokenizer: The Dart model's, from `tokendock.load`.
        options: For every prompt, or a list with one for each. A prompt's beams or samples are
            adjacent.
        prompt_length: Where `min_tags` and `max_tags` start counting. Only assisted generation,
            which goes back over its history, needs it.
    """

    def __init__(
        self,
        tokenizer: "DartTokenizer",
        options: DartOptions | Sequence[DartOptions | None] | None = None,
        *,
        prompt_length: int | None = None,
    ) -> None:
        self._rules = tokenizer.rules
        self._options = list(options) if isinstance(options, Sequence) else [options]
        self._prompt_length = prompt_length
        self._batch: MaskBatch | None = None
        # The last step's histories, with room to grow, so that a step copies only one column.
        self._seen = np.zeros((0, 0), np.int64)
        self._length = 0

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        current = np.asarray(input_ids.cpu().numpy(), np.int64)
        batch = self._batch
        if batch is None or batch.device != scores.device or not self._continue(batch, current):
            batch = self._restart(current, scores.device)
        batch.apply(scores)
        return scores

    def reset(self) -> None:
        """Call it before you extend the last output, if the tag counts should start again."""
        self._batch = None

    def _continue(self, batch: MaskBatch, current: np.ndarray) -> bool:
        previous, stems = self._seen[:, : self._length], current[:, :-1]
        if current.shape != (len(previous), previous.shape[1] + 1):
            return False
        if not np.array_equal(stems, previous):
            # Equal histories under different options have different states.
            share = len(current) // len(self._options)
            rows = {(row // share, ids.tobytes()): row for row, ids in enumerate(previous)}
            parents = [rows.get((row // share, ids.tobytes())) for row, ids in enumerate(stems)]
            if None in parents:
                return False
            batch.reorder(torch.tensor(parents))
            previous[:] = stems
        if self._length == self._seen.shape[1]:
            self._remember(current)
        else:
            self._seen[:, self._length] = current[:, -1]
            self._length += 1
        batch.accept(torch.from_numpy(current[:, -1]))
        return True

    def _restart(self, current: np.ndarray, device: torch.device) -> MaskBatch:
        share, extra = divmod(len(current), len(self._options))
        if extra:
            raise ValueError(f"{len(self._options)} options do not fit {len(current)} sequences.")
        self.reset()
        batch = MaskBatch(self._rules, len(current), device)
        prompt_length = current.shape[1] if self._prompt_length is None else self._prompt_length
        # Padding may be EOS, which would otherwise end the text before it starts.
        paddings = np.logical_and.accumulate(current == self._rules.vocabulary.pad, 1).sum(1)
        for row, padding in enumerate(paddings):
            options = self._options[row // share]
            batch.start(row, current[row, padding:], options, prompt_length=prompt_length - padding)
        self._batch = batch
        self._remember(current)
        return batch

    def _remember(self, histories: np.ndarray) -> None:
        self._length = histories.shape[1]
        self._seen = np.pad(histories, ((0, 0), (0, self._length + 1)))
