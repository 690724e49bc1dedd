"""Spells rows' results as text, a table, JSON or subtitles."""

import csv
import io
import json
import pickle
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import IO, Any

from tokendock.errors import InputError
from tokendock.offline.files import SUBTITLES
from tokendock.offline.row import Row

TABLES = {"csv": "excel", "tsv": "excel-tab"}
MAX_COLUMNS = 16_384
_FORMULA = re.compile(r"(?!-[0-9.]+\Z)[=+\-@\t\r]")
_INPUT_PREFIXES = re.compile(r"\A(?:input_)*+")


class Formatter:
    """Gives `head`, then the `text` of each batch, then `tail`.

    Args:
        columns: The names in a task's results.
        copied_columns: The input's, as `find_columns` gives them.
        keeps_lines: Whether a row with no result gives a blank line of text.
    """

    def __init__(
        self, kind: str, columns: Sequence[str], copied_columns: Sequence[str], *, keeps_lines: bool
    ) -> None:
        self._kind, self._keeps_lines = kind, keeps_lines
        self._columns, self._copied_columns = ["line", "id", *columns], copied_columns
        self._taken = {*self._columns, "sections", "generated"}
        self.head, self.tail = ("[", "\n]\n") if kind == "json" else ("", "")
        if kind in TABLES:
            self.head = self._table([[*self._columns, *map(self._free_name, copied_columns)]])

    def text(self, rows: Sequence[Row], *, is_first: bool) -> str:
        """`is_first` if no result has been written yet."""
        if self._kind == "text":
            return "".join(map(self._plain, rows))
        if self._kind in SUBTITLES:
            return "".join(map(_subtitle, rows))
        results = [
            ({"line": row.line, "id": row.id, **result}, row.others)
            for row in rows
            for result in row.results
        ]
        if self._kind in TABLES:
            return self._table(self._cells(*each) for each in results)
        objects = [
            _json(own | {self._free_name(name): value for name, value in others.items()})
            for own, others in results
        ]
        if self._kind == "jsonl":
            return "".join(each + "\n" for each in objects)
        text = "".join(",\n" + each for each in objects)
        return text.removeprefix(",") if is_first else text

    def _plain(self, row: Row) -> str:
        return "".join(each["text"] + "\n" for each in row.results) or "\n" * self._keeps_lines

    def _free_name(self, name: str) -> str:
        """What an input's column is called in the output."""
        return f"input_{name}" if _INPUT_PREFIXES.sub("", name.lower()) in self._taken else name

    def _cells(self, own: dict[str, Any], others: dict[str, Any]) -> list[Any]:
        flat = own.get("sections", {}) | own
        tags = {
            name: ", ".join(value)
            for name, value in flat.items()
            if isinstance(value, list) and name != "id"
        }
        return [*map((flat | tags).get, self._columns), *map(others.get, self._copied_columns)]

    def _table(self, rows: Iterable[Iterable[Any]]) -> str:
        text = io.StringIO()
        csv.writer(text, TABLES[self._kind]).writerows(map(_cell, cells) for cells in rows)
        return text.getvalue()


def find_columns(rows: Iterator[Row], *, may_vary: bool) -> tuple[list[str], Iterator[Row]]:
    """The names of the columns to copy, which a table's header needs first, and the rows again.

    If they `may_vary`, as in JSON, every row is read. They wait in a file, to spare memory.
    """
    names: dict[str, None] = {}
    waiting = tempfile.SpooledTemporaryFile(1 << 20)  # noqa: SIM115
    for row in rows:
        pickle.dump(row, waiting)
        names.update(dict.fromkeys(row.others))
        if len(names) > MAX_COLUMNS:
            raise InputError(f"The rows have over {MAX_COLUMNS:,} fields in all. Write JSON Lines.")
        if not (may_vary or row.fault):
            break
    return list(names), chain(_unpickled(waiting), rows)


def _unpickled(file: IO[bytes]) -> Iterator[Row]:
    with file:
        end = file.tell()
        file.seek(0)
        while file.tell() < end:
            yield pickle.load(file)


def _subtitle(row: Row) -> str:
    """A bad cue keeps its old words."""
    words = row.results[0]["text"] if row.results else None
    return row.cue.with_words(words) if row.cue else ""


def _cell(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running a cell such as `=_=`."""
    if isinstance(value, list | dict):
        return _json(value)
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
