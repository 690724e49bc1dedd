"""Formats records as text, CSV or JSON Lines."""

import csv
import io
import json
import logging
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

logger = logging.getLogger(__name__)

Record = dict[str, Any]
"""One result. It has a `text`."""

_FORMULA = re.compile(r"(?!-[0-9.]+\Z)[=+\-@\t\r]")


class Formatter:
    def __init__(self, kind: str, columns: Sequence[str], *, keeps_lines: bool) -> None:
        """With `keeps_lines`, a row with no record gives a blank line of text."""
        self._kind = kind
        self._columns = ["line", "id", *columns]
        self._keeps_lines = keeps_lines

    def header(self) -> str:
        return _csv_line(self._columns) if self._kind == "csv" else ""

    def lines(self, records: Sequence[Record]) -> str:
        """The output for one row."""
        if not records and self._keeps_lines and self._kind == "text":
            return "\n"
        return "".join(map(self._line, records))

    def _line(self, record: Record) -> str:
        if self._kind == "text":
            return record["text"] + "\n"
        if self._kind == "jsonl":
            return json.dumps(record, ensure_ascii=False) + "\n"
        flat = record.get("sections", {}) | record
        for name in record.keys() - {*self._columns, "sections", "generated"}:
            _warn_of_lost_field(name)
        return _csv_line(_cell(flat.get(column)) for column in self._columns)


@lru_cache(256)
def _warn_of_lost_field(name: str) -> None:
    logger.warning("A CSV has the first row's columns, so %.64r is not copied.", name)


def _cell(value: Any) -> Any:
    return ", ".join(map(str, value)) if isinstance(value, list) else value


def _csv_line(cells: Iterable[Any]) -> str:
    """A leading apostrophe keeps a spreadsheet from running a cell such as `=_=`."""
    line = io.StringIO()
    csv.writer(line).writerow(
        f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in cells
    )
    return line.getvalue()
