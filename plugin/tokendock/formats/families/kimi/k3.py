"""Kimi K3's chats: nested tags, whose names, attributes and texts are each encoded apart."""

import json
from dataclasses import dataclass
from typing import Any

from tokendock.formats.families.kimi.k3_tools import arguments_of, with_results_in_order
from tokendock.tokenizer.chat_formats import ChatFormat, Options, with_sorted_keys
from tokendock.tokenizer.rendered import Markup, Segment, SegmentedChat

_OPEN, _CLOSE, _SEP = Markup("<|open|>"), Markup("<|close|>"), Markup("<|sep|>")
_END_OF_MESSAGE = (_CLOSE, "message", _SEP, Markup("<|end_of_msg|>"))
_IMAGE = "<|kimi_image_placeholder|>"
_EFFORTS = ("low", "high", "max")
_ROLES = ("system", "user", "assistant", "tool")

# The model was trained on these words, so they are data, like its vocabulary.
_TOOLS = "# Tools\nHere are the available tools, described in JSONSchema.\n\n"
_NEW_TOOLS = (
    "## New Tools Available\nThe system dynamically extends the toolset via lazy-loading.\n"
    "You have access to all existing and extended tools.\n"
    "Here are the specs for the extended tools.\n\n"
)
_EFFORT = (
    "`thinking_effort` guides on how much to think in your thinking channel (not including the "
    "response channel), supported values include `low`, `medium`, `high`, and `max`.\n"
    "Now the system is invoked with `thinking_effort={}`."
)
_INVOKED = "The system is invoked with `{}={}`.\n"
_TOOL_CHOICES = {
    "required": "You MUST call tools in the next message.",
    "none": "You MUST NOT call any tools in the next message.",
}
_RAW_JSON = (
    "Your response must be raw JSON data without markdown code blocks (```json) or any "
    "additional formatting."
)
_SCHEMA = "\nThe JSON data must match the following schema:\n"


@dataclass(frozen=True)
class KimiK3Chat(ChatFormat):
    is_july: bool = False
    """July 2026's revision respells arguments, and drops blank reasoning and unknown roles."""

    uses_template = False
    adds_generation_prompt = True

    def render(self, tokenizer: Any, messages: Any, options: Options) -> SegmentedChat:
        if options.get("continue_final_message"):
            raise ValueError("Kimi K3's chat format has no continue_final_message.")
        if self.is_july:
            messages = [message for message in messages if isinstance(message, dict)]
        try:
            return SegmentedChat(_Writer(options, self.is_july).chat(messages))
        except KeyError as error:
            raise ValueError(f"A message, or a part of one, lacks {error}.") from error
        except (TypeError, AttributeError, RecursionError) as error:
            raise ValueError(f"The chat is not in OpenAI's form: {error}.") from error


def _json_block(value: Any) -> str:
    text = json.dumps(with_sorted_keys(value), ensure_ascii=False, separators=(",", ":"))
    return f"```json\n{text}\n```"


def _escaped(value: Any) -> str:
    return str(value).replace("&", "&amp;").replace('"', "&quot;")


class _Writer:
    def __init__(self, options: Options, is_july: bool) -> None:
        self._options, self._is_july = options, is_july
        self._thinks = options.get("thinking", True)
        images = options.get("image_prompts")
        self._images_left = None if images is None else list(reversed(images))
        self._segments: list[Segment] = []

    def chat(self, messages: Any) -> list[Segment]:
        self._notices_before()
        calls: Any = []
        results = 0
        for message in with_results_in_order(messages):
            role = message["role"]
            if role == "assistant":
                calls, results = message.get("tool_calls") or [], 0
                self._reply(message, calls)
            elif role == "tool":
                self._result(message, calls, results := results + 1)
            elif role == "system" and message.get("tools"):
                self._notice("tool-declare", _NEW_TOOLS + _json_block(message["tools"]))
            elif role in _ROLES:
                self._open_message(message)
                self._content(message.get("content"))
                self._segments += _END_OF_MESSAGE
            elif not self._is_july:
                raise ValueError(f"Unknown role {role!r}. Kimi K3 has {', '.join(_ROLES)}.")
        self._notices_after()
        if self._options["add_generation_prompt"]:
            self._open("message", role="assistant")
            self._open("think" if self._thinks else "response")
        if self._images_left:
            raise ValueError("There are more image_prompts than images.")
        return self._segments

    def _notices_before(self) -> None:
        if tools := self._options.get("tools"):
            self._notice("tool-declare", _TOOLS + _json_block(tools))
        effort = self._options.get("thinking_effort", "max")
        if self._thinks and effort is not None:
            if effort not in _EFFORTS:
                raise ValueError(f"thinking_effort is {', '.join(_EFFORTS)}, and not {effort!r}.")
            self._notice("thinking-effort", _EFFORT.format(effort))

    def _notices_after(self) -> None:
        choice = self._options.get("tool_choice")
        if isinstance(choice, str) and choice in _TOOL_CHOICES:
            invoked = _INVOKED.format("tool_choice", choice)
            self._notice("tool-choice", invoked + _TOOL_CHOICES[choice])

        wanted = self._options.get("response_format")
        wanted = wanted if isinstance(wanted, dict) else {"type": wanted}
        if (kind := wanted.get("type")) in ("json_object", "json_schema"):
            text = _INVOKED.format("response_format", kind) + _RAW_JSON
            if isinstance(schema := wanted.get("json_schema"), dict):
                schema = schema.get("schema", schema.get("json_schema", schema))
            if kind == "json_schema":
                text += _SCHEMA + _json_block(self._options.get("response_schema", schema))
            self._notice("response-format", text)

    def _notice(self, kind: str, text: str) -> None:
        self._open("message", role="system", type=kind)
        self._segments += (text, *_END_OF_MESSAGE)

    def _reply(self, message: dict[str, Any], calls: Any) -> None:
        self._open_message(message)
        if self._thinks:
            reasoning = message.get("reasoning_content") or message.get("reasoning")
            self._segments += (_OPEN, "think", _SEP)
            if reasoning is not None and (not self._is_july or str(reasoning).strip()):
                self._text(reasoning)
            self._segments += (_CLOSE, "think", _SEP)
        self._segments += (_OPEN, "response", _SEP)
        self._content(message.get("content"))
        self._segments += (_CLOSE, "response", _SEP)
        if calls:
            self._segments += (_OPEN, "tools", _SEP)
            for number, call in enumerate(calls, start=1):
                self._call(call.get("function", call), number)
            self._segments += (_CLOSE, "tools", _SEP)
        self._segments += _END_OF_MESSAGE

    def _call(self, function: dict[str, Any], number: int) -> None:
        self._open("call", tool=function["name"], index=number)
        arguments = arguments_of(function.get("arguments"), keeps_literals=not self._is_july)
        if arguments is None:
            self._open("json", type="object")
            self._text(function["arguments"])
            self._segments += (_CLOSE, "json", _SEP)
        for key, kind, text in arguments or ():
            self._open("argument", key=key, type=kind)
            self._text(text)
            self._segments += (_CLOSE, "argument", _SEP)
        self._segments += (_CLOSE, "call", _SEP)

    def _result(self, message: dict[str, Any], calls: Any, number: int) -> None:
        name = message.get("tool", message.get("name"))
        if name is None and number <= len(calls):
            name = calls[number - 1].get("function", calls[number - 1])["name"]
        if name is None:
            raise ValueError("A tool's result must follow its call, or have the tool's \"name\".")
        self._open("message", role="tool", tool=name, index=number)
        self._content(message.get("content"))
        self._segments += _END_OF_MESSAGE

    def _open_message(self, message: dict[str, Any]) -> None:
        if name := message.get("name"):
            self._open("message", role=message["role"], name=name)
        else:
            self._open("message", role=message["role"])

    def _open(self, tag: str, **attributes: Any) -> None:
        segments = self._segments
        segments += (_OPEN, tag)
        for key, value in attributes.items():
            segments += (" " + key, '="', _escaped(value), '"')
        segments.append(_SEP)

    def _content(self, content: Any) -> None:
        if isinstance(content, str):
            self._text(content)
        elif content is not None:
            for part in content:
                if part["type"] in ("image", "image_url"):
                    self._image()
                else:
                    self._text(part["text"])

    def _text(self, text: Any) -> None:
        if self._images_left is None:
            self._segments.append(str(text))
            return
        for place, piece in enumerate(str(text).split(_IMAGE)):
            if place:
                self._image()
            self._segments.append(piece)

    def _image(self) -> None:
        if self._images_left == []:
            raise ValueError("There are more images than image_prompts.")
        self._segments.append(Markup(str(self._images_left.pop()) if self._images_left else _IMAGE))
