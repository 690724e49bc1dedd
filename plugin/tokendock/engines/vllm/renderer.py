"""The frontend's side of `--tokenizer-mode dart`: chat, and the checks on each request."""

import copy
from typing import Any

from vllm import SamplingParams
from vllm.config import VllmConfig
from vllm.exceptions import VLLMValidationError
from vllm.renderers.hf import BaseHfRenderer
from vllm.renderers.params import ChatParams

from tokendock.dart.chat import prompt_fields
from tokendock.engines.vllm import requests, startup
from tokendock.engines.vllm.priming import MIN_PROMPT_TOKENS, OwnReply, priming_backend


class DartRenderer(BaseHfRenderer):
    def __init__(self, config: VllmConfig, tokenizer: Any) -> None:
        self._rules = startup.prepare(config)
        super().__init__(config, tokenizer)

    def _prepare_tokenizer(self, tokenizer: Any) -> None:
        tokenizer.codec = copy.copy(tokenizer.codec)
        tokenizer.codec.backend = priming_backend(tokenizer.codec.backend, self._rules)

    def _can_produce_offsets(self) -> bool:
        return self.tokenizer is not None

    def render_messages(self, messages: list[Any], params: ChatParams) -> tuple[list[Any], Any]:
        tokenizer = self.get_tokenizer()
        try:
            if params.chat_template is not None:
                raise ValueError("A Dart prompt is built from fields, and takes no chat template.")
            prompt = tokenizer.build_prompt(**prompt_fields(messages, params.chat_template_kwargs))
        except ValueError as error:
            raise VLLMValidationError(str(error)) from error
        ids = OwnReply(prompt.token_ids)
        return messages, {"prompt": tokenizer.decode_ids(ids, False), "prompt_token_ids": ids}

    def admit(self, params: SamplingParams, prompt: Any) -> None:
        """Raises ValueError for a request that the mask cannot hold for."""
        if not (isinstance(prompt, dict) and "type" in prompt):
            # vLLM still takes a raw prompt here, and renders it after this check.
            [prompt] = self.render_cmpl([{"prompt": prompt} if isinstance(prompt, str) else prompt])
        ids = None if prompt["type"] == "embeds" else prompt["prompt_token_ids"]
        requests.check(self._rules, params, ids)
        if params.structured_outputs is not None and ids:
            if len(ids) < MIN_PROMPT_TOKENS and self._has_tag(ids):
                raise ValueError(
                    f"After fewer than {MIN_PROMPT_TOKENS} prompt tokens with a tag among them, a "
                    "choice would come back with a leading comma. Send a whole Dart prompt."
                )
            prompt["prompt_token_ids"] = OwnReply(ids)

    def _has_tag(self, ids: list[int]) -> bool:
        return any(id_ not in self._rules.controls for id_ in ids)
