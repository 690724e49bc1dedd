"""What a chat template does with tools and with lists of parts, found by trying it once."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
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
_PROBE_TOOLS = [{"type": "function", "function": _FUNCTION}]
_PROBE_MESSAGES: list[dict[str, Any]] = [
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
_TOOLS, _CALLS, _RESULTS = "tools", "earlier tool calls", "tool results"


def _by_template(template: str, messages: list[Any], tools: Any = None) -> str:
    [text], _ = render_jinja_template(
        [messages], tools=tools, chat_template=template, bos_token="", eos_token=""
    )
    return text


def _or_nothing(render: Callable[..., str], *arguments: Any) -> str:
    try:
        return render(*arguments)
    except Exception:  # A template can raise anything.
        return ""


def _kind(message: Mapping[str, Any]) -> tuple[Any, bool]:
    return message.get("role"), bool(message.get("tool_calls"))


@lru_cache(32)
def _kinds_that_need_strings(template: str) -> frozenset[tuple[Any, bool]]:
    def as_parts(message: dict[str, Any], text: str) -> dict[str, Any]:
        return message | {"content": [{"type": "text", "text": text}]}

    marks = [f"{_MARK}{place}" for place in range(len(_PROBE_MESSAGES))]
    text = _or_nothing(_by_template, template, list(map(as_parts, _PROBE_MESSAGES, marks)))
    printed = (f"'text': '{mark}'" in text for mark in marks)
    return frozenset(_kind(m) for m, flag in zip(_PROBE_MESSAGES, printed, strict=True) if flag)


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


def unseen_parts(render: Callable[[list[Any], Any], str], has_tools: bool = True) -> list[str]:
    """What `render(messages, tools)` refuses or leaves out, of a chat that uses a tool.

    Hunyuan's template shows an earlier call only if the request still `has_tools`.
    """
    first = _or_nothing(render, _PROBE_MESSAGES[1:2], _PROBE_TOOLS)
    later = _or_nothing(render, _PROBE_MESSAGES[1:], _PROBE_TOOLS if has_tools else None)
    marks = {_TOOLS: ("tool", first), _CALLS: ("call", later), _RESULTS: ("result", later)}
    return [part for part, (mark, text) in marks.items() if f"{_MARK}_{mark}" not in text]


@lru_cache(32)
def _unseen_in(template: str, has_tools: bool) -> list[str]:
    return unseen_parts(partial(_by_template, template), has_tools)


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
    unseen = _unseen_in(template, bool(options.get("tools")))
    others: dict[str, tuple[Any, dict[str, Any]]] = {}
    if (tools := options.get("tools")) and (_TOOLS in unseen or _lacks_names(text, tools)):
        others[_TOOLS] = messages, options | {"tools": None}
    if _CALLS in unseen and any(message.get("tool_calls") for message in messages):
        others[_CALLS] = list(map(_without_calls, messages)), options
    if _RESULTS in unseen and any(message.get("role") == "tool" for message in messages):
        others[_RESULTS] = list(map(_with_another_result, messages)), options
    # A template may show them only with some option, so this very chat has the last word.
    for part, without in others.items():
        text = render(messages, options) if text is None else text
        if _or_nothing(render, *without) == text:
            needs_tools = part != _TOOLS and not tools and part not in _unseen_in(template, True)
            advice = "Send the tools too." if needs_tools else _ADVICE
            raise ValueError(f"This model's chat template does not show {part}. {advice}")


def _lacks_names(text: str | None, tools: Any) -> bool:
    functions = (tool.get("function", tool) for tool in tools if isinstance(tool, Mapping))
    names = (function.get("name") for function in functions if isinstance(function, Mapping))
    return text is not None and not any(str(name) in text for name in names)
