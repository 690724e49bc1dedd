"""Every use of a private part of vLLM, which has no public hook for any of these.

`check` looks each part up, and runs before one of our modes does anything. So a vLLM that has
changed one fails at start-up. Each wrapper passes any other model's calls straight through.
"""

from collections.abc import Callable, Collection
from functools import cache
from typing import Any

from tokendock.engines.vllm.versions import require_tested_version
from tokendock.engines.wrapping import part, wrap

_MODEL_CONFIG = "vllm.engine.arg_utils:EngineArgs.create_model_config"
_REGISTRY = "vllm.tokenizers.registry"
_INPUTS = "vllm.v1.engine.input_processor:InputProcessor.process_inputs"
_NEW_STREAM = "vllm.v1.engine.detokenizer:IncrementalDetokenizer.from_new_request"
_STREAM_BASE = "vllm.v1.engine.detokenizer:BaseIncrementalDetokenizer"
_THREAD_SAFE = "vllm.tokenizers.hf:ThreadSafeHFTokenizerMixin"
_APPLY_TEMPLATE = "vllm.renderers.hf:safe_apply_chat_template"
_PLACEHOLDER = "vllm.renderers.hf:PROMPT_EMBEDS_PLACEHOLDER_TOKEN"
_OUTLINES = "vllm.v1.structured_output.utils"
_CONFIGS = "vllm.transformers_utils.config:_CONFIG_REGISTRY"
OUTLINES_CACHE = "_outlines_vocabulary"
"""The attribute of a tokenizer in which vLLM looks for its outlines vocabulary."""

# Each part, with the parameters that it must start with.
_PARTS = {
    _MODEL_CONFIG: ("self",),
    f"{_REGISTRY}:cached_get_tokenizer": ("tokenizer_name",),
    f"{_REGISTRY}:resolve_tokenizer_args": ("tokenizer_name",),
    _INPUTS: ("self", "request_id", "prompt", "params"),
    _NEW_STREAM: ("tokenizer", "request"),
    f"{_STREAM_BASE}.__init__": ("self", "request"),
    f"{_STREAM_BASE}.decode_next": ("self", "next_token_id"),
    _APPLY_TEMPLATE: ("model_config", "tokenizer", "conversation"),
    f"{_OUTLINES}:OutlinesVocabulary": ("vocabulary",),
    f"{_OUTLINES}:get_outlines_vocabulary": ("tokenizer",),
    _THREAD_SAFE: (),
    _PLACEHOLDER: (),
    _CONFIGS: (),
}
# Only a worker that runs MITRE imports these.
_MODEL_STATE = "vllm.v1.worker.gpu.model_states.default:DefaultModelState"
_NO_SLOT = "vllm.v1.attention.backends.utils:PAD_SLOT_ID"
_WORKER_PARTS = {
    f"{_MODEL_STATE}.initialize_kv_cache": ("self", "kv_cache_config", "block_tables"),
    f"{_MODEL_STATE}.add_request": ("self", "req_index", "new_req_data"),
    f"{_MODEL_STATE}.preprocess_state": ("self", "input_batch"),
    f"{_MODEL_STATE}.prepare_inputs": ("self", "input_batch", "req_states"),
    f"{_MODEL_STATE}.prepare_dummy_inputs": ("self", "num_reqs", "num_tokens"),
    _NO_SLOT: (),
}


@cache
def check() -> None:
    require_tested_version(part("vllm.version:__version__"))
    for name, parameters in _PARTS.items():
        part(name, *parameters)


def after_model_config(adjust: Callable[[Any], None]) -> None:
    """Calls `adjust` on each `ModelConfig` that an engine's arguments give."""

    def create_model_config(stock: Any, *a: Any, **k: Any) -> Any:
        adjust(config := stock(*a, **k))
        return config

    wrap(_MODEL_CONFIG, create_model_config)


def around_tokenizer_loading(modes: Collection[str], inspect_other: Callable[[Any], None]) -> None:
    """Loads the tokenizers of `modes` as asked. vLLM ignores the mode for InternLM2 and others."""
    registry = part(_REGISTRY)

    @cache
    def ours(name: str, **given: Any) -> Any:
        mode, name, _, options = registry.resolve_tokenizer_args(name, **given)
        return registry.TokenizerRegistry.load_tokenizer(mode, name, **options)

    def cached_get_tokenizer(stock: Any, *a: Any, **options: Any) -> Any:
        if options.get("tokenizer_mode") in modes:
            return ours(*a, **options)
        inspect_other(tokenizer := stock(*a, **options))
        return tokenizer

    wrap(f"{_REGISTRY}.cached_get_tokenizer", cached_get_tokenizer)


def admit_through(renderer_class: type) -> None:
    """Has such a renderer's `admit(process, prompt, params)` make each request.

    Only here do a request's prompt and params meet where the request can still be refused.
    """

    def process_inputs(
        stock: Any, self: Any, request_id: str, prompt: Any, params: Any, *a: Any, **k: Any
    ) -> Any:
        def process(prompt: Any, params: Any) -> Any:
            return stock(self, request_id, prompt, params, *a, **k)

        is_ours = isinstance(self.renderer, renderer_class)
        return self.renderer.admit(process, prompt, params) if is_ours else process(prompt, params)

    wrap(_INPUTS, process_inputs)


def stream_through(tokenizer_class: type, decoder_for: Callable[[Any, Any], Any]) -> None:
    """Has such a tokenizer's replies decoded by `decoder_for(tokenizer, request)`."""

    class Detokenizer(part(_STREAM_BASE)):  # type: ignore[misc]
        def __init__(self, tokenizer: Any, request: Any) -> None:
            super().__init__(request)
            self._decoder = decoder_for(tokenizer, request)

        def decode_next(self, next_token_id: int) -> str:
            return self._decoder.step((next_token_id,))

    def from_new_request(stock: Any, tokenizer: Any, request: Any) -> Any:
        is_ours = isinstance(tokenizer, tokenizer_class)
        return Detokenizer(tokenizer, request) if is_ours else stock(tokenizer, request)

    wrap(_NEW_STREAM, from_new_request)


def thread_safe_mixin() -> type:
    """The base that tells vLLM not to keep a pool of deep copies of a tokenizer."""
    return part(_THREAD_SAFE)


def apply_chat_template(model: Any, tokenizer: Any, conversation: Any, **options: Any) -> Any:
    """With the template and the options that vLLM picks."""
    return part(_APPLY_TEMPLATE)(model, tokenizer, conversation, **options)


def embeddings_placeholder() -> str:
    """The special token that vLLM writes into a message for `prompt_embeds`."""
    return part(_PLACEHOLDER)


def outlines_vocabulary(vocabulary: Any) -> Any:
    return part(_OUTLINES).OutlinesVocabulary(vocabulary)


def stock_outlines_vocabulary(tokenizer: Any) -> Any:
    return part(_OUTLINES).get_outlines_vocabulary(tokenizer)


def is_beam_step(params: Any) -> bool:
    """vLLM runs a beam search as one-token requests, which only these settings give away."""
    return (
        params.max_tokens == 1
        and not params.detokenize
        and params.watermarking is False
        and params.num_logprobs is not None
    )


def register_config(model_type: str, config_class: type) -> None:
    """Unlike `AutoConfig.register`, this also holds under --trust-remote-code."""
    part(_CONFIGS)[model_type] = config_class


def model_state_base() -> type:
    """The class through which a model takes part in the runner's steps."""
    for name, parameters in _WORKER_PARTS.items():
        part(name, *parameters)
    return part(_MODEL_STATE)


def check_cache_writes(attention: Any) -> None:
    if (backend := attention.attn_backend).forward_includes_kv_cache_update:
        raise ValueError(
            f"MITRE cannot run on the attention backend {backend.get_name()}, which writes its "
            "cache only as it attends. Choose another with --attention-backend."
        )


def take_slots(block_tables: Any, rows: Any) -> Any:
    """The cache slots of these rows of a step, which the step itself then leaves alone."""
    slots = block_tables.slot_mappings[0]
    taken = slots[rows]
    slots.index_fill_(0, rows, part(_NO_SLOT))
    return taken


def write_cache(attention: Any, keys: Any, values: Any, slots: Any) -> None:
    attention.impl.do_kv_cache_update(attention, keys, values, attention.kv_cache, slots)
