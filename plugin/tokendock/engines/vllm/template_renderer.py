"""The renderer of chats that have a template."""

import asyncio
from dataclasses import replace
from typing import Any

from vllm.config import VllmConfig
from vllm.renderers.hf import HfRenderer
from vllm.renderers.params import ChatParams, TokenizeParams

from tokendock.engines.vllm import internals, media
from tokendock.engines.vllm.renderer import Rendered, Renderer
from tokendock.tokenizer.rendered import Chat, MarkedChat
from tokendock.tokenizer.templates import with_parts_joined

_CHAT = "tokendock_chat"
"""In a rendered prompt: the `Chat` whose text it has."""


class _Rendering:
    """One chat on its way through vLLM, which passes on nothing of it but its text."""

    def __init__(self, renderer: HfRenderer, messages: list[Any]) -> None:
        self._renderer, self._messages = renderer, messages
        self._chat: Chat | None = None

    def params(self, params: ChatParams) -> ChatParams:
        options = params.chat_template_kwargs | {"rendered_by": self._render}
        return replace(params, chat_template_kwargs=options)

    def _render(self, conversation: list[Any], *, tokenize: bool, **options: Any) -> Any:
        tokenizer, model = self._renderer.get_tokenizer(), self._renderer.model_config
        options.pop("return_dict", None)
        placeholders = media.placeholders(model, self._messages, conversation)
        conversation = with_parts_joined(options["chat_template"], conversation)
        self._chat = tokenizer.render_chat(conversation, placeholders, **options)
        return tokenizer.codec.encode_chat(self._chat) if tokenize else self._chat.text

    def finish(self, conversation: list[Any], prompt: Any) -> Rendered:
        chat = self._chat
        if chat is None or "prompt_token_ids" in prompt:
            return conversation, prompt
        if prompt["prompt"] != chat.text:  # As for a video that Kimi's processor cuts into chunks.
            raise ValueError(
                "vLLM changed this chat's text after the template, so its ids are unsure."
            )
        return conversation, prompt | {_CHAT: chat}


class TemplateRenderer(Renderer, HfRenderer):
    """vLLM renders a chat to text, and would then encode that as it does any prompt.

    The text does not show which control tokens a user typed, so the ids come from the `Chat`.
    """

    def __init__(self, config: VllmConfig, tokenizer: Any) -> None:
        internals.pass_chat_options_to_classes()
        super().__init__(config, tokenizer)

    def render_messages(self, messages: list[Any], params: ChatParams) -> Rendered:
        rendering = _Rendering(self, messages := media.with_listed_parts(messages))
        return rendering.finish(*super().render_messages(messages, rendering.params(params)))

    async def render_messages_async(self, messages: list[Any], params: ChatParams) -> Rendered:
        rendering = _Rendering(self, messages := media.with_listed_parts(messages))
        rendered = await super().render_messages_async(messages, rendering.params(params))
        return rendering.finish(*rendered)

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
        chat = prompt.pop(_CHAT)
        params.apply_pre_tokenization(tokenizer, dict(prompt))  # Refuses a text that cannot fit.
        prefix, suffix = [], []
        if params.add_special_tokens:
            prefix, suffix = tokenizer.frame.prefix, tokenizer.frame.suffix
        ids = tokenizer.codec.encode_chat(chat)
        prompt["prompt_token_ids"] = [*prefix, *ids, *suffix] if prefix or suffix else ids
        if params.return_token_offsets and isinstance(chat, MarkedChat):
            offsets = tokenizer.codec.encode_with_offsets(chat, False).offsets
            before, after = [(0, 0)] * len(prefix), [(0, 0)] * len(suffix)
            prompt["prompt_token_offsets"] = [*before, *offsets, *after]
        return prompt
