"""Fresh chats of a coding agent, in the form that an OpenAI client sends.

The prose is new each time, and the tools' results are stretches of Python's standard library.
"""

import json
import random
import sysconfig
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.texts import fresh_texts

TURNS, TOOLS = 200, 30
Json = dict[str, Any]

_random = random.Random(0)


@cache
def _code() -> str:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return "".join(file.read_text("utf-8") for file in files)


def _prose(fewest: int, most: int) -> str:
    script = _random.choices(["Latin", "CJK"], [5, 1])[0]
    return fresh_texts(script, 1, _random.randint(fewest, most))[0]


def _tool(number: int) -> Json:
    kinds = [
        {"type": "string"},
        {"type": "integer", "minimum": 0},
        {"type": "boolean", "default": False},
        {"type": "string", "enum": ["read", "write", "list"]},
        {"type": "array", "items": {"type": "string"}},
    ]
    properties = {
        name: _random.choice(kinds) | {"description": _prose(4, 12)}
        for name in _random.sample(["path", "query", "limit", "mode", "force", "lines"], 4)
    }
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:2]}
    function = {"name": f"tool_{number}", "description": _prose(15, 40), "parameters": parameters}
    return {"type": "function", "function": function}


def turn(number: int) -> list[Json]:
    """A request, the calls that it leads to, their results, and in every other turn an answer."""
    calls, results = [], []
    for place in range(_random.choice([1, 1, 1, 2])):
        name = f"tool_{_random.randrange(TOOLS)}"
        arguments = {"query": _prose(3, 10), "limit": _random.randrange(100)}
        call_id, start = f"functions.{name}:{2 * number + place}", _random.randrange(len(_code()))
        function = {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)}
        calls.append({"id": call_id, "type": "function", "function": function})
        found = _code()[start : start + _random.randint(100, 1200)]
        results.append({"role": "tool", "tool_call_id": call_id, "content": found})
    calling = {"content": _prose(0, 15), "reasoning": _prose(15, 70), "tool_calls": calls}
    answers = [{"role": "assistant", "content": _prose(20, 80)}] if number % 2 else []
    request = {"role": "user", "content": _prose(10, 60)}
    return [request, {"role": "assistant", **calling}, *results, *answers]


def fresh_chat() -> Json:
    messages = [{"role": "system", "content": _prose(200, 300)}]
    messages += [message for number in range(TURNS) for message in turn(number)]
    messages.append({"role": "user", "content": _prose(10, 60)})
    return {"messages": messages, "tools": [_tool(number) for number in range(TOOLS)]}
