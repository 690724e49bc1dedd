"""The model class that vLLM loads."""

import re
from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn
from vllm.config import VllmConfig
from vllm.model_executor.layers.logits_processor import LogitsProcessor
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead
from vllm.model_executor.model_loader.weight_utils import default_weight_loader

from tokendock.engines.vllm.mitre.layers import Decoder
from tokendock.engines.vllm.mitre.requests import check_attention, check_engine
from tokendock.engines.vllm.mitre.state import MitreState
from tokendock.engines.vllm.mitre.weights import checked_weights

_PROJECTION = re.compile(r"\.([qkv])_proj\.")


class Mitre(nn.Module):
    def __init__(self, *, vllm_config: VllmConfig, prefix: str = "") -> None:
        super().__init__()
        check_engine(vllm_config)
        self.config = config = vllm_config.model_config.hf_config
        self.decoder = Decoder(vllm_config=vllm_config, prefix="decoder")
        head = ParallelLMHead(config.vocab_size, config.d_model)
        self.lm_head = head.tie_weights(self.decoder.embed_tokens)
        self.logits_processor = LogitsProcessor(config.vocab_size)
        for layer in self.decoder.layers:
            check_attention(layer.get_submodule("self_attn.attn").attn_backend)

    @staticmethod
    def get_model_state_cls() -> type:
        return MitreState

    def embed_input_ids(self, input_ids: Tensor) -> Tensor:
        return self.decoder.embed_tokens(input_ids) * self.decoder.scale

    def forward(self, input_ids: Tensor, positions: Tensor, **unused: Any) -> Tensor:
        return self.decoder(input_ids, positions)

    def compute_logits(self, hidden_states: Tensor) -> Tensor:
        return self.logits_processor(self.lm_head, hidden_states)

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> set[str]:
        parameters = dict(self.named_parameters())
        for name, tensor in checked_weights(self.config, weights):
            # Queries, keys and values are shards of one parameter.
            parameter = parameters["decoder." + _PROJECTION.sub(".qkv_proj.", name)]
            load = getattr(parameter, "weight_loader", default_weight_loader)
            load(parameter, tensor, *_PROJECTION.findall(name))
        return set(parameters)
