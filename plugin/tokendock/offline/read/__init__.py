"""Reads the input as rows. A valid file is read exactly, and a bad row costs only itself."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from tokendock.errors import InputError
from tokendock.offline.fields import Schema
from tokendock.offline.files import KINDS_WITH_FIELDS, SUBTITLES, Files, names_a_format
from tokendock.offline.read import captions, objects, subtitles, table, text
from tokendock.offline.row import Row
from tokendock.text_files import open_text


def open_rows(files: Files, schema: Schema) -> tuple[Iterator[Row], list[os.stat_result]]:
    """The rows, and the identity of each file that they come from."""
    arguments, source, kind = files.arguments, files.source, files.input_kind
    if arguments and source:
        raise InputError("Give the input as arguments or with --input, not both.")
    if schema.chosen is not None and kind not in KINDS_WITH_FIELDS:
        raise InputError(
            "--field is for a table or JSON. If the input is one, pass --input-format."
        )
    for argument in arguments:
        if names_a_format(argument) and (" " not in argument or os.path.isfile(argument)):  # noqa: PTH113
            raise InputError(f"{argument} looks like a file. Pass it with --input.")
    if arguments:
        return text.from_arguments(arguments, schema), []
    if source and source.is_dir():
        paths = captions.find(source)
        return captions.read(source, paths, schema), [path.stat() for path in paths]
    is_stdin = source in (None, Path("-"))
    if is_stdin and sys.stdin.isatty():
        raise InputError("Give the input as arguments, with --input, or on stdin.")
    file = open_text(sys.stdin.fileno() if is_stdin or source is None else source)
    identity = os.fstat(file.fileno())
    name = "stdin" if is_stdin else str(source)
    return read_rows(file, name, kind, schema, files.has_quotes), [identity]


def read_rows(
    file: TextIO, name: str, kind: str, schema: Schema, has_quotes: bool | None = None
) -> Iterator[Row]:
    """What is wrong with the file as a whole, such as its header, is raised before this returns."""
    if kind in SUBTITLES:
        if not schema.is_prose:
            raise InputError(f"{name} holds subtitles, which only `tokendock translate` reads.")
        return subtitles.read(file, name, kind, schema)
    if kind in ("csv", "tsv"):
        return table.read(file, name, kind, schema, has_quotes)
    if kind == "json":
        return objects.read_json(file, name, schema)
    return objects.read_json_lines(file, schema) if kind == "jsonl" else text.read(file, schema)
