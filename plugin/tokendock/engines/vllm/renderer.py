"""The frontend's side of every mode: stop tokens and streaming."""

from collections.abc import Callable, Mapping
from typing import Any

from vllm import SamplingParams
from vllm.config import VllmConfig
from vllm.exceptions import VLLMValidationError
from vllm.renderers import BaseRenderer

from tokendock.dart.options import dart_keys
from tokendock.engines.vllm import MODES, internals
from tokendock.engines.vllm.bounds import check_numbers, fit_into
from tokendock.tokenizer.base import BaseTokenizer
from tokendock.tokenizer.decoding import StreamDecoder

Process = Callable[[Any, Any], Any]
"""vLLM's own way to make a request of a prompt and its params."""
Rendered = tuple[list[Any], Any]
"""A chat's messages and its prompt."""

OWN_REPLY = "tokendock_own_reply"
"""In a request's `extra_args`: its reply is a text of its own, and does not continue the prompt."""


def decoder_for(tokenizer: BaseTokenizer, request: Any) -> StreamDecoder:
    params = request.sampling_params
    is_own = params.extra_args and params.extra_args.get(OWN_REPLY)
    prompt = () if is_own else request.prompt_token_ids or ()
    return tokenizer.decoder_after(prompt, skip_special_tokens=params.skip_special_tokens)


class Renderer(BaseRenderer):
    """Comes before one of vLLM's own renderers, which makes the chats."""

    def __init__(self, config: VllmConfig, tokenizer: Any) -> None:
        internals.check()
        internals.admit_through(Renderer)
        internals.stream_through(BaseTokenizer, decoder_for)
        internals.leave_responses_unframed(MODES)
        internals.report_refusals_in_streams()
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
        try:
            request = process(prompt, params)
        except ValueError as error:  # vLLM would answer 500, with no message.
            raise VLLMValidationError(str(error)) from error
        check_numbers(request)
        if request.sampling_params is not None and request.prompt_token_ids is not None:
            room = self.model_config.max_model_len - len(request.prompt_token_ids)
            fit_into(request.sampling_params, room)
        if request.sampling_params is not None and len(self._stop_ids) > 1:
            stops = {"eos_token_id": self._stop_ids}
            request.sampling_params.update_from_generation_config(stops, self.get_eos_token_id())
        return request

    async def render_chat_async(self, conversations: Any, *a: Any, **k: Any) -> Any:
        # vLLM's schema also takes the messages of gpt-oss, on which every other model fails.
        if not all(isinstance(message, Mapping) for each in conversations for message in each):
            raise VLLMValidationError("Each message needs a role and a content.")
        return await super().render_chat_async(conversations, *a, **k)

    def finish_prompt(self, rendered: dict[str, Any], prompt: dict[str, Any]) -> dict[str, Any]:
        """What the engine gets. vLLM made `prompt` of `rendered`, keeping only its own keys."""
        return prompt

    def process_for_engine(self, prompt: Any, *a: Any, **k: Any) -> Any:
        return self.finish_prompt(prompt, super().process_for_engine(prompt, *a, **k))

    async def process_for_engine_async(self, prompt: Any, *a: Any, **k: Any) -> Any:
        return self.finish_prompt(prompt, await super().process_for_engine_async(prompt, *a, **k))
