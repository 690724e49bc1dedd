"""What a chat template does with tools and with lists of parts, found by trying it once."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from transformers.utils.chat_template_utils import render_jinja_template

_ADVICE = (
    "Give a chat template that does, as with --chat-template. Or send no tools, and write them, "
    "their calls and their results into the text of ordinary messages."
)
_MARK = "zq7probe"
_PROPERTIES = {"city": {"type": "string", "description": "A city."}}
_SCHEMA = {"type": "object", "properties": _PROPERTIES, "required": ["city"]}
_FUNCTION = {"name": f"{_MARK}_tool", "description": "A tool.", "parameters": _SCHEMA}
_CALLED = {"name": _FUNCTION["name"], "arguments": {"city": f"{_MARK}_call"}}
PROBE_TOOLS = [{"type": "function", "function": _FUNCTION}]
PROBE_MESSAGES: list[dict[str, Any]] = [
    {"role": "system", "content": "a"},
    {"role": "user", "content": "b"},
    {
        "role": "assistant",
        "content": "c",
        "tool_calls": [{"id": "call00001", "type": "function", "function": _CALLED}],
    },
    {"role": "tool", "tool_call_id": "call00001", "content": f"{_MARK}_result"},
    {"role": "assistant", "content": "d"},
    {"role": "user", "content": "e"},
]


def _try(template: str, messages: list[Any], tools: Any = None) -> str:
    """Nothing, if the template refuses."""
    try:
        [text], _ = render_jinja_template(
            [messages], tools=tools, chat_template=template, bos_token="", eos_token=""
        )
    except Exception:  # A template can raise anything.
        return ""
    return text


def _kind(message: Mapping[str, Any]) -> tuple[Any, bool]:
    return message.get("role"), bool(message.get("tool_calls"))


@lru_cache(32)
def _kinds_that_need_strings(template: str) -> frozenset[tuple[Any, bool]]:
    def as_parts(message: dict[str, Any], text: str) -> dict[str, Any]:
        return message | {"content": [{"type": "text", "text": text}]}

    marks = [f"{_MARK}{place}" for place in range(len(PROBE_MESSAGES))]
    text = _try(template, list(map(as_parts, PROBE_MESSAGES, marks)))
    printed = (f"'text': '{mark}'" in text for mark in marks)
    return frozenset(_kind(m) for m, flag in zip(PROBE_MESSAGES, printed, strict=True) if flag)


def with_parts_joined(template: str, messages: list[Any]) -> list[Any]:
    """Engines give each message as a list of parts, if the template loops over any message's.

    It may still print another's as it is, as Kimi K2's does with a message that calls a tool.
    """
    kinds = _kinds_that_need_strings(template)

    def joined(message: Any) -> Any:
        parts = message.get("content")
        if not isinstance(parts, list) or _kind(message) not in kinds:
            return message
        if not all(isinstance(part, dict) and "text" in part for part in parts):
            raise ValueError(
                f"The chat template takes only text in this {message['role']} message."
            )
        return message | {"content": "\n".join(part["text"] for part in parts)}

    return list(map(joined, messages)) if kinds else messages


@lru_cache(32)
def _shown(template: str) -> frozenset[str]:
    """Of "tool", "call" and "result", those that the template was seen to show."""
    text = _try(template, PROBE_MESSAGES[1:2], PROBE_TOOLS)
    history = _try(template, PROBE_MESSAGES[1:], PROBE_TOOLS)
    found = {"tool": text, "call": history, "result": history}
    return frozenset(what for what, text in found.items() if f"{_MARK}_{what}" in text)


def _without_calls(message: Any) -> Any:
    return {key: value for key, value in message.items() if key != "tool_calls"}


def _with_another_result(message: Any) -> Any:
    return {**message, "content": _MARK} if message.get("role") == "tool" else message


def require_tools_shown(
    template: str,
    text: str | None,
    render: Callable[[Any, dict[str, Any]], str],
    messages: Any,
    options: dict[str, Any],
) -> None:
    """Refuses a chat whose `text` is the same without its tools, their calls or their results.

    `text` is None if the caller has not rendered it.
    """
    if not all(isinstance(message, Mapping) for message in messages):
        return
    given = {
        "tool": bool(options.get("tools")),
        "call": any(message.get("tool_calls") for message in messages),
        "result": any(message.get("role") == "tool" for message in messages),
    }
    others: dict[str, tuple[str, Callable[[], str]]] = {
        "tool": ("the tools", lambda: render(messages, options | {"tools": None})),
        "call": ("earlier tool calls", lambda: render([*map(_without_calls, messages)], options)),
        "result": ("tool results", lambda: render([*map(_with_another_result, messages)], options)),
    }
    for what, (name, render_without) in others.items():
        if given[what] and what not in _shown(template):
            text = render(messages, options) if text is None else text
            if _gives(render_without, text):
                raise ValueError(f"This model's chat template does not show {name}. {_ADVICE}")


def _gives(render: Callable[[], str], text: str) -> bool:
    try:
        return render() == text
    except Exception:  # So the template does read what was taken away.
        return False
