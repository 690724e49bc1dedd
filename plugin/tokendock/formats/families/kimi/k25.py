"""Kimi K2.5 and K2.6: a template that is also given the tools as TypeScript."""

import hashlib
import json
from contextlib import suppress
from functools import lru_cache
from typing import Any

from tokendock.formats.families.kimi.typescript import declare_tools
from tokendock.tokenizer.chat_formats import Options, SortedTools
from tokendock.tokenizer.rendered import SegmentedChat

# Jinja takes longer over a long chat than all the rest, so the two published templates are also
# written in Python. Any other template, and any unusual message, goes through Jinja.
_TEMPLATES = {"27f0a184f44c84b6a9b6ded8": "K2.5", "42907f1d532cfa9fd21da50d": "K2.6"}
_OPENERS = {"user": "<|im_user|>", "assistant": "<|im_assistant|>"}
_IMAGE = "<|media_begin|>image<|media_content|><|media_pad|><|media_end|>\n"
_VIDEO = "<|kimi_k25_video_placeholder|>\n"
_MEDIA = {"image": _IMAGE, "image_url": _IMAGE, "video": _VIDEO, "video_url": _VIDEO}
# transformers gives a template the first of these that is set as reasoning_content.
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_to_json = json.JSONEncoder(ensure_ascii=False).encode


class KimiK25Chat(SortedTools):
    adds_generation_prompt = True

    def __init__(self, defaults: Options) -> None:
        self._defaults = defaults

    def prepare(self, options: Options) -> Options:
        options = self._defaults | super().prepare(options)
        declared = declare_tools(options["tools"]) if options["tools"] else None
        return options if declared is None else options | {"tools_ts_str": declared}

    def render(self, tokenizer: Any, messages: Any, options: Options) -> str | SegmentedChat:
        template = tokenizer.get_chat_template(options.get("chat_template"), options["tools"])
        model = _published_for(template)
        if model and messages and not options.get("continue_final_message"):
            with suppress(TypeError, KeyError, AttributeError):
                return _render(messages, options, is_k26=model == "K2.6")
        return super().render(tokenizer, messages, options)


@lru_cache(16)
def _published_for(template: str) -> str | None:
    text = template.replace("\r\n", "\n").rstrip("\n")
    return _TEMPLATES.get(hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24])


def _render(messages: Any, options: Options, is_k26: bool) -> str:
    pieces = []
    if tools := options["tools"]:
        declared = options.get("tools_ts_str") or json.dumps(
            [{**tool} for tool in tools], ensure_ascii=False, separators=(",", ":")
        )
        pieces += ["<|im_system|>tool_declare<|im_middle|>", declared, "<|im_end|>"]

    preserves = is_k26 and options.get("preserve_thinking", False)
    is_thinking = options["thinking"] is not False
    shows_reasoning = is_thinking or preserves is not False
    # Reasoning is kept only since the last reply that called no tool.
    replies = (
        place
        for place in reversed(range(len(messages)))
        if messages[place]["role"] == "assistant" and not messages[place].get("tool_calls")
    )
    last_reply = -1 if preserves else next(replies, -1)

    for place, message in enumerate(messages):
        role, content = message["role"], message.get("content")
        pieces += [
            _OPENERS.get(role, "<|im_system|>"),
            message.get("name") or role,
            "<|im_middle|>",
        ]
        if role == "assistant":
            is_shown = shows_reasoning and place > last_reply
            pieces += ["<think>", _reasoning(message, is_k26) if is_shown else "", "</think>"]
        elif role == "tool":
            pieces += ["## Return of ", message["tool_call_id"], "\n"]
        if isinstance(content, str):
            pieces.append(content)
        elif content is not None:
            pieces += [_MEDIA.get(part["type"]) or part["text"] for part in content]
        if role == "assistant" and message.get("tool_calls"):
            pieces += _calls(message["tool_calls"])
        pieces.append("<|im_end|>")

    if options["add_generation_prompt"]:
        pieces.append("<|im_assistant|>assistant<|im_middle|><think>")
        pieces.append("" if is_thinking else "</think>")
    return "".join(pieces)


def _reasoning(message: dict[str, Any], is_k26: bool) -> str:
    keys = ("reasoning", *_REASONING_KEYS) if is_k26 else _REASONING_KEYS
    return next((message[key] for key in keys if message.get(key) is not None), "")


def _calls(calls: Any) -> list[str]:
    pieces = ["<|tool_calls_section_begin|>"]
    for call in calls:
        arguments = call["function"]["arguments"]
        text = arguments if isinstance(arguments, str) else _to_json(arguments)
        pieces += ["<|tool_call_begin|>", call["id"], "<|tool_call_argument_begin|>", text]
        pieces.append("<|tool_call_end|>")
    return [*pieces, "<|tool_calls_section_end|>"]
