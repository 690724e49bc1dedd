"""The arguments of Kimi K3's tool calls, and the order of their results."""

import json
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

Argument = tuple[str, str, str]
"""A key, the type of its value, and the value's text."""

_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", dict: "object"}
_SPACE = re.compile(r"[ \t\n\r]*")
_read_value = json.JSONDecoder(strict=False).raw_decode
_to_json = json.JSONEncoder(ensure_ascii=False).encode


def _argument(key: Any, value: Any, literal: str | None = None) -> Argument:
    if isinstance(value, str):
        return str(key), "string", value
    kinds = (name for kind, name in _TYPES.items() if isinstance(value, kind))
    return str(key), next(kinds, "null" if value is None else "array"), literal or _to_json(value)


def arguments_of(given: Any, keeps_literals: bool) -> list[Argument] | None:
    """None for a string that is shown whole, since it holds no JSON object.

    With `keeps_literals` a value keeps its spelling, such as `1e2`. Without it, it is written anew.
    """
    if isinstance(given, dict):
        return [_argument(key, value) for key, value in given.items()]
    if given is None or given == "":
        return []
    if not isinstance(given, str):
        raise ValueError("The arguments of a tool call must be an object, or its JSON text.")
    try:
        if keeps_literals:
            return list(_as_spelt(given))
        parsed = json.loads(given) if given.strip() else {}
    except ValueError:
        return None
    if not isinstance(parsed, dict):
        raise ValueError("The arguments of a tool call must be a JSON object.")
    return arguments_of(parsed, keeps_literals)


def _as_spelt(text: str) -> Iterator[Argument]:
    """Reads the object that `text` starts with, and ignores what follows it."""

    def skip_space(at: int) -> int:
        return _SPACE.match(text, at).end()  # type: ignore[union-attr]

    def after(signs: str, at: int) -> tuple[str, int]:
        at = skip_space(at)
        if at == len(text) or text[at] not in signs:
            raise ValueError(f"Expected one of {signs} at {at}.")
        return text[at], skip_space(at + 1)

    sign, at = after("{", 0)
    is_empty = text.startswith("}", at)
    while sign != "}" and not is_empty:
        key, at = _read_value(text, at)
        if not isinstance(key, str):
            raise ValueError(f"Expected a key before {at}.")
        _, start = after(":", at)
        value, at = _read_value(text, start)
        yield _argument(key, value, text[start:at])
        sign, at = after(",}", at)


def with_results_in_order(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The model knows a result by its place and its tool's name, where a client has only an id.

    A run of results stays as it is unless each names a call of the latest assistant message.
    """
    ordered: list[dict[str, Any]] = []
    calls: list[Any] = []
    for are_results, group in groupby(messages, key=lambda each: each.get("role") == "tool"):
        run = list(group)
        if are_results:
            run = _matched(run, calls) or run
        for message in run:
            if message.get("role") == "assistant":
                calls = given if isinstance(given := message.get("tool_calls"), list) else []
        ordered += run
    return ordered


def _matched(results: list[dict[str, Any]], calls: list[Any]) -> list[dict[str, Any]] | None:
    numbered = reversed(list(enumerate(calls)))  # Of two calls with one id, the first counts.
    places = {str(call["id"]): place for place, call in numbered if call.get("id") is not None}
    found = []
    for result in results:
        call_id = result.get("tool_call_id", result.get("id"))
        if call_id is None or (place := places.get(str(call_id))) is None:
            return None
        name = calls[place].get("function", calls[place]).get("name")
        found.append((place, result if name is None else result | {"tool": name}))
    return [result for _, result in sorted(found, key=lambda pair: pair[0])]
