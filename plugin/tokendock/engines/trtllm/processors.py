"""The Dart mask as the engine's logits processors."""

from collections.abc import Sequence
from functools import lru_cache
from os import PathLike
from pickle import dumps, loads
from typing import TYPE_CHECKING, Any

import torch

import tokendock
from tokendock.dart.options import DartOptions
from tokendock.engines.trtllm.tokenizer import Source, Tokenizer, absolute

if TYPE_CHECKING:
    from tokendock.dart.rules import DartRules
    from tokendock.engines.trtllm.requests import Beams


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
def _load_rules(origin: bytes) -> "DartRules":
    source, options = loads(origin)
    tokenizer = tokendock.load(source, **options)
    if not hasattr(tokenizer, "rules"):
        raise ValueError(f"{source} is not a Dart model.")
    return tokenizer.rules


class _Processor:
    """A pickle holds only where the model is. Each process loads its rules once."""

    def __init__(self, model: Tokenizer | Source, options: DartOptions | None = None) -> None:
        """`model` is a folder, a hub id, or a `Tokenizer` that was loaded from one."""
        if not isinstance(options, DartOptions | None):
            raise TypeError(f"options must be DartOptions, not {type(options).__name__}.")
        origin = dumps(_origin_of(model))
        # Whatever fails must fail here: in the worker it would end every running request.
        _load_rules(origin).states.new(options)
        self.__setstate__((origin, options))

    def __getstate__(self) -> tuple[bytes, DartOptions | None]:
        return self._origin, self._options

    def __setstate__(self, state: tuple[bytes, DartOptions | None]) -> None:
        from tokendock.engines.trtllm.requests import Requests

        self._origin, self._options = state
        self._requests = Requests(_load_rules(self._origin), self._options)


class DartLogitsProcessor(_Processor):
    """For `SamplingParams(logits_processor=...)`. Any number of requests may share one."""

    def __call__(
        self,
        req_id: int,
        logits: torch.Tensor,
        token_ids: "Beams",
        stream_ptr: int | None,
        client_id: int | None,
    ) -> None:
        self._requests.mask([req_id], [logits], [token_ids], stream_ptr)


class DartBatchedLogitsProcessor(_Processor):
    """For `LLM(batched_logits_processor=...)`, which only the legacy TensorRT backend takes."""

    def __call__(
        self,
        req_ids: Sequence[int],
        logits: Sequence[torch.Tensor],
        token_ids: Sequence["Beams"],
        stream_ptr: int | None,
        client_ids: Sequence[int | None],
    ) -> None:
        self._requests.mask(req_ids, logits, token_ids, stream_ptr)


def _origin_of(model: Tokenizer | Source) -> tuple[str, dict[str, Any]]:
    if isinstance(model, str | PathLike):
        return absolute(model), {}
    if not isinstance(model, Tokenizer) or model.origin is None:
        raise TypeError(
            "The workers load the rules themselves, so give a folder, a hub id, or a tokenizer "
            "from tokendock.engines.trtllm.Tokenizer.from_pretrained."
        )
    return model.origin
