"""Reads requests from text, CSV or JSON Lines, one row at a time."""

import json
import logging
import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, NamedTuple, TextIO

from tokendock.dart.options import FIELDS, PREFIX
from tokendock.dart.prompts import PROMPT_FIELDS
from tokendock.errors import InputError
from tokendock.tables import Record, column_name, read_lines, read_table, text_fault

logger = logging.getLogger(__name__)

_NUMBERS = ("min_tags", "max_tags", "seed")
_NAMES = {name: name for name in (*PROMPT_FIELDS, *FIELDS, "seed", "id")} | {
    **dict.fromkeys(["prompt", "prompts", "tags"], "general"),
    **dict.fromkeys(["negative", "negative_prompt"], "ban"),
    "characters": "character",
}
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")
_WHOLE_NUMBER = re.compile(r"(\d{1,19})(?:[.,]0{1,2})?")


class Row(NamedTuple):
    line: int
    fields: dict[str, Any]
    """A request's fields, and perhaps an `id` to copy to the output."""
    fault: str | None = None


def read_rows(file: TextIO, name: str, kind: str) -> Iterator[Row]:
    """`kind` is text, csv or jsonl. A CSV's header is checked before this returns."""
    if kind == "csv":
        expected = "a header row with a column such as prompt, character or copyright"
        records = read_table(file, name, _header_score, expected)
        header = next(records)
        return _from_csv(records, header, _columns(name, header))
    return (_from_json if kind == "jsonl" else from_text)(read_lines(file))


def from_text(lines: Iterable[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if fault := text_fault(line):
            yield Row(number, {}, f"The line {fault}.")
        elif line.lstrip().startswith('{"'):
            yield Row(number, {}, "This looks like JSON. Pass --input-format jsonl.")
        elif line.strip():
            yield _checked(number, {"general": line.strip()})


def _from_json(lines: Iterable[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        try:
            if fault := text_fault(line):
                raise ValueError(f"The line {fault}.")
            if line.strip():
                yield _checked(number, _json_fields(json.loads(line)))
        except (json.JSONDecodeError, RecursionError) as error:
            yield Row(number, {}, f"Expected one JSON object on each line: {error}")
        except ValueError as error:
            yield Row(number, {}, str(error))


def _json_fields(content: Any) -> dict[str, Any]:
    if isinstance(content, str):
        return {"general": content}
    if not isinstance(content, dict):
        raise ValueError("Expected one JSON object or string on each line.")
    fields: dict[str, Any] = {}
    for key, value in content.items():
        if (name := _field_or_warning(key)) in fields:
            raise ValueError(f"{name} is given twice.")
        if name:
            fields[name] = value
    if content and not fields.keys() - {"id"}:
        raise ValueError("It has no field such as prompt, character or copyright.")
    return fields


def _from_csv(
    records: Iterator[Record], header: Record, columns: list[str | None]
) -> Iterator[Row]:
    for line, cells, fault in records:
        if fault:
            yield Row(line, {}, f"The row {fault}.")
            continue
        if cells == header.cells:
            continue
        if columns == ["general"]:  # One column leaves no doubt about unquoted commas.
            cells = [", ".join(cells)]
        if any(cells[len(columns) :]):
            yield Row(line, {}, "It has more cells than the header. Quote those that hold commas.")
            continue
        fields: dict[str, Any] = {}
        for name, cell in zip(columns, cells, strict=False):
            if name == "one_of" and cell:
                fields.setdefault(name, []).append(cell)
            elif name and cell:
                fields[name] = cell
        yield _checked(line, fields)


def _columns(file_name: str, header: Record) -> list[str | None]:
    """Each column's field, or None to ignore it."""
    cells = list(header.cells)
    while not cells[-1]:
        cells.pop()
    try:
        columns = [_field_or_warning(cell) if cell else None for cell in cells]
    except ValueError as error:
        raise InputError(f"{file_name}, line {header.line}: {error}") from None
    for name in set(columns) - {None, "one_of"}:
        if columns.count(name) > 1:
            raise InputError(f"{file_name}, line {header.line}: two columns both give {name}.")
    return columns


def _header_score(cells: list[str]) -> int:
    """A title such as "Tags" names a field too, but loses to a header with `prompt`."""
    fields = {_field(cell) for cell in cells} - {None}
    return 2 * len(fields) + ("prompt" in map(column_name, cells))


def _field(key: str) -> str | None:
    name = column_name(key).removeprefix(PREFIX)
    return "one_of" if re.fullmatch(r"one_of[_.]?\d+", name) else _NAMES.get(name)


@lru_cache(256)
def _field_or_warning(key: str) -> str | None:
    if name := _field(key):
        return name
    if close := get_close_matches(column_name(key[:64]), _NAMES, 1, cutoff=0.85):
        raise ValueError(f"Unknown field {key!r:.64}. Did you mean {close[0]!r}?")
    logger.warning("Ignoring the field %.64r.", key)
    return None


def _checked(line: int, fields: dict[str, Any]) -> Row:
    for name, value in fields.items():
        if _has_control(value):
            return Row(line, {}, f"{name} holds a control character.")
        if name in _NUMBERS and (match := _WHOLE_NUMBER.fullmatch(str(value).strip())):
            fields[name] = int(match[1])
    return Row(line, fields)


def _has_control(value: Any) -> bool:
    """Such text would act on the terminal that shows the output."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return any(map(_has_control, value))
    return bool(_CONTROL.search(str(value)))
