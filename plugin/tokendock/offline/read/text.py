"""Rows from lines of text, and from arguments."""

from collections.abc import Iterable, Iterator
from typing import TextIO

from tokendock.offline.fields import Schema
from tokendock.offline.row import Row
from tokendock.text_files import read_lines, text_fault, unquoted


def read(file: TextIO, schema: Schema) -> Iterator[Row]:
    for number, line in enumerate(read_lines(file), 1):
        if schema.is_prose or text_fault(line):
            yield _row(number, line, schema)
        elif line.lstrip().startswith('{"'):
            yield Row(number, fault="This looks like JSON. Pass --input-format jsonl.")
        elif line.strip():
            yield Row(number, {schema.main: unquoted(line)})


def from_arguments(texts: Iterable[str], schema: Schema) -> Iterator[Row]:
    return (_row(number, text, schema) for number, text in enumerate(texts, 1))


def _row(number: int, text: str, schema: Schema) -> Row:
    if fault := text_fault(text):
        return Row(number, fault=f"The line {fault}.")
    return Row(number, {schema.main: text})
