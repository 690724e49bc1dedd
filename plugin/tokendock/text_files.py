"""Opens the text files that users bring, and reads their lines."""

import io
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TextIO

from tokendock.errors import InputError

MAX_LINE_CHARACTERS = 1_000_000
CODE_FENCE = "```"

_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"\s*')
_NOT_TEXT = re.compile("[\x00\ud800-\udfff]")


def open_text(source: Path | int) -> TextIO:
    """Undecodable bytes are let through, so that `text_fault` can name their line."""
    try:
        file = open(source, "rb")  # noqa: PTH123, SIM115
    except OSError as error:
        raise InputError(f"{source}: {error.strerror}.") from error
    if file.peek(4)[:4] in _WORKBOOK_STARTS:
        file.close()
        name = source or "stdin"
        raise InputError(f"{name} is a workbook or an archive. Save the sheet as CSV UTF-8.")
    return io.TextIOWrapper(file, "utf-8-sig", "surrogateescape", newline="")


def read_lines(file: TextIO) -> Iterator[str]:
    """Each line without its end, which is LF or CRLF. Only in a file with no LF is it CR."""
    pieces, head, size = ended_lines(file), [], 0
    for piece in pieces:
        head.append(piece)
        if not piece.endswith("\r") or (size := size + len(piece)) > MAX_LINE_CHARACTERS:
            break
    lines: Iterator[str] = chain(head, pieces)
    if head and head[-1].endswith("\n"):
        lines = joined_at_cr(lines)
    return (line.rstrip("\r\n") for line in lines)


def ended_lines(file: TextIO) -> Iterator[str]:
    """Each line with its LF, CRLF or CR. One past the limit is cut, so memory stays bounded."""
    while line := file.readline(MAX_LINE_CHARACTERS + 1):
        rest = line
        while rest and not rest.endswith(("\n", "\r")):
            rest = file.readline(MAX_LINE_CHARACTERS)
        yield line


def joined_at_cr(lines: Iterator[str]) -> Iterator[str]:
    """`ended_lines`, for a file in which a CR alone ends no line."""
    held, size = [], 0
    for line in lines:
        if size <= MAX_LINE_CHARACTERS:
            held.append(line)
            size += len(line)
        if not line.endswith("\r"):
            yield "".join(held)
            held, size = [], 0
    if held:
        yield "".join(held)


def read_whole(file: TextIO, name: str, limit: int) -> str:
    """For formats that cannot be read a line at a time. CRLF and CR become LF."""
    text = file.read(limit + 1)
    if fault := text_fault(text, limit):
        raise InputError(f"{name} {fault}.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def text_fault(text: str, limit: int = MAX_LINE_CHARACTERS) -> str | None:
    if len(text) > limit:
        return f"is past the limit of {limit:,} characters"
    return "is not UTF-8 text; save the file as UTF-8" if _NOT_TEXT.search(text) else None


def unquoted(line: str) -> str:
    """A spreadsheet that saves text puts quotes around a cell with commas."""
    return cell[1].replace('""', '"') if (cell := _QUOTED.fullmatch(line)) else line
