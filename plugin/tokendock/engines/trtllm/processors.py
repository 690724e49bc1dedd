"""The Dart mask as logits processors, for what guided decoding cannot do, such as beam search.

Each call replays the request's history, so there is no state to follow through forks.
"""

from collections import OrderedDict
from collections.abc import Sequence
from contextlib import nullcontext
from functools import lru_cache, partial
from os import PathLike
from pickle import dumps, loads
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

import tokendock
from tokendock.dart.mask import layout
from tokendock.dart.options import DartOptions
from tokendock.dart.rules import DartRules
from tokendock.engines.trtllm.tokenizer import Source, Tokenizer, absolute

if TYPE_CHECKING:
    from tokendock.dart.mask.batch import MaskBatch

Beams = Sequence[list[int]]
"""One history for each beam, prompt included."""

MAX_REQUESTS = 65_536  # Nothing says when a request ends, so the oldest are forgotten.

_ADVICE = "Use tokenizer.dart_grammar, or pass **tokendock.engines.trtllm.llm_settings() to LLM."
_one_row_at_a_time = Lock()


def llm_settings() -> dict[str, Any]:
    """Arguments for `LLM`, under which a processor sees every token before it masks the next."""
    return {
        # It calls processors before it has recorded the last token.
        "disable_overlap_scheduler": True,
        # It calls them for each chunk, which looks just like that lag.
        "enable_chunked_prefill": False,
        # It skips them for the first token after a pause.
        "scheduler_config": {"capacity_scheduler_policy": "GUARANTEED_NO_EVICT"},
        # It gives them no logits for drafts.
        "speculative_config": None,
    }


@lru_cache(maxsize=8)
def _load_rules(origin: bytes) -> DartRules:
    source, options = loads(origin)
    tokenizer = tokendock.load(source, **options)
    if not hasattr(tokenizer, "rules"):
        raise ValueError(f"{source} is not a Dart model.")
    return tokenizer.rules


@lru_cache(maxsize=16)
def _one_row(rules: DartRules, device: torch.device, stream_ptr: int | None) -> "MaskBatch":
    from tokendock.dart.mask.batch import MaskBatch  # It imports numba.

    return MaskBatch(rules, 1, device)


class DartLogitsProcessor:
    """For `SamplingParams(logits_processor=...)`. Any number of requests may share one.

    A pickle holds only where the model is. Each process loads its rules once.
    """

    def __init__(self, model: Tokenizer | Source, options: DartOptions | None = None) -> None:
        """Masks with `options`. `model` is a folder, a hub id, or a `Tokenizer` loaded from one."""
        if not isinstance(options, DartOptions | None):
            raise TypeError(f"options must be DartOptions, not {type(options).__name__}.")
        # Whatever fails must fail here: in the worker it would end every running request.
        self.__setstate__((dumps(_origin_of(model)), options))

    def __getstate__(self) -> tuple[bytes, DartOptions | None]:
        return self._origin, self._options

    def __setstate__(self, state: tuple[bytes, DartOptions | None]) -> None:
        from tokendock.dart.mask import cpu  # It imports numba.

        self._origin, self._options = state
        self._rules = _load_rules(self._origin)
        self._start = self._rules.states.new(self._options)
        # Not `states.advance`, which refuses the negative ids that can pad a beam.
        self._advance = partial(cpu.advance, self._rules.compiled.tables)
        # For each request: its prompt's length and hash, and its length at the last call.
        self._seen: OrderedDict[int, tuple[int, int, int]] = OrderedDict()

    def __call__(
        self, req_id: int, logits: Tensor, token_ids: Beams, stream_ptr: int | None, client_id: Any
    ) -> None:
        stream = None if stream_ptr is None else torch.cuda.ExternalStream(stream_ptr)
        with _one_row_at_a_time, nullcontext() if stream is None else torch.cuda.stream(stream):
            batch = _one_row(self._rules, logits.device, stream_ptr)
            prompt_length = self._prompt_length(req_id, token_ids[0])
            for row, history in zip(_rows(logits, len(token_ids)), token_ids, strict=True):
                state = self._start.copy()
                state[layout.PROMPT_LENGTH] = prompt_length
                self._advance(state, np.array(history, np.int64))
                batch.set_state(0, state)
                batch.apply(row)

    def _prompt_length(self, request_id: int, history: list[int]) -> int:
        """A request's first history is its prompt."""
        length, digest, last = self._seen.get(request_id, (0, None, 0))
        if digest != hash(tuple(history[:length])):
            length, digest = len(history), hash(tuple(history))
        elif last == len(history):
            raise RuntimeError(f"The engine's token history lags behind its logits. {_ADVICE}")
        self._seen[request_id] = length, digest, len(history)
        if len(self._seen) > MAX_REQUESTS:
            self._seen.popitem(last=False)
        return length


class DartBatchedLogitsProcessor:
    """For `LLM(batched_logits_processor=...)`, which only the legacy TensorRT backend takes."""

    def __init__(self, model: Tokenizer | Source, options: DartOptions | None = None) -> None:
        """It takes the arguments of `DartLogitsProcessor`. The options hold for every request."""
        self._each = DartLogitsProcessor(model, options)

    def __call__(
        self, req_ids: Any, logits: Any, token_ids: Any, stream_ptr: int | None, client_ids: Any
    ) -> None:
        for req_id, scores, beams in zip(req_ids, logits, token_ids, strict=True):
            self._each(req_id, scores, beams, stream_ptr, None)


def _origin_of(model: Tokenizer | Source) -> tuple[str, dict[str, Any]]:
    if isinstance(model, str | PathLike):
        return absolute(model), {}
    if not isinstance(model, Tokenizer) or model.origin is None:
        raise TypeError(
            "The workers load the rules themselves, so give a folder, a hub id, or a tokenizer "
            "from tokendock.engines.trtllm.Tokenizer.from_pretrained."
        )
    return model.origin


def _rows(logits: Tensor, beams: int) -> Sequence[Tensor]:
    """Views of shape [1, width]. The legacy backend puts the beams second."""
    if logits.shape[:-1] == (beams, 1):
        return logits.unbind()
    if logits.shape[:-1] == (1, beams):
        return logits.unbind(1)
    raise RuntimeError(
        f"Got logits of shape {list(logits.shape)} for {beams} histories. "
        f"The Dart mask cannot see draft tokens. {_ADVICE}"
    )
