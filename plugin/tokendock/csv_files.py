"""Reads CSV files as people and spreadsheets save them."""

import csv
import io
import logging
import re
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

from tokendock.errors import InputError

logger = logging.getLogger(__name__)

MAX_LINE_CHARACTERS = 1_000_000
DELIMITERS = ",;\t|"
TITLE_LINES = 30
"""How far down a file its header or first row may be."""

_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"\s*')
_NOT_TEXT = re.compile("[\x00\ud800-\udfff]")


class Record(NamedTuple):
    line: int
    cells: list[str]
    fault: str | None = None
    typed: str = ""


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
    return io.TextIOWrapper(file, "utf-8-sig", "surrogateescape")


def read_lines(file: TextIO, keep_fences: bool = False) -> Iterator[str]:
    """Code fences count as blank. A line past the limit is cut, so memory stays bounded."""
    while line := file.readline(MAX_LINE_CHARACTERS + 1):
        rest = line
        while rest and not rest.endswith("\n"):
            rest = file.readline(MAX_LINE_CHARACTERS)
        yield "\n" if line.startswith("```") and not keep_fences else line


def text_fault(text: str) -> str | None:
    if len(text) > MAX_LINE_CHARACTERS:
        return f"is past the limit of {MAX_LINE_CHARACTERS:,} characters"
    return "is not UTF-8 text; save the file as UTF-8" if _NOT_TEXT.search(text) else None


def unquoted(line: str) -> str:
    """A spreadsheet that saves text puts quotes around a cell with commas."""
    return cell[1].replace('""', '"') if (cell := _QUOTED.fullmatch(line)) else line


def column_name(cell: str) -> str:
    return "_".join(cell.lower().replace("-", " ").replace("_", " ").split())


def read_table(
    file: TextIO, name: str, score: Callable[[list[str]], int], expected: str, sure: int = 1
) -> Iterator[Record]:
    """The records from the first one on. What is above it is a title.

    The first record is the earliest with the best `score`, under whichever delimiter gives it.
    With a score below `sure` it could be data, so nothing above it may look like a row.
    """
    lines = read_lines(file)
    head = list(islice(lines, TITLE_LINES))
    best, start, delimiter = 0, 0, ""
    for candidate in DELIMITERS:
        for record in _records(iter(head), candidate):
            if not record.fault and (points := score(record.cells)) > best:
                best, start, delimiter = points, record.line, candidate
    above = _records(iter(head[: start - 1]), delimiter) if 0 < best < sure else ()
    if not best or any(sum(map(bool, record.cells)) > 1 for record in above):
        fault = next(filter(None, map(text_fault, head)), None)
        raise InputError(f"{name} {fault}." if fault else f"{name}: expected {expected}.")
    for number, line in enumerate(head[: start - 1], 1):
        if line.strip(DELIMITERS + " \n") and not line.startswith("sep="):
            logger.warning("%s, line %d is taken as a title: %.60r", name, number, line.strip())
    return _records(chain(head[start - 1 :], lines), delimiter, start)


def _records(lines: Iterator[str], delimiter: str, number: int = 1) -> Iterator[Record]:
    """Skips blank rows. After a broken quote it reads on from the next line, so no row is lost."""
    again: deque[str] = deque()
    taken: list[str] = []

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, ""):
            taken.append(line)
            yield line

    while True:
        try:
            for cells in csv.reader(
                feed(), delimiter=delimiter, skipinitialspace=True, strict=True
            ):
                typed = "".join(taken)
                if any(cells := [cell.strip() for cell in cells]):
                    yield Record(number, cells, text_fault(typed), typed)
                number += len(taken)
                taken.clear()
            return
        except csv.Error as error:
            yield Record(number, [], f"is not valid CSV ({error}); check its quotes")
            again.extendleft(reversed(taken[1:]))
            number += 1
            taken.clear()
