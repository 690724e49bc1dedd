"""The Dart mask for `model.generate`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from transformers import LogitsProcessor

from tokendock.dart.mask.histories import HistoryMask
from tokendock.dart.options import DartOptions

if TYPE_CHECKING:
    from tokendock.formats.dart import DartTokenizer


class DartLogitsProcessor(LogitsProcessor):
    """Masks the scores in place. Use it for one `generate` call at a time, as often as you like.

    Args:
        options: For every prompt, or a list with one for each.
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
        self._mask = HistoryMask(tokenizer.rules, options, prompt_length=prompt_length)

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        self._mask.apply(scores, input_ids)
        return scores

    def reset(self) -> None:
        """Call it before you extend the last output, if the tag counts should start again."""
        self._mask.reset()
