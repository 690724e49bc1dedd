"""Rows from a folder of captions: one for each file."""

from collections.abc import Iterator
from pathlib import Path

from tokendock.errors import InputError
from tokendock.offline.fields import Schema
from tokendock.offline.row import Row
from tokendock.text_files import MAX_LINE_CHARACTERS, open_text, read_whole, text_fault

_SUFFIXES = (".txt", ".caption")


def find(folder: Path) -> list[Path]:
    paths = [path for path in sorted(folder.rglob("*")) if path.suffix.lower() in _SUFFIXES]
    if not (paths := [path for path in paths if path.is_file() and path.name[0] != "."]):
        raise InputError(f"{folder} holds no {' or '.join(_SUFFIXES)} file.")
    return paths


def read(folder: Path, paths: list[Path], schema: Schema) -> Iterator[Row]:
    for number, path in enumerate(paths, 1):
        name = path.relative_to(folder).as_posix()
        row = Row(number, id=name, file_name=name)
        try:
            if text_fault(name):
                raise InputError("The file's name is not UTF-8 text.")
            with open_text(path) as file:
                text = read_whole(file, "The file", MAX_LINE_CHARACTERS)
            row.fields[schema.main] = text.rstrip("\n")
        except InputError as error:
            row.fault = str(error)
        yield row
