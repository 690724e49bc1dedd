"""Formats results as text, CSV or JSON Lines."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from typing import Any

from tokendock.dart.vocabulary import SEPARATOR
from tokendock.offline.generator import TagResult
from tokendock.offline.rows import Row

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Formatter:
    def __init__(self, kind: str, sections: Iterable[str], *, escape: bool) -> None:
        """`escape` changes `text` alone. The sections keep the vocabulary's spelling."""
        self._kind = kind
        self._sections = list(dict.fromkeys(sections))
        self._escape = escape

    def header(self) -> str:
        columns = [
            "line",
            "id",
            "variation",
            "seed",
            "text",
            *self._sections,
            "unknown",
            "finished",
        ]
        return _csv_line(columns) if self._kind == "csv" else ""

    def line(self, row: Row, result: TagResult) -> str:
        text = result.text(escape=self._escape)
        if self._kind == "text":
            return text + "\n"
        record = {
            "line": row.line,
            "id": row.fields.get("id"),
            "variation": result.variation,
            "seed": result.seed,
            "text": text,
        }
        if self._kind == "csv":
            lists = [*(result.sections[name] for name in self._sections), result.unknown]
            return _csv_line([*record.values(), *map(SEPARATOR.join, lists), result.finished])
        details = {
            name: getattr(result, name) for name in ("sections", "generated", "unknown", "finished")
        }
        return json.dumps(record | details, ensure_ascii=False) + "\n"


def _csv_line(cells: Sequence[Any]) -> str:
    """A leading apostrophe keeps a spreadsheet from running a cell such as `=_=`."""
    line = io.StringIO()
    csv.writer(line).writerow(
        f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
        for cell in cells
    )
    return line.getvalue()
