"""What the runner does for MITRE before each step: positions, and the registers' cache entries."""

from collections import defaultdict
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.utils.torch_utils import async_tensor_h2d

from tokendock.engines.vllm import internals
from tokendock.engines.vllm.mitre.registers import MOST_ROWS, passes, register_states

Source = tuple[int, ...]


class MitreState(internals.model_state_base()):  # type: ignore[misc]
    supports_prompt_embeds = False

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._block_tables: Any = None
        self._sources: list[Source] = [()] * self.max_num_reqs
        self._lengths = np.zeros(self.max_num_reqs, np.int64)
        self._positions = torch.zeros(self.max_num_tokens, dtype=torch.int64, device=self.device)

    def initialize_kv_cache(self, kv_cache_config: Any, block_tables: Any) -> None:
        self._block_tables = block_tables

    def add_request(self, req_index: int, new_req_data: Any) -> None:
        super().add_request(req_index, new_req_data)
        ids, eos = tuple(new_req_data.prompt_token_ids), self.model_config.hf_config.eos_token_id
        # Not the whole prompt, in which beam search also sends the target so far. vLLM's warm-up
        # requests have no EOS.
        self._sources[req_index] = ids[: ids.index(eos) + 1] if eos in ids else ()
        self._lengths[req_index] = len(self._sources[req_index])

    def preprocess_state(self, input_batch: Any, *others: Any, **options: Any) -> None:
        batch = input_batch
        lengths, counts = self._lengths[batch.idx_mapping_np], batch.num_scheduled_tokens
        in_target = batch.positions[: batch.num_tokens] - self._upload(np.repeat(lengths, counts))
        self._positions[: batch.num_tokens] = in_target.clamp(0)

        done = batch.num_computed_prefill_tokens_np
        # Requests with one source, as under `n` or in a beam search, share its pass.
        due: dict[Source, list[tuple[np.ndarray, int]]] = defaultdict(list)
        for i in np.flatnonzero(batch.is_prefilling_np & (done < lengths)):
            registers = np.arange(done[i], min(done[i] + counts[i], lengths[i]))
            shift = batch.query_start_loc_np[i] - done[i]
            due[self._sources[batch.idx_mapping_np[i]]].append((registers, shift))
        sources = list(due)
        for run in passes(sources):
            self._write_registers({sources[i]: due[sources[i]] for i in run})

    def _write_registers(self, due: dict[Source, list[tuple[np.ndarray, int]]]) -> None:
        """Each source has, for each request, some registers and the shift from them to its rows."""
        wanted = [np.concatenate([registers for registers, _ in each]) for each in due.values()]
        rows = [registers + shift for each in due.values() for registers, shift in each]
        slots = internals.take_slots(self._block_tables, self._upload(np.concatenate(rows)))
        decoder = self.model.decoder
        states = register_states(decoder, list(due), wanted, self._upload)
        for layer, (keys, values) in zip(decoder.layers, states, strict=True):
            internals.write_cache(layer.self_attn.attn, keys, values, slots)

    def prepare_inputs(self, input_batch: Any, req_states: Any) -> dict[str, Tensor]:
        if self._block_tables is None:  # vLLM is measuring memory, to size the cache.
            self._run_largest_pass()
        return {"positions": self._positions[: input_batch.num_tokens_after_padding]}

    def _run_largest_pass(self) -> None:
        config = self.model_config.hf_config
        length = min(config.max_position_embeddings, self.model_config.max_model_len)
        sources = [[0] * length] * max(1, MOST_ROWS // (2 * length))
        wanted = [np.zeros(-(-self.max_num_tokens // len(sources)), np.int64)] * len(sources)
        # The memory peaks by the second layer, so the others need not run.
        for _ in islice(register_states(self.model.decoder, sources, wanted, self._upload), 3):
            pass

    def prepare_dummy_inputs(self, num_reqs: int, num_tokens: int) -> dict[str, Tensor]:
        return {"positions": self._positions[:num_tokens]}

    def _upload(self, array: np.ndarray) -> Tensor:
        return async_tensor_h2d(np.ascontiguousarray(array), self.device)
