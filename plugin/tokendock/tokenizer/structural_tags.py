"""Lets a tool call's grammar spell its markers, and still keeps them out of its JSON strings.

xgrammar matches a token by its bytes, so a `<|tool_call_end|>` that can end a call also fits inside
a string. Here each marker's bytes get a prefix that no JSON string may hold, and the tag asks for
that prefix wherever it spells the marker.
"""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tokendock.tokenizer.grammar import NEVER_TEXT
from tokendock.tokenizer.splitting import any_of

# A grammar sees this before each marker, so that no JSON string can hold one. Plain text seldom
# needs the first character. Strings with a maxLength accept it, but not the second.
_PREFIX = "\x1f\r"
_SPELLING_KEYS = ("begin", "end", "value", "separator")
_NESTING_KEYS = ("format", "content", "elements", "tags")
# Any other format may spell a marker where it cannot be found.
_KNOWN_FORMATS = frozenset(
    {"structural_tag", "const_string", "json_schema", "any_text", "regex", "sequence", "or", "tag"}
    | {"triggered_tags", "tags_with_separator", "optional", "plus", "star", "repeat", "token"}
)


class _UnknownFormatError(Exception):
    pass


def prefixed_table(table: Sequence[bytes], markers: Mapping[str, int]) -> list[bytes]:
    """No plain token can start the prefix, so only the marker can match where a tag has it."""
    prefix = _PREFIX.encode()
    prefixed = [NEVER_TEXT + data if prefix[0] in data else data for data in table]
    for name, token_id in markers.items():
        prefixed[token_id] = prefix + name.encode()
    return prefixed


def with_markers_prefixed(tag: str, markers: Collection[str]) -> str | None:
    """The structural tag for `prefixed_table`. None if it has no JSON, or cannot be rewritten."""
    if "\\u001f" in json.dumps(parsed := json.loads(tag)):
        return None
    if "structures" in parsed:  # The first form that structural tags had.
        tags = [
            {
                **each,
                "type": "tag",
                "content": {"type": "json_schema", "json_schema": each["schema"]},
            }
            for each in parsed["structures"]
        ]
        triggered = {"type": "triggered_tags", "triggers": parsed["triggers"], "tags": tags}
        parsed = {"type": "structural_tag", "format": triggered}
    rewriter = _Rewriter(markers)
    try:
        rewritten = rewriter.format(parsed)
    except _UnknownFormatError:
        return None
    return json.dumps(rewritten) if rewriter.has_json else None


class _Rewriter:
    def __init__(self, markers: Collection[str]) -> None:
        self._in_text = any_of(markers)
        self._in_pattern = any_of(map(re.escape, markers))
        self.has_json = False

    def format(self, node: Any) -> Any:
        if isinstance(node, list):
            return list(map(self.format, node))
        kind = node.get("type", "tag")
        if kind not in _KNOWN_FORMATS or node.get("style", "json") != "json":
            raise _UnknownFormatError
        self.has_json |= kind == "json_schema"
        new = {key: self._spelling(node[key]) for key in _SPELLING_KEYS if key in node}
        new |= {key: self.format(node[key]) for key in _NESTING_KEYS if key in node}
        if kind == "regex":
            new["pattern"] = self._in_pattern.sub(rf"{_PREFIX}\1", node["pattern"])
        if kind == "triggered_tags":
            begins = [tag["begin"] for tag in node["tags"]]
            new["triggers"] = [self._trigger(trigger, begins) for trigger in node["triggers"]]
        return node | new

    def _spelling(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._spelling, value))
        return self._in_text.sub(rf"{_PREFIX}\1", value) if isinstance(value, str) else value

    def _trigger(self, trigger: str, begins: list[str]) -> str:
        """It must stay the start of its tags, and may end in the middle of a marker."""
        starts = set()
        for begin in begins:
            if isinstance(begin, str) and begin.startswith(trigger):
                count = sum(m.start() < len(trigger) for m in self._in_text.finditer(begin))
                starts.add(self._spelling(begin)[: len(trigger) + count])
        if len(starts) > 1:
            raise _UnknownFormatError
        return starts.pop() if starts else trigger
