"""Reads requests from text, CSV or JSON Lines, one row at a time."""

import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache, partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from tokendock.csv_files import (
    MAX_LINE_CHARACTERS,
    Record,
    column_name,
    open_text,
    read_lines,
    read_table,
    text_fault,
    unquoted,
)
from tokendock.errors import InputError

logger = logging.getLogger(__name__)

_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")
_CAPTIONS = (".txt", ".caption")
_WHOLE_NUMBER = re.compile(r"(-1|\d{1,19})(?:[.,]0{1,2})?")


class Row(NamedTuple):
    line: int
    fields: dict[str, Any]
    """A request's fields, and perhaps an `id` to copy to the output."""
    fault: str | None = None
    others: Mapping[str, Any] = {}
    """Every column but the main field and the id, under its own name."""


@dataclass(frozen=True, eq=False)
class Schema:
    """What a command reads from a row."""

    names: Mapping[str, str]
    """The field that each column name gives. The first is the usual name of the main field."""
    examples: str
    numbers: tuple[str, ...] = ()
    is_prose: bool = False
    """Every line of a text file is then a row, whatever it holds."""

    @property
    def main(self) -> str:
        return next(iter(self.names.values()))

    def field(self, key: str) -> str | None:
        return self.names.get(_plain_name(key))


@lru_cache(256)
def _plain_name(key: str) -> str:
    return re.sub(r"(?<=one_of)[_.]?\d+$", "", column_name(key))


def read_rows(file: TextIO, name: str, kind: str, schema: Schema) -> Iterator[Row]:
    """`kind` is text, csv or jsonl. A CSV's header is checked before this returns."""
    if kind == "csv":
        expected = f"a header row with a column such as {schema.examples}"
        records = read_table(file, name, partial(_header_score, schema), expected, sure=3)
        header = next(records)
        return _from_csv(records, header, _columns(name, header, schema), schema)
    if kind == "jsonl":
        return _from_json(read_lines(file), schema)
    return from_text(read_lines(file, keep_fences=schema.is_prose), schema)


def from_text(lines: Iterable[str], schema: Schema) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if fault := text_fault(line):
            yield Row(number, {}, f"The line {fault}.")
        elif schema.is_prose:
            yield Row(number, {schema.main: line.strip()})
        elif line.lstrip().startswith('{"'):
            yield Row(number, {}, "This looks like JSON. Pass --input-format jsonl.")
        elif line.strip():
            yield _checked(number, {schema.main: unquoted(line.removesuffix("\n"))}, schema)


def from_arguments(texts: Iterable[str], schema: Schema) -> Iterator[Row]:
    for number, text in enumerate(texts, 1):
        yield _checked(number, {schema.main: text}, schema)


def from_captions(folder: Path, schema: Schema) -> Iterator[Row]:
    """One row for each file, whose `id` is its path in the folder."""
    paths = [path for path in sorted(folder.rglob("*")) if path.suffix.lower() in _CAPTIONS]
    if not (paths := [path for path in paths if path.is_file() and path.name[0] != "."]):
        raise InputError(f"{folder} holds no {' or '.join(_CAPTIONS)} file.")
    return (_caption(number, folder, path, schema) for number, path in enumerate(paths, 1))


def _caption(number: int, folder: Path, path: Path, schema: Schema) -> Row:
    name = {"id": str(path.relative_to(folder))}
    try:
        with open_text(path) as file:
            text = file.read(MAX_LINE_CHARACTERS + 1)
    except InputError as error:
        return Row(number, name, str(error))
    if fault := text_fault(text):
        return Row(number, name, f"The file {fault}.")
    row = _checked(number, name | {schema.main: text.rstrip("\n")}, schema)
    return row._replace(fields=name) if row.fault else row


def _from_json(lines: Iterable[str], schema: Schema) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        try:
            if fault := text_fault(line):
                raise ValueError(f"The line {fault}.")
            if line.strip():
                content = json.loads(line)
                fields = _json_fields(content, schema)
                yield _checked(number, fields, schema, content if isinstance(content, dict) else {})
        except (json.JSONDecodeError, RecursionError) as error:
            yield Row(number, {}, f"Expected one JSON object on each line: {error}")
        except ValueError as error:
            yield Row(number, {}, str(error))


def _json_fields(content: Any, schema: Schema) -> dict[str, Any]:
    if isinstance(content, str):
        return {schema.main: content}
    if not isinstance(content, dict):
        raise ValueError("Expected one JSON object or string on each line.")
    fields: dict[str, Any] = {}
    for key, value in content.items():
        if (name := _field_or_warning(key, schema)) in fields:
            raise ValueError(f"{name} is given twice.")
        if name:
            fields[name] = value
    if content and not fields.keys() - {"id"}:
        raise ValueError(f"It has no field such as {schema.examples}.")
    return fields


def _from_csv(
    records: Iterator[Record], header: Record, columns: list[str | None], schema: Schema
) -> Iterator[Row]:
    for line, cells, fault, typed in records:
        if fault:
            yield Row(line, {}, f"The row {fault}.")
            continue
        if cells == header.cells:
            continue
        if columns == [schema.main]:  # One column leaves no doubt about unquoted commas.
            is_split = any(cells[1:]) and '"' not in typed
            cells = [typed.strip() if is_split else ", ".join(filter(None, cells))]
        if any(cells[len(columns) :]):
            yield Row(line, {}, "It has more cells than the header. Quote those that hold commas.")
            continue
        fields: dict[str, Any] = {}
        for name, cell in zip(columns, cells, strict=False):
            if name == "one_of" and cell:
                fields.setdefault(name, []).append(cell)
            elif name and cell:
                fields[name] = cell
        if schema.main in columns and all(name in schema.numbers for name in fields):
            logger.warning("line %d has no text of its own. Is it a total or a note?", line)
        named = zip(header.cells, chain(cells, repeat("")), strict=False)
        yield _checked(line, fields, schema, {name: cell for name, cell in named if name})


def _columns(file_name: str, header: Record, schema: Schema) -> list[str | None]:
    """Each column's field, or None to ignore it."""
    cells = list(header.cells)
    while not cells[-1]:
        cells.pop()
    try:
        columns = [_field_or_warning(cell, schema) if cell else None for cell in cells]
    except ValueError as error:
        raise InputError(f"{file_name}, line {header.line}: {error}") from None
    for name in set(columns) - {None, "one_of"}:
        if columns.count(name) > 1:
            raise InputError(f"{file_name}, line {header.line}: two columns both give {name}.")
    return columns


def _header_score(schema: Schema, cells: list[str]) -> int:
    """A title such as "Tags" names a field too, but loses to a header with `prompt`."""
    fields = {schema.field(cell) for cell in cells} - {None}
    return 2 * len(fields) + (next(iter(schema.names)) in map(column_name, cells))


@lru_cache(256)
def _field_or_warning(key: str, schema: Schema) -> str | None:
    if name := schema.field(key):
        return name
    if close := get_close_matches(column_name(key[:64]), schema.names, 1, cutoff=0.85):
        raise ValueError(f"Unknown field {key!r:.64}. Did you mean {close[0]!r}?")
    logger.warning("The field %.64r is only copied to the output.", key)
    return None


def _checked(
    line: int, fields: dict[str, Any], schema: Schema, columns: Mapping[str, Any] | None = None
) -> Row:
    own = (schema.main, "id")
    others = {key: value for key, value in (columns or {}).items() if schema.field(key) not in own}
    for name, value in chain(fields.items(), others.items()):
        if _has_control([name, value]):
            return Row(line, {}, f"{name:.64} holds a control character.")
    for name, value in fields.items():
        if name in schema.numbers and (match := _WHOLE_NUMBER.fullmatch(str(value).strip())):
            fields[name] = int(match[1])
    return Row(line, fields, others=others)


def _has_control(value: Any) -> bool:
    """Such text would act on the terminal that shows the output."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return any(map(_has_control, value))
    return bool(_CONTROL.search(str(value)))
