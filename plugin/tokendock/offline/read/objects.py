"""Rows from JSON Lines, and from a JSON array."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from tokendock.errors import InputError
from tokendock.offline.fields import Schema
from tokendock.offline.read.named import named_row
from tokendock.offline.row import Row
from tokendock.text_files import CODE_FENCE, read_lines, read_whole, text_fault

MAX_JSON_CHARACTERS = 100_000_000
MAX_DEPTH = 100
_SURROGATE = re.compile("[\ud800-\udfff]")


def read_json_lines(file: TextIO, schema: Schema) -> Iterator[Row]:
    for number, line in enumerate(read_lines(file), 1):
        if fault := text_fault(line):
            yield Row(number, fault=f"The line {fault}.")
        elif line.strip() and not line.startswith(CODE_FENCE):
            try:
                content = json.loads(line, object_pairs_hook=_without_repeats)
            except (ValueError, RecursionError) as error:
                yield Row(number, fault=f"Expected one JSON object on each line: {error}")
            else:
                yield _row(number, content, schema)


def read_json(file: TextIO, name: str, schema: Schema) -> Iterator[Row]:
    """An array's rows are numbered by their place. Many a .json file holds JSON Lines instead."""
    text = read_whole(file, name, MAX_JSON_CHARACTERS)
    try:
        content = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        lines = (line.strip() for line in io.StringIO(text) if not line.startswith(CODE_FENCE))
        first = next(filter(None, lines), "")
        if first == "{" or first.startswith("["):
            raise InputError(f"{name} is not valid JSON: {error}") from None
        return read_json_lines(io.StringIO(text), schema)
    items = content if isinstance(content, list) else [content]
    return (_row(number, item, schema) for number, item in enumerate(items, 1))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key in content:
            raise ValueError(f"the key {key!r:.64} is given twice")
        content[key] = value
    return content


def _row(number: int, content: Any, schema: Schema) -> Row:
    try:
        _check_writable(content)
        if isinstance(content, str):
            return Row(number, {schema.main: content})
        if not isinstance(content, dict):
            raise ValueError("Expected a JSON object or string.")
        return named_row(number, content | _nested_text(content, schema.chosen), schema)
    except ValueError as error:
        return Row(number, fault=str(error))


def _check_writable(value: Any, depth: int = 0) -> None:
    """Or writing this row would fail, and stop the others."""
    if isinstance(value, str) and _SURROGATE.search(value):
        raise ValueError("It holds half of a surrogate pair, which is no character.")
    if isinstance(value, dict | list):
        if depth == MAX_DEPTH:
            raise ValueError(f"It is nested past the limit of {MAX_DEPTH} levels.")
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_writable(item, depth + 1)


def _nested_text(content: dict[str, Any], path: str | None) -> dict[str, Any]:
    """For `--field translation.en`."""
    if path is None or path in content:
        return {}
    value: Any = content
    for key in path.split("."):
        if not isinstance(value, dict) or key not in value:
            return {}
        value = value[key]
    return {path: value}
