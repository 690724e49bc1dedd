"""The frontend's side of `--tokenizer-mode dart`: chat, and the checks on each request."""

import asyncio
import copy
from typing import Any

from vllm import SamplingParams
from vllm.config import VllmConfig
from vllm.exceptions import VLLMValidationError
from vllm.renderers.params import ChatParams

from tokendock.dart.chat import prompt_fields
from tokendock.dart.options import dart_keys
from tokendock.engines.vllm import internals, requests, startup
from tokendock.engines.vllm.renderer import OWN_REPLY, Process, Rendered
from tokendock.engines.vllm.template_renderer import TemplateRenderer

_EXCLUDED = "tokendock_excluded"
"""In the prompt of a chat, and of nothing else: the tags that its weights rule out."""


class DartRenderer(TemplateRenderer):
    def __init__(self, config: VllmConfig, tokenizer: Any) -> None:
        rules = startup.prepare(config)
        self._resolver = requests.Resolver(rules, startup.server_bans(rules))
        internals.read_bodies_through(requests.refuse_stray_keys)
        super().__init__(config, tokenizer)

    def render_messages(self, messages: list[Any], params: ChatParams) -> Rendered:
        tokenizer = self.get_tokenizer()
        try:
            if params.chat_template is not None:
                raise ValueError("A Dart prompt is built from fields, and takes no chat template.")
            prompt = tokenizer.build_prompt(**prompt_fields(messages, params.chat_template_kwargs))
        except ValueError as error:
            raise VLLMValidationError(str(error)) from error
        text = tokenizer.decode_ids(prompt.token_ids, False)
        rendered = {"prompt": text, "prompt_token_ids": prompt.token_ids}
        return messages, rendered | {_EXCLUDED: prompt.excluded}

    async def render_messages_async(self, messages: list[Any], params: ChatParams) -> Rendered:
        return await asyncio.to_thread(self.render_messages, messages, params)

    def finish_prompt(self, rendered: dict[str, Any], prompt: dict[str, Any]) -> dict[str, Any]:
        return prompt | {_EXCLUDED: rendered[_EXCLUDED]} if _EXCLUDED in rendered else prompt

    def admit(self, process: Process, prompt: Any, params: Any) -> Any:
        """Resolves the options once, and gives the worker the mask's first state in their place."""
        if not isinstance(params, SamplingParams):
            return process(prompt, params)
        # The mask makes a choice by itself, so vLLM need not compile a grammar for it.
        rest = copy.copy(params)
        ours = set(dart_keys(params.extra_args))
        rest.extra_args = {k: v for k, v in (params.extra_args or {}).items() if k not in ours}
        rest.structured_outputs = None
        request = super().admit(process, prompt, rest)
        ids = None if request.prompt_embeds is not None else request.prompt_token_ids
        is_chat = isinstance(prompt, dict) and _EXCLUDED in prompt
        try:
            state = self._resolver.first_state(params, ids, prompt[_EXCLUDED] if is_chat else ())
        except ValueError as error:
            raise VLLMValidationError(str(error)) from error
        request.sampling_params.extra_args = rest.extra_args | {
            requests.STATE_KEY: state,
            OWN_REPLY: is_chat or params.structured_outputs is not None,
        }
        return request
