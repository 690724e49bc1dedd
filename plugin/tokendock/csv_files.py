"""Finds the table in a CSV file, below any title, and reads its cells exactly."""

import csv
import logging
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import NamedTuple, TextIO

from tokendock.errors import InputError
from tokendock.text_files import CODE_FENCE, ended_lines, joined_at_cr, text_fault

logger = logging.getLogger(__name__)

DELIMITERS = ",;\t|"
TITLE_LINES = 30
"""How far down a file its header or first row may be."""

Score = Callable[[list[str]], int]


class Record(NamedTuple):
    line: int
    cells: list[str]
    """Empty if its quotes are broken."""
    fault: str | None
    lines: list[str]
    """As they stand in the file. Empty for a cell past the csv module's limit."""


def column_name(cell: str) -> str:
    return "_".join(cell.lstrip("\ufeff").lower().replace("-", " ").replace("_", " ").split())


def read_table(
    file: TextIO,
    name: str,
    score: Score,
    expected: str,
    *,
    sure: int = 1,
    delimiters: str = DELIMITERS,
    has_quotes: bool = True,
) -> tuple[str, Iterator[Record]]:
    """The delimiter, and the records from the table's first one on.

    Args:
        score: How much some cells look like the table's first record. 0 is not at all.
        expected: What to say that the file lacks, if nothing scores.
        sure: The least score that no row of data would get.
        delimiters: Those to try. The first wins a tie.
    """
    lines = ended_lines(file)
    head = list(islice(lines, TITLE_LINES))
    if (found := _first_record(head, score, sure, delimiters, has_quotes)) is None:
        fault = next(filter(None, map(text_fault, head)), None)
        raise InputError(f"{name} {fault}." if fault else f"{name}: expected {expected}.")
    delimiter, first = found
    title = head[: first.line - 1]
    for number, line in enumerate(title, 1):
        if not _says_nothing(line):
            logger.warning("%s, line %d is taken as a title: %.60r", name, number, line.strip())
    lines = chain(head[len(title) :], lines)
    if first.lines[-1].endswith("\n"):
        lines = joined_at_cr(lines)
    records = _records(lines, delimiter, has_quotes, first.line)
    if len(first.cells) > 1:  # A spreadsheet's blank row still has its delimiters.
        records = (each for each in records if each.fault or any(map(str.strip, each.cells)))
    if any(line.startswith(CODE_FENCE) for line in title):
        records = (each for each in records if "".join(each.lines).strip() != CODE_FENCE)
    return delimiter, records


def _first_record(
    head: list[str], score: Score, sure: int, delimiters: str, has_quotes: bool
) -> tuple[str, Record] | None:
    """The earliest record that scores. A lone cell, such as "Tags", yields to a better one."""
    candidates = [
        (record.line, -points, _inner_tabs(record), order, record)
        for order, delimiter in enumerate(delimiters)
        for record in _records(iter(head), delimiter, has_quotes)
        if not record.fault and (points := score(record.cells))
    ]
    best, found = 0, None
    for line, negated, _, order, record in sorted(candidates):
        above, delimiter = head[: line - 1], delimiters[order]
        if _filled(record) == 1:
            # In a list of one column, a line above could as well be a row.
            may_be_first = not above or _says_nothing(above[-1])
        else:
            rows = _records(iter(above), delimiter, has_quotes)
            may_be_first = -negated >= sure or all(_filled(row) <= 1 for row in rows)
        if may_be_first and -negated > best:
            best, found = -negated, (delimiter, record)
            if _filled(record) > 1:
                break
    return found


def _filled(record: Record) -> int:
    return sum(bool(cell.strip()) for cell in record.cells)


def _inner_tabs(record: Record) -> int:
    """Under the wrong delimiter, a tab passes for space around a name, and so scores as well."""
    return "".join(record.cells).count("\t")


def _says_nothing(line: str) -> bool:
    return not line.strip(DELIMITERS + '" \r\n') or line.startswith(("sep=", CODE_FENCE))


def _records(
    lines: Iterator[str], delimiter: str, has_quotes: bool, number: int = 1
) -> Iterator[Record]:
    """Skips blank lines. After a broken quote it reads on from the next line, so no row is lost."""
    again: deque[str] = deque()
    taken: list[str] = []

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, ""):
            taken.append(line)
            yield line

    while True:
        try:
            for cells in _rows(feed(), delimiter, has_quotes):
                typed = "".join(taken)
                if has_quotes and (typed[0] == " " or delimiter + " " in typed):
                    cells = _with_spaces(cells, taken, delimiter)
                if typed.strip():
                    yield Record(number, cells, text_fault(typed), taken.copy())
                number += len(taken)
                taken.clear()
            return
        except csv.Error as error:
            is_short = sum(map(len, taken)) <= csv.field_size_limit()
            cause = str(error).partition(" - ")[0]
            fault = f"is not valid CSV ({cause}); check its quotes"
            yield Record(number, [], fault, taken[:1] if is_short else [])
            again.extendleft(reversed(taken[1:]))
            number += 1
            taken.clear()


def _rows(lines: Iterator[str], delimiter: str, has_quotes: bool) -> Iterator[list[str]]:
    if has_quotes:
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    return (line.rstrip("\r\n").split(delimiter) for line in lines)


def _with_spaces(cells: list[str], lines: list[str], delimiter: str) -> list[str]:
    """A space after a delimiter is part of the cell, unless an opening quote follows it."""
    exact = next(csv.reader(lines, delimiter=delimiter))
    is_same = [cell.lstrip(" ") for cell in exact] == [cell.lstrip(" ") for cell in cells]
    return exact if is_same else cells
