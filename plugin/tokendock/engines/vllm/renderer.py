"""The frontend's side of every mode: chat, stop tokens and streaming."""

import asyncio
from collections.abc import Callable
from typing import Any

from vllm import SamplingParams
from vllm.config import VllmConfig
from vllm.exceptions import VLLMValidationError
from vllm.renderers.hf import HfRenderer
from vllm.renderers.params import ChatParams, TokenizeParams

from tokendock.dart.options import dart_keys
from tokendock.engines.vllm import internals
from tokendock.tokenizer.base import BaseTokenizer
from tokendock.tokenizer.decoding import StreamDecoder

Process = Callable[[Any, Any], Any]
"""vLLM's own way to make a request of a prompt and its params."""
Rendered = tuple[list[Any], Any]
"""A chat's messages and its prompt."""

OWN_REPLY = "tokendock_own_reply"
"""In a request's `extra_args`: its reply is a text of its own, and does not continue the prompt."""
_CHAT = "tokendock_chat"
"""In a rendered prompt: the messages and options that it was rendered from."""


def decoder_for(tokenizer: BaseTokenizer, request: Any) -> StreamDecoder:
    params = request.sampling_params
    is_own = params.extra_args and params.extra_args.get(OWN_REPLY)
    prompt = () if is_own else request.prompt_token_ids or ()
    return tokenizer.decoder_after(prompt, skip_special_tokens=params.skip_special_tokens)


class Renderer(HfRenderer):
    """vLLM renders a chat to text, and would then encode that as it does any prompt.

    The text does not show which special tokens a user typed, so the ids come from the messages.
    """

    def __init__(self, config: VllmConfig, tokenizer: Any) -> None:
        internals.check()
        internals.admit_through(Renderer)
        internals.stream_through(BaseTokenizer, decoder_for)
        super().__init__(config, tokenizer)
        self._stop_ids: list[int] = []
        if self.tokenizer is not None:
            self.tokenizer.warm_up()  # Or the first request would, on the server's event loop.
            self._stop_ids = self.tokenizer.stop_token_ids

    def admit(self, process: Process, prompt: Any, params: Any) -> Any:
        """Makes a request, which also stops where only the tokenizer knows that the model does."""
        if isinstance(params, SamplingParams) and (keys := dart_keys(params.extra_args)):
            raise VLLMValidationError(
                f"{keys[0]!r:.64} is for Dart models, and this one does not run with "
                "--tokenizer-mode dart."
            )
        request = process(prompt, params)
        if request.sampling_params is not None and len(self._stop_ids) > 1:
            stops = {"eos_token_id": self._stop_ids}
            request.sampling_params.update_from_generation_config(stops, self.get_eos_token_id())
        return request

    def finish_prompt(self, rendered: dict[str, Any], prompt: dict[str, Any]) -> dict[str, Any]:
        """What the engine gets. vLLM made `prompt` of `rendered`, keeping only its own keys."""
        return prompt

    def process_for_engine(self, prompt: Any, *a: Any, **k: Any) -> Any:
        return self.finish_prompt(prompt, super().process_for_engine(prompt, *a, **k))

    async def process_for_engine_async(self, prompt: Any, *a: Any, **k: Any) -> Any:
        return self.finish_prompt(prompt, await super().process_for_engine_async(prompt, *a, **k))

    def render_messages(self, messages: list[Any], params: ChatParams) -> Rendered:
        return _with_chat(params, *super().render_messages(messages, params))

    async def render_messages_async(self, messages: list[Any], params: ChatParams) -> Rendered:
        return _with_chat(params, *await super().render_messages_async(messages, params))

    def tokenize_prompt(self, prompt: Any, params: TokenizeParams) -> Any:
        if _CHAT in prompt:
            prompt = self._with_chat_ids(prompt, params)
        return super().tokenize_prompt(prompt, params)

    async def tokenize_prompt_async(self, prompt: Any, params: TokenizeParams) -> Any:
        if _CHAT in prompt:
            prompt = await asyncio.to_thread(self._with_chat_ids, prompt, params)
        return await super().tokenize_prompt_async(prompt, params)

    def _with_chat_ids(self, rendered: dict[str, Any], params: TokenizeParams) -> dict[str, Any]:
        tokenizer, prompt = self.get_tokenizer(), dict(rendered)
        conversation, options = prompt.pop(_CHAT)
        params.apply_pre_tokenization(tokenizer, dict(prompt))  # Refuses a text that cannot fit.
        options = options | {"tokenize": True, "return_dict": True}
        if params.return_token_offsets:
            options["tokenizer_kwargs"] = {"return_offsets_mapping": True}
        found = internals.apply_chat_template(self.model_config, tokenizer, conversation, **options)
        prefix, suffix = [], []
        if params.add_special_tokens:
            prefix, suffix = tokenizer.frame.prefix, tokenizer.frame.suffix
        prompt["prompt_token_ids"] = [*prefix, *found["input_ids"], *suffix]
        if params.return_token_offsets:
            before, after = [(0, 0)] * len(prefix), [(0, 0)] * len(suffix)
            prompt["prompt_token_offsets"] = [*before, *found["offset_mapping"], *after]
        return prompt


def _with_chat(params: ChatParams, conversation: list[Any], prompt: Any) -> Rendered:
    if "prompt_token_ids" not in prompt:
        prompt = prompt | {_CHAT: (conversation, params.get_apply_chat_template_kwargs())}
    return conversation, prompt
