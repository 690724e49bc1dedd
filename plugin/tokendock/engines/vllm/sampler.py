"""The mask's side of the worker: it follows vLLM's request slots."""

import logging

import numpy as np
import torch
from vllm import SamplingParams
from vllm.v1.worker.gpu.sample.logits_processor import LogitsContext, LogitsProcRequestState

from tokendock.dart import DartRules, MaskBatch
from tokendock.dart.mask import layout
from tokendock.dart.mask.backends import Rows
from tokendock.engines.vllm.requests import first_state

logger = logging.getLogger(__name__)


class SamplerMask:
    """A slot's state is a function of the engine's own history, which it reads as that grows.

    So slot reuse, preemption, chunked prefill and cached prefixes need nothing of their own.
    """

    def __init__(self, rules: DartRules, requests: LogitsProcRequestState) -> None:
        self._requests = requests
        self.batch = MaskBatch(rules, requests.max_num_reqs, requests.device)
        self._unmasked = rules.states.fixed(layout.UNMASKED)
        self._masked = np.zeros(requests.max_num_reqs, bool)
        self._warm_up()

    def add(self, slot: int, params: SamplingParams) -> bool:
        rules = self.batch.rules
        try:
            prompt_length = int(self._requests.prompt_len.np[slot])
            state = None if _is_warm_up(params) else first_state(rules, params, prompt_length)
        except Exception as error:
            # Raising would end the engine for everyone, and ignoring the options would be wrong.
            logger.warning("Ending a request whose Dart options are invalid: %s", error)
            state = rules.states.fixed(layout.FINISH)
        self._masked[slot] = state is not None
        self.batch.set_state(slot, self._unmasked if state is None else state)
        return state is not None

    def apply(self, logits: torch.Tensor, context: LogitsContext) -> None:
        if self._masked[context.idx_mapping_np].any():
            rows = Rows(
                context.expanded_idx_mapping,
                context.expanded_local_pos,
                context.input_ids,
                self._requests.all_token_ids.gpu,
                self._requests.total_len.gpu,
            )
            self.batch.step(logits, rows)

    def _warm_up(self) -> None:
        """Compiles the kernels before the first request."""
        requests = self._requests
        zero = torch.zeros(1, dtype=torch.int32, device=requests.device)
        logits = torch.zeros(1, requests.vocab_size, dtype=torch.float32, device=requests.device)
        self.batch.step(logits, Rows(zero.long(), zero, zero, requests.all_token_ids.gpu, zero))


def _is_warm_up(params: SamplingParams) -> bool:
    """vLLM's own warm-up requests ban id 0, which is BOS. With the mask, no token would be left."""
    return bool(params.bad_words_token_ids) and not params.bad_words
