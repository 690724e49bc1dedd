"""The input and output flags of a command that works through rows, and what they may name."""

import os
import sys
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from typer import Option

from tokendock.errors import InputError

if TYPE_CHECKING:
    from tokendock.offline.read import Row, Schema


class Format(StrEnum):
    text = "text"
    csv = "csv"
    jsonl = "jsonl"


_SUFFIXES = {".csv": "csv", ".tsv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
_BY_SUFFIX = "By default the file's suffix decides, or else text."

Input = Annotated[
    Path | None, Option("--input", "-i", help="A file, or a folder of captions. By default, stdin.")
]
Output = Annotated[
    Path | None,
    Option("--output", "-o", help="A file, or a folder for a folder. By default, stdout."),
]
InputFormat = Annotated[Format | None, Option(help=_BY_SUFFIX)]
OutputFormat = Annotated[Format | None, Option("--format", help=_BY_SUFFIX)]
Resume = Annotated[bool, Option("--resume", help="Go on with an unfinished output.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output.")]


class Files(NamedTuple):
    arguments: list[str]
    source: Path | None
    input_format: Format | None
    output: Path | None
    output_format: Format | None
    resume: bool
    overwrite: bool

    @property
    def is_captions(self) -> bool:
        return self.source is not None and self.source.is_dir()

    @property
    def output_folder(self) -> Path | None:
        """A folder's results go to a folder, unless the output is named as a file."""
        if not (self.is_captions and self.output):
            return None
        is_file = self.output_format or self.output.suffix.lower() in (".txt", *_SUFFIXES)
        return self.output if self.output.is_dir() or not is_file else None


def format_of(path: Path | None, given: Format | None) -> str:
    return given.value if given else _SUFFIXES.get(path.suffix.lower() if path else "", "text")


def open_rows(files: Files, schema: "Schema") -> "Iterator[Row]":
    from tokendock.csv_files import open_text
    from tokendock.offline.read import from_arguments, from_captions, read_rows

    arguments, source, output = files.arguments, files.source, files.output
    if arguments and source:
        raise InputError("Give the input as arguments or with --input, not both.")
    for argument in arguments:
        if argument.lower().endswith((".txt", *_SUFFIXES)):
            raise InputError(f"{argument} looks like a file. Pass it with --input.")
    if arguments:
        return from_arguments(arguments, schema)
    if source and source.is_dir():
        if output and output.resolve().is_relative_to(source.resolve()):
            raise InputError(f"{output} is in the input folder. Write to another place.")
        return from_captions(source, schema)
    is_stdin = source is None or str(source) == "-"
    if is_stdin and sys.stdin.isatty():
        raise InputError("Give the input as arguments, with --input, or on stdin.")
    file = open_text(sys.stdin.fileno() if is_stdin or source is None else source)
    if output and output.exists() and os.path.samestat(os.fstat(file.fileno()), output.stat()):
        raise InputError(f"{output} is the input. Write to another file.")
    name = "stdin" if is_stdin else str(source)
    return read_rows(file, name, format_of(source, files.input_format), schema)


def check_folder(files: Files, folder: Path) -> None:
    if files.source and files.source.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{folder} holds the input folder. Write to another place.")
    if files.output_format not in (None, Format.text):
        raise InputError(f"{folder} is a folder, whose files are text. Leave out --format.")
    if files.resume and files.overwrite:
        raise InputError("--resume cannot go with --overwrite.")
    if folder.exists() and any(folder.iterdir()) and not (files.resume or files.overwrite):
        raise InputError(f"{folder} is not empty. Pass --resume to go on with it, or --overwrite.")
