"""Every use of a private part of vLLM, which has no public hook for any of these.

`check` looks each part up, and runs before one of our modes does anything. So a vLLM that has
changed one fails at start-up. Each wrapper passes any other model's calls straight through.
"""

import copy
import dataclasses
import json
import sys
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import suppress
from functools import cache
from typing import Any

from tokendock.engines.vllm.installation import require_tested_version
from tokendock.engines.wrapping import part, wrap

_MODEL_CONFIG = "vllm.engine.arg_utils:EngineArgs.create_model_config"
_REGISTRY = "vllm.tokenizers.registry"
_INPUTS = "vllm.v1.engine.input_processor:InputProcessor.process_inputs"
_NEW_STREAM = "vllm.v1.engine.detokenizer:IncrementalDetokenizer.from_new_request"
_STREAM_BASE = "vllm.v1.engine.detokenizer:BaseIncrementalDetokenizer"
_THREAD_SAFE = "vllm.tokenizers.hf:ThreadSafeHFTokenizerMixin"
_CACHED_TOKENIZER = "vllm.tokenizers.hf:get_cached_tokenizer"
_CHAT_OPTIONS = "vllm.renderers.hf:resolve_chat_template_kwargs"
_RESPONSES = "vllm.entrypoints.openai.responses.protocol:ResponsesRequest"
_KIMI_K3 = "vllm.renderers.kimi_k3:KimiK3Renderer"
_MODEL_CLASS = "vllm.model_executor.model_loader:get_model_cls"
_XGRAMMAR = "vllm.v1.structured_output.backend_xgrammar:XgrammarBackend"
_GUIDANCE = "vllm.v1.structured_output.backend_guidance:GuidanceBackend"
_PLACEHOLDER = "vllm.renderers.hf:PROMPT_EMBEDS_PLACEHOLDER_TOKEN"
_OUTLINES = "vllm.v1.structured_output.utils"
_CONFIGS = "vllm.transformers_utils.config:_CONFIG_REGISTRY"
_APP = "vllm.entrypoints.launchers.app"
_JSON_CHECK = "vllm.entrypoints.serve.utils.api_utils:validate_json_request"
_RESPONSE_EVENTS = "vllm.entrypoints.openai.responses.api_router._convert_stream_to_sse_events"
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
    f"{_RESPONSES}.build_tok_params": ("self", "model_config"),
    _CACHED_TOKENIZER: ("tokenizer",),
    _CHAT_OPTIONS: ("tokenizer", "chat_template", "chat_template_kwargs"),
    f"{_XGRAMMAR}.compile_grammar": ("self", "request_type", "grammar_spec", "stop_token_ids"),
    f"{_XGRAMMAR}._create_compiler": ("tokenizer_info",),
    f"{_GUIDANCE}._build_ll_tokenizer": ("tokenizer", "vocab_size"),
    f"{_OUTLINES}:grammar_is_likely_lark": ("grammar_str",),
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


def around_model_config(configure: Callable[[Any, Callable[[], Any]], Any]) -> None:
    """Has `configure(arguments, create)` make each `ModelConfig` of an engine's arguments."""

    def create_model_config(stock: Any, self: Any, *a: Any, **k: Any) -> Any:
        return configure(self, lambda: stock(self, *a, **k))

    wrap(_MODEL_CONFIG, create_model_config)


def tokenizer_source(name: str, mode: str, revision: str | None) -> str:
    """The folder or hub id that a tokenizer is loaded from. For ModelScope, vLLM fetches it."""
    return part(_REGISTRY).resolve_tokenizer_args(name, tokenizer_mode=mode, revision=revision)[1]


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


def as_stock_tokenizer(tokenizer: Any) -> Any:
    """A transformers tokenizer, as vLLM's `hf` mode gives it."""
    return part(_CACHED_TOKENIZER)(tokenizer)


def pass_chat_options_to_classes() -> None:
    """vLLM passes on the options that a tokenizer's signature names. A model's class has more."""

    def resolve(stock: Any, tokenizer: Any, *a: Any, **k: Any) -> Any:
        options = stock(tokenizer, *a, **k)
        if hasattr(tokenizer, "model_class"):
            options |= stock(tokenizer.model_class.instance, *a, **k)
        return options

    wrap(_CHAT_OPTIONS.replace(":", "."), resolve)


def leave_responses_unframed(modes: Collection[str]) -> None:
    """A template frames its chat. `/v1/responses` alone would put BOS and its like around that."""

    def build_tok_params(stock: Any, self: Any, model_config: Any) -> Any:
        params = stock(self, model_config)
        is_ours = model_config.tokenizer_mode in modes
        return dataclasses.replace(params, add_special_tokens=False) if is_ours else params

    wrap(f"{_RESPONSES}.build_tok_params", build_tok_params)


def read_bodies_through(read: Callable[[dict[str, Any], str], None]) -> None:
    """Has `read(body, path)` refuse or change each JSON body that this process's server gets.

    Afterwards, unknown keys are gone from some requests, and absent ones have their defaults.
    """
    if _APP not in sys.modules:  # There is no server.
        return
    from fastapi import Request

    is_json = part(_JSON_CHECK, "raw_request")

    async def check_body(raw_request: Request) -> None:
        await is_json(raw_request)
        with suppress(json.JSONDecodeError):  # FastAPI reports an empty body itself.
            # FastAPI has parsed the body already, and validates this same dict next.
            if isinstance(body := await raw_request.json(), dict):
                read(body, raw_request.url.path)

    def init_exception_handler(stock: Any, app: Any) -> Any:
        app.dependency_overrides[is_json] = check_body
        return stock(app)

    wrap(f"{_APP}.init_exception_handler", init_exception_handler, "app")


def report_refusals_in_streams() -> None:
    """`/v1/responses` alone cuts its stream, with no word, if the engine refuses the request."""
    if _APP not in sys.modules:
        return
    from vllm.exceptions import VLLMValidationError

    async def as_events(stock: Any, generator: Any) -> AsyncIterator[str]:
        count = 0
        try:
            async for event in stock(generator):
                count += 1
                yield event
        except VLLMValidationError as error:
            fields = {"code": "invalid_request_error", "message": str(error), "param": None}
            event = json.dumps({"type": "error", "sequence_number": count, **fields})
            yield f"event: error\ndata: {event}\n\n"

    wrap(_RESPONSE_EVENTS, as_events, "generator")


def kimi_k3_renderer() -> type:
    return part(_KIMI_K3, "config", "tokenizer")


def media_placeholder(model: Any, modality: str, number: int) -> str | None:
    """What vLLM writes into a message's text for a request's `number`th image, video or sound."""
    return part(_MODEL_CLASS, "model_config")(model).get_placeholder_str(modality, number)


def compile_xgrammar_through(tokenizer_class: type, compilers_class: Any) -> None:
    """Has `compilers_class(tokenizer, width).choose` pick the compiler of such a tokenizer.

    vLLM's own hook gives one vocabulary to every grammar, and 0.35 lacks it.
    """
    is_lark = part(_OUTLINES).grammar_is_likely_lark

    def compile_grammar(
        stock: Any, self: Any, request_type: Any, grammar_spec: str, stop_token_ids: Any = None
    ) -> Any:
        if isinstance(self.tokenizer, tokenizer_class):
            kind = request_type.name.lower().replace("_", " ")
            kind = "lark" if kind == "grammar" and is_lark(grammar_spec) else kind
            if not hasattr(self, "tokendock_compilers"):
                self.tokendock_compilers = compilers_class(self.tokenizer, self.vocab_size)
            chosen = self.tokendock_compilers.choose(kind, grammar_spec, stop_token_ids or ())
            self = copy.copy(self)  # Other threads compile other grammars meanwhile.
            self.compiler, grammar_spec = chosen
            self.full_vocab_compiler = self.compiler
        return stock(self, request_type, grammar_spec, stop_token_ids)

    wrap(f"{_XGRAMMAR}.compile_grammar", compile_grammar)


def xgrammar_compiler(tokenizer_info: Any) -> Any:
    return part(_XGRAMMAR)._create_compiler(tokenizer_info)


def build_guidance_through(tokenizer_class: type, build: Callable[[Any, int], Any]) -> None:
    """Has `build(tokenizer, width)` make such a tokenizer's counterpart in llguidance."""

    def build_ll_tokenizer(stock: Any, tokenizer: Any, vocab_size: int) -> Any:
        return (build if isinstance(tokenizer, tokenizer_class) else stock)(tokenizer, vocab_size)

    wrap(f"{_GUIDANCE}._build_ll_tokenizer", build_ll_tokenizer)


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


def writes_cache_apart(backend: Any) -> bool:
    """Whether an attention backend can write its cache without attending."""
    return not backend.forward_includes_kv_cache_update


def take_slots(block_tables: Any, rows: Any) -> Any:
    """The cache slots of these rows of a step, which the step itself then leaves alone."""
    slots = block_tables.slot_mappings[0]
    taken = slots[rows]
    slots.index_fill_(0, rows, part(_NO_SLOT))
    return taken


def write_cache(attention: Any, keys: Any, values: Any, slots: Any) -> None:
    attention.impl.do_kv_cache_update(attention, keys, values, attention.kv_cache, slots)
